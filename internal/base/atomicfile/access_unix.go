//go:build unix

package atomicfile

import (
	"io/fs"
	"os"
	"syscall"
)

// copyAccess gives file the owner, group and permissions of old, as far as the system allows.
func copyAccess(file *os.File, old fs.FileInfo) {
	if owner, ok := old.Sys().(*syscall.Stat_t); ok && file.Chown(int(owner.Uid), int(owner.Gid)) != nil {
		_ = file.Chown(-1, int(owner.Gid))
	}
	_ = file.Chmod(old.Mode().Perm())
}
