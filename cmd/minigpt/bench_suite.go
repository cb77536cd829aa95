package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/minigpt-go/minigpt/cmd/minigpt/internal/samplebench"
	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/kernels"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/tokenizer"
	"github.com/minigpt-go/minigpt/training"
)

// benchPlan is the work behind the table of "minigpt bench".
type benchPlan struct {
	ceilings func(backend.Backend, dtype.Type) (bandwidth, arithmetic float64, err error)

	presets    []benchPreset
	trainSteps int // 0 leaves it to training.Benchmark

	modelName, modelConfig  string
	promptTokens, newTokens int

	sampleVocabulary, textBytes int
	// patience is how long a generation or an encoding is repeated, for its median.
	patience time.Duration
}

type benchPreset struct {
	name  string
	batch int
}

var standardBenchPlan = benchPlan{
	ceilings:  measureCeilings,
	presets:   []benchPreset{{"nanogpt-cpu", 12}, {"nanogpt-gpu", 8}},
	modelName: "SmolLM2-135M",
	modelConfig: `{"model_type": "llama", "vocab_size": 49152, "max_position_embeddings": 8192, "hidden_size": 576,
		"intermediate_size": 1536, "num_hidden_layers": 30, "num_attention_heads": 9, "num_key_value_heads": 3,
		"tie_word_embeddings": true}`,
	promptTokens: 512, newTokens: 64,
	sampleVocabulary: 151936, textBytes: 16e6,
	patience: 2 * time.Second,
}

// benchSuite carries out a plan.
type benchSuite struct {
	benchPlan
	device *kernels.Device
	add    func(benchRow) error

	bandwidth, arithmetic float64
}

func (b *benchSuite) onCPU() bool {
	_, ok := backend.Of(b.device).(backend.Host)
	return ok
}

// activations is the type of the device's arithmetic and KV cache, given bf16 weights.
func (b *benchSuite) activations() dtype.Type {
	if b.onCPU() {
		return dtype.F32
	}
	return dtype.BF16
}

func (b *benchSuite) run(ctx context.Context) error {
	parts := []func() error{b.measureDevice}
	for _, preset := range b.presets {
		parts = append(parts, func() error { return b.train(ctx, preset) })
	}
	parts = append(parts, func() error { return b.generate(ctx, "bf16") })
	if b.onCPU() {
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

func (b *benchSuite) measureDevice() (err error) {
	if b.bandwidth, b.arithmetic, err = b.ceilings(backend.Of(b.device), b.activations()); err != nil {
		return err
	}
	if err := b.add(benchRow{Name: bandwidthCeiling, Work: "Bandwidth: reading a large array", Value: b.bandwidth / 1e9, Unit: "GB/s"}); err != nil {
		return err
	}
	work := fmt.Sprintf("Arithmetic: a large %v product", b.activations())
	return b.add(benchRow{Name: arithmeticCeiling, Work: work, Value: b.arithmetic / 1e9, Unit: "GFLOP/s"})
}

func (b *benchSuite) train(ctx context.Context, preset benchPreset) error {
	config, err := training.LoadConfig(preset.name, "dropout=0", fmt.Sprint("batch_size=", preset.batch))
	if err != nil {
		return err
	}
	speed, err := training.Benchmark(ctx, b.device, config, b.trainSteps)
	if err != nil {
		return err
	}
	// A token costs six operations for each parameter, and for each value that it attends to.
	perToken := 6 * (float64(speed.Parameters) + float64(config.Layers*config.ContextLength*config.Width))
	return b.add(benchRow{
		Name: "train-" + preset.name, Work: fmt.Sprintf("Train %s, batch %d × %d", preset.name, preset.batch, config.ContextLength),
		Value: speed.StepTime.Seconds() * 1000, Unit: "ms/step",
		Ceiling: arithmeticCeiling, Share: perToken * speed.TokensPerSecond / b.arithmetic,
	})
}

func (b *benchSuite) randomModel(weights string) (*model.Model, error) {
	dir, err := os.MkdirTemp("", "minigpt-bench-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	if err := os.WriteFile(filepath.Join(dir, "config.json"), []byte(b.modelConfig), 0o600); err != nil {
		return nil, err
	}
	return model.Open(dir, model.Options{Weights: weights, RandomWeights: true})
}

func (b *benchSuite) generate(ctx context.Context, weights string) error {
	m, err := b.randomModel(weights)
	if err != nil {
		return err
	}
	defer m.Close()
	if err := b.prefill(ctx, m, weights); err != nil {
		return err
	}
	for _, batch := range []int{1, 8} {
		if err := b.decode(ctx, m, weights, batch); err != nil {
			return err
		}
	}
	return nil
}

// usage generates with a new sampler, whose cache holds nothing of an earlier run.
func (b *benchSuite) usage(ctx context.Context, m *model.Model, work benchGenerateOptions) (inference.Usage, error) {
	sampler, err := inference.NewSampler(m, nil, b.device)
	if err != nil {
		return inference.Usage{}, err
	}
	defer sampler.Close()
	return work.measure(ctx, sampler, b.device, m.Config().VocabularySize)
}

func (b *benchSuite) prefill(ctx context.Context, m *model.Model, weights string) error {
	rate, err := b.median(func() (float64, error) {
		usage, err := b.usage(ctx, m, benchGenerateOptions{promptTokens: b.promptTokens, batch: 1})
		return perSecond(usage.PrefillTokens, usage.PrefillTime), err
	})
	if err != nil {
		return err
	}
	row := benchRow{
		Name: "prefill-" + weights, Work: fmt.Sprintf("Prefill %s, %s, %d tokens", b.modelName, weights, b.promptTokens),
		Value: rate, Unit: "tokens/s",
	}
	// Integer products are not bound by the ceiling of floating-point ones.
	if weights != "int8" {
		// Only the last token goes through the output head, which is the embeddings.
		c := m.Config()
		perToken := 2 * float64(c.Parameters()-int64(c.VocabularySize*c.Width)+int64(c.Layers*b.promptTokens*c.Width))
		row.Ceiling, row.Share = arithmeticCeiling, perToken*rate/b.arithmetic
	}
	return b.add(row)
}

func (b *benchSuite) decode(ctx context.Context, m *model.Model, weights string, batch int) error {
	work := benchGenerateOptions{promptTokens: 16, newTokens: b.newTokens, batch: batch}
	rate, err := b.median(func() (float64, error) {
		usage, err := b.usage(ctx, m, work)
		return perSecond(usage.DecodeTokens, usage.DecodeTime), err
	})
	if err != nil {
		return err
	}
	// An average step reads every weight once, and each sequence's keys and values.
	network := graph.NetworkOf(m)
	cache := network.Pages
	bytes := batch * (work.promptTokens + work.newTokens/2) * 2 * cache.Layers * cache.KVHeads * cache.HeadDim * b.activations().Size()
	for _, p := range network.Params {
		bytes += len(p.Data)
	}
	return b.add(benchRow{
		Name: fmt.Sprintf("decode-%s-batch-%d", weights, batch), Work: fmt.Sprintf("Decode %s, %s, batch %d", b.modelName, weights, batch),
		Value: rate, Unit: "tokens/s", Ceiling: bandwidthCeiling, Share: float64(bytes) * rate / float64(batch) / b.bandwidth,
	})
}

func (b *benchSuite) sample(ctx context.Context) error {
	values := samplebench.Noise(samplebench.Rows(1, b.sampleVocabulary), b.sampleVocabulary, 1, false)
	inputs, err := samplebench.NewInputs(backend.Of(b.device), values, b.sampleVocabulary, false)
	if err != nil {
		return err
	}
	defer inputs.Close()
	result, err := inputs.Measure(ctx, samplebench.Work{Batch: 1, TopK: []int32{50}, TopP: []float32{0.9}})
	if err != nil {
		return err
	}
	return b.add(benchRow{
		Name: "sample", Work: fmt.Sprintf("Sample from %s, top-k 50, top-p 0.9", human.Count(b.sampleVocabulary)),
		Value: result.Microseconds, Unit: "µs/call",
		Ceiling: bandwidthCeiling, Share: 4e6 * float64(b.sampleVocabulary) / max(result.Microseconds, 1e-3) / b.bandwidth,
	})
}

func (b *benchSuite) tokenize(ctx context.Context) error {
	text := madeUpText(b.textBytes)
	rate, err := b.median(func() (float64, error) {
		cold, err := tokenizer.Train(ctx, []string{text[:len(text)/16]}, tokenizer.TrainOptions{VocabularySize: 8192})
		if err != nil {
			return 0, err
		}
		report, err := timeEncoding(cold, text)
		return report.MegabytesPerSecond, err
	})
	if err != nil {
		return err
	}
	work := fmt.Sprintf("Tokenize %s of made-up words", human.Bytes(int64(b.textBytes)))
	return b.add(benchRow{Name: "tokenize", Work: work, Value: rate, Unit: "MB/s"})
}

// median measures once, and again until the plan's patience runs out.
func (b *benchSuite) median(measure func() (float64, error)) (float64, error) {
	var values []float64
	for start := time.Now(); len(values) == 0 || time.Since(start) < b.patience; {
		value, err := measure()
		if err != nil {
			return 0, err
		}
		values = append(values, value)
	}
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2, nil
}

// madeUpText draws words by Zipf's law, so that rare ones keep coming as they do in prose.
func madeUpText(bytes int) string {
	const consonants, vowels = "tnsrhldcmfpg", "eaoiu"
	random := rand.New(rand.NewPCG(1, 1))
	ranks := rand.NewZipf(random, 1.1, 2, 1<<18)
	separators := append(slices.Repeat([]string{" "}, 12), ", ", ". ", ".\n")
	var text strings.Builder
	for text.Len() < bytes {
		for rank := int(ranks.Uint64()) + 1; rank > 0; rank /= len(consonants) * len(vowels) {
			text.WriteByte(consonants[rank%len(consonants)])
			text.WriteByte(vowels[rank/len(consonants)%len(vowels)])
		}
		text.WriteString(separators[random.IntN(len(separators))])
	}
	return text.String()[:bytes]
}
