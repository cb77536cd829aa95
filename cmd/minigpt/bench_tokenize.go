package main

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/spf13/cobra"

	"github.com/minigpt-go/minigpt/internal/base/hostmemory"
	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/tokenizer"
)

func init() { benchmarks = append(benchmarks, newBenchTokenizeCommand) }

type benchTokenizeOptions struct {
	model  modelFlags
	device deviceFlags
	json   bool
}

type benchTokenizeReport struct {
	MegabytesPerSecond float64 `json:"megabytes_per_second"`
	Bytes              int     `json:"bytes"`
	Tokens             int     `json:"tokens"`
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
	text, err := readTextToTime(path)
	if err != nil {
		return err
	}
	cold, err := o.model.openTokenizer(ctx, s)
	if err != nil {
		return err
	}
	report, err := timeEncoding(cold, text)
	if err != nil {
		return err
	}
	if o.json {
		return s.printJSON(report)
	}
	return s.printText(fmt.Sprintf("%.1f MB/s: %s in %s tokens, %.2f bytes a token\n", report.MegabytesPerSecond,
		human.Bytes(int64(report.Bytes)), human.Count(report.Tokens), float64(report.Bytes)/float64(report.Tokens)))
}

func readTextToTime(path string) (string, error) {
	// A byte may become an id of four, and the ids are held twice.
	most := hostmemory.Limit() / 10
	switch info, err := os.Stat(path); {
	case err != nil:
		return "", err
	case !info.Mode().IsRegular() || info.Size() == 0:
		return "", fmt.Errorf("%q is empty or not a regular file; name a file of text", path)
	case most > 0 && info.Size() > most:
		return "", fmt.Errorf("%q is over %s, a tenth of this machine's memory; time a part of it", path, human.Bytes(most))
	}
	data, err := os.ReadFile(path)
	return string(data), err
}

func timeEncoding(t *tokenizer.Tokenizer, text string) (benchTokenizeReport, error) {
	runtime.GC() // or the garbage of reading is collected on the clock
	start := time.Now()
	ids, err := t.EncodePlain(text)
	return benchTokenizeReport{float64(len(text)) / 1e6 / max(time.Since(start), 1).Seconds(), len(text), len(ids)}, err
}
