package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/minigpt-go/minigpt/inference"
)

func init() { commands = append(commands, newGenerateCommand) }

type generateOptions struct {
	computeFlags
	sampling    samplingFlags
	chat        chatFlags
	promptsFile string
	heal, json  bool
}

func newGenerateCommand(s *streams) *cobra.Command {
	var o generateOptions
	cmd := &cobra.Command{
		Use:   "generate [PROMPT]",
		Short: "Continue a prompt",
		Long: `Continue a prompt, which is read from standard input when it is "-".

A sampling option comes from its flag, else from the model's
generation_config.json, else from the default shown here.`,
		Example: `  minigpt generate "func main() {"
  minigpt generate -m runs/book --samples 3 --seed 1 --stop . "It was"
  minigpt generate -m HuggingFaceTB/SmolLM2-135M-Instruct --chat "What is the capital of France?"
  minigpt generate --heal "The capital of Austr"
  minigpt generate --prompts prompts.txt --temperature 0 --json`,
		Args: atMostOnePrompt,
		RunE: func(cmd *cobra.Command, args []string) error { return runGenerate(cmd.Context(), s, &o, args) },
	}
	o.register(cmd)
	o.sampling.register(cmd)
	o.chat.register(cmd)
	cmd.Flags().StringVar(&o.promptsFile, "prompts", "", "`file` with one prompt a line, or - for standard input")
	cmd.Flags().BoolVar(&o.heal, "heal", false, "let the model finish the token that the prompt ends in")
	cmd.Flags().BoolVar(&o.json, "json", false, "print one JSON object for each sample")
	return cmd
}

func atMostOnePrompt(_ *cobra.Command, args []string) error {
	if len(args) > 1 {
		return fmt.Errorf("there are %d arguments for one prompt; put it in quotes", len(args))
	}
	return nil
}

func runGenerate(ctx context.Context, s *streams, o *generateOptions, args []string) error {
	if err := cmp.Or(o.sampling.check(), o.chat.check(), o.checkHeal()); err != nil {
		return err
	}
	prompts, err := o.prompts(ctx, s, args)
	if err != nil {
		return err
	}
	m, err := o.load(ctx, s, o.model.open)
	if err != nil {
		return err
	}
	defer m.Close()
	options, err := o.sampling.options(m)
	if err != nil {
		return err
	}
	sampler, err := inference.NewSampler(m.Model, m.tokenizer, m.device)
	if err != nil {
		return err
	}
	defer sampler.Close()

	printer := &samplePrinter{
		streams: s, json: o.json, echo: !o.chat.enabled(), prompts: prompts, samples: options.Samples, context: m.Config().ContextLength,
	}
	options.LogProbs, options.Stream = o.json, printer.receive
	generate := o.generateEncoded
	if o.heal {
		generate = generateHealed
	}
	o.suggestHeal(s, prompts)
	results, usage, err := generate(ctx, sampler, m, prompts, options)
	if err != nil {
		printer.abandon()
		return asUsageError(err)
	}
	printer.summarise(results, usage)
	return nil
}

// generateEncoded goes on from the prompts' usual ids.
func (o *generateOptions) generateEncoded(ctx context.Context, sampler *inference.Sampler, m *loadedModel, prompts []string,
	options inference.Options,
) (results []inference.Result, usage inference.Usage, err error) {
	encode, err := o.chat.encoder(m)
	if err != nil {
		return nil, usage, err
	}
	rows := make([][]int32, len(prompts))
	for i, prompt := range prompts {
		if err := ctx.Err(); err != nil {
			return nil, usage, err
		}
		if rows[i], err = encode(prompt); err != nil {
			return nil, usage, fmt.Errorf("prompt %d: %w", i+1, err)
		}
	}
	results, err = sampler.Generate(ctx, rows, options)
	return results, sampler.Usage(), err
}
