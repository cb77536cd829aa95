package graph

import (
	"strings"
	"testing"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// The planner knows this op by its name alone, so a Gorgonia that renames it, or
// gives the name to another, must fail here.
func TestGradientSumIsRecognised(t *testing.T) {
	g := gorgonia.NewGraph()
	x := gorgonia.NewMatrix(g, tensor.Float32, gorgonia.WithShape(2, 3), gorgonia.WithName("x"))
	y := gorgonia.NewMatrix(g, tensor.Float32, gorgonia.WithShape(2, 3), gorgonia.WithName("y"))
	if sum := gorgonia.Must(gorgonia.ReduceAdd(gorgonia.Nodes{x, y})); !isGradientSum(sum.Op()) {
		t.Errorf("the sum is now called %q", sum.Op())
	}
	if isGradientSum(gorgonia.Must(gorgonia.Sub(x, y)).Op()) {
		t.Error("a difference passes for a sum")
	}
}

func residualStack(layers, inputs int) *Network {
	network := &Network{Params: []*Param{{Name: "table", Shape: []int{10, 64}}}}
	for range layers {
		network.Params = append(network.Params,
			&Param{Name: "gain", Shape: []int{64}}, &Param{Name: "weight", Shape: []int{64, inputs}})
	}
	network.Forward = func(b *Builder) *gorgonia.Node {
		x := b.Embedding(network.Params[0], nil, 0)
		for rest := network.Params[1:]; len(rest) > 0; rest = rest[2:] {
			x = b.Add(x, b.Linear(b.GELU(b.RMSNorm(x, Norm{Gain: rest[0]}), false), Dense{Weight: rest[1]}))
		}
		return b.Head(x, network.Params[0])
	}
	return network
}

func TestPlanFoldsAdditionsAndReusesMemory(t *testing.T) {
	const layers, tensorBytes = 20, 16 * 64 * 4
	// Training keeps three tensors a layer for the backward pass; scoring keeps none.
	for purpose, tensors := range map[Purpose]int{Train: 3*layers + 4, Score: 4} {
		plan, err := NewPlan(residualStack(layers, 64), Options{Purpose: purpose, Rows: 16, SequenceLength: 8}, dtype.F32)
		if err != nil {
			t.Fatal(err)
		}
		if plan.ArenaBytes > tensors*tensorBytes {
			t.Errorf("purpose %d: the arena holds %d tensors, want at most %d", purpose, plan.ArenaBytes/tensorBytes, tensors)
		}
		for _, s := range plan.steps {
			if s.op.Kind == backend.Add {
				t.Fatalf("purpose %d: an Add is left", purpose)
			}
		}
	}
}

func TestMisshapenModelIsAnError(t *testing.T) {
	_, err := NewPlan(residualStack(2, 63), Options{Purpose: Train, Rows: 8, SequenceLength: 8}, dtype.F32)
	if err == nil || !strings.Contains(err.Error(), "weight takes [tokens, 63], but gets [tokens, 64] from gain") {
		t.Errorf("got %v", err)
	}
}

func TestFrozenLayersHaveNoBackwardSteps(t *testing.T) {
	network := residualStack(5, 64)
	for _, p := range network.Params[:len(network.Params)-3] { // all below the last but one layer's weight
		p.Frozen = true
	}
	plan, err := NewPlan(network, Options{Purpose: Train, Rows: 16, SequenceLength: 8}, dtype.F32)
	if err != nil {
		t.Fatal(err)
	}
	counts := map[backend.Kind]int{}
	for _, s := range plan.steps {
		counts[s.op.Kind]++
	}
	for kind, want := range map[backend.Kind]int{backend.LinearBackwardWeights: 2, backend.LinearBackwardInput: 1, backend.EmbeddingBackward: 0} {
		if counts[kind] != want {
			t.Errorf("%d steps of %v, want %d", counts[kind], kind, want)
		}
	}
}
