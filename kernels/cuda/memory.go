//go:build gpu

package cuda

import (
	"errors"
	"fmt"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

type buffer struct {
	device   *device
	address  cu.DevicePtr
	bytes    int
	borrowed bool
}

func (d *device) Alloc(bytes int) (backend.Buffer, error) {
	var b *buffer
	err := d.Do(func() (err error) {
		b, err = d.alloc(bytes)
		return err
	})
	if err != nil {
		return nil, err
	}
	return b, nil
}

// alloc is Alloc inside Do.
func (d *device) alloc(bytes int) (*buffer, error) {
	size := int64(max(bytes, 1))
	address, err := cu.MemAlloc(size)
	if errors.Is(err, cu.OutOfMemory) {
		free, _, _ := cu.MemInfo()
		return nil, fmt.Errorf("%s has %s of memory free, but another %s is needed; use a smaller batch or model, or stop what else runs on it",
			d.name, human.Bytes(free), human.Bytes(size))
	} else if err != nil {
		return nil, fmt.Errorf("allocating GPU memory: %w", err)
	}
	// Waiting makes the zeros visible to streams other than ours.
	if err := errors.Join(cu.MemsetD8Async(address, 0, size, d.Stream), d.Stream.Synchronize()); err != nil {
		_ = cu.MemFree(address)
		return nil, err
	}
	return &buffer{device: d, address: address, bytes: bytes}, nil
}

func (d *device) Borrow(address uintptr, bytes int) (backend.Buffer, error) {
	b := &buffer{device: d, address: cu.DevicePtr(address), bytes: bytes, borrowed: true}
	return b, d.Do(func() error {
		// Both ends are asked about, as a pool may map one array from several pieces.
		for _, end := range []cu.DevicePtr{b.address, b.address + cu.DevicePtr(max(bytes-1, 0))} {
			if _, _, err := end.AddressRange(); err != nil {
				return fmt.Errorf("the %d bytes at %v are not memory of %s", bytes, b.address, d.name)
			}
		}
		return nil
	})
}

func (b *buffer) Write(offset int, src []byte) error {
	return b.transfer(offset, src, func(address cu.DevicePtr, host unsafe.Pointer) error {
		return cu.MemcpyHtoDAsync(address, host, int64(len(src)), b.device.Stream)
	})
}

func (b *buffer) Read(offset int, dst []byte) error {
	return b.transfer(offset, dst, func(address cu.DevicePtr, host unsafe.Pointer) error {
		return cu.MemcpyDtoHAsync(host, address, int64(len(dst)), b.device.Stream)
	})
}

func (b *buffer) transfer(offset int, host []byte, start func(cu.DevicePtr, unsafe.Pointer) error) error {
	if offset < 0 || len(host) > b.bytes-offset {
		return fmt.Errorf("%d bytes at offset %d are outside a buffer of %d", len(host), offset, b.bytes)
	}
	if len(host) == 0 {
		return nil
	}
	return b.device.Do(func() error {
		err := start(b.address+cu.DevicePtr(offset), unsafe.Pointer(&host[0]))
		if err == nil {
			err = b.device.Stream.Synchronize()
		}
		return b.device.failed(err)
	})
}

func (b *buffer) Free() {
	_ = b.device.Do(func() error {
		b.free()
		return nil
	})
}

// free is Free inside Do.
func (b *buffer) free() {
	if !b.borrowed && b.address != 0 {
		_ = b.device.Stream.Synchronize()
		_ = cu.MemFree(b.address)
	}
	b.address, b.bytes = 0, 0
}

// addressOf is a kernel argument: where a buffer starts, or null.
func addressOf(b backend.Buffer) uint64 {
	if b == nil {
		return 0
	}
	return uint64(b.(*buffer).address)
}

// at is a kernel argument: where a tensor starts, or null.
func at(t backend.Tensor) uint64 { return addressOf(t.Buffer) + uint64(t.Offset) }

func (d *device) MemoryInUse() (bytes int64, err error) {
	err = d.Do(func() error {
		free, total, err := cu.MemInfo()
		bytes = total - free
		return err
	})
	return bytes, err
}

// sharedBuffer is scratch memory for several programs, which is safe because they all
// run on one stream.
type sharedBuffer struct {
	*buffer
	users int
}

// acquireScratch and release are called inside Do.
func (d *device) acquireScratch(bytes int) (*sharedBuffer, error) {
	if d.scratch == nil || d.scratch.users == 0 || d.scratch.bytes < bytes {
		memory, err := d.alloc(bytes)
		if err != nil {
			return nil, err
		}
		d.scratch = &sharedBuffer{buffer: memory}
	}
	d.scratch.users++
	return d.scratch, nil
}

func (s *sharedBuffer) release() {
	if s.users--; s.users == 0 {
		s.free()
	}
}
