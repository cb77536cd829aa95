package inference

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/minigpt-go/minigpt/inference/internal/kvcache"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/sampling"
)

// healBeam is one way to spell the start of the unstable text.
type healBeam struct {
	tokens  []int32
	rest    string // the bytes that it has yet to cover
	logProb float64
	// sequence is what has been evaluated of the prompt and tokens.
	sequence *kvcache.Sequence
}

// healCandidate is a beam with one more token.
type healCandidate struct {
	beam    int
	token   indexedToken
	logProb float64
}

// healSearch is one beam search. Its open beams all have the same number of
// tokens, so they share a window and advance in one batch.
type healSearch struct {
	sampler *Sampler
	prompt  []int32
	width   int

	open []healBeam
	best healBeam
	// start is the first token that the open beams' sequences hold.
	start int
}

// run returns the best finished beam, whose sequence the Sampler keeps.
func (h *healSearch) run(ctx context.Context, unstable string) (healBeam, error) {
	s := h.sampler
	h.start = OverflowShift.windowStart(len(h.prompt), s.context)
	root := s.resume(h.prompt[h.start : len(h.prompt)-1])
	s.scheduler.Keep(root.Fork())
	h.open = []healBeam{{rest: unstable, sequence: root}}
	h.best = healBeam{logProb: math.Inf(-1), sequence: s.cache.NewSequence()}
	defer func() {
		h.replaceOpen(nil)
		h.best.sequence.Release()
	}()
	for len(h.open) > 0 {
		pairs, err := h.score(ctx)
		if err != nil {
			return healBeam{}, err
		}
		h.advance(pairs)
	}
	if h.best.tokens == nil {
		return healBeam{}, fmt.Errorf("the search found no tokens that spell %q; remove any character that the vocabulary lacks", unstable)
	}
	s.scheduler.Keep(h.best.sequence.Fork())
	return h.best, nil
}

// score evaluates the open beams and returns the pairs that beat the best finished one.
func (h *healSearch) score(ctx context.Context) ([]healCandidate, error) {
	s, depth := h.sampler, len(h.open[0].tokens)
	// A beam has its own copy of the page where the prompt ends, and of those after it.
	if n := int64(len(h.open)); n > 1 && n*s.cache.Bytes(min(depth+backend.PageTokens, s.context)) > s.scheduler.CacheBytes {
		return nil, fmt.Errorf("%d open beams would take over a quarter of the device's memory; use fewer beams", n)
	}
	if err := h.moveWindow(ctx, OverflowShift.windowStart(len(h.prompt)+depth, s.context)); err != nil {
		return nil, err
	}
	inputs := make([]kvcache.Input, len(h.open))
	for i, beam := range h.open {
		from := h.start + beam.sequence.Len()
		tokens := slices.Concat(h.prompt[min(from, len(h.prompt)):], beam.tokens[max(from-len(h.prompt), 0):])
		inputs[i] = kvcache.Input{Sequence: beam.sequence, Tokens: tokens, Logits: 1}
	}
	var pairs []healCandidate
	err := s.cache.Forward(ctx, inputs, func(output kvcache.Output) error {
		return output.EachRow(func(i int, logits []float32) (err error) {
			pairs, err = h.appendPairs(pairs, output.Rows[i].Input, logits)
			return err
		})
	})
	return pairs, err
}

// moveWindow starts the beams over from one evaluation of what is left of the prompt.
func (h *healSearch) moveWindow(ctx context.Context, start int) error {
	if start == h.start {
		return nil
	}
	h.start = start
	shared := h.sampler.cache.NewSequence()
	defer shared.Release()
	input := kvcache.Input{Sequence: shared, Tokens: h.prompt[min(start, len(h.prompt)):]}
	if err := h.sampler.cache.Forward(ctx, []kvcache.Input{input}, nil); err != nil {
		return err
	}
	for i := range h.open {
		h.open[i].sequence.Release()
		h.open[i].sequence = shared.Fork()
	}
	return nil
}

func (h *healSearch) appendPairs(pairs []healCandidate, beam int, logits []float32) ([]healCandidate, error) {
	// The softmax is over the whole vocabulary, not over what is allowed.
	total := sampling.LogSumExp(logits)
	if math.IsNaN(total) || math.IsInf(total, 0) {
		return nil, errors.New("the model's logits are not finite; check its weights")
	}
	tokens, covering := h.sampler.healIndex.allowed(h.open[beam].rest)
	if len(covering) > 0 {
		// Of the tokens that finish a beam, only the likeliest can win.
		tokens = append(tokens, slices.MaxFunc(covering, func(a, b indexedToken) int {
			return cmp.Or(cmp.Compare(logits[a.id], logits[b.id]), cmp.Compare(b.id, a.id))
		}))
	}
	for _, token := range tokens {
		if logProb := h.open[beam].logProb + (float64(logits[token.id]) - total); logProb > h.best.logProb {
			pairs = append(pairs, healCandidate{beam, token, logProb})
		}
	}
	return pairs, nil
}

// advance makes beams of the best pairs. It stops at one that finishes, since a
// token can only lower the probability of those behind it.
func (h *healSearch) advance(pairs []healCandidate) {
	slices.SortFunc(pairs, func(a, b healCandidate) int {
		return cmp.Or(cmp.Compare(b.logProb, a.logProb), cmp.Compare(a.beam, b.beam), cmp.Compare(a.token.id, b.token.id))
	})
	var next []healBeam
	for _, pair := range pairs[:min(h.width, len(pairs))] {
		parent := h.open[pair.beam]
		beam := healBeam{
			tokens:   append(slices.Clip(parent.tokens), pair.token.id),
			rest:     parent.rest[min(len(pair.token.text), len(parent.rest)):],
			logProb:  pair.logProb,
			sequence: parent.sequence.Fork(),
		}
		if beam.rest == "" {
			h.best.sequence.Release()
			h.best = beam
			break
		}
		next = append(next, beam)
	}
	h.replaceOpen(next)
}

func (h *healSearch) replaceOpen(beams []healBeam) {
	for _, beam := range h.open {
		beam.sequence.Release()
	}
	h.open = beams
}
