package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/minigpt-go/minigpt/cmd/minigpt/internal/ceiling"
	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels"
)

func init() { commands = append(commands, newBenchCommand) }

// The rows that others are a share of.
const (
	bandwidthCeiling  = "bandwidth"
	arithmeticCeiling = "arithmetic"
)

// benchRow is a line of the table.
type benchRow struct {
	Name    string  `json:"name"`
	Work    string  `json:"work"`
	Value   float64 `json:"value"`
	Unit    string  `json:"unit"`
	Ceiling string  `json:"ceiling,omitempty"`
	Share   float64 `json:"share,omitempty"`
}

func (r benchRow) String() string {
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
	Device string     `json:"device"`
	Rows   []benchRow `json:"rows"`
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
		return runBench(cmd.Context(), s, opened, standardBenchPlan, asJSON)
	}
	device.register(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	for _, newCommand := range benchmarks {
		cmd.AddCommand(newCommand(s))
	}
	return cmd
}

// runBench prints each row as it is measured, or with asJSON all of them at the end.
func runBench(ctx context.Context, s *streams, device *kernels.Device, plan benchPlan, asJSON bool) error {
	s.notef("Timing %s, for about a minute.", device)
	report := benchReport{Device: device.String()}
	suite := benchSuite{benchPlan: plan, device: device, add: func(row benchRow) error {
		report.Rows = append(report.Rows, row)
		if asJSON {
			return nil
		}
		return s.printText(row.String())
	}}
	if err := suite.run(ctx); err != nil || !asJSON {
		return err
	}
	return s.printJSON(report)
}

// measureCeilings returns bytes a second, and operations a second in the given type.
func measureCeilings(device backend.Backend, typ dtype.Type) (bandwidth, arithmetic float64, err error) {
	if bandwidth, err = ceiling.Bandwidth(device); err == nil {
		arithmetic, err = ceiling.Arithmetic(device, typ)
	}
	return bandwidth, arithmetic, err
}
