package repl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/minigpt-go/minigpt/cli/internal/treeview"
	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/compute/sampling"
)

const (
	shownTokens = 10
	barWidth    = 30
	// A tree stays about a screenful.
	treeTokens, treeNodes = 30, 80
	captionRunes          = 60
)

// promptAt returns the ids after which to look, with room for more, and a caption for them.
// They are as if input had been sent; with none, a chat looks at its last reply again.
func (s *Session) promptAt(input string, room int) (ids []int32, caption string, err error) {
	var r request
	if input == "" && s.history.isChat() {
		err = s.withoutLastTurn(func(last turn) (err error) {
			r, err = s.prepare(last.Input)
			return err
		})
	} else {
		r, err = s.prepare(unquote(input))
	}
	if err != nil {
		return nil, "", err
	}
	if length := s.config.ContextLength; len(r.ids) > length-min(room, length/2) {
		r.ids = r.ids[len(r.ids)-(length+1)/2:]
		s.out.warnf("the context has too little room, so this follows from the last %s tokens", human.Count(len(r.ids)))
	}
	if caption = r.Input; !s.history.isChat() {
		caption = s.history.textWith(r.Input)
	}
	if runes := []rune(caption); len(runes) > captionRunes {
		caption = "…" + string(runes[len(runes)-captionRunes:])
	}
	return r.ids, caption, nil
}

type candidate struct {
	TokenID     int32   `json:"token_id"`
	Text        string  `json:"text"`
	Probability float64 `json:"probability"`
}

// probs shows the model's own distribution, before any temperature or filter.
func (s *Session) probs(ctx context.Context, input string) error {
	ids, caption, err := s.promptAt(input, 0)
	if err != nil {
		return err
	}
	row, err := s.config.Sampler.Logits(ctx, [][]int32{ids})
	if err != nil {
		return err
	}
	logits := row.Float32s()
	total, entropy := sampling.LogSumExp(logits), 0.0
	var likeliest []candidate
	for id, logit := range logits {
		logProb := float64(logit) - total
		if p := math.Exp(logProb); p > 0 {
			text, _ := s.config.Tokenizer.Token(int32(id))
			likeliest, entropy = append(likeliest, candidate{int32(id), text, p}), entropy-p*logProb
		}
	}
	if len(likeliest) == 0 {
		return errors.New("the model's logits are not numbers; check its weights")
	}
	slices.SortStableFunc(likeliest, func(a, b candidate) int { return cmp.Compare(b.Probability, a.Probability) })
	likeliest = likeliest[:min(len(likeliest), shownTokens)]

	var text strings.Builder
	fmt.Fprintf(&text, "After %q (entropy %.2f nats):\n", caption, entropy)
	columns := int(math.Round(likeliest[0].Probability * barWidth))
	for _, c := range likeliest {
		bar := strings.Repeat("█", int(math.Round(c.Probability*barWidth)))
		fmt.Fprintf(&text, "%6.1f%% %-*s %s\n", 100*c.Probability, columns, bar, strconv.Quote(c.Text))
	}
	return s.out.result(map[string]any{"next_tokens": likeliest, "entropy": entropy}, text.String())
}

func (s *Session) tree(ctx context.Context, input string) error {
	options := inference.DefaultTreeOptions()
	options.Threshold, options.MaxTokens, options.MaxNodes = s.threshold, min(s.options.MaxTokens, treeTokens), treeNodes
	// Temperature 0 would leave one path.
	options.Temperature = cmp.Or(s.options.Temperature, options.Temperature)
	ids, caption, err := s.promptAt(input, options.MaxTokens)
	if err != nil {
		return err
	}
	tree, err := s.config.Sampler.Tree(ctx, ids, options)
	if err != nil {
		return err
	}
	if s.out.JSON {
		return treeview.JSON(s.out, tree)
	}
	if why := treeview.WhyOnePath(tree, options); why != "" {
		s.out.notef("%s; a lower /set threshold shows the alternatives.", why)
	}
	if tree.Truncated {
		s.out.notef("These are the likeliest %d nodes; a higher /set threshold gives fewer branches.", treeNodes)
	}
	view := treeview.Options{Colour: s.out.Colour, Prompt: caption}
	if s.out.Width != nil {
		view.Width = s.out.Width()
	}
	return treeview.Terminal(s.out, tree, view)
}

// healText shows how input's last word would be finished. In a chat, where a message is
// never cut short, input stands alone as plain text.
func (s *Session) healText(ctx context.Context, input string) error {
	text := unquote(input)
	if !s.history.isChat() {
		text = s.history.openText(text)
	}
	stable, unstable, err := s.history.splitOpen(text)
	if err != nil {
		return err
	}
	if unstable == "" {
		return errors.New("there is no word to finish; give one, as in /heal The capital of Austr")
	}
	healed, err := s.config.Sampler.Heal(ctx, s.history.textPrompt(stable), unstable, inference.DefaultHealOptions())
	if err != nil {
		return err
	}
	return s.out.result(map[string]any{"text": healed.Text, "token_ids": healed.TokenIDs, "logprob": healed.LogProb},
		fmt.Sprintf("%q → %q (%.3g%%)\n", unstable, healed.Text, 100*math.Exp(healed.LogProb)))
}
