// Package gguf reads and writes llama.cpp's file format. The central type is [File], which
// maps one file or a split set into memory. A header may have 256 MiB, 65,536 keys and as
// many tensors, and arrays of 4 million values. No count sizes more memory than its bytes could fill.
package gguf

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/base/mapfile"
)

// Tensor is a named array in row-major order.
type Tensor struct {
	Name  string
	Type  dtype.Type
	Shape []int // outermost first, which is the reverse of the file's order
	Data  []byte
}

// File has the metadata of a set's first part, and the tensors of all.
type File struct {
	Header
	parts []*mapfile.File
	homes map[string]*mapfile.File
}

var splitName = regexp.MustCompile(`(?i)^(.*)-(\d{5})-of-(\d{5})(\.gguf)$`)

// Parts names the files of the split set that path belongs to, or else path alone.
func Parts(path string) []string {
	match := splitName.FindStringSubmatch(path)
	if match == nil {
		return []string{path}
	}
	count, _ := strconv.Atoi(match[3])
	paths := make([]string, max(count, 1))
	for i := range paths {
		paths[i] = fmt.Sprintf("%s-%05d-of-%s%s", match[1], i+1, match[3], match[4])
	}
	return paths
}

// Is reports whether path is a file that is named as GGUF or starts as it, as Ollama's blobs do.
func Is(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	var start [len(magic)]byte
	if file, err := os.Open(path); err == nil {
		_, _ = file.ReadAt(start[:], 0)
		_ = file.Close()
	}
	return string(start[:]) == magic || strings.EqualFold(filepath.Ext(path), ".gguf")
}

// Open takes a file, or any part of a split set. The caller must close it.
func Open(path string) (*File, error) {
	f := &File{homes: map[string]*mapfile.File{}}
	parts := Parts(path)
	for i, part := range parts {
		err := f.addPart(part, i, len(parts))
		if errors.Is(err, fs.ErrNotExist) && part != path {
			err = fmt.Errorf("%s is one of %d parts, and another is missing (%w); put them all in one folder", path, len(parts), err)
		}
		if err != nil {
			_ = f.Close()
			return nil, err
		}
	}
	return f, nil
}

func (f *File) addPart(path string, index, count int) error {
	file, err := mapfile.Open(path)
	if err != nil {
		return err
	}
	f.parts = append(f.parts, file)
	h, err := ReadHeader(file, int64(len(file.Data)))
	if err == nil {
		err = h.checkExtents(int64(len(file.Data)))
	}
	if err != nil {
		return fmt.Errorf("%s is not a valid GGUF file: %w; download or copy it again", path, err)
	}
	ownIndex, _ := h.Metadata.Int("split.no")
	if ownCount, _ := h.Metadata.Int("split.count"); ownIndex != index || max(ownCount, 1) != count {
		return fmt.Errorf("%s holds part %d of %d of a split set, which its name does not say; name the parts like model-00001-of-%05d.gguf",
			path, ownIndex+1, max(ownCount, 1), max(ownCount, 1))
	}
	if err := f.Add(h); err != nil {
		return fmt.Errorf("%s %w", path, err)
	}
	for name := range h.entries {
		f.homes[name] = file
	}
	return nil
}

// Tensor finds a tensor. Its Data is read-only and valid until Close.
func (f *File) Tensor(name string) (Tensor, error) {
	e, ok := f.entries[name]
	if !ok || f.homes[name].Data == nil {
		return Tensor{}, fmt.Errorf("%s has no tensor %.100q", f.parts[0].Name(), name)
	}
	size, ok := e.size()
	if !ok {
		return Tensor{}, f.CheckTypes()
	}
	typ, _ := typeOf(e.typ)
	return Tensor{Name: name, Type: typ, Shape: slices.Clone(e.shape), Data: f.homes[name].Data[e.offset:][:size:size]}, nil
}

// ReadAt copies part of a tensor's data, bypassing the mapping so that the
// process does not hold those bytes twice. It may be called concurrently.
func (f *File) ReadAt(name string, dst []byte, offset int) error {
	if n, err := f.homes[name].ReadAt(dst, f.entries[name].offset+int64(offset)); n < len(dst) {
		return fmt.Errorf("cannot read tensor %.100q in %s: %w", name, f.homes[name].Name(), err)
	}
	return nil
}

// Close unmaps the files. A second call does nothing.
func (f *File) Close() (err error) {
	for _, part := range f.parts {
		err = errors.Join(err, part.Close())
	}
	return err
}
