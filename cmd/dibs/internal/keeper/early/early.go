// Package early starts the keeper of a run before the rest of dibs is initialised, so that the two processes start side by side.
//
// Go initialises a package as soon as its own imports are ready. Each import that is added here delays every run.
package early

// Argument is the keeper's first.
const Argument = "keep"
