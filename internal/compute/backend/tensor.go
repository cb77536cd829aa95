package backend

import (
	"fmt"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
)

// Tensor is a dtype.Matrix in a Buffer. One with no Buffer is absent: an optional
// operand, or the gradient of a frozen parameter, which has a shape and is not computed.
type Tensor struct {
	Buffer     Buffer
	Offset     int // in bytes
	Rows, Cols int
	Type       dtype.Type
}

// Present reports whether t has memory.
func (t Tensor) Present() bool { return t.Buffer != nil }

// Len is the number of elements.
func (t Tensor) Len() int { return t.Rows * t.Cols }

// Size is the number of bytes.
func (t Tensor) Size() int { return t.Type.MatrixSize(t.Rows, t.Cols) }

// NewTensor allocates a zeroed tensor in a buffer of its own.
func NewTensor(b Backend, rows, cols int, typ dtype.Type) (Tensor, error) {
	t := Tensor{Rows: rows, Cols: cols, Type: typ}
	buffer, err := b.Alloc(t.Size())
	if err != nil {
		return Tensor{}, err
	}
	t.Buffer = buffer
	return t, nil
}

// WriteFloats stores values at the start of t, rounded to its type.
func (t Tensor) WriteFloats(values []float32) error {
	if len(values) > t.Len() {
		return fmt.Errorf("%d values do not fit in a %d×%d tensor", len(values), t.Rows, t.Cols)
	}
	if t.Type == dtype.F32 {
		return t.Buffer.Write(t.Offset, dtype.Bytes(values))
	}
	narrow := make([]byte, len(values)*t.Type.Size())
	t.Type.Encode(narrow, values)
	return t.Buffer.Write(t.Offset, narrow)
}

// ReadFloats fills values from the start of t.
func (t Tensor) ReadFloats(values []float32) error {
	if len(values) > t.Len() {
		return fmt.Errorf("a %d×%d tensor does not hold %d values", t.Rows, t.Cols, len(values))
	}
	if t.Type == dtype.F32 {
		return t.Buffer.Read(t.Offset, dtype.Bytes(values))
	}
	narrow := make([]byte, len(values)*t.Type.Size())
	if err := t.Buffer.Read(t.Offset, narrow); err != nil {
		return err
	}
	t.Type.Decode(values, narrow)
	return nil
}

// Optional is tensors[index], or the absent Tensor if there are not that many.
func Optional(tensors []Tensor, index int) Tensor {
	if index < len(tensors) {
		return tensors[index]
	}
	return Tensor{}
}

// Upload copies data to a new buffer.
func Upload(b Backend, data []byte) (Buffer, error) {
	buffer, err := b.Alloc(len(data))
	if err != nil {
		return nil, err
	}
	if err := buffer.Write(0, data); err != nil {
		buffer.Free()
		return nil, err
	}
	return buffer, nil
}

// Staging puts host data within a backend's reach until Free. It keeps the first
// error and uploads nothing after it.
type Staging struct {
	Backend Backend
	Err     error
	copies  []Buffer
}

// Put returns data itself on a host, and elsewhere a copy.
func (s *Staging) Put(data []byte) (buffer Buffer) {
	if host, ok := s.Backend.(Host); ok {
		return host.Wrap(data)
	}
	if s.Err == nil {
		if buffer, s.Err = Upload(s.Backend, data); s.Err == nil {
			s.copies = append(s.copies, buffer)
		}
	}
	return buffer
}

// Free frees the copies.
func (s *Staging) Free() {
	for _, buffer := range s.copies {
		buffer.Free()
	}
}
