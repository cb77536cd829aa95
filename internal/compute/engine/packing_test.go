package engine_test

import (
	"errors"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/minigpt-go/minigpt/internal/compute/engine"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/internal/testkit/testmodel"
	"github.com/minigpt-go/minigpt/kernels/cpu"
	"github.com/minigpt-go/minigpt/model"
)

// batchesOf gives the same random sequences packed and padded.
func batchesOf(lengths []int32, longest int) (packed, padded engine.Batch) {
	random := rand.New(rand.NewPCG(1, 2))
	packed = engine.Batch{LossScale: 0.01, DropoutSeed: 5, FirstRow: 3 * longest}
	padded, packed.Lengths = packed, lengths
	for _, length := range lengths {
		for position := range int32(longest) {
			token, target := int32(0), int32(-1)
			if position < length {
				token, target = random.Int32N(50), random.Int32N(60)-10
				packed.Tokens, packed.Targets = append(packed.Tokens, token), append(packed.Targets, target)
			}
			padded.Tokens, padded.Targets = append(padded.Tokens, token), append(padded.Targets, target)
		}
	}
	return packed, padded
}

func TestPackingChangesNeitherLossNorGradients(t *testing.T) {
	const longest = 53
	lengths := []int32{17, 1, longest, 2, 49, 30}
	packed, padded := batchesOf(lengths, longest)
	host := must(cpu.New(2))
	defer host.Close()
	for _, architecture := range []model.Architecture{model.GPT2, model.Llama, model.Qwen3, model.Gemma3, model.Mistral, model.GPTNeoX} {
		config := testmodel.Config(architecture, 300, longest)
		if architecture == model.Gemma3 || architecture == model.Mistral {
			config.KVHeads, config.HeadDim = 2, 8
			config = must(testmodel.Windowed(t.TempDir(), config, 11))
		}
		// The loss without dropout and with it, and then the gradients.
		results := func(b engine.Batch, sequences int, roundsUp bool) []float64 {
			network := graph.NetworkOf(must(testmodel.Seeded(config, 1)))
			trainer := must(engine.NewTrainer(host, network, engine.BatchShape{Sequences: sequences, Length: longest}, engine.TrainOptions{Dropout: 0.2}))
			defer trainer.Close()
			if roundsUp {
				trainer.RoundRowsUp()
			}
			scored, err := trainer.Loss(b)
			err = errors.Join(err, trainer.Accumulate(b))
			loss, _, failure := trainer.Result()
			if err := errors.Join(err, failure); err != nil {
				t.Fatal(err)
			}
			values := []float64{scored, loss}
			for _, p := range network.Params {
				for _, v := range must(trainer.Read(engine.Gradients, p)) {
					values = append(values, float64(v))
				}
			}
			return values
		}
		want := results(padded, len(lengths), false)
		for name, got := range map[string][]float64{
			"packed": results(packed, 3, false), "filled to the brim": results(packed, 3, true), "filled by several": results(packed, 6, true),
		} {
			for i := range want {
				if !(math.Abs(got[i]-want[i]) <= 1e-5*(0.1+math.Abs(want[i]))) {
					t.Fatalf("%s, %s: value %d is %g, want %g", architecture, name, i, got[i], want[i])
				}
			}
		}
	}
}

func TestLengthsMustDivideTheBatch(t *testing.T) {
	host := must(cpu.New(1))
	defer host.Close()
	network := graph.NetworkOf(must(testmodel.Seeded(testmodel.Config(model.GPT2, 300, 4), 1)))
	scorer := must(engine.NewScorer(host, network, engine.BatchShape{Sequences: 2, Length: 4}))
	defer scorer.Close()
	for _, lengths := range [][]int32{nil, {5}, {2, 2}, {3, 3}, {4, 0, 1}, {4, 2, -1}} {
		if _, err := scorer.Loss(engine.Batch{Tokens: make([]int32, 5), Targets: make([]int32, 5), Lengths: lengths}); err == nil {
			t.Errorf("five tokens passed for sequences of %v", lengths)
		}
	}
}
