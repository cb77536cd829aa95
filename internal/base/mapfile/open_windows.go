package mapfile

import (
	"io/fs"
	"os"
	"syscall"
)

// openShared lets the file be renamed while it is open, which os.Open does not.
// Saving over a mapped model moves the old file aside.
func openShared(path string) (*os.File, error) {
	const sharing = syscall.FILE_SHARE_READ | syscall.FILE_SHARE_WRITE | syscall.FILE_SHARE_DELETE
	var handle syscall.Handle
	name, err := syscall.UTF16PtrFromString(path)
	if err == nil {
		handle, err = syscall.CreateFile(name, syscall.GENERIC_READ, sharing, nil, syscall.OPEN_EXISTING, syscall.FILE_ATTRIBUTE_NORMAL, 0)
	}
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(handle), path), nil
}
