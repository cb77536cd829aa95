package kernels

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"

	"gorgonia.org/tensor"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// Array is a *tensor.Dense in the host's memory, or a [*Buffer] on a device.
type Array interface {
	Shape() tensor.Shape
	Dtype() tensor.Dtype
}

// Element is what a Buffer can hold. A uint16 is the bits of a bfloat16.
type Element interface {
	float32 | uint16 | int32 | int64 | uint64
}

// Buffer is a row-major array in a device's memory.
type Buffer struct {
	device *Device
	memory backend.Buffer // nil once closed
	shape  tensor.Shape
	dtype  tensor.Dtype
}

var errClosedBuffer = errors.New("the buffer is closed")

// describe returns a buffer with no memory yet, and the bytes that it needs.
func describe[T Element](d *Device, shape []int) (*Buffer, int, error) {
	b := &Buffer{device: d, shape: slices.Clone(shape), dtype: tensor.Dtype{Type: reflect.TypeFor[T]()}}
	bytes := int(b.dtype.Size())
	for _, n := range shape {
		if n < 0 || n > 0 && bytes > math.MaxInt/n {
			return nil, 0, fmt.Errorf("%v is not a possible shape", shape)
		}
		bytes *= n
	}
	return b, bytes, nil
}

// Upload copies values to a new buffer, which the caller must close. With no
// shape, it is a vector.
func Upload[T Element](d *Device, values []T, shape ...int) (*Buffer, error) {
	if err := d.check(); err != nil {
		return nil, err
	}
	if len(shape) == 0 {
		shape = []int{len(values)}
	}
	b, bytes, err := describe[T](d, shape)
	if err != nil {
		return nil, err
	}
	data := dtype.Bytes(values)
	if len(data) != bytes {
		return nil, fmt.Errorf("%d values do not have the shape %v", len(values), shape)
	}
	if b.memory, err = backend.Upload(backend.Of(d), data); err != nil {
		return nil, err
	}
	return b, nil
}

// Borrow returns a buffer over memory that another library allocated in the GPU's
// primary context. That library still owns it: Close does not free it. The device's own
// stream waits for no other, so let the writer finish first, or [Enqueue] on its stream.
func Borrow[T Element](d *Device, address uintptr, shape ...int) (*Buffer, error) {
	if err := d.check(); err != nil {
		return nil, err
	}
	accelerator, ok := backend.Of(d).(backend.Accelerator)
	if !ok {
		return nil, errors.New("only a GPU's memory can be borrowed; on the CPU, pass a tensor")
	}
	b, bytes, err := describe[T](d, shape)
	if err != nil {
		return nil, err
	}
	if address%b.dtype.Size() != 0 {
		return nil, fmt.Errorf("the address %#x is not aligned for %v", address, b.dtype)
	}
	if b.memory, err = accelerator.Borrow(address, bytes); err != nil {
		return nil, err
	}
	return b, nil
}

// Download waits for the device's own stream and returns a copy of the buffer.
func Download[T Element](b *Buffer) ([]T, error) {
	if b == nil || b.memory == nil {
		return nil, errClosedBuffer
	}
	if want := reflect.TypeFor[T](); b.dtype.Type != want {
		return nil, fmt.Errorf("the buffer holds %v, not %v", b.dtype, want)
	}
	count := 1
	for _, n := range b.shape {
		count *= n
	}
	values := make([]T, count)
	return values, b.memory.Read(0, dtype.Bytes(values))
}

// Shape is the buffer's dimensions.
func (b *Buffer) Shape() tensor.Shape { return slices.Clone(b.shape) }

// Dtype is the type of the buffer's elements.
func (b *Buffer) Dtype() tensor.Dtype { return b.dtype }

// Close frees the buffer.
func (b *Buffer) Close() error {
	if b.memory != nil {
		b.memory.Free()
		b.memory = nil
	}
	return nil
}

// on returns the buffer's memory if d can use it.
func (b *Buffer) on(d *Device) (backend.Buffer, error) {
	switch {
	case b == nil:
		return nil, errors.New("the buffer is missing")
	case b.memory == nil:
		return nil, errClosedBuffer
	case b.device != d:
		return nil, errors.New("the buffer belongs to another Device")
	}
	return b.memory, nil
}
