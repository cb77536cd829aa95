package inference

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/minigpt-go/minigpt/inference/internal/kvcache"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/tokenizer"
)

// hopefulRate is what a draft model is first expected to get right.
const hopefulRate = 0.75

// UseDraft lets a smaller model with the same tokens guess for this one; see [Speculation].
// It runs on the same device, and must be closed after the Sampler is.
func (s *Sampler) UseDraft(m *model.Model, tok *tokenizer.Tokenizer) error {
	if err := s.begin(); err != nil {
		return err
	}
	defer s.end()
	if tok == nil || s.vocabulary.tokenizer == nil {
		return errors.New("a model and its draft each need a tokenizer, to show that their tokens are the same")
	}
	sampler, err := NewSampler(m, tok, s.device)
	if err != nil {
		return err
	}
	for id := range int32(max(s.vocabulary.size, sampler.vocabulary.size)) {
		own, _ := s.vocabulary.text(id)
		if other, _ := sampler.vocabulary.text(id); own != other {
			sampler.Close()
			return fmt.Errorf("the draft model has another vocabulary: its token %d is %.40q, not %.40q; take a smaller model of the same family", id, other, own)
		}
	}
	s.draft.close()
	s.draft = &draft{sampler: sampler}
	return nil
}

// draft runs a second model's cache directly, as the tree and healing do the first's.
type draft struct {
	sampler *Sampler
	// active are the guessers that hold pages.
	active []*draftGuesser
}

func (d *draft) close() {
	if d != nil {
		d.sampler.Close()
	}
}

// serves is false only for a row that names ids which pad the larger model's vocabulary.
func (d *draft) serves(r *row) bool {
	largest := slices.Max(r.result.PromptTokenIDs)
	for id := range r.call.options.LogitBias {
		largest = max(largest, id)
	}
	return d.sampler.vocabulary.contains(largest)
}

type draftGuesser struct {
	*draft
	evaluated *kvcache.Sequence
	rate      hitRate
	// stalled ends this step's guessing.
	stalled bool
}

func (d *draft) newGuesser() *draftGuesser { return &draftGuesser{draft: d, rate: hopefulRate} }

func (g *draftGuesser) learn(r *row) {
	for i, d := range r.drawn[:min(len(r.drawn), len(r.guesses))] {
		g.rate.record(d.token == r.guesses[i])
	}
	// Only a guess shows whether the text has become easier, so hope returns slowly.
	if g.stalled = false; len(r.guesses) == 0 {
		g.rate += (hopefulRate - g.rate) / 64
	}
}

func (g *draftGuesser) chance(r *row) float64 {
	if g.stalled || len(r.Tokens) > g.sampler.context {
		return 0
	}
	return float64(g.rate)
}

func (g *draftGuesser) release() {
	if g.evaluated != nil {
		g.active = slices.DeleteFunc(g.active, func(other *draftGuesser) bool { return other == g })
		g.sampler.scheduler.Keep(g.evaluated)
		g.sampler.scheduler.Trim(g.sampler.scheduler.KeepBytes, 0)
	}
}

// align leaves g with as much of known as it, or any other sequence, has evaluated.
func (g *draftGuesser) align(known []int32) {
	if g.evaluated == nil {
		g.evaluated, g.active = g.sampler.resume(known), append(g.active, g)
	}
	g.evaluated.Rewind(g.evaluated.CommonPrefix(known))
	for i := 0; i < len(g.active) && len(known)-g.evaluated.Len() > backend.PageTokens; i++ {
		other := g.active[i].evaluated
		if length := other.CommonPrefix(known); length > g.evaluated.Len() {
			g.evaluated.Release()
			g.evaluated = other.Fork()
			g.evaluated.Rewind(length)
		}
	}
}

// guess adds one guess to each row. It draws as the row will, with the same random number, which
// makes the two agree more often. Long prompts are caught up with in turn, by a chunk a step.
func (d *draft) guess(ctx context.Context, rows []*row, chunk int) {
	s, inputs := d.sampler, make([]kvcache.Input, len(rows))
	for i, r := range rows {
		g := r.guesser.(*draftGuesser)
		g.stalled = true
		g.align(r.Tokens[:len(r.Tokens)-1])
		missing := r.Tokens[g.evaluated.Len():]
		count := len(missing)
		if count > backend.PageTokens {
			count, chunk = min(count, chunk), 0 // the next may then share it
		}
		if inputs[i] = (kvcache.Input{Sequence: g.evaluated, Tokens: missing[:count]}); count == len(missing) {
			inputs[i].Logits = 1
		}
		if s.scheduler.Chooser != nil {
			inputs[i].Choices = r.choices[len(r.guesses):]
		}
	}
	err := s.cache.Forward(ctx, inputs, func(output kvcache.Output) (err error) {
		var chosen []backend.Chosen
		if s.scheduler.Chooser != nil {
			if chosen, err = s.scheduler.Chooser.Chosen(); err != nil {
				return err
			}
		}
		for i, place := range output.Rows {
			var token int32
			r := rows[place.Input]
			if r.call.onDevice {
				token = chosen[i].Token
			} else if token, err = d.draw(output, i, r); err != nil {
				return err
			}
			if token >= 0 && r.canFollow(token) {
				r.guess(token)
				r.guesser.(*draftGuesser).stalled = false
			}
		}
		return nil
	})
	for i := 0; err != nil && i < len(rows); i++ {
		rows[i].Err = fmt.Errorf("the draft model: %w", err)
	}
}

func (d *draft) draw(output kvcache.Output, index int, r *row) (int32, error) {
	logits, err := output.Logits(index)
	if err != nil {
		return 0, err
	}
	drawn, err := d.sampler.chooser.choose(logits, r, len(r.guesses))
	return drawn.token, err
}
