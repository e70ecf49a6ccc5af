//go:build !darwin

package gpu

func builtIn() (name string, ok bool) { return "", false }
