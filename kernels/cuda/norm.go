//go:build gpu

package cuda

import (
	"fmt"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/launch"
)

// maxWidth is the row that a block of the norm kernels can hold.
const maxWidth = 8192

func isNorm(kind backend.Kind) bool {
	return kind == backend.LayerNorm || kind == backend.RMSNorm || kind == backend.LayerNormBackward || kind == backend.RMSNormBackward
}

func (p *pass) norm(s *backend.Step) {
	if p.normIntoLinear(s) {
		return
	}
	cols := s.In[0].Cols
	shape, pieces := launch.Norm(p.device.Card, p.rows, cols, p.typ.Size())
	p.launch("norm", forType(fmt.Sprint("norm", pieces), p.typ), shape, integer(p.rows), integer(cols), flag(s.Kind == backend.LayerNorm),
		float(s.Epsilon), float(s.GainOffset), at(s.In[0]), at(s.Weights[0]), optional(s.Biases, 0), at(s.Residual), at(s.Out[0]))
}

func (p *pass) normBackward(s *backend.Step) {
	last, dropout := s, &backend.Step{}
	if next := p.fusedWith(backend.FusedAndKept); next != nil && !next.Residual.Present() {
		p.skip()
		last, dropout = next, next
	}
	cols := s.In[0].Cols
	shape, pieces := launch.NormBackward(p.device.Card, p.rows, cols, p.typ.Size())
	count := shape.Grid[0]
	sums := p.take(3 * 4 * count * cols)
	p.launch("norm", forType(fmt.Sprint("backward", pieces), p.typ), shape, integer(p.rows), integer(cols), flag(s.Kind == backend.LayerNormBackward),
		float(s.Epsilon), float(s.GainOffset), at(s.In[0]), at(s.In[1]), at(s.Weights[0]), at(s.Residual), at(s.Out[0]), sums,
		optional(dropout.Out, 0), p.block, uint64(dropout.Stream), float(dropout.Rate), p.ifPacked(p.PaddedRows))
	p.addParts(count, cols, sums, at(s.WeightGrads[0]), optional(s.BiasGrads, 0), p.takeBiasGradient(last))
}

// addParts adds count rows of float32 partial sums to each of up to three totals, unless that is 0.
func (p *pass) addParts(count, cols int, sums uint64, totals ...uint64) {
	var all [3]uint64
	if copy(all[:], totals); all == [3]uint64{} {
		return
	}
	shape := launch.BlockPerRow(launch.Eights(cols), launch.MostThreads)
	shape.Grid[1] = len(totals)
	p.launch("sums", "addParts", shape, integer(count), integer(cols), sums, all[0], all[1], all[2])
}
