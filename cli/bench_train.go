package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/minigpt-go/minigpt/cli/internal/bench"
	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/training"
)

type benchTrainOptions struct {
	config configFlags
	device deviceFlags
	steps  int
	json   bool
}

type benchTrainReport struct {
	TokensPerSecond  float64 `json:"tokens_per_second"`
	StepMilliseconds float64 `json:"step_milliseconds"`
	Steps            int     `json:"steps"`
	Parameters       int64   `json:"parameters"`
	// Only on a GPU.
	ArithmeticShare float64 `json:"arithmetic_share,omitempty"`
	GPUBytes        int64   `json:"gpu_bytes,omitempty"`
}

func newBenchTrainCommand(s *streams) *cobra.Command {
	var o benchTrainOptions
	cmd := &cobra.Command{
		Use:   "train",
		Short: "Time training steps on random tokens",
		Example: `  minigpt bench train --config nanogpt-cpu
  minigpt bench train --config nanogpt-gpu --batch-size 8 --set dropout=0 --steps 5`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return runBenchTrain(cmd.Context(), s, &o) },
	}
	o.config.register(cmd)
	o.device.register(cmd)
	cmd.Flags().IntVar(&o.steps, "steps", 0, "steps to time (default: as many as fit in three seconds)")
	cmd.Flags().BoolVar(&o.json, "json", false, "print one JSON object")
	return cmd
}

func runBenchTrain(ctx context.Context, s *streams, o *benchTrainOptions) error {
	config, err := o.config.load()
	if err != nil {
		return err
	}
	device, err := o.device.open()
	if err != nil {
		return err
	}
	defer device.Close()
	speed, err := training.Benchmark(ctx, device, config, o.steps)
	if err != nil {
		return trainingError(err)
	}
	report := benchTrainReport{
		TokensPerSecond: speed.TokensPerSecond, StepMilliseconds: speed.StepTime.Seconds() * 1000,
		Steps: speed.Steps, Parameters: speed.Parameters, GPUBytes: speed.GPUBytes,
	}
	text := fmt.Sprintf("%s parameters, batch %d × %d, on %s\n%.2f ms a step (median of %d), %s tokens/s\n",
		human.Count(speed.Parameters), config.BatchSize, config.ContextLength, device,
		report.StepMilliseconds, speed.Steps, human.Count(int64(speed.TokensPerSecond)))
	if gpu, ok := backend.Of(device).(backend.Accelerator); ok {
		typ := dtype.BF16
		if config.Float32 {
			typ = dtype.F32
		}
		most, err := bench.Arithmetic(gpu, typ)
		if err != nil {
			s.warnf("the card's ceiling could not be measured: %v", err)
			return s.printReport(o.json, report, text)
		}
		report.ArithmeticShare = bench.TrainingFLOPS(config, speed) / most
		text += fmt.Sprintf("%.0f%% of the %.0f TFLOP/s that a large %v product reaches, in %s of the GPU's memory\n",
			100*report.ArithmeticShare, most/1e12, typ, human.Bytes(speed.GPUBytes))
	}
	return s.printReport(o.json, report, text)
}
