package inference

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/minigpt-go/minigpt/internal/text/grammar"
)

// A call is one request for sequences. They become rows only as the scheduler has room.
type call struct {
	sampler *Sampler
	options *Options
	results []Result
	// completions, if any, start the text of each prompt's results.
	completions []string
	stream      func(Chunk) error
	// onDevice says that the device draws the tokens.
	onDevice bool
	// format is the start of Options.Schema, if there is one.
	format grammar.Matcher

	// rows are under way, up to mostRows of them, and next is the first result that has had none.
	rows           []*row
	next, mostRows int
	penalised      distinctIDs // of the prompt of the last row
	err            error
}

func (s *Sampler) newCall(prompts [][]int32, options *Options) (*call, error) {
	results, err := s.emptyResults(prompts, *options)
	if err != nil {
		return nil, err
	}
	c := &call{
		sampler: s, options: options, results: results, stream: options.Stream, mostRows: s.scheduler.Parallel,
		onDevice: s.scheduler.Chooser != nil && !options.needsHost(),
	}
	if options.Schema != nil {
		c.format = s.vocabulary.forGrammars().Start((*grammar.Grammar)(options.Schema))
	}
	return c, nil
}

func (c *call) finished() bool { return c.err != nil || c.next == len(c.results) && len(c.rows) == 0 }

// fail ends the call, and no other.
func (c *call) fail(err error) {
	for _, r := range c.rows {
		r.end()
	}
	c.rows, c.err = nil, cmp.Or(c.err, err)
}

func (c *call) canStart() bool {
	return c.err == nil && c.next < len(c.results) && len(c.rows) < c.mostRows
}

// startRow gives the scheduler the next sequence, unless that needs no evaluation.
func (c *call) startRow() {
	r := c.newRow(c.next)
	c.next++
	reason := r.limitReached()
	if r.result.PromptLogProbs != nil {
		reason = ""
	}
	if c.completions != nil && r.text.add(c.completions[r.index/c.options.Samples]) {
		reason = FinishStop
	}
	if reason == "" {
		c.rows = append(c.rows, r)
		c.sampler.scheduler.Add(&r.Sequence)
	} else if err := r.report(reason); err != nil {
		c.fail(err)
	}
}

// advance takes a row on from a step that has made it ready.
func (c *call) advance(r *row) {
	if c.err != nil {
		return
	}
	if r.Err != nil {
		c.fail(r.Err)
		return
	}
	s, reason := c.sampler, r.limitReached() // which it has if it was only scored
	if len(r.result.TokenIDs) == 0 {
		s.cachedTokens += int64(r.Cached)
	}
	for i := 0; i == 0 || i < len(r.drawn) && reason == ""; i++ {
		if before := len(r.result.TokenIDs); reason == "" {
			reason = r.accept(r.drawn[i])
			s.usage.DecodeTokens += min(before, 1)
			s.usage.GuessesTaken += min(i, 1)
			s.generatedTokens += int64(len(r.result.TokenIDs) - before)
		}
		if reason != "" {
			r.end()
			c.rows = slices.DeleteFunc(c.rows, func(other *row) bool { return other == r })
		}
		if err := r.report(reason); err != nil {
			c.fail(err)
			return
		}
	}
	if s.usage.Guesses += len(r.guesses); reason == "" {
		s.readyToGuess(r)
		r.ask()
	}
}

// step takes all the calls one step further. A free place goes to the one with the fewest.
func (s *Sampler) step(ctx context.Context, calls []*call) {
	for {
		var neediest *call
		for _, c := range calls {
			if c.canStart() && (neediest == nil || len(c.rows) < len(neediest.rows)) {
				neediest = c
			}
		}
		if running, waiting := s.scheduler.Counts(); neediest == nil || waiting > 0 || running >= s.scheduler.Parallel {
			break
		}
		neediest.startRow()
	}

	began := time.Now()
	s.speculate(ctx)
	step := s.scheduler.Step(ctx)
	took := time.Since(began)
	prefill := took * time.Duration(step.PromptTokens) / time.Duration(max(step.Tokens, 1))
	s.usage.PrefillTokens, s.usage.PrefillTime, s.usage.DecodeTime = s.usage.PrefillTokens+step.PromptTokens, s.usage.PrefillTime+prefill, s.usage.DecodeTime+took-prefill
	for _, q := range step.Ready {
		r := q.Owner.(*row)
		r.call.advance(r)
	}
}
