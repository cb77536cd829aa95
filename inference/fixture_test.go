package inference

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/internal/testkit/testmodel"
	"github.com/minigpt-go/minigpt/kernels"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/tokenizer"
)

const testVocabulary = 270

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func eachArchitecture(t *testing.T, context int, test func(*testing.T, *model.Model)) {
	for _, architecture := range []model.Architecture{model.GPT2, model.Llama} {
		t.Run(string(architecture), func(t *testing.T) {
			test(t, must(testmodel.Seeded(testmodel.Config(architecture, testVocabulary, context), 1)))
		})
	}
}

func seededModel(context int) *model.Model {
	return must(testmodel.Seeded(testmodel.Config(model.Llama, testVocabulary, context), 1))
}

func scriptedModel(chains ...[]int32) *model.Model {
	return must(testmodel.Scripted(testmodel.Config(model.Llama, testVocabulary, 64), chains...))
}

func newTokenizer(t *testing.T, pieces ...string) *tokenizer.Tokenizer {
	t.Helper()
	dir := t.TempDir()
	if err := testmodel.WriteTokenizer(dir, pieces...); err != nil {
		t.Fatal(err)
	}
	return must(tokenizer.Open(dir))
}

func newDevice(t *testing.T, threads int) *kernels.Device {
	device := must(kernels.Open(kernels.Options{Threads: threads}))
	t.Cleanup(func() { _ = device.Close() })
	return device
}

func newSampler(t *testing.T, m *model.Model, tok *tokenizer.Tokenizer) *Sampler {
	s := must(NewSampler(m, tok, newDevice(t, 1)))
	t.Cleanup(s.Close)
	return s
}

// seeded is the default options with a fixed seed.
func seeded(tokens int) Options {
	o := DefaultOptions()
	o.MaxTokens, o.Seeds = tokens, []uint64{42}
	return o
}

func generate(t *testing.T, s *Sampler, o Options, prompts ...[]int32) []Result {
	t.Helper()
	results, err := s.Generate(t.Context(), prompts, o)
	if err != nil {
		t.Fatal(err)
	}
	return results
}

// randomPrompt differs from one length to another.
func randomPrompt(length int) []int32 {
	r := rand.New(rand.NewPCG(uint64(length), 9))
	prompt := make([]int32, length)
	for i := range prompt {
		prompt[i] = r.Int32N(256)
	}
	return prompt
}

// coldLogits evaluates tokens alone, with nothing cached.
func coldLogits(t *testing.T, s *Sampler, tokens []int32) []float32 {
	s.forget()
	return must(s.Logits(t.Context(), [][]int32{tokens})).Float32s()
}

// sameLogits allows for rounding.
func sameLogits(a, b []float32) bool {
	return slices.EqualFunc(a, b, func(x, y float32) bool { return x == y || math.Abs(float64(x-y)) < 2e-4 })
}

func sameTokens(a, b []Result) bool {
	return slices.EqualFunc(a, b, func(x, y Result) bool { return slices.Equal(x.TokenIDs, y.TokenIDs) })
}

// evaluatedBy counts the tokens that work runs through the model.
func evaluatedBy(s *Sampler, work func()) int {
	before := s.cache.Stats().Tokens
	work()
	return s.cache.Stats().Tokens - before
}

// forget empties the prefix cache.
func (s *Sampler) forget() { s.scheduler.Trim(-1, 0) }
