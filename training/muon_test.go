package training

import (
	"math"
	"path/filepath"
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/engine"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/internal/format/safetensors"
	"github.com/minigpt-go/minigpt/model"
)

// muonRecipe turns a toy run into one like the default.
var muonRecipe = []string{
	"architecture=qwen3", "tied_embeddings=false", "initialization=zero_outputs", "optimizer=muon", "embedding_rate_factor=8", "schedule=wsd",
}

func floatsIn(path string) map[string][]float32 {
	file, all := must(safetensors.Open(path)), map[string][]float32{}
	defer file.Close()
	for _, name := range file.Names() {
		all[name] = slices.Clone(dtype.View[float32](must(file.Tensor(name)).Data))
	}
	return all
}

func distance(a, b []float32) (sum float64) {
	for i := range a {
		sum += math.Pow(float64(a[i]-b[i]), 2)
	}
	return math.Sqrt(sum)
}

// The fixtures come from scripts/reference/muon_golden.py.
func TestTenMuonStepsMatchPyTorch(t *testing.T) {
	const sequences, length = 3, 11
	for _, name := range []string{"qwen3", "gpt2"} {
		dir := filepath.Join("..", "model", "testdata", "training", name)
		m, want := must(model.Open(dir, model.Options{})), floatsIn(filepath.Join("testdata", "muon", name+".safetensors"))
		defer m.Close()
		l := learner{config: must(LoadConfig("base", "steps=10", "warmup_steps=2", "decay_share=0.4", "embedding_rate_factor=8",
			"weight_decay=0.1", "adam_epsilon=1e-5")).withShapeOf(m.Config())}
		trainer := must(engine.NewTrainer(backend.Of(cpu(t, 2)), graph.NetworkOf(m), engine.BatchShape{Sequences: sequences, Length: length},
			engine.TrainOptions{Optimizer: l.config.optimizer()}))
		defer trainer.Close()

		var losses []float32
		for text := range slices.Chunk(floatsIn(filepath.Join(dir, "training.safetensors"))["batches"], sequences*(length+1)) {
			batch := engine.Batch{LossScale: 1.0 / (sequences * length)}
			for row := range slices.Chunk(text, length+1) {
				for i := range length {
					batch.Tokens, batch.Targets = append(batch.Tokens, int32(row[i])), append(batch.Targets, int32(row[i+1]))
				}
			}
			check(t, trainer.Accumulate(batch))
			check(t, trainer.Update(l.update(len(losses)+1)))
			loss, _, err := trainer.Result()
			check(t, err)
			losses = append(losses, float32(loss))
		}

		before := floatsIn(filepath.Join(dir, weightsFile))
		// The weights' tolerance is a share of how far they moved.
		for precision, tolerance := range map[string]struct{ losses, weights float64 }{"float32.": {2e-5, 1e-3}, "bfloat16.": {1e-2, 0.1}} {
			if off := distance(want[precision+"losses"], losses); len(losses) != 10 || !(off < tolerance.losses) {
				t.Errorf("%s, %s the losses are %g off: %v", name, precision, off, losses)
			}
			for _, p := range graph.NetworkOf(m).Params {
				final := want[precision+p.Name]
				if off := distance(final, must(trainer.Read(engine.Weights, p))) / distance(final, before[p.Name]); !(off < tolerance.weights) {
					t.Errorf("%s, %s%s is %g off", name, precision, p.Name, off)
				}
			}
		}
	}
}

func TestZeroOutputsInitialization(t *testing.T) {
	for tied, embeddings := range map[string]float64{"false": 1, "true": 0.02} {
		c := must(LoadConfig("base", "vocabulary_size=300", "width=48", "layers=1", "mlp_width=64", "tied_embeddings="+tied))
		m := must(c.newModel(c.modelConfig()))
		for _, p := range graph.NetworkOf(m).Params {
			want := map[graph.Role]float64{graph.Embedding: embeddings, graph.Head: 1e-3, graph.Hidden: 1.0 / 12, graph.Gain: 1}[p.Role]
			if p.EndsSublayer {
				want = 0
			}
			if got := distance(dtype.View[float32](p.Data), make([]float32, p.Len())) / math.Sqrt(float64(p.Len())); math.Abs(got-want) > 0.05*want {
				t.Errorf("%s has a root mean square of %g, want %g", p.Name, got, want)
			}
		}
		check(t, m.Close())
	}
}

func TestMuonStoresOneMoment(t *testing.T) {
	options := toyRun(t, muonRecipe...)
	stopAt(t, 2, Train, options)
	stored := floatsIn(filepath.Join(options.Dir, stateFile))
	const hidden = "model.layers.0.mlp.up_proj.weight"
	if stored["moment1/"+hidden] == nil || stored["moment2/"+hidden] != nil || stored["moment2/lm_head.weight"] == nil {
		t.Error("the moments are not those of Muon for a hidden matrix, and of AdamW for the head")
	}
}
