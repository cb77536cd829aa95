package graph

import (
	"slices"
	"testing"

	"gorgonia.org/gorgonia"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

func mlpStack(layers int) *Network {
	network := &Network{Params: []*Param{{Name: "table", Shape: []int{10, 64}}}}
	for range layers {
		network.Params = append(network.Params,
			&Param{Name: "gain", Shape: []int{64}}, &Param{Name: "up", Shape: []int{64, 64}}, &Param{Name: "down", Shape: []int{64, 64}})
	}
	network.Forward = func(b *Builder) *gorgonia.Node {
		x := b.Embedding(network.Params[0], nil, 0)
		for rest := network.Params[1:]; len(rest) > 0; rest = rest[3:] {
			x = b.Linear(b.GELU(b.Linear(b.RMSNorm(x, Norm{Gain: rest[0]}), Dense{Weight: rest[1]}), false), Dense{Weight: rest[2]})
		}
		return b.Head(x, network.Params[0])
	}
	return network
}

func TestFusedStepsKeepWhatIsReadLaterAndShareNoMemory(t *testing.T) {
	for purpose, want := range map[Purpose]backend.Fusion{Score: backend.Fused, Train: backend.FusedAndKept} {
		plan, err := NewPlan(mlpStack(3), Options{Purpose: purpose, Rows: 16, SequenceLength: 8}, dtype.F32)
		if err != nil {
			t.Fatal(err)
		}
		if got := []backend.Fusion{plan.steps[1].fusion, plan.steps[2].fusion, plan.steps[3].fusion}; !slices.Equal(got, []backend.Fusion{want, want, backend.Unfused}) {
			t.Errorf("purpose %d: the norm, the product and the GELU are marked %v", purpose, got)
		}
		for i, s := range plan.steps {
			for _, later := range plan.steps[i+1 : plan.lastFused(i)+1] {
				if slices.ContainsFunc(s.reads(), func(v *value) bool { return v.offset == later.out[0].offset }) { // all are of one size
					t.Errorf("purpose %d: %v overwrites what step %d reads", purpose, later.op.Kind, i)
				}
			}
		}
	}
}
