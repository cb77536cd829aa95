package inference

import (
	"fmt"
	"math"
	"slices"

	"github.com/minigpt-go/minigpt/inference/internal/scheduler"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/sampling"
)

// row is a sequence being generated.
type row struct {
	scheduler.Sequence
	call   *call
	index  int
	result *Result
	// tokens are the prompt and the new ones, less the first omitted. The model sees them from position start on.
	tokens         []int32
	omitted, start int
	// penalised is kept only under a repetition penalty, and counts under the other two.
	penalised distinctIDs
	counts    map[int32]int32
	text      textStream
	// choice asks for the next token, and drawn answers it.
	choice backend.Choice
	drawn  drawn
}

// drawn is a token that has yet to join its sequence.
type drawn struct {
	token   int32
	logProb float64
	top     []TokenLogProb
}

func (c *call) newRow(index int) *row {
	s, o, result := c.sampler, c.options, &c.results[index]
	r := &row{call: c, index: index, result: result, start: result.PromptTokensCut, choice: o.choice(result.Seed)}
	// The prompt has no spare capacity, so the first new token copies it. Only
	// the callbacks need the part that the model never sees.
	if o.Adjust == nil && o.Choose == nil {
		r.omitted = r.start
	}
	r.tokens = result.PromptTokenIDs[r.omitted:]
	if o.RepetitionPenalty != 1 {
		if index%o.Samples == 0 {
			c.penalised = newDistinctIDs(result.PromptTokenIDs, s.vocabulary.size)
		}
		r.penalised = c.penalised.clone()
	}
	if o.PresencePenalty != 0 || o.FrequencyPenalty != 0 {
		r.counts = map[int32]int32{}
	}
	r.text.stops = o.Stop
	r.text.dropsSpace = s.vocabulary.dropsSpace(result.PromptTokenIDs, o.IsReply != nil && o.IsReply(index/o.Samples))
	r.Owner, r.NoReuse = r, o.NoCache
	r.ask()
	if scored := min(o.PromptLogProbs, len(r.Tokens)-1); scored > 0 {
		r.Logits, r.Choice, result.PromptLogProbs = scored+1, nil, make([]float64, scored)
		if o.TopLogProbs > 0 {
			result.PromptTopLogProbs = make([][]TokenLogProb, scored)
		}
	}
	return r
}

func (r *row) length() int { return r.omitted + len(r.tokens) }

// ask sets the sequence up for the next token.
func (r *row) ask() {
	c := r.call
	// Every key and value depends on all before it, so a window that moves starts over.
	if start := c.options.Overflow.windowStart(r.length(), c.sampler.context); start != r.start || r.NoReuse {
		r.start = start
		r.Rewind(0)
	}
	r.Tokens, r.Logits, r.Choice = r.tokens[r.start-r.omitted:], 1, nil
	if c.onDevice {
		r.choice.Position, r.choice.Penalised, r.Choice = r.length(), r.penalised.ids, &r.choice
	}
}

// Take scores a token of the prompt, or draws the next one.
func (r *row) Take(at int, from scheduler.Row) error {
	after := len(r.Tokens) - 1 - at
	if after == 0 && r.limitReached() != "" {
		return nil
	}
	// After a failed draw, the host's own attempt says what is wrong with the logits.
	if from.Chosen != nil && from.Chosen.Token >= 0 {
		r.drawn = drawn{token: from.Chosen.Token, logProb: float64(from.Chosen.LogProb)}
		return nil
	}
	logits, err := from.Logits()
	switch {
	case err != nil:
		return err
	case after > 0:
		return r.score(logits, r.Tokens[at+1], len(r.result.PromptLogProbs)-after)
	}
	if r.drawn, err = r.call.sampler.chooser.choose(logits, r); err != nil {
		return fmt.Errorf("choosing token %d of sequence %d: %w", r.length()+1, r.index+1, err)
	}
	return nil
}

func (r *row) score(logits []float32, token int32, place int) error {
	total := sampling.LogSumExp(logits)
	if math.IsNaN(total) || math.IsInf(total, 0) {
		return fmt.Errorf("the logits of sequence %d are not finite, so the model's weights are damaged; fetch or train it again", r.index+1)
	}
	r.result.PromptLogProbs[place] = float64(logits[token]) - total
	if r.result.PromptTopLogProbs != nil {
		r.result.PromptTopLogProbs[place] = r.call.sampler.vocabulary.likeliest(logits, total, r.call.options.TopLogProbs)
	}
	return nil
}

// accept adds the drawn token, and says why that ends the sequence, if it does.
func (r *row) accept() FinishReason {
	o, vocabulary, token := r.call.options, r.call.sampler.vocabulary, r.drawn.token
	if reason := r.limitReached(); reason != "" { // it was only scored
		return reason
	}
	if !o.IgnoreEOS && slices.Contains(vocabulary.eos, token) {
		return FinishEOS
	}
	r.tokens, r.result.TokenIDs = append(r.tokens, token), append(r.result.TokenIDs, token)
	if r.penalised.add(token); r.counts != nil {
		r.counts[token]++
	}
	if o.LogProbs {
		r.result.LogProbs = append(r.result.LogProbs, r.drawn.logProb)
	}
	if r.drawn.top != nil {
		r.result.TopLogProbs = append(r.result.TopLogProbs, r.drawn.top)
	}
	piece, _ := vocabulary.text(token)
	if stopped := r.text.add(piece); stopped {
		return FinishStop
	}
	return r.limitReached()
}

func (r *row) limitReached() FinishReason {
	switch o := r.call.options; {
	case len(r.result.TokenIDs) >= o.MaxTokens:
		return FinishLength
	case o.Overflow == OverflowStop && r.length() > r.call.sampler.context:
		return FinishContext
	}
	return ""
}

// report brings the result up to date and streams what it gained.
func (r *row) report(reason FinishReason) error {
	if reason != "" && reason != FinishStop {
		r.text.flush()
	}
	before := len(r.result.Text)
	r.result.Text, r.result.FinishReason, r.result.CachedTokens = r.text.settled(), reason, r.Cached
	if r.call.stream == nil {
		return nil
	}
	return r.call.stream(Chunk{Index: r.index, Text: r.result.Text[before:], Result: r.result})
}
