//go:build unix

package render

import "os"

func enableEscapes(*os.File) bool { return true }
