package inference

import (
	"context"
	"slices"

	"github.com/minigpt-go/minigpt/internal/compute/engine"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
)

// Speculation is a way of guessing the next tokens, which the model then checks in one step.
// A draw depends only on the seed, the position and the logits, so the tokens are those that
// would have come without it, but for rounding.
type Speculation string

// The ways to guess. The zero value uses the draft model if there is one, and is otherwise off.
const (
	SpeculateOff Speculation = "off"
	// SpeculateLookup guesses that the text goes on as it did when its last tokens came before.
	SpeculateLookup Speculation = "lookup"
	// SpeculateDraft asks the model given to [Sampler.UseDraft].
	SpeculateDraft Speculation = "draft"
)

// mostGuesses is well within how far a sliding window can be rewound.
const mostGuesses = 15

// A guesser serves one row.
type guesser interface {
	// learn follows a step, whose tokens the row has accepted.
	learn(r *row)
	// chance is that of one more guess being right, if those before it are.
	chance(r *row) float64
	release()
}

// hitRate is a moving average of how often guesses are right.
type hitRate float64

func (h *hitRate) record(hit bool) {
	if *h *= 7.0 / 8; hit {
		*h += 1.0 / 8
	}
}

// A bet is a row that may guess in the coming step.
type bet struct {
	*row
	// survival is the chance that all its guesses so far are right.
	survival float64
}

// readyToGuess follows each step of a row that goes on.
func (s *Sampler) readyToGuess(r *row) {
	if r.guesser == nil {
		switch o := r.call.options; {
		case o.NoCache || o.Adjust != nil || o.Choose != nil: // a callback would see texts that never came to be
			return
		case o.Speculate == SpeculateLookup:
			r.guesser = newLookup()
		case o.Speculate != SpeculateOff && s.draft != nil && s.draft.serves(r):
			r.guesser = s.draft.newGuesser()
		default:
			return
		}
	}
	r.guesser.learn(r)
	s.bets = append(s.bets, bet{r, 1})
}

// mayGuess reports whether the token after one more guess would still be wanted, and in the same window.
func (r *row) mayGuess() bool {
	return r.guesser != nil && r.Err == nil && len(r.guesses) < mostGuesses && len(r.Tokens) < r.call.sampler.context &&
		len(r.result.TokenIDs)+len(r.guesses)+1 < r.call.options.MaxTokens
}

// speculate adds guesses, a round at a time, while each raises the tokens expected for the
// step's cost. Costs are estimates and not timings, so that a run repeats exactly.
func (s *Sampler) speculate(ctx context.Context) {
	if len(s.bets) == 0 {
		return
	}
	bets := s.bets
	rows, _ := s.scheduler.Counts()
	tokens, cost := float64(rows), s.cost.of(rows)
	for len(bets) > 0 {
		var drafted []*row
		bets = slices.DeleteFunc(bets, func(b bet) bool { return !b.mayGuess() })
		kept, count := bets[:0], len(bets)
		for _, b := range bets {
			extra := s.cost.perRow
			_, drafts := b.guesser.(*draftGuesser)
			if drafts {
				extra += s.draft.sampler.cost.of(count) / float64(count)
			}
			if b.survival *= b.guesser.chance(b.row); b.survival*cost <= extra*tokens || rows >= engine.MaxLogitRows {
				continue
			}
			if drafts {
				drafted = append(drafted, b.row)
			} else {
				b.guess(b.guesser.(*lookup).next(b.row))
			}
			kept, rows, tokens, cost = append(kept, b), rows+1, tokens+b.survival, cost+extra
		}
		if bets = kept; len(drafted) > 0 {
			s.draft.guess(ctx, drafted, s.scheduler.Chunk)
		}
	}
	clear(s.bets)
	s.bets = s.bets[:0]
}

// stepCost estimates the time of a decoding step, in a unit that two models on one device share.
type stepCost struct{ first, perRow float64 }

func (c stepCost) of(rows int) float64 { return c.first + c.perRow*float64(max(rows, 1)-1) }

// estimateCost counts in bytes of weights read. Its constants are fitted to bench generate at
// small batches, on two AVX2 cores and on an H100.
func estimateCost(network *graph.Network, onGPU bool) (c stepCost) {
	weights := 0.0
	for _, p := range network.Params {
		c.first, weights = c.first+float64(len(p.Data)), weights+float64(p.Len())
	}
	if onGPU { // where launching a layer takes as long as reading 60 MB
		c.first += 60e6 * float64(network.Pages.Layers+network.WindowPages.Layers)
		c.perRow = 0.03 * c.first
	} else {
		c.perRow = 0.2 * weights
	}
	return c
}
