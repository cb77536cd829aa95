package graph

import (
	"slices"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// fusible lists, for a kind, those that some device can run together with it.
var fusible = map[backend.Kind][]backend.Kind{
	backend.LayerNorm:           {backend.Linear},
	backend.RMSNorm:             {backend.Linear},
	backend.Linear:              {backend.GELU, backend.SwiGLU, backend.GeGLU, backend.Dropout},
	backend.LinearBackwardInput: {backend.GELUBackward},
	backend.LayerNormBackward:   {backend.Dropout},
	backend.RMSNormBackward:     {backend.Dropout},
	backend.RoPE:                {backend.CachedAttention},
	backend.NormedRoPE:          {backend.CachedAttention},
}

// markFusions finds the neighbours that may run as one. Whether they do depends on the device and on each call's rows.
func (p *Plan) markFusions() {
	uses := map[*value]int{p.output: 1}
	for _, s := range p.steps {
		for _, v := range s.reads() {
			uses[v]++
		}
	}
	for i, next := range p.steps[1:] {
		s := p.steps[i]
		if !slices.Contains(fusible[s.op.Kind], next.op.Kind) || next.in[0] != s.out[0] {
			continue
		}
		if s.fusion = backend.FusedAndKept; uses[s.out[0]] == 1 {
			s.fusion = backend.Fused
		}
	}
}

// lastFused is the index of the last step that may run together with step i.
func (p *Plan) lastFused(i int) int {
	for p.steps[i].fusion != backend.Unfused {
		i++
	}
	return i
}
