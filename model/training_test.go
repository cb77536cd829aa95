package model

import (
	"path/filepath"
	"testing"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/engine"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
)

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
						wantClose(t, "gradient of "+p.Name, gradient, want["gradient."+p.Name], 2e-5)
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
				wantClose(t, "final "+p.Name, valuesOf(p), want["final."+p.Name], 1e-4)
			}
		})
	}
}
