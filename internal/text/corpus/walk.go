package corpus

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// An entry is a file of the text. Those that the user named may be pipes.
type entry struct {
	path  string
	info  fs.FileInfo
	named bool
	root  string // the path that the user gave
}

type walker struct {
	ignore  func(path string) bool
	visit   func(entry) error
	root    string
	folders []fs.FileInfo // those being read
}

// walk visits the paths in order, and folders in the order of their entries' names.
func (t *Text) walk(ctx context.Context, visit func(entry) error) error {
	w := walker{ignore: t.options.Ignore, visit: visit}
	for _, path := range t.paths {
		w.root = path
		if err := w.walk(ctx, path, true); err != nil {
			return err
		}
	}
	return nil
}

func (w *walker) walk(ctx context.Context, path string, named bool) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return cannotRead(path, err)
	case !info.IsDir():
		return w.visit(entry{path, info, named, w.root})
	case slices.ContainsFunc(w.folders, func(open fs.FileInfo) bool { return os.SameFile(open, info) }):
		return nil // a link back to a folder that is being read
	}
	w.folders = append(w.folders, info)
	defer func() { w.folders = w.folders[:len(w.folders)-1] }()

	names, err := sortedNames(path)
	if err != nil {
		return cannotRead(path, err)
	}
	for _, name := range names {
		inner := filepath.Join(path, name)
		if strings.HasPrefix(name, ".") || w.ignore != nil && w.ignore(inner) {
			continue
		}
		if err := w.walk(ctx, inner, false); err != nil {
			return err
		}
	}
	return nil
}

// sortedNames takes a third of the memory of os.ReadDir.
func sortedNames(dir string) ([]string, error) {
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	names, err := folder.Readdirnames(0)
	slices.Sort(names)
	return names, err
}

func cannotRead(path string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("cannot read %s: %w", path, err)
}
