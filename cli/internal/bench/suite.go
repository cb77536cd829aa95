// Package bench holds the measurements of "minigpt bench". A [Plan] runs one of each,
// and sets it against the device's ceilings: its [Bandwidth] and its [Arithmetic]. On the
// CPU each of those two takes about a second, and up to a gibibyte.
package bench

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"time"

	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/tokenizer"
	"github.com/minigpt-go/minigpt/training"
)

// The rows that others are a share of.
const (
	bandwidthCeiling  = "bandwidth"
	arithmeticCeiling = "arithmetic"
)

// Row is a line of the table.
type Row struct {
	Name    string  `json:"name"`
	Work    string  `json:"work"`
	Value   float64 `json:"value"`
	Unit    string  `json:"unit"`
	Ceiling string  `json:"ceiling,omitempty"`
	Share   float64 `json:"share,omitempty"`
}

// Plan is the work behind the table of "minigpt bench".
type Plan struct {
	// Bandwidth, in bytes a second, and Arithmetic, in operations, are measured unless given.
	Bandwidth, Arithmetic float64

	Presets    []Preset
	TrainSteps int // 0 leaves it to training.Benchmark

	ModelName, ModelConfig  string
	PromptTokens, NewTokens int

	SampleVocabulary, TextBytes int
	// MinTime is how long a generation or an encoding is repeated, for its median.
	MinTime time.Duration
}

// Preset is a training config, at a batch size.
type Preset struct {
	Name  string
	Batch int
}

// Standard takes about a minute.
var Standard = Plan{
	Presets:   []Preset{{"nanogpt-cpu", 12}, {"nanogpt-gpu", 8}},
	ModelName: "SmolLM2-135M",
	ModelConfig: `{"model_type": "llama", "vocab_size": 49152, "max_position_embeddings": 8192, "hidden_size": 576,
		"intermediate_size": 1536, "num_hidden_layers": 30, "num_attention_heads": 9, "num_key_value_heads": 3,
		"tie_word_embeddings": true}`,
	PromptTokens: 512, NewTokens: 64,
	SampleVocabulary: 151936, TextBytes: 16e6,
	MinTime: 2 * time.Second,
}

// suite carries out a plan.
type suite struct {
	Plan
	device *kernels.Device
	add    func(Row) error
}

// Run gives each row to add as it is measured.
func (plan Plan) Run(ctx context.Context, device *kernels.Device, add func(Row) error) error {
	b := &suite{plan, device, add}
	parts := []func() error{b.measureDevice}
	for _, preset := range b.Presets {
		parts = append(parts, func() error { return b.train(ctx, preset) })
	}
	parts = append(parts, func() error { return b.generate(ctx, "bf16") })
	if onCPU(backend.Of(device)) {
		parts = append(parts, func() error { return b.generate(ctx, "int8") })
	}
	parts = append(parts, func() error { return b.sample(ctx) }, func() error { return b.tokenize(ctx) })
	for _, part := range parts {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := part(); err != nil {
			return err
		}
		debug.FreeOSMemory() // so that the peak is one part's, and the next has no garbage to collect
	}
	return nil
}

func (b *suite) measureDevice() (err error) {
	device, typ := backend.Of(b.device), dtype.BF16
	if onCPU(device) { // which multiplies bf16 weights in float32
		typ = dtype.F32
	}
	if b.Bandwidth == 0 {
		if b.Bandwidth, err = Bandwidth(device); err == nil {
			b.Arithmetic, err = Arithmetic(device, typ)
		}
	}
	if err != nil {
		return err
	}
	if err := b.add(Row{Name: bandwidthCeiling, Work: "Bandwidth: reading a large array", Value: b.Bandwidth / 1e9, Unit: "GB/s"}); err != nil {
		return err
	}
	work := fmt.Sprintf("Arithmetic: a large %v product", typ)
	return b.add(Row{Name: arithmeticCeiling, Work: work, Value: b.Arithmetic / 1e9, Unit: "GFLOP/s"})
}

func (b *suite) train(ctx context.Context, preset Preset) error {
	config, err := training.LoadConfig(preset.Name, "dropout=0", fmt.Sprint("batch_size=", preset.Batch))
	if err != nil {
		return err
	}
	speed, err := training.Benchmark(ctx, b.device, config, b.TrainSteps)
	if err != nil {
		return err
	}
	return b.add(Row{
		Name: "train-" + preset.Name, Work: fmt.Sprintf("Train %s, batch %d × %d", preset.Name, preset.Batch, config.ContextLength),
		Value: speed.StepTime.Seconds() * 1000, Unit: "ms/step",
		Ceiling: arithmeticCeiling, Share: TrainingFLOPS(config, speed) / b.Arithmetic,
	})
}

func (b *suite) randomModel(weights string) (*model.Model, error) {
	dir, err := os.MkdirTemp("", "minigpt-bench-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	if err := os.WriteFile(filepath.Join(dir, "config.json"), []byte(b.ModelConfig), 0o600); err != nil {
		return nil, err
	}
	return model.Open(dir, model.Options{Weights: weights, RandomWeights: true})
}

func (b *suite) generate(ctx context.Context, weights string) error {
	m, err := b.randomModel(weights)
	if err != nil {
		return err
	}
	defer m.Close()
	rate, err := b.generationRate(ctx, m, Generation{PromptTokens: b.PromptTokens, Batch: 1})
	if err != nil {
		return err
	}
	row := Row{
		Name: "prefill-" + weights, Work: fmt.Sprintf("Prefill %s, %s, %d tokens", b.ModelName, weights, b.PromptTokens),
		Value: rate, Unit: "tokens/s",
	}
	// Integer products are not bound by the ceiling of floating-point ones.
	if weights != "int8" {
		// Only the last token goes through the output head, which is the embeddings.
		c := m.Config()
		perToken := 2 * float64(c.Parameters()-int64(c.VocabularySize*c.Width)+int64(c.Layers*b.PromptTokens*c.Width))
		row.Ceiling, row.Share = arithmeticCeiling, perToken*rate/b.Arithmetic
	}
	err = b.add(row)
	for _, batch := range []int{1, 8} {
		if err == nil {
			err = b.decode(ctx, m, weights, batch)
		}
	}
	return err
}

func (b *suite) decode(ctx context.Context, m *model.Model, weights string, batch int) error {
	work := Generation{PromptTokens: 16, NewTokens: b.NewTokens, Batch: batch}
	rate, err := b.generationRate(ctx, m, work)
	if err != nil {
		return err
	}
	return b.add(Row{
		Name: fmt.Sprintf("decode-%s-batch-%d", weights, batch), Work: fmt.Sprintf("Decode %s, %s, batch %d", b.ModelName, weights, batch),
		Value: rate, Unit: "tokens/s", Ceiling: bandwidthCeiling, Share: work.BytesPerToken(m, b.device) * rate / b.Bandwidth,
	})
}

// generationRate is the median speed of decoding or, where there is none, of the prefill.
// Each run has a new sampler, whose cache holds nothing of an earlier one.
func (b *suite) generationRate(ctx context.Context, m *model.Model, work Generation) (float64, error) {
	return b.median(func() (float64, error) {
		sampler, err := inference.NewSampler(m, nil, b.device)
		if err != nil {
			return 0, err
		}
		defer sampler.Close()
		speed, err := work.Measure(ctx, sampler, b.device, m.Config().VocabularySize)
		return cmp.Or(speed.Decode, speed.Prefill), err
	})
}

func (b *suite) sample(ctx context.Context) error {
	values := noiseRows(rotationRows(1, b.SampleVocabulary), b.SampleVocabulary, 1, false)
	inputs, err := newSampleInputs(backend.Of(b.device), values, b.SampleVocabulary, false)
	if err != nil {
		return err
	}
	defer inputs.Close()
	result, err := inputs.Measure(ctx, SampleWork{Batch: 1, TopK: []int32{50}, TopP: []float32{0.9}})
	if err != nil {
		return err
	}
	return b.add(Row{
		Name: "sample", Work: fmt.Sprintf("Sample from %s, top-k 50, top-p 0.9", human.Count(b.SampleVocabulary)),
		Value: result.Microseconds, Unit: "µs/call",
		Ceiling: bandwidthCeiling, Share: 4e6 * float64(b.SampleVocabulary) / max(result.Microseconds, 1e-3) / b.Bandwidth,
	})
}

func (b *suite) tokenize(ctx context.Context) error {
	text := syntheticText(b.TextBytes)
	rate, err := b.median(func() (float64, error) {
		cold, err := tokenizer.Train(ctx, []string{text[:len(text)/16]}, tokenizer.TrainOptions{VocabularySize: 8192})
		if err != nil {
			return 0, err
		}
		report, err := TimeEncoding(cold, text)
		return report.MegabytesPerSecond, err
	})
	if err != nil {
		return err
	}
	work := fmt.Sprintf("Tokenize %s of made-up words", human.Bytes(int64(b.TextBytes)))
	return b.add(Row{Name: "tokenize", Work: work, Value: rate, Unit: "MB/s"})
}

// median measures once, and again until MinTime has passed.
func (b *suite) median(measure func() (float64, error)) (float64, error) {
	var values []float64
	for start := time.Now(); len(values) == 0 || time.Since(start) < b.MinTime; {
		value, err := measure()
		if err != nil {
			return 0, err
		}
		values = append(values, value)
	}
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2, nil
}
