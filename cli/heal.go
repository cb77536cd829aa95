package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/tokenizer"
)

func init() { commands = append(commands, newHealCommand) }

type healCommandOptions struct {
	computeFlags
	search           inference.HealOptions
	stable, unstable string
	// inParts says that the text came from --stable and --unstable.
	inParts bool
	json    bool
}

type healReport struct {
	Text     string  `json:"text"`
	TokenIDs []int32 `json:"token_ids"`
	LogProb  float64 `json:"logprob"`
}

func newHealCommand(s *streams) *cobra.Command {
	o := healCommandOptions{search: inference.DefaultHealOptions()}
	cmd := &cobra.Command{
		Use:   "heal [PROMPT]",
		Short: "Finish the token that a prompt ends in",
		Long: `Find the likeliest tokens that spell the end of a prompt, and print the prompt
with its last token finished. The prompt is read from standard input when it is "-".

The search covers the prompt's last word, or the text of --unstable.`,
		Example: `  minigpt heal -m openai-community/gpt2 "The capital of Austr"
  minigpt heal --stable Deep --unstable " Recurre" --json`,
		Args: atMostOnePrompt,
		RunE: func(cmd *cobra.Command, args []string) error {
			o.inParts = cmd.Flags().Changed("stable") || cmd.Flags().Changed("unstable")
			return runHealCommand(cmd.Context(), s, &o, args)
		},
	}
	o.register(cmd)
	cmd.Flags().IntVar(&o.search.Beams, "beams", o.search.Beams, "spellings to follow at once")
	cmd.Flags().StringVar(&o.stable, "stable", "", "`text` that is encoded as usual, in place of a prompt")
	cmd.Flags().StringVar(&o.unstable, "unstable", "", "`text` after --stable that the search must cover")
	cmd.Flags().BoolVar(&o.json, "json", false, "print the healed tokens as a JSON object")
	return cmd
}

func runHealCommand(ctx context.Context, s *streams, o *healCommandOptions, args []string) error {
	if err := o.search.Validate(); err != nil {
		return asUsageError(err)
	}
	prompt, err := o.prompt(ctx, s, args)
	if err != nil {
		return err
	}
	m, err := o.load(ctx, s, o.model.open)
	if err != nil {
		return err
	}
	defer m.Close()
	if !slices.Contains(args, "-") {
		s.hintOfUnreadInput(true)
	}
	stable, unstable, err := o.split(m.tokenizer, prompt)
	if err != nil {
		return err
	}
	sampler, err := inference.NewSampler(m.Model, m.tokenizer, m.device)
	if err != nil {
		return err
	}
	defer sampler.Close()
	healed, err := sampler.Heal(ctx, stable, unstable, o.search)
	if err != nil {
		return err
	}

	if seen := len(healed.PromptTokenIDs) - 1; healed.PromptTokensCut > 0 {
		s.warnf("the prompt has %s tokens before the last and the context holds %s, so the model sees only the last %s",
			human.Count(seen), human.Count(m.Config().ContextLength), human.Count(seen-healed.PromptTokensCut))
	}
	if o.json {
		return s.printJSON(healReport{healed.Text, append([]int32{}, healed.TokenIDs...), healed.LogProb})
	}
	if err := s.printText(prompt + healed.Completion + "\n"); err != nil {
		return err
	}
	if unstable == "" {
		s.notef("Nothing to heal.")
		return nil
	}
	s.notef("Healed as %s in %.2f s, log probability %.2f",
		quoteLastTokens(m.tokenizer, healed.TokenIDs), sampler.Usage().PrefillTime.Seconds(), healed.LogProb)
	return nil
}

func (o *healCommandOptions) prompt(ctx context.Context, s *streams, args []string) (string, error) {
	switch {
	case o.inParts && len(args) > 0:
		return "", usageErrorf("give a prompt, or --stable and --unstable, not both")
	case o.inParts:
		return o.stable + o.unstable, nil
	case len(args) == 0:
		return "", usageErrorf("there is nothing to heal; give a prompt, - for standard input, or --stable and --unstable")
	}
	return s.readPrompt(ctx, args[0])
}

func (o *healCommandOptions) split(tok *tokenizer.Tokenizer, prompt string) (stable []int32, unstable string, err error) {
	if !o.inParts {
		return tok.SplitPrompt(prompt)
	}
	stable, err = tok.EncodePrompt(o.stable)
	return stable, o.unstable, err
}

// quoteLastTokens shows where tokens begin and end, for as many as suit one line.
func quoteLastTokens(tok *tokenizer.Tokenizer, ids []int32) string {
	const most = 12
	var pieces []string
	if len(ids) > most {
		pieces, ids = []string{"…"}, ids[len(ids)-most:]
	}
	for _, id := range ids {
		text, _ := tok.Token(id)
		pieces = append(pieces, fmt.Sprintf("%q", text))
	}
	return strings.Join(pieces, " ")
}
