package kvcache

import (
	"context"
	"fmt"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/engine"
)

// Input extends one sequence.
type Input struct {
	Sequence *Sequence
	Tokens   []int32
	// Logits is how many of the last Tokens need logits: usually 0 or 1.
	Logits int
	// Choices ask the device to draw, one for each row of logits. Either every input of a
	// call has them or none has.
	Choices []backend.Choice
}

// Row says whose a row of logits is: those after inputs[Input].Tokens[Token].
type Row struct{ Input, Token int }

// Output is the logits of one chunk, which are still on the device. It is valid
// until the function that was given it returns.
type Output struct {
	Rows    []Row
	decoder Decoder
}

// EachRow fetches the logits and gives use each row, which it may change, with its index in Rows.
func (o Output) EachRow(use func(i int, logits []float32) error) error {
	logits, err := o.decoder.Logits(len(o.Rows))
	for i, size := 0, len(logits)/len(o.Rows); i < len(o.Rows) && err == nil; i++ {
		err = use(i, logits[i*size:][:size])
	}
	return err
}

// Logits fetches one row, which the caller may change.
func (o Output) Logits(i int) ([]float32, error) { return o.decoder.LogitRow(i) }

// Rows is the most tokens in a chunk.
func (c *Cache) Rows() int { return c.decoder.Rows() }

// Mask names the ids that no Choice may draw.
func (c *Cache) Mask(ids []int32) { c.call.Masked = ids }

// Forward evaluates a ragged batch in as few chunks as the decoder's limits
// allow. It gives each chunk that has logits to receive, in the order of the
// inputs; receive must leave the cache alone. After an error, receive's or the
// context's included, every sequence is rewound to where it was before the call.
func (c *Cache) Forward(ctx context.Context, inputs []Input, receive func(Output) error) error {
	c.stats.Calls++
	if err := c.admit(inputs); err != nil {
		return err
	}
	err := c.runChunks(ctx, inputs, receive)
	if err != nil {
		c.clearChunk()
		for _, in := range inputs {
			in.Sequence.Rewind(in.Sequence.lengthBefore)
		}
	}
	return err
}

// admit checks the inputs, since the decoder trusts every index.
func (c *Cache) admit(inputs []Input) error {
	for i, in := range inputs {
		s := in.Sequence
		switch {
		case s == nil || s.cache != c:
			return fmt.Errorf("input %d is not a sequence of this cache", i)
		case s.lastCall == c.stats.Calls:
			return fmt.Errorf("input %d repeats an earlier input's sequence; fork it first", i)
		case in.Logits < 0 || in.Logits > len(in.Tokens):
			return fmt.Errorf("input %d asks for %d rows of logits from %d tokens", i, in.Logits, len(in.Tokens))
		case s.Len()+len(in.Tokens) > c.context:
			return fmt.Errorf("input %d makes %d tokens, but the context holds %d", i, s.Len()+len(in.Tokens), c.context)
		}
		for _, id := range in.Tokens {
			if id < 0 || int(id) >= c.vocabulary {
				return fmt.Errorf("input %d has the id %d, but the model's are from 0 to %d", i, id, c.vocabulary-1)
			}
		}
		s.lastCall, s.lengthBefore = c.stats.Calls, s.Len()
	}
	return nil
}

func (c *Cache) runChunks(ctx context.Context, inputs []Input, receive func(Output) error) error {
	for i, in := range inputs {
		for done := 0; done < len(in.Tokens); {
			withoutLogits := max(len(in.Tokens)-in.Logits-done, 0)
			count := min(len(in.Tokens)-done, c.Rows()-len(c.call.Tokens), withoutLogits+engine.MaxLogitRows-len(c.rows))
			if count > 0 {
				if err := c.addSegment(i, in, done, count); err != nil {
					return err
				}
				done += count
			}
			if done < len(in.Tokens) {
				if err := c.runChunk(ctx, receive); err != nil {
					return err
				}
			}
		}
	}
	return c.runChunk(ctx, receive)
}

// addSegment puts count tokens of an input, from the index first on, in the chunk.
func (c *Cache) addSegment(index int, in Input, first, count int) error {
	s, call := in.Sequence, &c.call
	if err := s.makeRoom(count); err != nil {
		return err
	}
	call.Segments = append(call.Segments, backend.Segment{Past: s.Len(), Rows: count, Pages: s.pages, WindowPages: s.windowPages})
	c.extended = append(c.extended, s)
	for t := first; t < first+count; t++ {
		if row := t - (len(in.Tokens) - in.Logits); row >= 0 {
			call.LogitRows = append(call.LogitRows, int32(len(call.Tokens)))
			c.rows = append(c.rows, Row{Input: index, Token: t})
			if in.Choices != nil {
				call.Choices = append(call.Choices, in.Choices[row])
			}
		}
		call.Tokens = append(call.Tokens, in.Tokens[t])
		call.Positions = append(call.Positions, int32(s.Len()))
		s.tokens = append(s.tokens, in.Tokens[t])
	}
	return nil
}

func (c *Cache) runChunk(ctx context.Context, receive func(Output) error) error {
	defer c.clearChunk()
	if err := ctx.Err(); err != nil || len(c.call.Tokens) == 0 {
		return err
	}
	if err := c.decoder.Run(&c.call); err != nil {
		return err
	}
	for _, s := range c.extended {
		s.slide()
	}
	c.stats.Runs++
	c.stats.Tokens += len(c.call.Tokens)
	c.stats.LogitRows += len(c.rows)
	if len(c.rows) == 0 {
		return nil
	}
	return receive(Output{Rows: c.rows, decoder: c.decoder})
}

func (c *Cache) clearChunk() {
	call := &c.call
	call.Tokens, call.Positions = call.Tokens[:0], call.Positions[:0]
	call.Segments, call.LogitRows, call.Choices = call.Segments[:0], call.LogitRows[:0], call.Choices[:0]
	c.rows, c.extended = c.rows[:0], c.extended[:0]
}
