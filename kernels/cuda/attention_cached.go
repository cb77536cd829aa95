//go:build gpu

package cuda

import (
	"fmt"
	"slices"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/launch"
)

// pagedArguments are PAGED_PARAMETERS in pages.cuh.
func (p *pass) pagedArguments(s *backend.Step, qkv backend.Tensor, more ...uint64) []uint64 {
	window, scale := windowAndScale(s)
	return append([]uint64{
		integer(p.rows), integer(s.Heads), integer(s.KVHeads), integer(s.HeadDim), window, scale, integer(s.Layer),
		p.block, p.inCall(backend.ByWindow(s.Window, p.CachedRows, p.WindowRows)), at(qkv),
	}, more...)
}

func (p *pass) cachedAttention(s *backend.Step) {
	if !p.Alone {
		shape := launch.BlockPerRow(p.rows, s.KVHeads*launch.Eights(s.HeadDim))
		p.launch("paged", "storeKeysAndValues", shape, p.pagedArguments(s, s.In[0])...)
	}
	if p.ShortRows > 0 || p.dryRun {
		p.decode(s, &backend.Step{In: s.In})
	}
	if p.Pieces == 0 && !p.dryRun {
		return
	}
	if shape, suits := p.flash(s); suits {
		shape.Grid = [3]int{s.Heads, p.Pieces}
		p.launch(fmt.Sprint("flash_", s.HeadDim), "prompt", shape, p.pagedArguments(s, s.In[0], at(s.Out[0]), p.inCall(p.PieceList))...)
	} else {
		p.launch("paged", "attention", launch.WarpPerHead(p.rows, s.Heads), p.pagedArguments(s, s.In[0], at(s.Out[0]))...)
	}
}

// ropeIntoAttention runs either kind of RoPE and the CachedAttention after it as one, if it can.
func (p *pass) ropeIntoAttention(rope *backend.Step) bool {
	next := p.fusedWith(backend.Fused)
	if next == nil || !p.Alone || next.Heads != rope.Heads || next.KVHeads != rope.KVHeads {
		return false
	}
	p.skip()
	p.decode(next, rope)
	return true
}

// arrivalsKey names the counters with which the splits of a cache find the last of them to end.
type arrivalsKey struct{}

// decode attends for the short rows. They come from the input of rope, which need have nothing else.
func (p *pass) decode(s, rope *backend.Step) {
	kernel, queries, leastSteps := forType("plain", p.typ), 1, 6
	if p.typ == dtype.BF16 && slices.Contains([]int{64, 128, 256}, s.HeadDim) {
		kernel, queries, leastSteps = fmt.Sprint("heads", s.HeadDim), 8, 8
	}
	var frequencies uint64
	if len(rope.Frequencies) > 0 {
		frequencies = p.frequenciesOf(rope)
	}
	mostBlocks := p.device.Multiprocessors // of a launch that has splits
	p.launch("decoding", kernel, launch.Decoding(p.device.Card, max(p.ShortRows, 1), s.Heads, s.KVHeads, s.HeadDim, queries),
		p.pagedArguments(s, rope.In[0], at(s.Out[0]), p.inCall(p.ShortRowList), flag(p.Alone), integer(leastSteps),
			p.take(mostBlocks*launch.ShareBytes(queries, s.HeadDim)), p.constant(arrivalsKey{}, make([]byte, 4*mostBlocks)),
			integer(len(rope.Frequencies)), float(rope.Factor()), p.inCall(p.Positions), frequencies,
			float(rope.Epsilon), float(rope.GainOffset), optional(rope.Weights, 0), optional(rope.Weights, 1))...)
}
