// Package cpu is the backend that computes on the processor, in AVX-512, AVX2, NEON or
// plain Go. [New] returns it. Activations and gradients are float32; weights stay
// in the width that they are stored in. For one instruction set, results are the
// same to the bit whatever the number of threads.
//
// The environment variable MINIGPT_CPU (avx512, avx2, neon or plain) overrides the
// choice of instruction set, and the build tag purego removes the assembly.
package cpu

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"

	"github.com/minigpt-go/minigpt/internal/base/hostmemory"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/gemm"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/pool"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/quant"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/simd"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/stream"
)

var errClosed = errors.New("the CPU device is closed")

type device struct {
	info backend.Info
	set  *simd.Set

	// mutex lets one program at a time use the rest.
	mutex      sync.Mutex
	closed     bool
	pool       *pool.Pool
	multiplier *gemm.Multiplier
	quantized  *quant.Multiplier
	streamer   *stream.Multiplier
	rounder    *gemm.Rounder // made when it is first needed
	sampler    sampler
	// Scratch memory, which holds nothing between steps.
	shared  []float32
	private [][]float32 // by worker
}

// New returns a backend with this many threads; 0 means one for each core that
// the process may use. The caller must close it.
func New(threads int) (backend.Backend, error) {
	if threads < 0 {
		return nil, fmt.Errorf("the number of threads must be 0 (every core) or more, not %d", threads)
	}
	if threads == 0 {
		threads = runtime.GOMAXPROCS(0)
	}
	set, err := chooseSet(os.Getenv("MINIGPT_CPU"))
	if err != nil {
		return nil, err
	}
	workers := pool.New(threads)
	return &device{
		info:       backend.Info{Name: "cpu", Description: set.Description, Threads: threads, MemoryBytes: hostmemory.Limit(), Weights: weightTypes},
		set:        set,
		pool:       workers,
		multiplier: gemm.NewMultiplier(set, workers),
		quantized:  quant.NewMultiplier(set.Name, workers),
		streamer:   stream.NewMultiplier(set, workers),
		private:    make([][]float32, threads),
	}, nil
}

func chooseSet(name string) (*simd.Set, error) {
	var names []string
	for _, set := range simd.Available() {
		if name == "" || name == set.Name {
			return set, nil
		}
		names = append(names, set.Name)
	}
	return nil, fmt.Errorf("MINIGPT_CPU is %q, which is no instruction set of this machine and build; unset it or use %s",
		name, strings.Join(names, " or "))
}

func (d *device) Info() backend.Info { return d.info }

func (d *device) Close() error {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if !d.closed {
		d.closed = true
		d.pool.Close()
		d.multiplier, d.quantized, d.rounder, d.shared, d.private = nil, nil, nil, nil, nil
	}
	return nil
}

// reserveShared makes d.shared at least this long. Steps must not keep it, as a later one may replace it.
func (d *device) reserveShared(floats int) {
	if len(d.shared) < floats {
		d.shared = gemm.Aligned(floats)
	}
}

// reservePrivate is reserveShared for each worker's own memory.
func (d *device) reservePrivate(floats int) {
	for worker, memory := range d.private {
		if len(memory) < floats {
			d.private[worker] = gemm.Aligned(floats)
		}
	}
}

// scratch hands out consecutive pieces of memory.
type scratch []float32

func (s *scratch) take(floats int) []float32 {
	piece := (*s)[:floats:floats]
	*s = (*s)[floats:]
	return piece
}

func (s *scratch) matrix(rows, stride int) gemm.Matrix {
	return gemm.Matrix{Data: s.take(rows * stride), Stride: stride}
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

func roundUp(a, unit int) int { return ceilDiv(a, unit) * unit }
