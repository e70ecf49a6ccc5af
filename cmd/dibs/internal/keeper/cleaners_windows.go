package keeper

type journalEntry struct{}

// outlastCleaners has nothing to do: the run folder is not among the temporary files.
func (*journalEntry) outlastCleaners(*supervisor) {}
