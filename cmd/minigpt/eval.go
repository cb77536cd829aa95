package main

import (
	"context"
	"fmt"
	"math"

	"github.com/spf13/cobra"

	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/training"
)

func init() { commands = append(commands, newEvalCommand) }

type evalOptions struct {
	computeFlags
	data    dataFlags
	context int
	json    bool
}

type evalReport struct {
	training.Score
	Perplexity float64 `json:"perplexity"`
}

func newEvalCommand(s *streams) *cobra.Command {
	var o evalOptions
	cmd := &cobra.Command{
		Use:     "eval --data PATH",
		Short:   "Measure how well a model predicts a text, or the answers in conversations",
		Example: "  minigpt eval -m runs/book --data sequel.txt",
		Args:    noDataArguments,
		RunE:    func(cmd *cobra.Command, _ []string) error { return runEval(cmd.Context(), s, &o) },
	}
	o.register(cmd)
	o.data.register(cmd)
	cmd.Flags().IntVar(&o.context, "context", 0, "tokens in a window (default: the model's context, up to 8192)")
	cmd.Flags().BoolVar(&o.json, "json", false, "print one JSON object")
	return cmd
}

func runEval(ctx context.Context, s *streams, o *evalOptions) error {
	if len(o.data.Paths) == 0 {
		return usageErrorf("name the text to score with --data")
	}
	if err := o.data.check(); err != nil {
		return err
	}
	m, err := o.load(ctx, s, o.model.open)
	if err != nil {
		return err
	}
	defer m.Close()

	meter, preparation := newMeter(s), preparationMeter{s: s}
	score, err := training.Evaluate(ctx, m.Model, m.tokenizer, m.device, training.EvalOptions{
		Data: o.data.Data, ContextLength: o.context, OnWarning: warningsTo(s), OnPrepare: preparation.show,
		OnProgress: func(done, total int) {
			if preparation.clear(); meter.due() {
				meter.show(done, total, fmt.Sprintf("%s of %s tokens", human.Count(done), human.Count(total)))
			}
		},
	})
	preparation.clear()
	meter.clear()
	if err != nil {
		return trainingError(err)
	}
	report := evalReport{score, min(math.Exp(score.Loss), math.MaxFloat64)} // JSON has no infinity
	return s.printReport(o.json, report, fmt.Sprintf("loss %.4f, perplexity %.2f, %.4f bits per byte, over %s tokens\n",
		score.Loss, report.Perplexity, score.BitsPerByte, human.Count(score.Tokens)))
}
