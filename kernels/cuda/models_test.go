//go:build gpu

package cuda_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/engine"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/internal/testkit/testmodel"
	"github.com/minigpt-go/minigpt/kernels"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/tokenizer"
	"github.com/minigpt-go/minigpt/training"
)

// randomModel has heads that the flash kernels take, and weights large enough for
// attention to matter. Most of its ids have no token in byteTokenizer.
func randomModel(t *testing.T, architecture model.Architecture, weights string) *model.Model {
	config := model.Config{Architecture: architecture, VocabularySize: 9001, ContextLength: 2200, Width: 256, Layers: 2, Heads: 4, Bias: true}
	if architecture == model.Llama {
		config.KVHeads, config.Bias = 2, false
	}
	switch architecture {
	case model.Gemma3:
		config.KVHeads, config.HeadDim = 1, 256
		config = must(testmodel.Windowed(t.TempDir(), config, 45))
	case model.Mistral:
		config.KVHeads = 2
		config = must(testmodel.Windowed(t.TempDir(), config, 20))
	case model.Qwen3:
		config.KVHeads, config.HeadDim = 2, 128
	}
	m, dir := must(model.New(config, 1)), t.TempDir()
	for _, p := range graph.NetworkOf(m).Params {
		for i, values := 0, dtype.View[float32](p.Data); len(p.Shape) == 2 && i < len(values); i++ {
			values[i] *= 4
		}
	}
	if err := m.Save(dir); err != nil {
		t.Fatal(err)
	}
	m = must(model.Open(dir, model.Options{Weights: weights}))
	t.Cleanup(func() { _ = m.Close() })
	return m
}

func byteTokenizer(t *testing.T) *tokenizer.Tokenizer {
	return must(tokenizer.Train(t.Context(), []string{"text"}, tokenizer.TrainOptions{VocabularySize: 257}))
}

func generate(t *testing.T, m *model.Model, tok *tokenizer.Tokenizer, device *kernels.Device, lengths []int, options inference.Options) []inference.Result {
	random := rand.New(rand.NewPCG(1, 2))
	prompts := make([][]int32, len(lengths))
	for i, length := range lengths {
		for range length {
			prompts[i] = append(prompts[i], random.Int32N(256))
		}
	}
	sampler := must(inference.NewSampler(m, tok, device))
	defer sampler.Close()
	sampler.Seed(7)
	return must(sampler.Generate(t.Context(), prompts, options))
}

// The GPU draws on its own, through replayed graphs. The CPU is then made to follow its
// tokens, and must give them the same log probabilities.
func TestDecodingAgreesWithTheCPU(t *testing.T) {
	withEveryKernel(t, func(t *testing.T, gpu *kernels.Device) {
		cpu := open(t, "cpu")
		for _, architecture := range []model.Architecture{model.GPT2, model.Llama, model.Qwen3, model.Gemma3, model.Mistral, model.GPTNeoX} {
			for weights, tolerance := range map[string]float64{"f32": 2e-4, "bf16": 0.15} {
				m := randomModel(t, architecture, weights)
				batches := [][]int{{30}, {1, 33, 2100}, {2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 64}}
				options := inference.DefaultOptions()
				options.MaxTokens, options.LogProbs = 40, true
				if testing.Short() {
					batches, options.MaxTokens = [][]int{{1, 70}}, 4
				}
				for _, lengths := range batches {
					got, follow := generate(t, m, nil, gpu, lengths, options), options
					follow.Choose = func(step inference.Step) (int32, error) {
						return got[step.Index].TokenIDs[len(step.TokenIDs)-lengths[step.Index]], nil
					}
					for i, want := range generate(t, m, nil, cpu, lengths, follow) {
						if !slices.EqualFunc(got[i].LogProbs, want.LogProbs, func(a, b float64) bool { return math.Abs(a-b) <= tolerance }) {
							t.Errorf("%s in %s, prompt %d of %v: got %.4f, want %.4f", architecture, weights, i, lengths, got[i].LogProbs, want.LogProbs)
						}
					}
				}
			}
		}
	})
}

func TestDrawingOnTheDeviceEqualsDrawingOnTheHost(t *testing.T) {
	gpu, m := open(t, "cuda"), randomModel(t, model.Llama, "bf16")
	options := inference.DefaultOptions()
	options.MaxTokens, options.Temperature, options.TopK, options.TopP, options.MinP = 20, 0.7, 40, 0.9, 0.02
	options.RepetitionPenalty, options.IgnoreEOS = 3, true
	onHost := options
	onHost.Adjust = func(inference.Step) error { return nil }
	for _, tok := range []*tokenizer.Tokenizer{nil, byteTokenizer(t)} {
		got, want := generate(t, m, tok, gpu, []int{90, 3}, options), generate(t, m, tok, gpu, []int{90, 3}, onHost)
		for i := range want {
			if !slices.Equal(got[i].TokenIDs, want[i].TokenIDs) {
				t.Errorf("got %v, want %v", got[i].TokenIDs, want[i].TokenIDs)
			}
		}
	}
}

// losses trains on the devices in turn, each for an equal share of the steps.
func losses(t *testing.T, config training.Config, devices ...*kernels.Device) []float64 {
	return lossesFrom(t, "", config, devices...)
}

func lossesFrom(t *testing.T, original string, config training.Config, devices ...*kernels.Device) (all []float64) {
	var text strings.Builder
	for i := range 3000 {
		fmt.Fprintf(&text, "%d and one is %d. ", i*7919%1000, i*7919%1000+1)
	}
	path, dir := filepath.Join(t.TempDir(), "text.txt"), t.TempDir()
	if err := os.WriteFile(path, []byte(text.String()), 0o666); err != nil {
		t.Fatal(err)
	}
	for i, device := range devices {
		ctx, stop := context.WithCancel(t.Context())
		options := training.Options{Dir: dir, OnProgress: func(p training.Progress) {
			if p.Step == 0 {
				return
			}
			if all = append(all[:p.Step-1], p.Loss); i+1 < len(devices) && p.Step == (i+1)*config.Steps/len(devices) {
				stop()
			}
		}}
		var err error
		if i == 0 {
			options.Init, options.Config, options.Data = original, config, training.Data{Paths: []string{path}}
			_, err = training.Train(ctx, device, options)
		} else {
			_, err = training.Resume(ctx, device, options)
		}
		if stop(); err != nil && !errors.Is(err, context.Canceled) {
			t.Fatal(err)
		}
	}
	return all
}

func TestRunsFollowOneCurveAcrossDevicesAndResumes(t *testing.T) {
	if testing.Short() {
		t.Skip("whole runs are too slow under compute-sanitizer, and add no kernel")
	}
	gpu, cpu := open(t, "cuda"), open(t, "cpu")
	for _, architecture := range []string{"gpt2", "llama", "qwen3", "gemma3", "gpt_neox"} {
		preset := "tiny"
		if architecture == "qwen3" {
			preset = "quick" // with Muon
		}
		config := must(training.LoadConfig(preset, "architecture="+architecture, "vocabulary_size=270", "context_length=80",
			"width=128", "heads=2", "layers=2", "dropout=0.1", "steps=24", "warmup_steps=8", "learning_rate=1e-3", "accumulation=2"))
		if config.BatchSize = 8; architecture == "qwen3" {
			config.LearningRate, config.MuonRateFactor = 4e-3, 1
		} else if architecture == "gpt2" {
			config.Bias, config.Accumulation = true, 1 // so a step's only pass starts ahead
		}
		want := losses(t, config, cpu)
		if len(want) != config.Steps || want[len(want)-1] > want[0]-1 {
			t.Fatalf("%s did not learn on the CPU: %.3f", architecture, want)
		}
		for float32, tolerance := range map[bool]float64{true: 1e-3, false: 0.03} {
			config.Float32 = float32
			for name, devices := range map[string][]*kernels.Device{
				"unbroken": {gpu}, "resumed": {gpu, gpu}, "moved twice": {gpu, cpu, gpu},
			} {
				got := losses(t, config, devices...)
				if !slices.EqualFunc(got, want, func(a, b float64) bool { return math.Abs(a-b) <= tolerance }) {
					t.Errorf("%s, float32 %v, %s: got %.4f, want %.4f", architecture, float32, name, got, want)
				}
			}
		}
	}
}

func TestLoRAFollowsTheCPUsCurve(t *testing.T) {
	if testing.Short() {
		t.Skip("whole runs are too slow under compute-sanitizer, and add no kernel")
	}
	gpu, cpu := open(t, "cuda"), open(t, "cpu")
	for _, architecture := range []model.Architecture{model.GPT2, model.Llama, model.Gemma3, model.GPTNeoX} {
		t.Run(string(architecture), func(t *testing.T) {
			base := t.TempDir()
			if err := errors.Join(randomModel(t, architecture, "bf16").Save(base), byteTokenizer(t).Save(base)); err != nil {
				t.Fatal(err)
			}
			config := must(training.LoadLoRAConfig(base, "", "context_length=64", "steps=10", "learning_rate=2e-3"))
			want := lossesFrom(t, base, config, cpu)
			if len(want) != config.Steps || want[len(want)-1] > want[0]-1 {
				t.Fatalf("it did not learn on the CPU: %.3f", want)
			}
			for float32, tolerance := range map[bool]float64{true: 5e-3, false: 0.15} {
				config.Float32 = float32
				got := lossesFrom(t, base, config, gpu, gpu)
				if !slices.EqualFunc(got, want, func(a, b float64) bool { return math.Abs(a-b) <= tolerance }) {
					t.Errorf("float32 %v: got %.4f, want %.4f", float32, got, want)
				}
			}
		})
	}
}

func TestFailuresSayWhatToDo(t *testing.T) {
	gpu := open(t, "cuda")
	_, noDevice := kernels.Open(kernels.Options{Name: "cuda:999"})
	_, noMemory := backend.Of(gpu).Alloc(int(2 * backend.Of(gpu).Info().MemoryBytes))
	_, noRoom := training.Benchmark(t.Context(), gpu, must(training.LoadConfig("tiny", "batch_size=500000")), 1)
	for advice, err := range map[string]error{"numbered from 0": noDevice, "smaller batch": noMemory, "accumulation": noRoom} {
		if err == nil || !strings.Contains(err.Error(), advice) {
			t.Errorf("got the error %v, want one with %q", err, advice)
		}
	}
}

func TestMemoryThatOthersHoldIsNotCounted(t *testing.T) {
	if testing.Short() {
		t.Skip("it fills the card, which is slow under the sanitizer")
	}
	gpu, other := backend.Of(open(t, "cuda")), backend.Of(open(t, "cuda"))
	network := graph.NetworkOf(randomModel(t, model.GPT2, "f32"))
	shape := engine.BatchShape{Sequences: 1 << 12, Length: 64}
	held := must(other.Alloc(int(other.Info().MemoryBytes - 256<<20)))
	_, err := engine.NewScorer(gpu, network, shape)
	held.Free()
	if err == nil || !strings.Contains(err.Error(), "scoring needs") || !strings.Contains(err.Error(), " free;") {
		t.Errorf("on a full card: got %v", err)
	}
	must(engine.NewScorer(gpu, network, shape)).Close()
}
