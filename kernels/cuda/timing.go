//go:build gpu

package cuda

import (
	"errors"
	"time"

	"gorgonia.org/cu"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/driver"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/launch"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/ptx"
)

type recording struct {
	device *device
	graph  driver.Graph
}

func (d *device) Record(work func() error) (backend.Recording, error) {
	if err := d.Do(d.BeginCapture); err != nil {
		return nil, err
	}
	failure := work()
	r := &recording{device: d}
	return r, d.Do(func() (err error) {
		r.graph, err = d.EndCapture(failure)
		return err
	})
}

func (r *recording) Replay() (elapsed time.Duration, err error) {
	d := r.device
	err = d.Do(func() error {
		var events [2]cu.Event
		for i := range events {
			if events[i], err = cu.MakeEvent(cu.DefaultEvent); err != nil {
				return err
			}
			defer func() { _ = cu.DestroyEvent(&events[i]) }()
		}
		start, end := events[0], events[1]
		if err := errors.Join(start.Record(d.Stream), d.Launch(r.graph), end.Record(d.Stream), end.Synchronize()); err != nil {
			return err
		}
		milliseconds, err := start.Elapsed(end)
		elapsed = time.Duration(milliseconds * float64(time.Millisecond))
		return err
	})
	return elapsed, err
}

func (r *recording) Close() {
	_ = r.device.Do(func() error {
		r.graph.Destroy()
		return nil
	})
}

func (d *device) Touch(t backend.Tensor) error {
	const threads = 512
	return d.Do(func() error {
		kernel, err := d.Kernel(ptx.Name{Module: "touch", Kernel: "touch"})
		if err != nil {
			return err
		}
		blocks := min(t.Size()/(16*threads)+1, 4*d.Multiprocessors)
		return kernel.Launch(d.Stream, launch.Shape{Grid: [3]int{blocks}, Threads: threads}, at(t), uint64(t.Size()/4), addressOf(d.sink))
	})
}
