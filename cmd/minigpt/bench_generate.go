package main

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/spf13/cobra"

	"github.com/minigpt-go/minigpt/cmd/minigpt/internal/ceiling"
	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/kernels"
)

func init() { benchmarks = append(benchmarks, newBenchGenerateCommand) }

const maxBenchBatch = 4096

type benchGenerateOptions struct {
	model                          modelFlags
	device                         deviceFlags
	promptTokens, newTokens, batch int
	json                           bool
	changed                        func(name string) bool
}

type benchGenerateReport struct {
	Prefill      float64 `json:"prefill_tokens_per_second"`
	Decode       float64 `json:"decode_tokens_per_second"`
	PromptTokens int     `json:"prompt_tokens"`
	NewTokens    int     `json:"new_tokens"`
	Batch        int     `json:"batch"`
	// Only on a GPU.
	BandwidthShare float64 `json:"bandwidth_share,omitempty"`
}

func newBenchGenerateCommand(s *streams) *cobra.Command {
	var o benchGenerateOptions
	cmd := &cobra.Command{
		Use:   "generate",
		Short: "Measure prefill and decoding speed",
		Long: `Measure how fast random prompts are read and continued, sampling included.
The default lengths shrink to fit a short context.`,
		Example: `  minigpt bench generate -m runs/book
  minigpt bench generate -m folder-with-a-config --random-weights --batch 8 --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return runBenchGenerate(cmd.Context(), s, &o) },
	}
	o.model.registerWithWeights(cmd)
	o.device.register(cmd)
	flags := cmd.Flags()
	o.changed = flags.Changed
	flags.BoolVar(&o.model.options.RandomWeights, "random-weights", false, "make up the weights, so that config.json is enough")
	flags.IntVar(&o.promptTokens, "prompt-tokens", 512, "length of each prompt")
	flags.IntVarP(&o.newTokens, "max-tokens", "n", 128, "tokens to decode after each prompt")
	flags.IntVar(&o.batch, "batch", 1, "sequences at once")
	flags.BoolVar(&o.json, "json", false, "print one JSON object")
	return cmd
}

func runBenchGenerate(ctx context.Context, s *streams, o *benchGenerateOptions) error {
	if o.promptTokens < 1 || o.newTokens < 1 {
		return usageErrorf("--prompt-tokens and --max-tokens must be at least 1, not %d and %d", o.promptTokens, o.newTokens)
	}
	if o.batch < 1 || o.batch > maxBenchBatch {
		return usageErrorf("--batch must be from 1 to %d, not %d", maxBenchBatch, o.batch)
	}
	device, err := o.device.open()
	if err != nil {
		return err
	}
	defer device.Close()
	m, err := o.model.openWeights(ctx, s)
	if err != nil {
		return err
	}
	defer m.Close()
	if err := o.fit(m.Config().ContextLength); err != nil {
		return err
	}
	sampler, err := inference.NewSampler(m.Model, nil, device)
	if err != nil {
		return err
	}
	defer sampler.Close()

	s.notef("Timing %s parameters on %s.", human.Count(m.Config().Parameters()), device)
	usage, err := o.measure(ctx, sampler, device, m.Config().VocabularySize)
	if err != nil {
		return err
	}
	report := benchGenerateReport{
		Prefill: perSecond(usage.PrefillTokens, usage.PrefillTime), Decode: perSecond(usage.DecodeTokens, usage.DecodeTime),
		PromptTokens: o.promptTokens, NewTokens: o.newTokens, Batch: o.batch,
	}
	text := fmt.Sprintf("prefill  %.1f tokens/s (%d × %d tokens)\ndecode   %.1f tokens/s (%d × %d tokens, %.2f ms a step)\n",
		report.Prefill, o.batch, o.promptTokens, report.Decode, o.batch, o.newTokens, 1000*float64(o.batch)/report.Decode)
	if gpu, ok := backend.Of(device).(backend.Accelerator); ok {
		most, err := ceiling.Bandwidth(gpu)
		if err != nil {
			s.warnf("the card's ceiling could not be measured: %v", err)
			return s.printReport(o.json, report, text)
		}
		report.BandwidthShare = o.bytesPerStep(graph.NetworkOf(m.Model)) * report.Decode / float64(o.batch) / most
		text += fmt.Sprintf("decoding reads weights and cache at %.0f%% of the card's %.2f TB/s\n", 100*report.BandwidthShare, most/1e12)
	}
	return s.printReport(o.json, report, text)
}

// bytesPerStep is what an average step must read on a GPU, which widens all but bf16.
func (o *benchGenerateOptions) bytesPerStep(network *graph.Network) float64 {
	cache := network.Pages
	values := o.batch * (o.promptTokens + o.newTokens/2) * 2 * cache.Layers * cache.KVHeads * cache.HeadDim
	for _, p := range network.Params {
		values += p.Len()
	}
	if network.Params[0].Type == dtype.BF16 {
		return 2 * float64(values)
	}
	return 4 * float64(values)
}

// fit shrinks the lengths that the user left alone until both fit in the context.
func (o *benchGenerateOptions) fit(context int) error {
	if !o.changed("max-tokens") {
		room := context / 2
		if o.changed("prompt-tokens") {
			room = context - o.promptTokens
		}
		o.newTokens = max(min(o.newTokens, room), 1)
	}
	if !o.changed("prompt-tokens") {
		o.promptTokens = max(min(o.promptTokens, context-o.newTokens), 1)
	}
	if o.promptTokens > context-o.newTokens {
		return usageErrorf("%d prompt tokens and %d new ones do not fit in the model's context of %d; lower --prompt-tokens or -n",
			o.promptTokens, o.newTokens, context)
	}
	return nil
}

func (o *benchGenerateOptions) measure(ctx context.Context, sampler *inference.Sampler, device *kernels.Device, vocabulary int) (inference.Usage, error) {
	options := inference.ModelOptions(nil)
	options.Seeds, options.MaxTokens = []uint64{1}, 1
	random := rand.New(rand.NewPCG(1, 1))
	newPrompts := func() [][]int32 {
		prompts := make([][]int32, o.batch)
		for i := range prompts {
			for range o.promptTokens {
				prompts[i] = append(prompts[i], random.Int32N(int32(vocabulary)))
			}
		}
		return prompts
	}
	// One token brings the mapped weights into memory before the clock starts. A GPU also
	// loads its kernels the first time that it meets a shape, and captures them the second.
	warmUps := [][][]int32{{{0}}}
	if _, ok := backend.Of(device).(backend.Accelerator); ok {
		warmUps = append(warmUps, newPrompts(), newPrompts())
	}
	for _, prompts := range warmUps {
		if _, err := sampler.Generate(ctx, prompts, options); err != nil {
			return inference.Usage{}, err
		}
	}
	// The first token comes from the prefill.
	options.MaxTokens = o.newTokens + 1
	_, err := sampler.Generate(ctx, newPrompts(), options)
	return sampler.Usage(), err
}
