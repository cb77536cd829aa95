//go:build gpu

package cuda

import (
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/launch"
)

// maxWidth is the row that a block of the norm kernels can hold.
const maxWidth = 8192

func isNorm(kind backend.Kind) bool {
	return kind == backend.LayerNorm || kind == backend.RMSNorm || kind == backend.LayerNormBackward || kind == backend.RMSNormBackward
}

func (p *pass) norm(s *backend.Step) {
	cols := s.In[0].Cols
	shape := launch.BlockPerRow(p.rows, launch.Eights(cols))
	shape.Overlap = true
	p.launch("norm", "norm", shape, integer(cols), flag(s.Kind == backend.LayerNorm), float(s.Epsilon), float(s.GainOffset),
		at(s.In[0]), at(s.Weights[0]), optional(s.Biases, 0), at(s.Residual), at(s.Out[0]))
}

func (p *pass) normBackward(s *backend.Step) {
	cols := s.In[0].Cols
	shape := launch.NormBackward(p.device.Card, p.rows, cols)
	count := shape.Grid[0]
	gains, biases := p.take(4*count*cols), uint64(0)
	if len(s.BiasGrads) > 0 {
		biases = p.take(4 * count * cols)
	}
	p.launch("norm", "normBackward", shape, integer(p.rows), integer(cols), flag(s.Kind == backend.LayerNormBackward), float(s.Epsilon),
		float(s.GainOffset), at(s.In[0]), at(s.In[1]), at(s.Weights[0]), at(s.Residual), at(s.Out[0]), gains, biases)
	p.addParts(count, cols, gains, at(s.WeightGrads[0]))
	p.addParts(count, cols, biases, optional(s.BiasGrads, 0))
}

// addParts adds count rows of float32 partial sums to total, unless that is 0.
func (p *pass) addParts(count, cols int, sums, total uint64) {
	if total == 0 {
		return
	}
	p.launch("norm", "addParts", launch.BlockPerRow(launch.Eights(cols), launch.MostThreads), integer(count), integer(cols), sums, total)
}
