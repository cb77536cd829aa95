package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/minigpt-go/minigpt/inference"
)

func init() { commands = append(commands, newGenerateCommand) }

type generateOptions struct {
	computeFlags
	sampling    samplingFlags
	draft       draftFlag
	chat        chatFlags
	escape      escapeFlag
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
  minigpt generate --prompts prompts.jsonl --temperature 0 --json`,
		Args: atMostOnePrompt,
		RunE: func(cmd *cobra.Command, args []string) error { return runGenerate(cmd.Context(), s, &o, args) },
	}
	o.register(cmd)
	o.sampling.register(cmd)
	o.draft.register(cmd)
	o.chat.register(cmd)
	o.escape.register(cmd, "the prompt, --stop and --system")
	cmd.Flags().StringVar(&o.promptsFile, "prompts", "", "`file` with one prompt a line, or JSON records with prompt or messages; - for standard input")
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

func runGenerate(ctx context.Context, s *streams, o *generateOptions, args []string) (err error) {
	readsInput := slices.Contains(args, "-")
	if err := o.escape.apply(s, o.sampling.values.Stop, &o.chat.system, args); err != nil {
		return err
	}
	if err := cmp.Or(o.sampling.check(), o.draft.check(o.sampling.values.Speculate), o.chat.check(), o.checkHeal()); err != nil {
		return err
	}
	switch fromFile := o.sampling.changed("prompts"); {
	case fromFile && len(args) > 0:
		return usageErrorf("give a prompt or --prompts, not both")
	case fromFile:
		return o.generateFromFile(ctx, s)
	case len(args) == 0 && o.chat.enabled():
		return usageErrorf("chat needs a message; give it as an argument, as - for standard input, or with --prompts")
	}
	text := strings.Join(args, "")
	if readsInput {
		if text, err = s.readPrompt(ctx, text); err != nil {
			return err
		}
	}
	return o.generate(ctx, s, func(g *generation) error {
		if !readsInput {
			s.hintOfUnreadInput(len(args) > 0)
		}
		return g.run(ctx, func(_ context.Context, visit func(prompt) error) error { return visit(prompt{text: text}) })
	})
}

// eachPrompt visits prompts in order.
type eachPrompt func(ctx context.Context, visit func(prompt) error) error

// generateFromFile checks a file that can be read again before it generates anything:
// its records before the model is fetched, and then what the tokenizer and template make of them.
func (o *generateOptions) generateFromFile(ctx context.Context, s *streams) error {
	var file *promptFile
	if o.promptsFile == "-" {
		s.announceInput()
		file = newPromptFile(s, "standard input", s.in)
	} else {
		opened, err := os.Open(o.promptsFile)
		if err != nil {
			return fmt.Errorf("%w; give --prompts a text file with one prompt a line, or JSON Lines", err)
		}
		defer opened.Close()
		file = newPromptFile(s, o.promptsFile, opened)
	}
	each := func(ctx context.Context, visit func(prompt) error) error {
		return file.each(ctx, func(p prompt) error {
			if p.messages != nil && (o.heal || o.chat.changed("chat") && !o.chat.chat) {
				return usageErrorf(`%s: line %d has "messages", which need chat; drop --heal and --chat=false`, file.name, p.line)
			}
			return visit(p)
		})
	}
	if file.rereadable() {
		if err := each(ctx, func(prompt) error { return nil }); err != nil {
			return err
		}
	}
	return o.generate(ctx, s, func(g *generation) error {
		if g.source = file.name; file.rereadable() {
			if err := each(ctx, func(p prompt) error { _, err := g.encode(p); return err }); err != nil {
				return err
			}
		}
		return g.run(ctx, each)
	})
}

// generate opens the model for work, and sums up afterwards.
func (o *generateOptions) generate(ctx context.Context, s *streams, work func(*generation) error) error {
	m, err := o.load(ctx, s, o.model.open)
	if err != nil {
		return err
	}
	defer m.Close()
	if err := o.draft.open(ctx, s, o.model, m); err != nil {
		return err
	}
	g := &generation{generateOptions: o, model: m}
	if g.options, err = o.sampling.options(m); err != nil {
		return err
	}
	if g.sampler, err = m.newSampler(); err != nil {
		return err
	}
	defer g.sampler.Close()

	g.printer = &samplePrinter{
		streams: s, json: o.json, chat: &o.chat, samples: g.options.Samples, schema: g.options.Schema != nil,
		context: m.Config().ContextLength, slides: g.options.Overflow != inference.OverflowStop,
	}
	g.options.LogProbs, g.options.Stream = o.json, g.printer.receive
	if err := work(g); err != nil {
		g.printer.abandon()
		return asUsageError(err)
	}
	g.printer.summarise()
	return nil
}
