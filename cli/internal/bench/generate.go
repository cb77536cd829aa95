package bench

import (
	"cmp"
	"context"
	"math/rand/v2"

	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/kernels"
	"github.com/minigpt-go/minigpt/model"
)

// Generation is a batch of random prompts to continue.
type Generation struct {
	PromptTokens int `json:"prompt_tokens"`
	NewTokens    int `json:"new_tokens"`
	Batch        int `json:"batch"`
}

// GenerationSpeed is in tokens a second.
type GenerationSpeed struct {
	Prefill float64 `json:"prefill_tokens_per_second"`
	Decode  float64 `json:"decode_tokens_per_second"`
}

// Measure warms the sampler up and times one call.
func (g Generation) Measure(ctx context.Context, sampler *inference.Sampler, device *kernels.Device, vocabulary int) (GenerationSpeed, error) {
	options := inference.ModelOptions(nil)
	options.Seeds, options.MaxTokens = []uint64{1}, 1
	random := rand.New(rand.NewPCG(1, 1))
	newPrompts := func() [][]int32 {
		prompts := make([][]int32, g.Batch)
		for i := range prompts {
			for range g.PromptTokens {
				prompts[i] = append(prompts[i], random.Int32N(int32(vocabulary)))
			}
		}
		return prompts
	}
	// One token brings the mapped weights into memory before the clock starts. A GPU also
	// loads its kernels the first time that it meets a shape, and captures them the second.
	warmUps := [][][]int32{{{0}}}
	if !onCPU(backend.Of(device)) {
		warmUps = append(warmUps, newPrompts(), newPrompts())
		options.MaxTokens = min(3, g.NewTokens+1)
	}
	for _, prompts := range warmUps {
		if _, err := sampler.Generate(ctx, prompts, options); err != nil {
			return GenerationSpeed{}, err
		}
	}
	// The first token comes from the prefill.
	options.MaxTokens = g.NewTokens + 1
	_, err := sampler.Generate(ctx, newPrompts(), options)
	u := sampler.Usage()
	return GenerationSpeed{human.PerSecond(u.PrefillTokens, u.PrefillTime), human.PerSecond(u.DecodeTokens, u.DecodeTime)}, err
}

// BytesPerToken is a token's share of what an average step reads: every weight once, and
// each sequence's keys and values.
func (g Generation) BytesPerToken(m *model.Model, device *kernels.Device) float64 {
	network, cpu, width := graph.NetworkOf(m), onCPU(backend.Of(device)), 4
	if stored := network.WeightType(); !cpu && (stored == dtype.BF16 || stored.Quantised()) { // a GPU widens every other type
		width = 2
	}
	bytes, length := 0, g.PromptTokens+g.NewTokens/2
	for _, cache := range []backend.PageShape{network.Pages, network.WindowPages} {
		bytes += g.Batch * min(length, cmp.Or(cache.Window, length)) * 2 * cache.Layers * cache.KVHeads * cache.HeadDim * width
	}
	for _, p := range network.Params {
		if cpu || p.Type.Quantised() {
			bytes += len(p.Data)
		} else {
			bytes += p.Len() * width
		}
	}
	return float64(bytes) / float64(g.Batch)
}
