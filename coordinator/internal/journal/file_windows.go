package journal

import (
	"io/fs"
	"os"

	"github.com/dibs-gpu/dibs/lease"
)

const readFlags = os.O_RDONLY

func ownerOf(fs.FileInfo) lease.UserID { return "unknown" }
