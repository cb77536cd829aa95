// Package definition checks an architecture that has no twin in PyTorch against itself.
package definition

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/engine"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/internal/testkit/testmodel"
	"github.com/minigpt-go/minigpt/kernels"
	"github.com/minigpt-go/minigpt/model"
)

const length = backend.PageTokens + 8

// Check compares the gradients with finite differences, and generation through the cache with a pass without it.
func Check(t *testing.T, c model.Config) {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	c.VocabularySize, c.ContextLength = 23, length+1
	m, err := testmodel.Seeded(c, 1)
	must(err)
	network, random := graph.NetworkOf(m), rand.New(rand.NewPCG(1, 2))
	device, err := kernels.Open(kernels.Options{Name: "cpu", Threads: 1})
	must(err)
	defer device.Close()

	sampler, err := inference.NewSampler(m, nil, device)
	must(err)
	options := inference.ModelOptions(nil)
	options.MaxTokens, options.Seeds, options.LogProbs = length, []uint64{1}, true
	results, err := sampler.Generate(t.Context(), [][]int32{{0}}, options)
	sampler.Close()
	must(err)
	text, cached := append([]int32{0}, results[0].TokenIDs...), 0.0
	for _, logProb := range results[0].LogProbs {
		cached -= logProb / length
	}

	shape := engine.BatchShape{Sequences: 1, Length: length}
	batch := engine.Batch{Tokens: text[:length], Targets: text[1:], LossScale: 1.0 / length}
	loss := func() float64 {
		scorer, err := engine.NewScorer(backend.Of(device), network, shape)
		must(err)
		defer scorer.Close()
		value, err := scorer.Loss(batch)
		must(err)
		return value
	}
	if uncached := loss(); !(math.Abs(cached-uncached) < 1e-5) {
		t.Errorf("the generated text has the loss %v through the cache, and %v without", cached, uncached)
	}

	trainer, err := engine.NewTrainer(backend.Of(device), network, shape, engine.TrainOptions{})
	must(err)
	defer trainer.Close()
	must(trainer.Accumulate(batch))
	for _, p := range network.Params {
		gradient, err := trainer.Read(engine.Gradients, p)
		must(err)
		const step = 5e-4
		values, slope, size := dtype.View[float32](p.Data), 0.0, 0.0
		start, direction := slices.Clone(values), make([]float32, len(values))
		for i, g := range gradient {
			direction[i] = float32(random.NormFloat64())
			slope, size = slope+float64(g*direction[i]), math.Hypot(size, float64(g))
		}
		lossAt := func(distance float32) float64 {
			for i := range values {
				values[i] = start[i] + distance*direction[i]
			}
			return loss()
		}
		want := (lossAt(step) - lossAt(-step)) / (2 * step)
		if copy(values, start); !(math.Abs(slope-want) < 0.02*size+5e-4) {
			t.Errorf("the gradient of %s gives the slope %g, but finite differences give %g", p.Name, slope, want)
		}
	}
}
