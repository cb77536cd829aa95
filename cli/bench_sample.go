package cli

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/spf13/cobra"

	"github.com/minigpt-go/minigpt/cli/internal/bench"
	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

type benchSampleOptions struct {
	bench.SampleSource
	work   bench.SampleWork
	device deviceFlags
	json   bool
}

func newBenchSampleCommand(s *streams) *cobra.Command {
	var o benchSampleOptions
	cmd := &cobra.Command{
		Use:   "sample",
		Short: "Measure top-k and top-p sampling",
		Long: `Measure one sampling call on a [batch, vocabulary] matrix, beside the floor: the time
to read that matrix once. Every call draws anew, and every token is checked.`,
		Example: `  minigpt bench sample --batch 1,8,64,256
  minigpt bench sample --vocab 129280 --top-p 1 --scale 4 --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return runBenchSample(cmd.Context(), s, &o) },
	}
	o.device.register(cmd)
	flags := cmd.Flags()
	flags.IntVar(&o.Vocabulary, "vocab", 151936, "values in a row")
	flags.IntSliceVar(&o.Batches, "batch", []int{1}, "rows in a call; each of a list is measured")
	flags.Int32SliceVar(&o.work.TopK, "top-k", []int32{50}, "k, or a list that the rows take in turn; 0 is off")
	flags.Float32SliceVar(&o.work.TopP, "top-p", []float32{0.9}, "p, or a list that the rows take in turn; 1 is off")
	flags.Float64Var(&o.Scale, "scale", 1, "rows are softmax(scale × normal noise): 0 is all equal, 4 is peaked")
	flags.StringVar(&o.File, "input", "", "take the rows from a `FILE` of little-endian float32 instead")
	flags.BoolVar(&o.Logits, "logits", false, "sample from logits, as generation does")
	flags.BoolVar(&o.json, "json", false, "print a JSON object for each batch size")
	return cmd
}

func (o *benchSampleOptions) check() error {
	switch {
	case o.Vocabulary < 1 || len(o.Batches) == 0 || slices.Min(o.Batches) < 1 || slices.Max(o.Batches) > bench.MaxSampleValues/o.Vocabulary:
		return usageErrorf("--vocab and --batch must be at least 1, and their product at most %s", human.Count(bench.MaxSampleValues))
	case len(o.work.TopK) == 0 || len(o.work.TopP) == 0 || math.IsNaN(float64(slices.Max(o.work.TopP))):
		return usageErrorf("--top-k and --top-p must be numbers")
	case !(o.Scale >= 0 && o.Scale <= 1e6):
		return usageErrorf("--scale must be from 0 to 1,000,000, not %v", o.Scale)
	}
	return nil
}

func runBenchSample(ctx context.Context, s *streams, o *benchSampleOptions) error {
	if err := o.check(); err != nil {
		return err
	}
	device, err := o.device.open()
	if err != nil {
		return err
	}
	defer device.Close()
	inputs, err := o.Load(backend.Of(device))
	if err != nil {
		return err
	}
	defer inputs.Close()

	s.notef("Timing rows of %s on %s.", human.Count(o.Vocabulary), device)
	for _, o.work.Batch = range o.Batches {
		r, err := inputs.Measure(ctx, o.work)
		if err != nil {
			return err
		}
		text := fmt.Sprintf("batch %d: %.1f µs a call (floor %.1f µs), %s tokens checked\n", r.Batch, r.Microseconds, r.Floor, human.Count(r.Checked))
		if err := s.printReport(o.json, r, text); err != nil {
			return err
		}
	}
	return nil
}
