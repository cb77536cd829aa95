package cpu

import (
	"fmt"

	"github.com/minigpt-go/minigpt/internal/base/hugepage"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// buffer is memory of the garbage collector's, so a stale view of it is never a wild pointer.
type buffer struct{ data []byte }

func (d *device) Alloc(bytes int) (backend.Buffer, error) {
	if err := d.checkFits(int64(bytes)); err != nil {
		return nil, err
	}
	return &buffer{hugepage.Alloc(bytes)}, nil
}

// checkFits refuses what would end the process instead of failing.
func (d *device) checkFits(bytes int64) error {
	if limit := d.info.MemoryBytes; bytes < 0 || (limit > 0 && bytes > limit) {
		return fmt.Errorf("cannot allocate %d bytes on a machine with %d; use a smaller model, batch or context", bytes, limit)
	}
	return nil
}

func (d *device) Wrap(data []byte) backend.Buffer { return &buffer{data} }

func (b *buffer) Bytes() []byte { return b.data }

func (b *buffer) Free() { b.data = nil }

func (b *buffer) Write(offset int, src []byte) error {
	dst, err := b.slice(offset, len(src))
	copy(dst, src)
	return err
}

func (b *buffer) Read(offset int, dst []byte) error {
	src, err := b.slice(offset, len(dst))
	copy(dst, src)
	return err
}

func (b *buffer) slice(offset, size int) ([]byte, error) {
	if offset < 0 || size > len(b.data)-offset {
		return nil, fmt.Errorf("%d bytes at offset %d lie outside a buffer of %d", size, offset, len(b.data))
	}
	return b.data[offset:][:size], nil
}
