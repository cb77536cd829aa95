//go:build gpu

package cuda

import (
	"unsafe"

	"gorgonia.org/cu"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/cublaslt"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/launch"
)

func (p *pass) elementwise(s *backend.Step) {
	x, y := optional(s.In, 0), optional(s.Out, 0)
	cols := backend.Optional(s.Out, 0).Cols
	run := func(kernel string, arguments ...uint64) {
		p.launch("elementwise", kernel, launch.Elementwise(p.rows, cols), append([]uint64{integer(p.rows), integer(cols)}, arguments...)...)
	}
	switch tokens, positions := p.inCall(p.Tokens), p.inCall(p.Positions); s.Kind {
	case backend.Embedding:
		run("embedding", tokens, positions, at(s.Weights[0]), optional(s.Weights, 1), y)
	case backend.EmbeddingBackward:
		cols = s.In[0].Cols
		p.launch("elementwise", "embeddingBackward", launch.BlockPerRow(p.rows, cols/4),
			integer(cols), tokens, positions, x, at(s.WeightGrads[0]), optional(s.WeightGrads, 1))
	case backend.GatherRows:
		run("gatherRows", p.inCall(p.LogitRowList), x, y)
	case backend.Add:
		run("add", integer(cols), x, at(s.In[1]), integer(cols), y)
	case backend.Dropout:
		run("dropout", p.block, uint64(s.Stream), float(s.Rate), x, at(s.Residual), y)
	case backend.GELU:
		run("gelu", flag(s.Exact), x, y)
	case backend.GELUBackward:
		run("geluBackward", flag(s.Exact), x, at(s.In[1]), y)
	case backend.SwiGLU:
		run("swiglu", x, y)
	case backend.SwiGLUBackward:
		cols /= 2
		run("swigluBackward", x, at(s.In[1]), y)
	}
}

// add makes out = a + b. a is laid out as out is; b is 0, or has rows bStride apart.
func (p *pass) add(out cublaslt.Matrix, a, b uint64, bStride int) {
	p.launchAs(out.Type, "elementwise", "add", launch.Elementwise(out.Rows, out.Cols),
		integer(out.Rows), integer(out.Cols), integer(out.Stride), a, b, integer(bStride), out.Address)
}

func (p *pass) rope(s *backend.Step) {
	sign := float32(1)
	if s.Kind == backend.RoPEBackward {
		sign = -1
	}
	turned := s.Heads + s.KVHeads
	shape := launch.BlockPerRow(p.rows, turned*s.HeadDim/2)
	shape.Overlap = true
	p.launch("elementwise", "rope", shape, integer(turned), integer(turned+s.KVHeads), integer(s.HeadDim),
		p.inCall(p.Positions), p.frequenciesOf(s), float(sign), at(s.In[0]), at(s.Out[0]))
}

// frequenciesOf uploads a step's frequencies during the rehearsal, once for all that share them.
func (p *pass) frequenciesOf(s *backend.Step) uint64 {
	first, bytes := &s.Frequencies[0], 4*len(s.Frequencies)
	if p.frequencies[first] == nil && p.err == nil {
		var memory *buffer
		if memory, p.err = p.device.alloc(bytes); p.err == nil {
			p.frequencies[first] = memory
			// From pageable memory, the call returns only once it has taken the data.
			p.err = cu.MemcpyHtoDAsync(memory.address, unsafe.Pointer(first), int64(bytes), p.device.Stream)
		}
	}
	if p.err != nil {
		return 0
	}
	return uint64(p.frequencies[first].address)
}
