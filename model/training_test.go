package model

import (
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/engine"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
)

func asInFile(p *graph.Param, values []float32) []float32 {
	return dtype.View[float32](inFileOrder(&graph.Param{InterleavedHeads: p.InterleavedHeads, Data: dtype.Bytes(values)}))
}

func TestGradientsAndTenStepsMatchPyTorch(t *testing.T) {
	const steps, sequences, length = 10, 3, 11
	for _, dir := range fixtures(t, "training/*") {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			m, want := open(t, dir, Options{}), readFloats(t, filepath.Join(dir, "training.safetensors"))
			if trained := (len(want) - 3) / 2; len(paramsOf(m)) != trained {
				t.Fatalf("the model has %d parameters, and PyTorch trained %d", len(paramsOf(m)), trained)
			}
			trainer, err := engine.NewTrainer(newBackend(t), graph.NetworkOf(m), engine.BatchShape{Sequences: sequences, Length: length}, engine.TrainOptions{})
			check(t, err)
			defer trainer.Close()

			text := asIDs(want["batches"])
			var losses, norms []float32
			for step := 1; step <= steps; step++ {
				batch := engine.Batch{LossScale: 1.0 / (sequences * length)}
				for range sequences {
					batch.Tokens, batch.Targets = append(batch.Tokens, text[:length]...), append(batch.Targets, text[1:length+1]...)
					text = text[length+1:]
				}
				check(t, trainer.Accumulate(batch))
				if step == 1 {
					for _, p := range paramsOf(m) {
						gradient, err := trainer.Read(engine.Gradients, p)
						check(t, err)
						wantClose(t, "gradient of "+p.Name, asInFile(p, gradient), want["gradient."+p.Name], 2e-5)
					}
				}
				check(t, trainer.Update(backend.Update{
					Step: step, LearningRate: 1e-2, Beta1: 0.9, Beta2: 0.99, Epsilon: 1e-5, WeightDecay: 0.1, ClipNorm: 1,
				}))
				loss, norm, err := trainer.Result()
				check(t, err)
				losses, norms = append(losses, float32(loss)), append(norms, float32(norm))
			}
			wantClose(t, "losses", losses, want["losses"], 1e-5)
			wantClose(t, "gradient norms", norms, want["norms"], 2e-5)

			check(t, trainer.SyncWeights())
			saved := t.TempDir()
			check(t, m.Save(saved))
			for _, p := range paramsOf(open(t, saved, Options{})) {
				wantClose(t, "final "+p.Name, asInFile(p, valuesOf(p)), want["final."+p.Name], 1e-4)
			}
		})
	}
}

func TestFreezingLeavesTheOtherGradientsAsPyTorchHasThem(t *testing.T) {
	const sequences, length = 3, 11
	random := rand.New(rand.NewPCG(1, 2))
	for _, dir := range fixtures(t, "training/*") {
		want := readFloats(t, filepath.Join(dir, "training.safetensors"))
		batch := engine.Batch{LossScale: 1.0 / (sequences * length)}
		for text := range slices.Chunk(asIDs(want["batches"])[:sequences*(length+1)], length+1) {
			batch.Tokens, batch.Targets = append(batch.Tokens, text[:length]...), append(batch.Targets, text[1:]...)
		}
		for round := range 8 {
			m := open(t, dir, Options{})
			params := paramsOf(m)
			for _, p := range params {
				p.Frozen = random.IntN(8) <= round
			}
			params[random.IntN(len(params))].Frozen = false
			trainer, err := engine.NewTrainer(newBackend(t), graph.NetworkOf(m), engine.BatchShape{Sequences: sequences, Length: length}, engine.TrainOptions{})
			check(t, err)
			check(t, trainer.Accumulate(batch))
			var before [][]float32
			for _, p := range params {
				before = append(before, valuesOf(p))
				if gradient, err := trainer.Read(engine.Gradients, p); p.Frozen {
					wantError(t, err, "is frozen")
				} else {
					wantClose(t, "gradient of "+p.Name, asInFile(p, gradient), want["gradient."+p.Name], 2e-5)
				}
			}
			check(t, trainer.Update(backend.Update{Step: 1, LearningRate: 1e-2, Beta1: 0.9, Beta2: 0.99, Epsilon: 1e-5, WeightDecay: 0.1}))
			check(t, trainer.SyncWeights())
			for i, p := range params {
				if unchanged := slices.Equal(valuesOf(p), before[i]); p.Frozen != unchanged && (p.Frozen || p.Role.IsMatrix()) {
					t.Errorf("%s: frozen is %t, but unchanged is %t", p.Name, p.Frozen, unchanged)
				}
			}
			trainer.Close()
		}
	}
}

func TestFrozenWeightsKeepTheirWidth(t *testing.T) {
	m := open(t, llamaFixture, Options{Weights: "bf16"})
	for _, p := range paramsOf(m) {
		p.Frozen = true
	}
	shape := engine.BatchShape{Sequences: 1, Length: 2}
	_, err := engine.NewTrainer(newBackend(t), graph.NetworkOf(m), shape, engine.TrainOptions{})
	wantError(t, err, "nothing to train")

	paramsOf(m)[0].Frozen = false
	trainer, err := engine.NewTrainer(newBackend(t), graph.NetworkOf(m), shape, engine.TrainOptions{})
	check(t, err)
	defer trainer.Close()
	check(t, trainer.Accumulate(engine.Batch{Tokens: []int32{1, 2}, Targets: []int32{2, 3}, LossScale: 1}))
	gradient, err := trainer.Read(engine.Gradients, paramsOf(m)[0])
	if check(t, err); !(slices.Max(gradient) > 0) {
		t.Error("no gradient came through the frozen layers")
	}
	for _, p := range paramsOf(m)[1:] {
		if p.Type != dtype.BF16 {
			t.Errorf("%s became %v", p.Name, p.Type)
		}
	}
}
