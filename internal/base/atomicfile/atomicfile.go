// Package atomicfile replaces files so that a crash or a full disk leaves either
// the old content or the new, never a mixture.
package atomicfile

import (
	"bufio"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

const partialSuffix = ".minigpt-partial"

// Write replaces the file at path with what write produces, and keeps its permissions.
// A symbolic link is itself replaced, since others may share its target, as in the hub's cache.
func Write(path string, write func(io.Writer) error) error {
	dir := filepath.Dir(path)
	partial := filepath.Join(dir, "."+rand.Text()+partialSuffix)
	old, err := replaced(path)
	if err == nil {
		err = writeSynced(partial, old, write)
	}
	if err == nil {
		err = os.Rename(partial, path)
	}
	if err != nil {
		_ = os.Remove(partial)
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok && pathErr.Path == partial {
			err = pathErr.Err // the temporary name would only confuse
		}
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	if folder, err := os.Open(dir); err == nil {
		_ = folder.Sync() // not every system can sync a folder
		_ = folder.Close()
	}
	return nil
}

// WriteThrough is Write for a file that the user named: a symbolic link stays, and its target is replaced.
func WriteThrough(path string, write func(io.Writer) error) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	return Write(path, write)
}

// replaced describes the regular file that path leads to, or is nil.
func replaced(path string) (fs.FileInfo, error) {
	if info, err := os.Lstat(path); err == nil && info.Mode()&(fs.ModeDevice|fs.ModeNamedPipe|fs.ModeSocket) != 0 {
		return nil, errors.New("it is a device, a pipe or a socket; name an ordinary file")
	}
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
		return info, nil
	}
	return nil, nil
}

func writeSynced(path string, old fs.FileInfo, write func(io.Writer) error) (err error) {
	mode := fs.FileMode(0o666)
	if old != nil {
		mode = 0o600 // nobody else may open it before it has the old file's permissions
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, file.Close()) }()
	if old != nil {
		copyAccess(file, old)
	}
	buffered := bufio.NewWriterSize(file, 1<<16)
	if err := write(buffered); err != nil {
		return err
	}
	if err := buffered.Flush(); err != nil {
		return err
	}
	return file.Sync()
}

// WriteBytes replaces the file at path with data.
func WriteBytes(path string, data []byte) error {
	return Write(path, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// RemoveLeftovers deletes the partial files that a killed process left in dir.
// Nothing else may be writing there.
func RemoveLeftovers(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), partialSuffix) {
			if err := os.Remove(filepath.Join(dir, entry.Name())); err != nil {
				return err
			}
		}
	}
	return nil
}
