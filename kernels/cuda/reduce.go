//go:build gpu

package cuda

import (
	"errors"

	"gorgonia.org/cu"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/nccl"
)

// reducer runs NCCL on a stream of its own, beside the backward pass.
type reducer struct {
	device *device
	link   *nccl.Communicator
	stream cu.Stream
	marker cu.Event
}

func (d *device) Join(rank, ranks int, broadcast func([]byte) error) (backend.Reducer, error) {
	const urgent = -1 // lets a sum start while long kernels are queued
	r := &reducer{device: d}
	err := d.Do(func() (err error) {
		if r.link, err = nccl.Join(rank, ranks, broadcast); err != nil {
			return err
		}
		if r.stream, err = cu.MakeStreamWithPriority(urgent, cu.NonBlocking); err == nil {
			r.marker, err = cu.MakeEvent(cu.DisableTiming)
		}
		if err != nil {
			r.link.Close()
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	d.link.Store(r.link)
	return r, nil
}

// order makes what comes next on later wait for all that is now on earlier.
func (r *reducer) order(earlier, later cu.Stream) error {
	return r.device.failed(errors.Join(r.marker.Record(earlier), later.Wait(r.marker, 0)))
}

func (r *reducer) Start(t backend.Tensor) error {
	return r.device.Do(func() error {
		if err := r.order(r.device.Stream, r.stream); err != nil {
			return err
		}
		return r.link.Sum(r.stream, at(t), t.Len())
	})
}

func (r *reducer) Wait() error {
	return r.device.Do(func() error { return r.order(r.stream, r.device.Stream) })
}

func (r *reducer) Close() {
	_ = r.device.Do(func() error {
		r.link.Close()
		r.device.link.CompareAndSwap(r.link, nil)
		return errors.Join(cu.DestroyEvent(&r.marker), r.stream.Destroy())
	})
}
