package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/engine"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/internal/format/peft"
)

func init() { commands = append(commands, newInfoCommand) }

type infoOptions struct {
	model   modelFlags
	device  deviceFlags
	context int
	json    bool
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
	// Family is the model_type, and Types has the bytes of the weights in each type.
	Family string      `json:"family"`
	Types  []typeShare `json:"types"`
	// CacheBytes is the KV cache of one sequence of CacheTokens on this device.
	CacheTokens int           `json:"cache_tokens"`
	CacheBytes  int64         `json:"cache_bytes"`
	Adapter     *adapterShape `json:"adapter,omitempty"`
	// Settings are those of a registered architecture.
	Settings map[string]any `json:"settings,omitempty"`
}

type adapterShape struct {
	Base  string  `json:"base"`
	Rank  int     `json:"rank"`
	Alpha float64 `json:"alpha"`
}

type typeShare struct {
	Type  string `json:"type"`
	Bytes int64  `json:"bytes"`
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
	cmd.Flags().IntVar(&o.context, "context", 0, "tell the memory that `N` tokens need (default: the whole context)")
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
		if limit := m.Config().ContextLength; o.context < 0 || o.context > limit {
			return usageErrorf("--context must be from 1 to the model's %d tokens, not %d", limit, o.context)
		}
		report.Model.CacheTokens = cmp.Or(o.context, m.Config().ContextLength)
		network := graph.NetworkOf(m.Model)
		report.Model.CacheBytes = network.CacheBytes(report.Model.CacheTokens, engine.StoredPrecision(backend.Of(device), network))
	}
	if o.json {
		return s.printJSON(report)
	}

	table := tabwriter.NewWriter(s.out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "version\t%s, %s\ndevice\t%s\n", report.Version, report.Go, device)
	if m := report.Model; m != nil {
		fmt.Fprintf(table, "model\t%s\narchitecture\t%s\nfamily\t%s\n", human.EscapeLine(m.Folder), m.Architecture, m.Family)
		for _, key := range slices.Sorted(maps.Keys(m.Settings)) {
			fmt.Fprintf(table, "%s\t%s\n", key, human.EscapeLine(fmt.Sprint(m.Settings[key])))
		}
		if a := m.Adapter; a != nil {
			fmt.Fprintf(table, "adapter\tLoRA of rank %d and alpha %g, on %s\n", a.Rank, a.Alpha, human.EscapeLine(a.Base))
		}
		fmt.Fprintf(table, "parameters\t%s (%s as %s)\n", human.Count(m.Parameters), human.Bytes(m.WeightBytes), m.Weights)
		var types []string
		for _, share := range m.Types {
			types = append(types, share.Type+" "+human.Bytes(share.Bytes))
		}
		fmt.Fprintf(table, "types\t%s\n", strings.Join(types, ", "))
		fmt.Fprintf(table, "layers\t%d\nwidth\t%d (MLP %d)\nheads\t%d (%d key-value)\n", m.Layers, m.Width, m.MLPWidth, m.Heads, m.KVHeads)
		fmt.Fprintf(table, "context\t%s tokens\nvocabulary\t%s tokens\n", human.Count(m.ContextLength), human.Count(m.VocabularySize))
		fmt.Fprintf(table, "memory\t%s for %s tokens, of which %s is the KV cache\n",
			human.Bytes(m.WeightBytes+m.CacheBytes), human.Count(m.CacheTokens), human.Bytes(m.CacheBytes))
	}
	return table.Flush()
}

func shapeOf(m *openedModel) *modelShape {
	c := m.Config()
	network := graph.NetworkOf(m.Model)
	shape := &modelShape{
		Folder: m.dir, Architecture: string(c.Architecture), Parameters: c.Parameters(), Weights: network.WeightType().String(),
		Layers: c.Layers, Width: c.Width, Heads: c.Heads, KVHeads: c.KVHeads, MLPWidth: c.MLPWidth,
		ContextLength: c.ContextLength, VocabularySize: c.VocabularySize, Family: network.Family, Settings: c.Settings,
	}
	if a, adapted := m.Adapter(); adapted {
		base, _ := peft.BaseOf(m.dir) // opening the model has read it
		shape.Adapter = &adapterShape{base.Name, a.Rank, a.Alpha}
	}
	for _, p := range network.Params {
		i := slices.IndexFunc(shape.Types, func(share typeShare) bool { return share.Type == p.Type.String() })
		if i < 0 {
			i, shape.Types = len(shape.Types), append(shape.Types, typeShare{Type: p.Type.String()})
		}
		shape.Types[i].Bytes += int64(len(p.Data))
		shape.WeightBytes += int64(len(p.Data))
	}
	slices.SortStableFunc(shape.Types, func(a, b typeShare) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return shape
}
