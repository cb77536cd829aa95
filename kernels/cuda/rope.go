//go:build gpu

package cuda

import (
	"slices"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/launch"
)

// turn launches a kernel of rope.cu or rope_rows.cu, with these arguments after those that they all take.
func (p *pass) turn(s *backend.Step, module, kernel string, shape launch.Shape, arguments ...uint64) {
	if p.ropeIntoAttention(s) {
		return
	}
	p.launch(module, kernel, shape, slices.Concat([]uint64{
		integer(p.rows), integer(s.Heads), integer(s.KVHeads), integer(s.HeadDim), integer(len(s.Frequencies)),
		float(s.Factor()), p.inCall(p.Positions), p.frequenciesOf(s),
	}, arguments)...)
}

func (p *pass) rope(s *backend.Step) {
	sign := float32(1)
	if s.Kind == backend.RoPEBackward {
		sign = -1
	}
	p.turn(s, "rope", "rope", launch.BlockPerRow(p.rows, (s.Heads+s.KVHeads)*len(s.Frequencies)), float(sign), at(s.In[0]), at(s.Out[0]))
}

// suitsWholeRows reports whether rope_rows.cu takes the step's heads.
func suitsWholeRows(s *backend.Step) bool {
	return 2*len(s.Frequencies) == s.HeadDim && slices.Contains([]int{16, 32, 64, 128, 256}, s.HeadDim)
}

func (p *pass) normedRoPE(s *backend.Step) {
	module, kernel, shape := "rope", "normedRope", launch.WarpPerHead(p.rows, s.Heads+2*s.KVHeads)
	if suitsWholeRows(s) && !p.Cached { // decoding has too few rows to fill the card so
		module, kernel, shape = "rope_rows", "normedRopeRows", launch.WarpPerThird(p.rows)
	}
	p.turn(s, module, kernel, shape,
		float(s.Epsilon), float(s.GainOffset), at(s.Weights[0]), at(s.Weights[1]), at(s.In[0]), at(s.Out[0]))
}

func (p *pass) normedRoPEBackward(s *backend.Step) {
	heads := s.Heads + 2*s.KVHeads
	chunks := launch.ChunksOfHeads(p.device.Card, p.rows, heads)
	module, kernel, shape := "rope", "normedRopeBackward", launch.WarpPerHead(chunks, heads)
	queryParts, keyParts := s.Heads*chunks, s.KVHeads*chunks
	if suitsWholeRows(s) {
		chunks = launch.ChunksOfHeads(p.device.Card, p.rows, 3)
		module, kernel, shape, queryParts, keyParts = "rope_rows", "normedRopeRowsBackward", launch.WarpPerThird(chunks), chunks, chunks
	}
	parts := p.take(4 * (queryParts + keyParts) * s.HeadDim)
	p.turn(s, module, kernel, shape,
		float(s.Epsilon), float(s.GainOffset), at(s.Weights[0]), at(s.Weights[1]), integer(chunks), at(s.In[0]), at(s.In[1]), at(s.Out[0]), parts)
	p.addParts(queryParts, s.HeadDim, parts, at(s.WeightGrads[0]))
	p.addParts(keyParts, s.HeadDim, parts+uint64(4*queryParts*s.HeadDim), at(s.WeightGrads[1]))
}

func (p *pass) frequenciesOf(s *backend.Step) uint64 {
	return p.constant(&s.Frequencies[0], dtype.Bytes(s.Frequencies))
}
