package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/minigpt-go/minigpt/cli/internal/bench"
	"github.com/minigpt-go/minigpt/internal/base/human"
)

type benchTokenizeOptions struct {
	model  modelFlags
	device deviceFlags
	json   bool
}

func newBenchTokenizeCommand(s *streams) *cobra.Command {
	var o benchTokenizeOptions
	o.device.Name = "cpu"
	cmd := &cobra.Command{
		Use:   "tokenize FILE",
		Short: "Measure how fast a file is encoded",
		Long: `Encode a file's bytes once, as plain text, with the tokenizer's cache empty at the start.
Reading the file and opening the tokenizer are not timed.`,
		Example: "  minigpt bench tokenize book.txt -m openai-community/gpt2 --threads 1",
		Args:    cobra.ExactArgs(1),
		RunE:    func(cmd *cobra.Command, args []string) error { return runBenchTokenize(cmd.Context(), s, &o, args[0]) },
	}
	o.model.register(cmd)
	cmd.Flags().IntVar(&o.device.Threads, "threads", 0, "CPU threads (default: every core)")
	cmd.Flags().BoolVar(&o.json, "json", false, "print one JSON object")
	return cmd
}

func runBenchTokenize(ctx context.Context, s *streams, o *benchTokenizeOptions, path string) error {
	// Opening the CPU checks --threads and applies it.
	device, err := o.device.open()
	if err != nil {
		return err
	}
	defer device.Close()
	text, err := bench.ReadText(path)
	if err != nil {
		return err
	}
	cold, err := o.model.openTokenizer(ctx, s)
	if err != nil {
		return err
	}
	report, err := bench.TimeEncoding(cold, text)
	if err != nil {
		return err
	}
	return s.printReport(o.json, report, fmt.Sprintf("%.1f MB/s: %s in %s tokens, %.2f bytes a token\n", report.MegabytesPerSecond,
		human.Bytes(int64(report.Bytes)), human.Count(report.Tokens), float64(report.Bytes)/float64(report.Tokens)))
}
