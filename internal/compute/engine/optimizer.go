package engine

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
)

// Optimizer says how each role of parameter is updated. The zero value is AdamW at one
// rate, with weight decay on the matrices.
type Optimizer struct {
	// MuonMomentum, unless 0, gives the hidden matrices to Muon, and the weight decay to them alone.
	MuonMomentum float32
	// RateFactors multiply Update.LearningRate. A role that is left out has 1.
	RateFactors map[graph.Role]float32
}

func (o Optimizer) usesMuon(p *graph.Param) bool { return o.MuonMomentum > 0 && p.Role == graph.Hidden }

// steps are one update of the parameters in l, whose operands are those of backend.AdamW.
func (o Optimizer) steps(l layout, operands []backend.Tensor) []backend.Step {
	factor := func(role graph.Role) float32 { return cmp.Or(o.RateFactors[role], 1) }
	adamW := backend.Op{Kind: backend.AdamW}
	muon := backend.Op{Kind: backend.Muon, Momentum: o.MuonMomentum, Multiplier: factor(graph.Hidden)}
	params := slices.SortedFunc(maps.Keys(l.starts), func(a, b *graph.Param) int { return l.starts[a] - l.starts[b] })
	for i, p := range params {
		if o.usesMuon(p) {
			muon.Matrices = append(muon.Matrices, muonMatrix(p, l.starts[p]))
			continue
		}
		group := backend.Group{From: l.starts[p], To: l.total, RateFactor: factor(p.Role), Decays: p.Role.IsMatrix() && o.MuonMomentum == 0}
		if i+1 < len(params) {
			group.To = l.starts[params[i+1]]
		}
		adamW.Groups = appendGroup(adamW.Groups, group)
	}
	steps := []backend.Step{{Op: adamW, Out: operands}}
	if len(muon.Matrices) > 0 {
		steps = append(steps, backend.Step{Op: muon, Out: operands})
	}
	return steps
}

// appendGroup joins neighbours that are treated alike.
func appendGroup(groups []backend.Group, g backend.Group) []backend.Group {
	if len(groups) > 0 {
		if last := &groups[len(groups)-1]; last.To == g.From && last.RateFactor == g.RateFactor && last.Decays == g.Decays {
			last.To = g.To
			return groups
		}
	}
	return append(groups, g)
}

// muonMatrix scales the update by √(outputs/inputs) where that is above 1, however the matrix is stored.
func muonMatrix(p *graph.Param, start int) backend.FlatMatrix {
	rows, cols := p.Dims()
	widening := float64(rows) / float64(cols)
	if p.Transposed {
		widening = float64(cols) / float64(rows)
	}
	return backend.FlatMatrix{Start: start, Rows: rows, Cols: cols, Scale: float32(math.Sqrt(max(1, widening)))}
}

// Keeps reports whether a slot of the parameter is in use. A frozen parameter has none, and
// Muon has only a FirstMoment.
func (t *Trainer) Keeps(slot Slot, p *graph.Param) bool {
	return !p.Frozen && (slot != SecondMoment || !t.optimizer.usesMuon(p))
}
