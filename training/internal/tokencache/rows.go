package tokencache

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"io"
	"slices"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/text/bpe"
	"github.com/minigpt-go/minigpt/internal/text/chat"
	"github.com/minigpt-go/minigpt/internal/text/corpus"
	"github.com/minigpt-go/minigpt/tokenizer"
)

// NoTarget marks a position whose prediction is not scored.
const NoTarget = -1

// The bits of a stored id that say that it is a target, and that its row goes on with the last row's conversation.
const (
	targetBit    = 1 << 31
	continuedBit = 1 << 30
)

// Encoded is what one conversation gives.
type Encoded struct {
	// Rows each have two ids or more, and end with a target.
	Rows []chat.Example
	// Stops are the tokens that end its answers.
	Stops []int32
	// Remark, if any, is counted with those of the same text.
	Remark string
}

// Rows are conversations as ids. Close them after use.
type Rows struct {
	RowsSummary
	ids     []uint32
	ends    []uint64
	release func()
}

// RowsSummary describes all of them.
type RowsSummary struct {
	// Conversations counts those that gave a row, and Longest is a number of inputs.
	Count, Conversations, Longest, Targets int
	// Hash covers each row's inputs and targets, as little-endian int32.
	Hash    string
	Highest int32
	Stops   []int32
	Remarks []Remark
	Markers Markers
}

// Close unmaps the ids.
func (r *Rows) Close() {
	if r != nil && r.release != nil {
		r.release()
		*r = Rows{}
	}
}

func (r *Rows) stored(i int) []uint32 {
	if i == 0 {
		return r.ids[:r.ends[0]]
	}
	return r.ids[r.ends[i-1]:r.ends[i]]
}

// Row returns a row's tokens, and the one to predict after each.
func (r *Rows) Row(i int) (inputs, targets []int32) { return unpackRow(r.stored(i)) }

// Length is the number of a row's inputs.
func (r *Rows) Length(i int) int { return len(r.stored(i)) - 1 }

// Continues reports whether a row comes from the same conversation as the one before.
func (r *Rows) Continues(i int) bool { return r.stored(i)[0]&continuedBit != 0 }

func unpackRow(stored []uint32) (inputs, targets []int32) {
	both := make([]int32, 2*(len(stored)-1))
	inputs, targets = both[:len(both)/2], both[len(both)/2:]
	for i := range inputs {
		inputs[i], targets[i] = int32(stored[i]&^(targetBit|continuedBit)), NoTarget
		if next := stored[i+1]; next&targetBit != 0 {
			targets[i] = int32(next &^ targetBit)
		}
	}
	return inputs, targets
}

// A rowWriter writes every row's ids, and then where each row ends.
type rowWriter struct {
	RowsSummary
	out     io.Writer
	hash    hash.Hash
	stored  []uint32
	ends    []uint64
	written uint64
}

func (w *rowWriter) add(e Encoded, source corpus.Source) error {
	for _, id := range e.Stops {
		if !slices.Contains(w.Stops, id) {
			w.Stops = append(w.Stops, id)
		}
	}
	if i := slices.IndexFunc(w.Remarks, func(r Remark) bool { return r.Text == e.Remark }); i >= 0 {
		w.Remarks[i].Count++
	} else if e.Remark != "" {
		w.Remarks = append(w.Remarks, Remark{e.Remark, 1, source})
	}
	w.Conversations += min(len(e.Rows), 1)
	for index, row := range e.Rows {
		w.stored = w.stored[:0]
		for i, id := range row.IDs {
			if w.stored = append(w.stored, uint32(id)); row.Assistant[i] && i > 0 {
				w.stored[i] |= targetBit
				w.Targets++
			}
		}
		if index > 0 {
			w.stored[0] |= continuedBit
		}
		inputs, targets := unpackRow(w.stored)
		w.hash.Write(dtype.Bytes(inputs))
		w.hash.Write(dtype.Bytes(targets))
		w.Count, w.Longest, w.Highest = w.Count+1, max(w.Longest, len(inputs)), max(w.Highest, slices.Max(row.IDs))
		w.written += uint64(len(w.stored))
		w.ends = append(w.ends, w.written)
		if _, err := w.out.Write(dtype.Bytes(w.stored)); err != nil {
			return err
		}
	}
	return nil
}

func (w *rowWriter) finish() (RowsSummary, error) {
	w.Hash = hex.EncodeToString(w.hash.Sum(nil))
	_, err := w.out.Write(make([]byte, w.written%2*4)) // which aligns the ends
	if err == nil {
		_, err = w.out.Write(dtype.Bytes(w.ends))
	}
	return w.RowsSummary, err
}

func (s RowsSummary) over(data []byte, release func()) *Rows {
	cut := len(data) - 8*s.Count
	return &Rows{s, dtype.View[uint32](data[:cut]), dtype.View[uint64](data[cut:]), release}
}

// RowsOf holds examples in memory, each as a conversation.
func RowsOf(examples []chat.Example) *Rows {
	var data bytes.Buffer
	w := rowWriter{out: &data, hash: sha256.New()}
	for i := range examples {
		_ = w.add(Encoded{Rows: examples[i : i+1]}, corpus.Source{}) // a buffer does not fail
	}
	summary, _ := w.finish()
	return summary.over(data.Bytes(), nil)
}

// Rows encodes the conversations, several at once. Settings are all that encode depends on,
// beside the tokenizer's files. It also returns warnings.
func (t *Text) Rows(ctx context.Context, tok *tokenizer.Tokenizer, encode func(corpus.Conversation) (Encoded, error), settings ...any) (*Rows, []string, error) {
	var summary RowsSummary
	k := func() key {
		return newKey("tokens", t.Fingerprint, t.Pairs, (*bpe.Tokenizer)(tok).Files(), t.ParseSpecial, settings)
	}
	data, release, err := t.obtain(ctx, k, &summary, func(out io.Writer) (_ any, err error) {
		summary, err = t.encodeRows(ctx, &rowWriter{out: out, hash: sha256.New()}, tok, encode)
		return summary, err
	})
	if err != nil {
		return nil, nil, err
	}
	var warnings []string
	for _, r := range summary.Remarks {
		warnings = append(warnings, fmt.Sprintf("%s of %s conversations (the first: %s) %s", human.Count(r.Count), human.Count(t.Conversations), r.First, r.Text))
	}
	return summary.over(data, release), append(warnings, summary.Markers.warnings(t.ParseSpecial)...), nil
}

func (t *Text) encodeRows(ctx context.Context, w *rowWriter, tok *tokenizer.Tokenizer, encode func(corpus.Conversation) (Encoded, error)) (RowsSummary, error) {
	p := newPipeline()
	defer p.stop()
	var filling []corpus.Conversation
	size := 0
	submit := func() error {
		batch, bytes, results := filling, size, make([]Encoded, len(filling))
		filling, size = nil, 0
		var markers Markers
		return p.submit(bytes, func() (err error) {
			for i, c := range batch {
				if results[i], err = encode(c); err != nil || ctx.Err() != nil {
					return cmp.Or(ctx.Err(), fmt.Errorf("%s: %w", c.Source, err))
				}
				for _, text := range c.Texts() {
					markers.find(tok, text, c.Source)
				}
			}
			return nil
		}, func() (err error) {
			w.Markers.add(markers)
			for i := 0; i < len(batch) && err == nil; i++ {
				err = w.add(results[i], batch[i].Source)
			}
			return err
		})
	}
	err := t.rescan(ctx, corpus.Visitor{Progress: t.stage("tokenizing"), Conversation: func(c corpus.Conversation) error {
		filling = append(filling, c)
		for _, text := range c.Texts() {
			size += len(text) + 64 // a template adds about as much
		}
		if size >= batchBytes {
			return submit()
		}
		return nil
	}})
	if err == nil {
		err = submit()
	}
	if err == nil {
		err = p.drain(0)
	}
	if err != nil {
		return RowsSummary{}, err
	}
	return w.finish()
}
