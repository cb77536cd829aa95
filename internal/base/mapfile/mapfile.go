// Package mapfile maps a file into memory for reading.
package mapfile

import (
	"errors"
	"fmt"
	"os"

	"github.com/edsrzf/mmap-go"

	"github.com/minigpt-go/minigpt/internal/base/hugepage"
)

// A File can also be read as usual, which leaves its pages out of the process's memory.
type File struct {
	*os.File
	// Data is read-only, and nil once the file is closed or if it is empty.
	Data mmap.MMap
}

// Open maps the file at path. The caller must close it.
func Open(path string) (*File, error) {
	// Opening a named pipe would wait for ever.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	file, err := openShared(path)
	if err != nil {
		return nil, err
	}
	f := &File{File: file}
	info, err := file.Stat()
	if err == nil && info.Size() > 0 {
		f.Data, err = mmap.MapRegion(file, int(info.Size()), mmap.RDONLY, 0, 0)
	}
	if err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("cannot map %s into memory: %w", path, err)
	}
	hugepage.AdviseMapping(f.Data)
	return f, nil
}

// Close unmaps the file. A second call does nothing.
func (f *File) Close() (err error) {
	if f.Data != nil {
		err, f.Data = f.Data.Unmap(), nil
	}
	if closeErr := f.File.Close(); !errors.Is(closeErr, os.ErrClosed) {
		err = errors.Join(err, closeErr)
	}
	return err
}
