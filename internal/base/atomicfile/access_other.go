//go:build !unix

package atomicfile

import (
	"io/fs"
	"os"
)

// copyAccess does nothing: on Windows a new file takes its folder's access list.
func copyAccess(*os.File, fs.FileInfo) {}
