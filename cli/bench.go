package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/minigpt-go/minigpt/cli/internal/bench"
	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/kernels"
)

func init() { commands = append(commands, newBenchCommand) }

func formatBenchRow(r bench.Row) string {
	value := fmt.Sprintf("%.1f", r.Value)
	if r.Value >= 1000 {
		value = human.Count(int64(r.Value + 0.5))
	}
	line := fmt.Sprintf("%-44s %10s %-9s", r.Work, value, r.Unit)
	if r.Ceiling != "" {
		line += fmt.Sprintf("%4.0f%% of %s", 100*r.Share, r.Ceiling)
	}
	return strings.TrimRight(line, " ") + "\n"
}

type benchReport struct {
	Device string      `json:"device"`
	Rows   []bench.Row `json:"rows"`
}

func newBenchCommand(s *streams) *cobra.Command {
	var device deviceFlags
	var asJSON bool
	cmd := newGroup(&cobra.Command{
		Use:   "bench",
		Short: "Measure speed on this machine",
		Long: `With no command, measure the device's memory bandwidth and arithmetic, and beside them
training, generation, sampling and tokenizing. Weights and text are made up, so it needs
no files. It takes about a minute.`,
		Example: `  minigpt bench
  minigpt bench --threads 1 --json`,
	})
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		opened, err := device.open()
		if err != nil {
			return err
		}
		defer opened.Close()
		return runBench(cmd.Context(), s, opened, bench.Standard, asJSON)
	}
	device.register(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	cmd.AddCommand(newBenchGenerateCommand(s), newBenchSampleCommand(s), newBenchServeCommand(s), newBenchTokenizeCommand(s), newBenchTrainCommand(s))
	return cmd
}

// runBench prints each row as it is measured, or with asJSON all of them at the end.
func runBench(ctx context.Context, s *streams, device *kernels.Device, plan bench.Plan, asJSON bool) error {
	s.notef("Timing %s, for about a minute.", device)
	report := benchReport{Device: device.String()}
	err := plan.Run(ctx, device, func(row bench.Row) error {
		report.Rows = append(report.Rows, row)
		if asJSON {
			return nil
		}
		return s.printText(formatBenchRow(row))
	})
	if err != nil || !asJSON {
		return err
	}
	return s.printJSON(report)
}
