package inference

import (
	"context"
	"slices"
	"time"

	"github.com/minigpt-go/minigpt/inference/internal/kvcache"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/engine"
)

// row is a sequence being generated.
type row struct {
	index  int
	result *Result
	// tokens are the prompt and the new ones, less the first omitted. The model sees
	// them from position start on, and sequence holds the part of that which has been evaluated.
	tokens         []int32
	omitted, start int
	sequence       *kvcache.Sequence
	// penalised is kept only under a repetition penalty.
	penalised distinctIDs
	text      textStream
	// choice asks for the next token, and token and logProb answer it.
	choice  backend.Choice
	token   int32
	logProb float64
}

func (r *row) length() int { return r.omitted + len(r.tokens) }

func (r *row) window() []int32 { return r.tokens[r.start-r.omitted:] }

// prefix is all that the model sees but the last token, whose logits are wanted
// and so cannot come from the cache.
func (r *row) prefix() []int32 { return r.tokens[r.start-r.omitted : len(r.tokens)-1] }

// batch is a group of sequences that advance together, a token a step.
type batch struct {
	sampler *Sampler
	options *Options
	size    int
	// onDevice says that the device draws the tokens.
	onDevice bool
	// rows are the unfinished sequences; inputs match them in a step.
	rows   []*row
	inputs []kvcache.Input
}

// nextBatch takes as many results, from first on, as the logit rows and the
// cache's budget allow, and at least one.
func (s *Sampler) nextBatch(results []Result, first int, options *Options) *batch {
	b := &batch{sampler: s, options: options, onDevice: s.chooser.device != nil && !options.needsHost()}
	var bytes int64
	for i := first; i < len(results) && b.size < engine.MaxLogitRows; i++ {
		result := &results[i]
		bytes += s.cache.Bytes(min(len(result.PromptTokenIDs)+min(options.MaxTokens, s.context), s.context))
		if b.size > 0 && bytes > s.cacheBudget {
			break
		}
		r := &row{index: i, result: result, start: result.PromptTokensCut}
		// The prompt has no spare capacity, so the first new token copies it. Only
		// the callbacks need the part that the model never sees.
		if options.Adjust == nil && options.Choose == nil {
			r.omitted = r.start
		}
		r.tokens = result.PromptTokenIDs[r.omitted:]
		switch {
		case options.RepetitionPenalty == 1:
		case b.size > 0 && i%options.Samples > 0: // another sample of the same prompt
			r.penalised = b.rows[b.size-1].penalised.clone()
		default:
			r.penalised = newDistinctIDs(result.PromptTokenIDs, s.vocabulary.size)
		}
		r.text.stops, r.choice = options.Stop, options.choice(result.Seed)
		r.text.dropsSpace = s.vocabulary.dropsSpace(result.PromptTokenIDs, options.IsReply != nil && options.IsReply(i/options.Samples))
		b.rows = append(b.rows, r)
		b.size++
	}
	return b
}

func (b *batch) run(ctx context.Context) error {
	for _, r := range b.rows {
		if reason := b.limitReached(r); reason != "" {
			if err := b.report(r, reason); err != nil {
				return err
			}
		}
	}
	if b.dropFinished(); len(b.rows) == 0 {
		return nil
	}
	usage, cache := &b.sampler.usage, b.sampler.cache
	began, evaluated := time.Now(), cache.Stats().Tokens
	if err := b.attach(ctx); err != nil {
		return err
	}
	if err := b.step(ctx); err != nil {
		return err
	}
	usage.PrefillTokens += cache.Stats().Tokens - evaluated
	usage.PrefillTime += time.Since(began)
	for {
		if err := b.accept(); err != nil || len(b.rows) == 0 {
			return err
		}
		began = time.Now()
		if err := b.step(ctx); err != nil {
			return err
		}
		usage.DecodeTokens += len(b.rows)
		usage.DecodeTime += time.Since(began)
	}
}

// attach gives each row a sequence with what the cache already has of its prompt.
// Neighbours with the same prompt evaluate it once and fork it.
func (b *batch) attach(ctx context.Context) error {
	s := b.sampler
	repeats := func(i int) bool {
		return !b.options.NoCache && i > 0 && i < len(b.rows) && slices.Equal(b.rows[i].prefix(), b.rows[i-1].prefix())
	}
	var sequences []*kvcache.Sequence
	var shared []kvcache.Input
	for i, r := range b.rows {
		if repeats(i) {
			continue
		}
		r.sequence = s.resume(r.prefix())
		sequences = append(sequences, r.sequence)
		if repeats(i + 1) {
			shared = append(shared, kvcache.Input{Sequence: r.sequence, Tokens: r.prefix()[r.sequence.Len():]})
		}
	}
	s.keep(sequences)
	if len(shared) == 0 {
		return nil
	}
	if err := s.cache.Forward(ctx, shared, nil); err != nil {
		return err
	}
	for i, r := range b.rows {
		if r.sequence == nil {
			r.sequence = b.rows[i-1].sequence.Fork()
			s.kept = append(s.kept, r.sequence)
		}
	}
	return nil
}

// step evaluates what each row's sequence lacks and chooses its next token.
func (b *batch) step(ctx context.Context) error {
	s, o := b.sampler, b.options
	b.inputs = b.inputs[:0]
	for _, r := range b.rows {
		// Every key and value depends on all before it, so a window that moves starts over.
		if start := o.Overflow.windowStart(r.length(), s.context); start != r.start || o.NoCache {
			r.start = start
			r.sequence.Rewind(0)
		}
		b.inputs = append(b.inputs, kvcache.Input{Sequence: r.sequence, Tokens: r.window()[r.sequence.Len():], Logits: 1})
		if b.onDevice {
			r.choice.Position, r.choice.Penalised = r.length(), r.penalised.ids
			b.inputs[len(b.inputs)-1].Choice = &r.choice
		}
	}
	return s.cache.Forward(ctx, b.inputs, func(output kvcache.Output) error {
		return s.chooser.choose(output, b.rows[output.Rows[0].Input:], o, b.onDevice)
	})
}

// accept adds the chosen tokens to their rows and drops the rows that finish.
func (b *batch) accept() error {
	for _, r := range b.rows {
		if err := b.report(r, b.extend(r)); err != nil {
			return err
		}
	}
	b.dropFinished()
	return nil
}

func (b *batch) extend(r *row) FinishReason {
	vocabulary := b.sampler.vocabulary
	if !b.options.IgnoreEOS && slices.Contains(vocabulary.eos, r.token) {
		return FinishEOS
	}
	r.tokens = append(r.tokens, r.token)
	r.penalised.add(r.token)
	r.result.TokenIDs = append(r.result.TokenIDs, r.token)
	if b.options.LogProbs {
		r.result.LogProbs = append(r.result.LogProbs, r.logProb)
	}
	piece, _ := vocabulary.text(r.token)
	if stopped := r.text.add(piece); stopped {
		return FinishStop
	}
	return b.limitReached(r)
}

func (b *batch) limitReached(r *row) FinishReason {
	switch {
	case len(r.result.TokenIDs) >= b.options.MaxTokens:
		return FinishLength
	case b.options.Overflow == OverflowStop && r.length() > b.sampler.context:
		return FinishContext
	}
	return ""
}

// report brings a row's result up to date and streams what it gained.
func (b *batch) report(r *row, reason FinishReason) error {
	if reason != "" && reason != FinishStop {
		r.text.flush()
	}
	before := len(r.result.Text)
	r.result.Text, r.result.FinishReason = r.text.settled(), reason
	if b.options.Stream == nil {
		return nil
	}
	return b.options.Stream(Chunk{Index: r.index, Text: r.result.Text[before:], Result: r.result})
}

func (b *batch) dropFinished() {
	b.rows = slices.DeleteFunc(b.rows, func(r *row) bool { return r.result.FinishReason != "" })
}
