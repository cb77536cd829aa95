package cli

import (
	"context"
	"fmt"
	"math"
	"os"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/training"
)

func init() { commands = append(commands, newEvalCommand) }

type evalOptions struct {
	computeFlags
	models  []string
	data    dataFlags
	context int
	json    bool
}

type evalReport struct {
	// Model is as it was named, and is given only where there are several.
	Model string `json:"model,omitempty"`
	training.Score
	Perplexity float64 `json:"perplexity"`
}

func newEvalCommand(s *streams) *cobra.Command {
	var o evalOptions
	cmd := &cobra.Command{
		Use:   "eval --data PATH",
		Short: "Measure how well a model predicts a text, or the answers in conversations",
		Example: `  minigpt eval -m runs/book --data sequel.txt
  minigpt eval -m runs/before -m runs/after --data chats.csv`,
		Args: noDataArguments,
		RunE: func(cmd *cobra.Command, _ []string) error { return runEval(cmd.Context(), s, &o) },
	}
	o.register(cmd)
	o.data.register(cmd)
	model := cmd.Flags().Lookup("model")
	model.Value, model.Usage = repeated{model.Value, &o.models}, model.Usage+" (repeatable)"
	cmd.Flags().IntVar(&o.context, "context", 0, "tokens in a window (default: the model's context, up to 8192)")
	cmd.Flags().BoolVar(&o.json, "json", false, "print a JSON object for each model")
	return cmd
}

// repeated also keeps every value that a flag is given.
type repeated struct {
	pflag.Value
	all *[]string
}

func (r repeated) Set(value string) error {
	*r.all = append(*r.all, value)
	return r.Value.Set(value)
}

func runEval(ctx context.Context, s *streams, o *evalOptions) error {
	if len(o.data.Paths) == 0 {
		return usageErrorf("name the text to score with --data")
	}
	if err := o.data.check(); err != nil {
		return err
	}
	if len(o.models) > 1 {
		return compareModels(ctx, s, o)
	}
	report, err := evaluate(ctx, s, o, map[string]bool{})
	if err != nil {
		return err
	}
	return s.printReport(o.json, report, fmt.Sprintf("loss %.4f, perplexity %.2f, %.4f bits per byte, over %s tokens\n",
		report.Loss, report.Perplexity, report.BitsPerByte, human.Count(report.Tokens)))
}

// compareModels prints each row as it comes, having first found every model.
func compareModels(ctx context.Context, s *streams, o *evalOptions) error {
	for _, path := range o.data.Paths {
		if info, err := os.Stat(path); err == nil && !info.IsDir() && !info.Mode().IsRegular() {
			return usageErrorf("%s can be read only once, but each model reads the data; save it to a file", path)
		}
	}
	width := len("model")
	for _, o.model.name = range o.models {
		if _, err := o.model.folder(ctx, s); err != nil {
			return err
		}
		width = max(width, utf8.RuneCountInString(human.EscapeLine(o.model.name)))
	}
	const row = "%-*s  %8s  %10s  %13s  %11s\n"
	header, said := fmt.Sprintf(row, width, "model", "loss", "perplexity", "bits per byte", "tokens"), map[string]bool{}
	for _, o.model.name = range o.models {
		r, err := evaluate(ctx, s, o, said)
		if err != nil {
			return fmt.Errorf("%s: %w", o.model.name, err)
		}
		r.Model = o.model.name
		err = s.printReport(o.json, r, header+fmt.Sprintf(row, width, human.EscapeLine(r.Model),
			fmt.Sprintf("%.4f", r.Loss), fmt.Sprintf("%.2f", r.Perplexity), fmt.Sprintf("%.4f", r.BitsPerByte), human.Count(r.Tokens)))
		if header = ""; err != nil {
			return err
		}
	}
	return nil
}

// evaluate does not repeat what has been said of the data.
func evaluate(ctx context.Context, s *streams, o *evalOptions, said map[string]bool) (evalReport, error) {
	m, err := o.load(ctx, s, o.model.open)
	if err != nil {
		return evalReport{}, err
	}
	defer m.Close()

	isNew := func(line string) bool {
		defer func() { said[line] = true }()
		return !said[line]
	}
	meter, preparation := newMeter(s), preparationMeter{s: s}
	score, err := training.Evaluate(ctx, m.Model, m.tokenizer, m.device, training.EvalOptions{
		Data: o.data.Data, ContextLength: o.context,
		OnWarning: func(message string) {
			if isNew(message) {
				preparation.warn(message)
			}
		},
		OnPrepare: func(stage string, done, total int64) {
			if total > 0 || isNew(stage) {
				preparation.show(stage, done, total)
			}
		},
		OnProgress: func(done, total int) {
			if preparation.clear(); meter.due() {
				meter.show(done, total, fmt.Sprintf("%s of %s tokens", human.Count(done), human.Count(total)))
			}
		},
	})
	preparation.clear()
	meter.clear()
	return evalReport{Score: score, Perplexity: min(math.Exp(score.Loss), math.MaxFloat64)}, trainingError(err) // JSON has no infinity
}
