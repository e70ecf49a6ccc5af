// Package lease holds the rules of dibs: what cards, requests and holds are,
// and who gets a card next. It does no I/O and is handed the time.
//
// The JSON form of Card, Request, Hold, Job, Judgement and Ending, with their parts, is the stored
// format. A field may be added to it, but never renamed or given a new meaning.
package lease
