package gguf

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
)

// A Source is a tensor whose data is made only when it is written.
type Source struct {
	Name  string
	Type  dtype.Type
	Shape []int
	Data  func() ([]byte, error)
}

// An encoder keeps the first error.
type encoder struct {
	out     *bufio.Writer
	written int64
	err     error
}

func (e *encoder) Write(p []byte) (n int, err error) {
	if e.err == nil {
		n, e.err = e.out.Write(p)
		e.written += int64(n)
	}
	return n, e.err
}

func (e *encoder) put(values ...any) {
	for _, value := range values {
		switch value := value.(type) {
		case string:
			e.put(uint64(len(value)), []byte(value))
		case []string:
			for _, text := range value {
				e.put(text)
			}
		default:
			e.err = cmp.Or(e.err, binary.Write(e, binary.LittleEndian, value))
		}
	}
}

func (e *encoder) pair(key string, value any) {
	typ := reflect.TypeOf(value)
	isArray := typ != nil && typ.Kind() == reflect.Slice
	if isArray {
		typ = typ.Elem()
	}
	switch kind := slices.Index(valueTypes, typ); {
	case kind < 0 || typ == nil:
		e.err = cmp.Or(e.err, fmt.Errorf("GGUF cannot hold the %T of %s", value, key))
	case isArray:
		e.put(key, uint32(arrayValue), uint32(kind), uint64(reflect.ValueOf(value).Len()), value)
	default:
		e.put(key, uint32(kind), value)
	}
}

// Write writes a file of version 3.
func Write(w io.Writer, metadata Metadata, tensors []Source) error {
	e := &encoder{out: bufio.NewWriterSize(w, 256<<10)}
	e.put([]byte(magic), uint32(3), uint64(len(tensors)), uint64(len(metadata)))
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		e.pair(key, metadata[key])
	}
	sizes, offset := make([]int64, len(tensors)), int64(0)
	for i, t := range tensors {
		number := slices.Index(typeNames, strings.ToUpper(t.Type.String()))
		size, ok := entry{shape: t.Shape, typ: uint32(number)}.size()
		if !ok {
			return fmt.Errorf("GGUF cannot hold %s, of the shape %v, as %v", t.Name, t.Shape, t.Type)
		}
		e.put(t.Name, uint32(len(t.Shape)))
		for _, side := range slices.Backward(t.Shape) {
			e.put(uint64(side))
		}
		e.put(uint32(number), offset)
		sizes[i], offset = size, offset+size+padding(size, defaultAlignment)
	}
	for i, t := range tensors {
		e.put(make([]byte, padding(e.written, defaultAlignment)))
		data, err := t.Data()
		if err = cmp.Or(e.err, err); err != nil {
			return err
		} else if int64(len(data)) != sizes[i] {
			return fmt.Errorf("%s has %d bytes, not %d", t.Name, len(data), sizes[i])
		}
		_, _ = e.Write(data)
	}
	e.put(make([]byte, padding(e.written, defaultAlignment)))
	return cmp.Or(e.err, e.out.Flush())
}
