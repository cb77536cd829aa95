package main

import (
	"context"
	"fmt"
	"runtime"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
)

func init() { commands = append(commands, newInfoCommand) }

type infoOptions struct {
	model  modelFlags
	device deviceFlags
	json   bool
}

type infoReport struct {
	Version  string      `json:"version"`
	Go       string      `json:"go"`
	Device   string      `json:"device"`
	Hardware string      `json:"hardware"`
	Threads  int         `json:"threads"`
	Model    *modelShape `json:"model,omitempty"`
}

type modelShape struct {
	Folder         string `json:"folder"`
	Architecture   string `json:"architecture"`
	Parameters     int64  `json:"parameters"`
	WeightBytes    int64  `json:"weight_bytes"`
	Weights        string `json:"weights"`
	Layers         int    `json:"layers"`
	Width          int    `json:"width"`
	Heads          int    `json:"heads"`
	KVHeads        int    `json:"kv_heads"`
	MLPWidth       int    `json:"mlp_width"`
	ContextLength  int    `json:"context_length"`
	VocabularySize int    `json:"vocabulary_size"`
}

func newInfoCommand(s *streams) *cobra.Command {
	var o infoOptions
	o.model.weightsOnly = true
	cmd := &cobra.Command{
		Use:     "info",
		Short:   "Show a model's shape and size, and the device in use",
		Example: "  minigpt info -m runs/book",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return runInfo(cmd.Context(), s, &o) },
	}
	o.model.registerWithWeights(cmd)
	o.device.register(cmd)
	cmd.Flags().BoolVar(&o.json, "json", false, "print one JSON object")
	return cmd
}

func runInfo(ctx context.Context, s *streams, o *infoOptions) error {
	device, err := o.device.open()
	if err != nil {
		return err
	}
	defer device.Close()
	info := backend.Of(device).Info()
	report := infoReport{
		Version: version(), Go: fmt.Sprintf("%s %s/%s", runtime.Version(), runtime.GOOS, runtime.GOARCH),
		Device: info.Name, Hardware: info.Description, Threads: info.Threads,
	}
	if _, noRun := newestRun(runsFolder); o.model.name != "" || noRun == nil {
		m, err := o.model.open(ctx, s)
		if err != nil {
			return err
		}
		defer m.Close()
		report.Model = shapeOf(m)
	}
	if o.json {
		return s.printJSON(report)
	}

	table := tabwriter.NewWriter(s.out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "version\t%s, %s\ndevice\t%s\n", report.Version, report.Go, device)
	if m := report.Model; m != nil {
		fmt.Fprintf(table, "model\t%s\narchitecture\t%s\n", human.EscapeLine(m.Folder), m.Architecture)
		fmt.Fprintf(table, "parameters\t%s (%s as %s)\n", human.Count(m.Parameters), human.Bytes(m.WeightBytes), m.Weights)
		fmt.Fprintf(table, "layers\t%d\nwidth\t%d (MLP %d)\nheads\t%d (%d key-value)\n", m.Layers, m.Width, m.MLPWidth, m.Heads, m.KVHeads)
		fmt.Fprintf(table, "context\t%s tokens\nvocabulary\t%s tokens\n", human.Count(m.ContextLength), human.Count(m.VocabularySize))
	}
	return table.Flush()
}

func shapeOf(m *openedModel) *modelShape {
	c := m.Config()
	network := graph.NetworkOf(m.Model)
	shape := &modelShape{
		Folder: m.dir, Architecture: string(c.Architecture), Parameters: c.Parameters(), Weights: network.WeightType().String(),
		Layers: c.Layers, Width: c.Width, Heads: c.Heads, KVHeads: c.KVHeads, MLPWidth: c.MLPWidth,
		ContextLength: c.ContextLength, VocabularySize: c.VocabularySize,
	}
	for _, p := range network.Params {
		shape.WeightBytes += int64(len(p.Data))
	}
	return shape
}
