package api

import "math"

// descriptorLimit is far beyond reach here.
func descriptorLimit() int { return math.MaxInt32 }
