//go:build gpu

package cuda

import (
	"errors"

	"gorgonia.org/cu"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/calldata"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/driver"
)

// staging takes a call from pinned memory to the first half of block, where kernels read it.
// A staged call waits in the second half, as the first may be in use.
type staging struct {
	pinned   driver.Pinned
	block    *buffer
	uploaded cu.Event // says when pinned and the second half are free again

	staged calldata.Layout
	size   int64 // of the call last uploaded

	scalars driver.Pinned
	read    cu.Event // says when scalars is filled
}

func (s *staging) secondHalf() cu.DevicePtr { return s.block.address + cu.DevicePtr(len(s.pinned)) }

func (e *executable) Stage(call *backend.Call) (err error) {
	if e.staged, err = e.accept(call); err != nil {
		return err
	}
	return e.device.Do(func() error { return e.device.failed(e.upload(call, &e.staged, true)) })
}

func (e *executable) RunStaged() error {
	return e.device.Do(func() error {
		stream := e.device.Stream
		err := errors.Join(stream.Wait(e.uploaded, 0), cu.MemcpyDtoDAsync(e.block.address, e.secondHalf(), e.size, stream), e.uploaded.Record(stream))
		if err != nil {
			return e.device.failed(err)
		}
		return e.start(e.staged)
	})
}

func (e *executable) ReadLater(scalars ...backend.Tensor) (func() ([]float32, error), error) {
	wait := func() ([]float32, error) {
		return dtype.View[float32](e.scalars)[:len(scalars)], e.device.Do(func() error { return e.device.failed(e.read.Synchronize()) })
	}
	return wait, e.device.Do(func() (err error) {
		if len(e.scalars) < 4*len(scalars) {
			e.scalars.Free()
			if e.scalars, err = driver.NewPinned(4 * len(scalars)); err != nil {
				return err
			}
		}
		for i, t := range scalars {
			from := t.Buffer.(*buffer).address + cu.DevicePtr(t.Offset)
			err = errors.Join(err, cu.MemcpyDtoHAsync(e.scalars[4*i:].Pointer(), from, 4, e.device.Stream))
		}
		return e.device.failed(errors.Join(err, e.read.Record(e.device.Stream)))
	})
}

func (e *executable) upload(call *backend.Call, layout *calldata.Layout, early bool) error {
	if err := e.uploaded.Synchronize(); err != nil {
		return err
	}
	size := layout.Size(call)
	if size > len(e.pinned) {
		e.freeBlock()
		capacity := max(2*size, 256<<10)
		block, err := e.device.alloc(2 * capacity)
		if err != nil {
			return err
		}
		e.block = block
		if e.pinned, err = driver.NewPinned(capacity); err != nil {
			return err
		}
	}
	layout.Pack(e.pinned, call, e.pages.locations(), e.windowPages.locations())
	e.size = int64(size)
	destination, stream := e.block.address, e.device.Stream
	if early {
		destination, stream = e.secondHalf(), e.device.Uploads
	}
	if err := cu.MemcpyHtoDAsync(destination, e.pinned.Pointer(), e.size, stream); err != nil {
		return err
	}
	return e.uploaded.Record(stream)
}

// freeBlock also drops the graphs, which hold its address.
func (e *executable) freeBlock() {
	e.forgetGraphs()
	if e.block != nil {
		_ = e.uploaded.Synchronize()
		e.block.free()
	}
	e.pinned.Free()
	e.block, e.pinned = nil, nil
}
