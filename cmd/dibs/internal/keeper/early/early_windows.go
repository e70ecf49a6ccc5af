package early

// Dismiss has nothing to do. A keeper needs its Job Object from the start, so it is started later.
func Dismiss() {}
