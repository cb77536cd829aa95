//go:build gpu

package cuda_test

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/engine"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/model"
)

// packedSteps returns each step's loss and gradient norm. The batches differ in their
// lengths, but share counts of rows once those are rounded, so graphs are replayed.
func packedSteps(t *testing.T, device backend.Backend, architecture model.Architecture, precision dtype.Type, steps int) (results []float64) {
	network, random := graph.NetworkOf(randomModel(t, architecture, "f32")), rand.New(rand.NewPCG(1, 2))
	trainer := must(engine.NewTrainer(device, network, engine.BatchShape{Sequences: 3, Length: 150}, engine.TrainOptions{Dropout: 0.1, Precision: precision}))
	defer trainer.Close()
	batch := func(step int) engine.Batch {
		b := engine.Batch{LossScale: 0.01, DropoutSeed: uint64(step)}
		for rest := int32(140 + 7*step + step%2*250); rest > 0; {
			length := min(rest, 1+random.Int32N(150))
			b.Lengths, rest = append(b.Lengths, length), rest-length
			for range length {
				b.Tokens, b.Targets = append(b.Tokens, random.Int32N(50)), append(b.Targets, random.Int32N(60)-10)
			}
		}
		return b
	}
	update := func(step int) backend.Update {
		return backend.Update{Step: step, LearningRate: 1e-4, Beta1: 0.9, Beta2: 0.99, Epsilon: 1e-6}
	}
	next, begun := batch(1), false
	for step := 1; step <= steps; step++ {
		var err error
		if !begun {
			err = trainer.Accumulate(next)
		}
		err = errors.Join(err, trainer.Update(update(step)))
		next, begun = batch(step+1), trainer.RunsAhead() && step%3 != 0
		result := trainer.Result
		if begun {
			result = func() (float64, float64, error) { return trainer.ResultThenAccumulate(next) }
		}
		loss, norm, failure := result()
		if err := errors.Join(err, failure); err != nil {
			t.Fatal(err)
		}
		results = append(results, loss, norm)
	}
	return append(results, must(trainer.Loss(next)))
}

func TestPackedStepsAgreeWithTheCPU(t *testing.T) {
	gpu, cpu, steps := backend.Of(open(t, "cuda")), backend.Of(open(t, "cpu")), 6
	architectures := []model.Architecture{model.GPT2, model.Qwen3, model.Gemma3, model.Mistral}
	tolerances := map[dtype.Type]float64{dtype.F32: 1e-3, dtype.BF16: 0.03}
	if testing.Short() { // the op table has the other kernels, and racecheck takes minutes here
		steps, architectures = 1, architectures[:1]
		delete(tolerances, dtype.F32)
	}
	for _, architecture := range architectures {
		want := packedSteps(t, cpu, architecture, dtype.F32, steps)
		for precision, tolerance := range tolerances {
			got := packedSteps(t, gpu, architecture, precision, steps)
			if !slices.EqualFunc(got, want, func(a, b float64) bool { return math.Abs(a/b-1) < tolerance }) {
				t.Errorf("%s in %v: got %.4f, want %.4f", architecture, precision, got, want)
			}
		}
	}
}
