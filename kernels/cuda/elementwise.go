//go:build gpu

package cuda

import (
	"slices"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/cublaslt"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/launch"
)

// elementwise launches a kernel that takes the rows, the narrower of the first input's and
// the output's widths, these arguments, and the output.
func (p *pass) elementwise(s *backend.Step, kernel string, arguments ...uint64) {
	cols := s.Out[0].Cols
	if len(s.In) > 0 {
		cols = min(cols, s.In[0].Cols)
	}
	p.launch("elementwise", kernel, launch.Elementwise(p.rows, cols),
		slices.Concat([]uint64{integer(p.rows), integer(cols)}, arguments, []uint64{at(s.Out[0])})...)
}

func (p *pass) embeddingBackward(s *backend.Step) {
	cols, ids, first, second := s.In[0].Cols, p.Tokens, at(s.WeightGrads[0]), optional(s.WeightGrads, 1)
	if first == 0 { // the tokens' table is frozen
		ids, first, second = p.Positions, second, 0
	}
	if first != 0 {
		p.launch("elementwise", "embeddingBackward", launch.BlockPerRow(p.rows, cols/4),
			integer(cols), p.inCall(ids), p.inCall(p.Positions), at(s.In[0]), first, second)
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

// frequenciesOf uploads a step's frequencies during the dry run, once for all that share them.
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
