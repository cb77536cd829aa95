package inference

import (
	"fmt"
	"math"
	"slices"

	"github.com/minigpt-go/minigpt/inference/internal/scheduler"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/sampling"
	"github.com/minigpt-go/minigpt/internal/text/grammar"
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
	// guesses follow the tokens in this step. choices ask for the next token and for the one
	// after each guess, and drawn answers them as far as the guesses were right.
	guesses []int32
	choices []backend.Choice
	drawn   []drawn
	guesser guesser
	// Under a schema, format is the point after the tokens, and guessedFormat after the guesses.
	format, guessedFormat grammar.Matcher
}

// drawn is a token that has yet to join its sequence.
type drawn struct {
	token   int32
	logProb float64
	top     []TokenLogProb
}

func (c *call) newRow(index int) *row {
	s, o, result := c.sampler, c.options, &c.results[index]
	r := &row{call: c, index: index, result: result, start: result.PromptTokensCut, format: c.format}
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
		r.Logits, r.Choices, result.PromptLogProbs = scored+1, nil, make([]float64, scored)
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
	r.Tokens, r.guesses, r.choices, r.drawn = r.tokens[r.start-r.omitted:], r.guesses[:0], r.choices[:0], r.drawn[:0]
	r.Rewind(len(r.Tokens) - 1) // past wrong guesses
	r.guessedFormat = r.format
	r.addChoice(r.penalised.ids)
}

// canFollow reports whether a guess of that token would leave more to draw.
func (r *row) canFollow(token int32) bool {
	if r.call.options.Schema != nil {
		next, allowed := r.guessedFormat.Next(token)
		return allowed && !next.Finished()
	}
	return r.call.options.IgnoreEOS || !slices.Contains(r.call.sampler.vocabulary.eos, token)
}

// guess asks, in the same step, for what would follow that token.
func (r *row) guess(token int32) {
	r.Tokens, r.guesses = append(r.Tokens, token), append(r.guesses, token)
	penalised := r.choices[len(r.choices)-1].Penalised
	if penalised != nil {
		penalised = append(penalised, token)
	}
	if r.call.options.Schema != nil {
		r.guessedFormat, _ = r.guessedFormat.Next(token)
	}
	r.addChoice(penalised)
}

func (r *row) addChoice(penalised []int32) {
	choice := r.call.options.choice(r.result.Seed)
	choice.Position, choice.Penalised = r.length()+len(r.guesses), penalised
	if r.call.options.Schema != nil {
		if choice.Allowed = r.guessedFormat.Mask(); choice.Allowed == nil {
			r.Err = badOption("too many of the schema's alternatives are open at once; start each branch of an anyOf with a constant, or use fewer patterns")
		}
	}
	r.choices = append(r.choices, choice)
	if r.Logits = len(r.choices); r.call.onDevice {
		r.Choices = r.choices
	}
}

// Take scores a token of the prompt, or draws the next one.
func (r *row) Take(at int, from scheduler.Row) error {
	guessed := at - (len(r.Tokens) - len(r.choices))
	if guessed < 0 {
		return r.score(from, r.Tokens[at+1], len(r.result.PromptLogProbs)+guessed)
	}
	if guessed != len(r.drawn) || guessed > 0 && r.drawn[guessed-1].token != r.guesses[guessed-1] || r.limitReached() != "" {
		return nil
	}
	// After a failed draw, the host's own attempt says what is wrong with the logits.
	if from.Chosen != nil && from.Chosen.Token >= 0 {
		r.drawn = append(r.drawn, drawn{token: from.Chosen.Token, logProb: float64(from.Chosen.LogProb)})
		return nil
	}
	logits, err := from.Logits()
	if err != nil {
		return err
	}
	d, err := r.call.sampler.chooser.choose(logits, r, guessed)
	if err != nil {
		return fmt.Errorf("choosing token %d of sequence %d: %w", r.length()+guessed+1, r.index+1, err)
	}
	r.drawn = append(r.drawn, d)
	return nil
}

func (r *row) score(from scheduler.Row, token int32, place int) error {
	logits, err := from.Logits()
	if err != nil {
		return err
	}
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

// accept adds a drawn token, and says why that ends the sequence, if it does.
func (r *row) accept(d drawn) FinishReason {
	o, vocabulary, token := r.call.options, r.call.sampler.vocabulary, d.token
	if !o.IgnoreEOS && slices.Contains(vocabulary.eos, token) {
		return FinishEOS
	}
	r.tokens, r.result.TokenIDs = append(r.tokens, token), append(r.result.TokenIDs, token)
	if r.penalised.add(token); r.counts != nil {
		r.counts[token]++
	}
	if o.LogProbs {
		r.result.LogProbs = append(r.result.LogProbs, d.logProb)
	}
	if d.top != nil {
		r.result.TopLogProbs = append(r.result.TopLogProbs, d.top)
	}
	piece, _ := vocabulary.text(token)
	if stopped := r.text.add(piece); stopped {
		return FinishStop
	}
	if o.Schema != nil {
		if r.format, _ = r.format.Next(token); r.format.Finished() {
			return FinishEOS
		}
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

// end gives up the row's place and its cache.
func (r *row) end() {
	r.call.sampler.scheduler.Remove(&r.Sequence)
	if r.guesser != nil {
		r.guesser.release()
		r.guesser = nil
	}
}
