package keeper

// outlastCleaners has nothing to do: the run folder is not among the temporary files.
func (*minder) outlastCleaners() {}
