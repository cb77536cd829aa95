package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"runtime"
	"slices"

	"github.com/spf13/cobra"

	"github.com/minigpt-go/minigpt/cmd/minigpt/internal/samplebench"
	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/base/hostmemory"
	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/sampling"
)

func init() { benchmarks = append(benchmarks, newBenchSampleCommand) }

// maxSampleValues in a batch keep sizes from overflowing, even where the memory is unknown.
const maxSampleValues = 1 << 28

type benchSampleOptions struct {
	device       deviceFlags
	vocabulary   int
	batches      []int
	topK         []int32
	topP         []float32
	scale        float64
	input        string
	logits, json bool
}

type benchSampleReport struct {
	Microseconds float64 `json:"microseconds"`
	Floor        float64 `json:"floor_microseconds"`
	Batch        int     `json:"batch"`
	Checked      int     `json:"tokens_checked"`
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
	flags.IntVar(&o.vocabulary, "vocab", 151936, "values in a row")
	flags.IntSliceVar(&o.batches, "batch", []int{1}, "rows in a call; each of a list is measured")
	flags.Int32SliceVar(&o.topK, "top-k", []int32{50}, "k, or a list that the rows take in turn; 0 is off")
	flags.Float32SliceVar(&o.topP, "top-p", []float32{0.9}, "p, or a list that the rows take in turn; 1 is off")
	flags.Float64Var(&o.scale, "scale", 1, "rows are softmax(scale × normal noise): 0 is all equal, 4 is peaked")
	flags.StringVar(&o.input, "input", "", "take the rows from a `FILE` of little-endian float32 instead")
	flags.BoolVar(&o.logits, "logits", false, "sample from logits, as generation does")
	flags.BoolVar(&o.json, "json", false, "print a JSON object for each batch size")
	return cmd
}

func (o *benchSampleOptions) check() error {
	switch {
	case o.vocabulary < 1 || len(o.batches) == 0 || slices.Min(o.batches) < 1 || slices.Max(o.batches) > maxSampleValues/o.vocabulary:
		return usageErrorf("--vocab and --batch must be at least 1, and their product at most %s", human.Count(maxSampleValues))
	case len(o.topK) == 0 || len(o.topP) == 0 || math.IsNaN(float64(slices.Max(o.topP))):
		return usageErrorf("--top-k and --top-p must be numbers")
	case !(o.scale >= 0 && o.scale <= 1e6):
		return usageErrorf("--scale must be from 0 to 1,000,000, not %v", o.scale)
	}
	return nil
}

// rows is how many rows of input the calls rotate through.
func (o *benchSampleOptions) rows() (rows int) {
	for _, batch := range o.batches {
		rows = max(rows, samplebench.Rows(batch, o.vocabulary))
	}
	return rows
}

// checkFits refuses work that would get the process killed. A memory of 0 is unknown.
func (o *benchSampleOptions) checkFits(memory int64) error {
	// Each row has a sorted form, each of a batch has an id for every call, and each
	// thread has the candidates of the row that it draws from.
	const perValue, perRow, perBatchRow, perCandidate = 24, 128, 512, 32
	rows, batch, vocabulary := int64(o.rows()), int64(slices.Max(o.batches)), int64(o.vocabulary)
	threads := min(batch, int64(runtime.GOMAXPROCS(0)))
	needed := rows*(vocabulary*perValue+perRow) + batch*perBatchRow + threads*vocabulary*perCandidate
	if memory > 0 && needed > memory {
		return fmt.Errorf("the rows and their checks need %s of memory and this machine has %s; lower --batch or --vocab",
			human.Bytes(needed), human.Bytes(memory))
	}
	return nil
}

func (o *benchSampleOptions) values() ([]float32, error) {
	if o.input == "" {
		return samplebench.Noise(o.rows(), o.vocabulary, o.scale, o.logits), nil
	}
	values, err := o.readInput()
	if err != nil {
		return nil, err
	}
	// Left to the timed calls, a bad row would look like a fault of the sampler.
	var scratch sampling.Scratch
	for i := range len(values) / o.vocabulary {
		if row := values[i*o.vocabulary:][:o.vocabulary]; o.logits {
			_, err = scratch.FromLogits(row, 1, sampling.Filter{}, 0)
		} else {
			_, err = scratch.FromProbabilities(row, sampling.Filter{}, 0)
		}
		if err != nil {
			return nil, fmt.Errorf("row %d of %s: %w", i, o.input, err)
		}
	}
	return values, nil
}

// readInput stops at the last row that the calls use, however long the file is.
func (o *benchSampleOptions) readInput() ([]float32, error) {
	file, err := os.Open(o.input)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	values := make([]float32, o.rows()*o.vocabulary)
	read, err := io.ReadFull(file, dtype.Bytes(values))
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, err
	}
	size := int64(read)
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
		size = max(size, info.Size())
	}
	if size == 0 || size%int64(4*o.vocabulary) != 0 {
		return nil, fmt.Errorf("%s does not hold whole rows of %d float32 values; check --vocab", o.input, o.vocabulary)
	}
	return values[:read/4], nil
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
	if err := o.checkFits(hostmemory.Limit()); err != nil {
		return err
	}
	values, err := o.values()
	if err != nil {
		return err
	}
	inputs, err := samplebench.NewInputs(backend.Of(device), values, o.vocabulary, o.logits)
	if err != nil {
		return err
	}
	defer inputs.Close()

	s.notef("Timing rows of %s on %s.", human.Count(o.vocabulary), device)
	for _, batch := range o.batches {
		r, err := inputs.Measure(ctx, samplebench.Work{Batch: batch, TopK: o.topK, TopP: o.topP})
		if err != nil {
			return err
		}
		if o.json {
			err = s.printJSON(benchSampleReport{r.Microseconds, r.FloorMicroseconds, batch, r.Checked})
		} else {
			err = s.printText(fmt.Sprintf("batch %d: %.1f µs a call (floor %.1f µs), %s tokens checked\n",
				batch, r.Microseconds, r.FloorMicroseconds, human.Count(r.Checked)))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
