package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/minigpt-go/minigpt/cli/internal/bench"
	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

const maxBenchBatch = 4096

type benchGenerateOptions struct {
	bench.Generation
	computeFlags
	json    bool
	changed func(name string) bool
}

type benchGenerateReport struct {
	bench.GenerationSpeed
	bench.Generation
	// Only on a GPU.
	BandwidthShare float64 `json:"bandwidth_share,omitempty"`
}

func newBenchGenerateCommand(s *streams) *cobra.Command {
	var o benchGenerateOptions
	o.model.weightsOnly = true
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
	o.register(cmd)
	flags := cmd.Flags()
	o.changed = flags.Changed
	flags.BoolVar(&o.model.options.RandomWeights, "random-weights", false, "make up the weights, so that config.json is enough")
	flags.IntVar(&o.PromptTokens, "prompt-tokens", 512, "length of each prompt")
	flags.IntVarP(&o.NewTokens, "max-tokens", "n", 128, "tokens to decode after each prompt")
	flags.IntVar(&o.Batch, "batch", 1, "sequences at once")
	flags.BoolVar(&o.json, "json", false, "print one JSON object")
	return cmd
}

func runBenchGenerate(ctx context.Context, s *streams, o *benchGenerateOptions) error {
	if o.PromptTokens < 1 || o.NewTokens < 1 {
		return usageErrorf("--prompt-tokens and --max-tokens must be at least 1, not %d and %d", o.PromptTokens, o.NewTokens)
	}
	if o.Batch < 1 || o.Batch > maxBenchBatch {
		return usageErrorf("--batch must be from 1 to %d, not %d", maxBenchBatch, o.Batch)
	}
	m, err := o.load(ctx, s, o.model.open)
	if err != nil {
		return err
	}
	defer m.Close()
	if err := o.fit(m.Config().ContextLength); err != nil {
		return err
	}
	sampler, err := inference.NewSampler(m.Model, nil, m.device)
	if err != nil {
		return err
	}
	defer sampler.Close()

	s.notef("Timing %s parameters on %s.", human.Count(m.Config().Parameters()), m.device)
	report := benchGenerateReport{Generation: o.Generation}
	if report.GenerationSpeed, err = o.Measure(ctx, sampler, m.device, m.Config().VocabularySize); err != nil {
		return err
	}
	text := fmt.Sprintf("prefill  %.1f tokens/s (%d × %d tokens)\ndecode   %.1f tokens/s (%d × %d tokens, %.2f ms a step)\n",
		report.Prefill, o.Batch, o.PromptTokens, report.Decode, o.Batch, o.NewTokens, 1000*float64(o.Batch)/report.Decode)
	if gpu, ok := backend.Of(m.device).(backend.Accelerator); ok {
		most, err := bench.Bandwidth(gpu)
		if err != nil {
			s.warnf("the card's ceiling could not be measured: %v", err)
			return s.printReport(o.json, report, text)
		}
		report.BandwidthShare = o.BytesPerToken(m.Model, m.device) * report.Decode / most
		text += fmt.Sprintf("decoding reads weights and cache at %.0f%% of the card's %.2f TB/s\n", 100*report.BandwidthShare, most/1e12)
	}
	return s.printReport(o.json, report, text)
}

// fit shrinks the lengths that the user left alone until both fit in the context.
func (o *benchGenerateOptions) fit(context int) error {
	if !o.changed("max-tokens") {
		room := context / 2
		if o.changed("prompt-tokens") {
			room = context - o.PromptTokens
		}
		o.NewTokens = max(min(o.NewTokens, room), 1)
	}
	if !o.changed("prompt-tokens") {
		o.PromptTokens = max(min(o.PromptTokens, context-o.NewTokens), 1)
	}
	if o.PromptTokens > context-o.NewTokens {
		return usageErrorf("%d prompt tokens and %d new ones do not fit in the model's context of %d; lower --prompt-tokens or -n",
			o.PromptTokens, o.NewTokens, context)
	}
	return nil
}
