//go:build gpu

package cuda

import (
	"cmp"
	"fmt"
	"os"
	"sync/atomic"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/cublaslt"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/driver"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/launch"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/nccl"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/ptx"
)

var weightTypes = append([]dtype.Type{dtype.F32, dtype.BF16}, launch.TiledTypes...)

type device struct {
	*driver.Context
	name string
	sink *buffer                           // for Touch
	link atomic.Pointer[nccl.Communicator] // while it is one of several ranks

	// These are made when a program first needs them.
	matrices *cublaslt.Library
	scratch  *sharedBuffer // the largest that a program holds
}

// New returns the backend for one GPU, which the caller must close. A negative ordinal takes
// this process's own. With the environment variable MINIGPT_CUDA=general, it leaves out the Hopper kernels.
func New(ordinal int) (backend.Backend, error) {
	kernels := os.Getenv("MINIGPT_CUDA")
	if kernels != "" && kernels != "general" {
		return nil, fmt.Errorf("MINIGPT_CUDA is %q; unset it or use general", kernels)
	}
	context, err := driver.Open(ordinal)
	if err != nil {
		return nil, err
	}
	if kernels == "general" {
		context.Capability, context.SharedBytes = ptx.Oldest, launch.LeastSharedBytes
	}
	d := &device{Context: context, name: fmt.Sprint("cuda:", context.Ordinal)}
	err = d.Do(func() (err error) {
		d.sink, err = d.alloc(4)
		return err
	})
	if err != nil {
		_ = context.Close()
		return nil, err
	}
	return d, nil
}

// Info gives the memory that is free now, as other programs may hold much of the card's.
// Call it outside Do.
func (d *device) Info() backend.Info {
	used, _ := d.MemoryInUse() // a device that cannot say fails its next allocation
	return backend.Info{Name: d.name, Description: d.Name, MemoryBytes: d.MemoryBytes - used, Weights: weightTypes}
}

// failed words an error that any earlier work may have caused. Nil stays nil, unless
// the link to the other ranks has broken, which spoils results silently.
func (d *device) failed(err error) error {
	if link := d.link.Load(); link != nil {
		err = cmp.Or(link.Err(), err)
	}
	if err == nil {
		return nil
	}
	return fmt.Errorf("work on %s failed: %w", d.name, err)
}

func (d *device) Close() error {
	_ = d.Do(func() error {
		d.sink.free()
		if d.matrices != nil {
			d.matrices.Close()
		}
		return nil
	})
	return d.Context.Close()
}
