//go:build gpu

package cuda

import (
	"slices"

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

func (p *pass) slice(s *backend.Step) {
	cols := s.Out[0].Cols
	p.launch("elementwise", "slice", launch.Elementwise(p.rows, cols),
		integer(p.rows), integer(cols), integer(s.In[0].Cols), integer(s.FirstCol), at(s.In[0]), at(s.Out[0]))
}

func (p *pass) embeddingBackward(s *backend.Step) {
	cols, ids, first, second := s.In[0].Cols, p.Tokens, at(s.WeightGrads[0]), optional(s.WeightGrads, 1)
	if first == 0 { // the tokens' table is frozen
		ids, first, second = p.Positions, second, 0
	}
	if first != 0 {
		p.launch("elementwise", "embeddingBackward", launch.BlockPerRow(p.rows, cols/4),
			integer(cols), float(s.Factor()), p.inCall(ids), p.inCall(p.Positions), at(s.In[0]), first, second)
	}
}

// add makes out = a + b. a is laid out as out is; b is 0, or has rows bStride apart.
func (p *pass) add(out cublaslt.Matrix, a, b uint64, bStride int) {
	p.launchAs(out.Type, "elementwise", "add", launch.Elementwise(out.Rows, out.Cols),
		integer(out.Rows), integer(out.Cols), integer(out.Stride), a, b, integer(bStride), out.Address)
}
