// Package safetensors reads and writes Hugging Face's tensor format. The central
// type is [File], which maps a file into memory. Only f32, f16 and bf16 tensors
// can be read, though a file may hold others. A header is at most 16 MiB.
package safetensors

import (
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/base/mapfile"
)

// Tensor is a named array in row-major order.
type Tensor struct {
	Name  string
	Type  dtype.Type
	Shape []int
	Data  []byte
}

// File is an open file whose header has been checked against its size.
type File struct {
	header *header
	file   *mapfile.File
}

// Open maps the file at path. The caller must close it.
func Open(path string) (*File, error) {
	file, err := mapfile.Open(path)
	if err != nil {
		return nil, err
	}
	header, err := readHeader(file, int64(len(file.Data)))
	if err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("%s is not a valid safetensors file: %w; download or copy it again", path, err)
	}
	return &File{header: header, file: file}, nil
}

// Metadata is the header's free-form part; nil when it has none.
func (f *File) Metadata() map[string]string { return f.header.metadata }

// Names lists the tensors of every type, in the order of their data.
func (f *File) Names() []string { return slices.Clone(f.header.names) }

// Tensor finds a tensor. Its Data is read-only and valid until Close. It is
// aligned for its type in a file from [Write], but not in every other.
func (f *File) Tensor(name string) (Tensor, error) {
	e, err := f.entry(name)
	if err != nil {
		return Tensor{}, err
	}
	typ, ok := e.floatType()
	if !ok {
		return Tensor{}, fmt.Errorf("tensor %.100q in %s is of type %.20q; use a file with F32, F16 or BF16 weights",
			name, f.file.Name(), e.Type)
	}
	start, end := f.header.dataStart+e.Offsets[0], f.header.dataStart+e.Offsets[1]
	return Tensor{Name: name, Type: typ, Shape: slices.Clone(e.Shape), Data: f.file.Data[start:end:end]}, nil
}

// ReadAt copies part of a tensor's data, bypassing the mapping so that the
// process does not hold those bytes twice. It may be called concurrently.
func (f *File) ReadAt(name string, dst []byte, offset int) error {
	e, err := f.entry(name)
	if err != nil {
		return err
	}
	data := io.NewSectionReader(f.file, f.header.dataStart+e.Offsets[0], e.Offsets[1]-e.Offsets[0])
	if n, err := data.ReadAt(dst, int64(offset)); n < len(dst) {
		return fmt.Errorf("cannot read tensor %.100q in %s: %w", name, f.file.Name(), err)
	}
	return nil
}

func (f *File) entry(name string) (entry, error) {
	if f.file.Data == nil {
		return entry{}, fmt.Errorf("%s: %w", f.file.Name(), os.ErrClosed)
	}
	e, ok := f.header.entries[name]
	if !ok {
		return entry{}, fmt.Errorf("%s has no tensor %.100q", f.file.Name(), name)
	}
	return e, nil
}

// Close unmaps the file. A second call does nothing.
func (f *File) Close() error { return f.file.Close() }
