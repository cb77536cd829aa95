//go:build gpu

// Package driver is the CUDA driver as the backend uses it: gorgonia.org/cu, and
// the few calls that it lacks. The central type is [Context].
package driver

/*
#include <cuda.h>

// cu's form of this allocates, and Do runs for every token.
static void popContext(void) {
	CUcontext popped;
	cuCtxPopCurrent(&popped);
}
*/
import "C"

import (
	"errors"
	"fmt"
	"runtime"
	"sync"

	"gorgonia.org/cu"

	"github.com/minigpt-go/minigpt/internal/compute/ranks"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/launch"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/ptx"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/startup"
)

// Context is one GPU's primary context with a stream. Unless they say otherwise,
// its methods may be called only inside Do.
type Context struct {
	launch.Card
	Ordinal     int
	Name        string
	MemoryBytes int64
	// Stream is where the work goes, in order. Uploads is for copies that overlap it.
	Stream, Uploads cu.Stream

	mutex   sync.Mutex
	closed  bool
	device  cu.Device
	primary cu.CUContext
	modules map[string]cu.Module
	kernels map[ptx.Name]*Kernel
}

// Open returns the context of a GPU, which the caller must close. A negative ordinal
// takes the local rank's card, or the only one, as when a scheduler hides the others.
func Open(ordinal int) (*Context, error) {
	if startup.Err != nil {
		return nil, fmt.Errorf("%w, or use the device cpu", startup.Err)
	}
	count, err := cu.NumDevices()
	if err != nil {
		return nil, fmt.Errorf("counting the GPUs: %w", err)
	}
	if ordinal < 0 {
		if ordinal = ranks.LocalRank(); count == 1 {
			ordinal = 0
		}
	}
	if ordinal >= count {
		return nil, fmt.Errorf("there is no GPU cuda:%d; %d can be seen, numbered from 0 (check CUDA_VISIBLE_DEVICES)", ordinal, count)
	}
	c := &Context{Ordinal: ordinal, modules: map[string]cu.Module{}, kernels: map[ptx.Name]*Kernel{}}
	if err := c.describe(ordinal); err != nil {
		return nil, fmt.Errorf("asking about cuda:%d: %w", ordinal, err)
	}
	if c.Capability < ptx.Oldest {
		return nil, fmt.Errorf("the %s has compute capability %d.%d, but 8.0 (Ampere) or later is needed; use the device cpu",
			c.Name, c.Capability/10, c.Capability%10)
	}
	if c.primary, err = c.device.RetainPrimaryCtx(); err != nil {
		return nil, fmt.Errorf("cannot use cuda:%d (%w); see in nvidia-smi whether another program holds it", ordinal, err)
	}
	err = c.Do(func() (err error) {
		if c.Stream, err = cu.MakeStream(cu.NonBlocking); err == nil {
			c.Uploads, err = cu.MakeStream(cu.NonBlocking)
		}
		return err
	})
	if err != nil {
		_ = c.device.ReleasePrimaryCtx()
		return nil, fmt.Errorf("making a stream on cuda:%d: %w", ordinal, err)
	}
	return c, nil
}

func (c *Context) describe(ordinal int) (err error) {
	if c.device, err = cu.GetDevice(ordinal); err != nil {
		return err
	}
	if c.Name, err = c.device.Name(); err != nil {
		return err
	}
	if c.MemoryBytes, err = c.device.TotalMem(); err != nil {
		return err
	}
	const maxSharedMemoryPerBlockOptIn cu.DeviceAttribute = 97 // which the package cu lacks
	values, err := c.device.Attributes(cu.ComputeCapabilityMajor, cu.ComputeCapabilityMinor, cu.MultiprocessorCount, maxSharedMemoryPerBlockOptIn)
	if err != nil {
		return err
	}
	c.Card = launch.Card{Capability: 10*values[0] + values[1], Multiprocessors: values[2], SharedBytes: values[3]}
	return nil
}

// Do runs work alone, on a thread that has the context. It leaves the thread's own
// context as it was, in case the caller uses CUDA too.
func (c *Context) Do(work func() error) error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.closed {
		return errors.New("the CUDA device is closed")
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cu.PushCurrentCtx(c.primary); err != nil {
		return err
	}
	defer C.popContext()
	return work()
}

// Close waits for the stream and releases the context. Call it outside Do.
func (c *Context) Close() error {
	var failure error
	err := c.Do(func() error {
		c.closed = true
		failure = c.Stream.Synchronize()
		for _, module := range c.modules {
			_ = module.Unload()
		}
		_, _ = c.Stream.Destroy(), c.Uploads.Destroy()
		return nil
	})
	if err == nil {
		_ = c.device.ReleasePrimaryCtx()
	}
	return failure
}
