package folders

import "io/fs"

func withoutUmask(create func() error) error { return create() }

func ownedByUs(fs.FileInfo) bool { return true }
