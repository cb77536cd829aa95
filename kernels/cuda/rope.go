//go:build gpu

package cuda

import (
	"slices"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/launch"
)

// turn launches a kernel of rope.cu, with these arguments after those that they all take.
func (p *pass) turn(s *backend.Step, kernel string, shape launch.Shape, arguments ...uint64) {
	shape.Overlap = true
	p.launch("rope", kernel, shape, slices.Concat([]uint64{
		integer(p.rows), integer(s.Heads), integer(s.KVHeads), integer(s.HeadDim), integer(len(s.Frequencies)),
		float(s.Factor()), p.inCall(p.Positions), p.frequenciesOf(s),
	}, arguments)...)
}

func (p *pass) rope(s *backend.Step) {
	sign := float32(1)
	if s.Kind == backend.RoPEBackward {
		sign = -1
	}
	p.turn(s, "rope", launch.BlockPerRow(p.rows, (s.Heads+s.KVHeads)*len(s.Frequencies)), float(sign), at(s.In[0]), at(s.Out[0]))
}

func (p *pass) normedRoPE(s *backend.Step) {
	p.turn(s, "normedRope", launch.WarpPerHead(p.rows, s.Heads+2*s.KVHeads),
		float(s.Epsilon), float(s.GainOffset), at(s.Weights[0]), at(s.Weights[1]), at(s.In[0]), at(s.Out[0]))
}

func (p *pass) normedRoPEBackward(s *backend.Step) {
	heads := s.Heads + 2*s.KVHeads
	chunks := launch.ChunksOfHeads(p.device.Card, p.rows, heads)
	headBytes := 4 * chunks * s.HeadDim
	parts := p.take((s.Heads + s.KVHeads) * headBytes)
	p.turn(s, "normedRopeBackward", launch.WarpPerHead(chunks, heads),
		float(s.Epsilon), float(s.GainOffset), at(s.Weights[0]), at(s.Weights[1]), integer(chunks), at(s.In[0]), at(s.In[1]), at(s.Out[0]), parts)
	p.addParts(s.Heads*chunks, s.HeadDim, parts, at(s.WeightGrads[0]))
	p.addParts(s.KVHeads*chunks, s.HeadDim, parts+uint64(s.Heads*headBytes), at(s.WeightGrads[1]))
}

func (p *pass) frequenciesOf(s *backend.Step) uint64 {
	return p.constant(&s.Frequencies[0], dtype.Bytes(s.Frequencies))
}
