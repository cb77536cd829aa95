//go:build gpu

package cuda

import (
	"math"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/calldata"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/launch"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/ptx"
)

// pass is one walk over a program's steps that launches their kernels. It keeps the
// first error and launches nothing after it.
type pass struct {
	*executable
	calldata.Layout
	block, scratchStart uint64
	dryRun              bool
	err                 error

	// Of the current step.
	index       int
	rows        int
	typ         dtype.Type
	scratchUsed int
	mostScratch int
	biasSummed  *backend.Step // by the step before it
}

func (p *pass) all() error {
	for ; p.index < len(p.steps); p.index++ {
		s := &p.steps[p.index]
		p.rows, p.typ, p.scratchUsed = p.Rows, activationsOf(s), 0
		if s.OnLogitRows {
			p.rows = p.LogitRows
		}
		if p.rows > 0 || s.Kind.IsOptimizer() {
			launchers[s.Kind](p, s)
		}
	}
	if p.Chooses {
		p.rows, p.typ, p.scratchUsed = p.LogitRows, dtype.F32, 0
		p.choose()
	}
	return p.err
}

// next is the step after the current one, or nil.
func (p *pass) next() *backend.Step {
	if p.index+1 == len(p.steps) {
		return nil
	}
	return &p.steps[p.index+1]
}

// fusedWith is the next step if the current one's Fusion is at least that, or else nil.
// A launcher that runs it too must skip it.
func (p *pass) fusedWith(least backend.Fusion) *backend.Step {
	if p.steps[p.index].Fusion < least {
		return nil
	}
	return p.next()
}

func (p *pass) skip() { p.index++ }

// launch starts the instance of a kernel for the current step's type.
func (p *pass) launch(module, kernel string, shape launch.Shape, arguments ...uint64) {
	p.launchAs(p.typ, module, kernel, shape, arguments...)
}

func (p *pass) launchAs(typ dtype.Type, module, name string, shape launch.Shape, arguments ...uint64) {
	if p.err != nil {
		return
	}
	kernel, err := p.device.Kernel(ptx.Name{Module: module, Kernel: name, Type: typ})
	if p.err = err; err == nil && !p.dryRun {
		p.err = kernel.Launch(p.device.Stream, shape, arguments...)
	}
}

// take returns scratch memory that lasts until the step's end.
func (p *pass) take(bytes int) uint64 {
	address := p.scratchStart + uint64(p.scratchUsed)
	p.scratchUsed += launch.RoundUp(bytes, 256)
	p.mostScratch = max(p.mostScratch, p.scratchUsed)
	return address
}

// constant uploads data during the dry run, once for all the steps that give this key.
func (p *pass) constant(key any, data []byte) uint64 {
	if p.constants[key] == nil && p.err == nil {
		var memory *buffer
		if memory, p.err = p.device.alloc(len(data)); p.err == nil {
			p.constants[key] = memory
			// From pageable memory, the call returns only once it has taken the data.
			p.err = cu.MemcpyHtoDAsync(memory.address, unsafe.Pointer(&data[0]), int64(len(data)), p.device.Stream)
		}
	}
	if p.err != nil {
		return 0
	}
	return uint64(p.constants[key].address)
}

// These make kernel arguments.

func (p *pass) inCall(offset int) uint64 { return p.block + uint64(offset) }

func integer(n int) uint64 { return uint64(n) }

func float(x float32) uint64 { return uint64(math.Float32bits(x)) }

func flag(on bool) uint64 {
	if on {
		return 1
	}
	return 0
}

func optional(tensors []backend.Tensor, index int) uint64 {
	return at(backend.Optional(tensors, index))
}
