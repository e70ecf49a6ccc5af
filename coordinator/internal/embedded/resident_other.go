//go:build !linux

package embedded

// unpopulate has nothing to undo: only on Linux does etcd map its whole database in.
func unpopulate(string) {}
