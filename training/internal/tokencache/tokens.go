package tokencache

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/text/bpe"
	"github.com/minigpt-go/minigpt/internal/text/corpus"
	"github.com/minigpt-go/minigpt/tokenizer"
)

// Tokens is a text as ids. Close it after use.
type Tokens struct {
	Training, HeldOut Stream
	// Hash covers both streams' ids, as little-endian int32, and nothing else.
	Hash     string
	Highest  int32
	Warnings []string

	release func()
}

// A Stream is documents as one run of ids.
type Stream struct {
	IDs
	// PredictedBytes is the length of the text that follows the first token.
	PredictedBytes int64
}

// Close unmaps the ids.
func (t *Tokens) Close() {
	if t != nil && t.release != nil {
		t.release()
		*t = Tokens{}
	}
}

// layout describes stored ids.
type layout struct {
	Width   int
	Parts   [2]partLayout // the training part, then the held-out one
	Hash    string
	Highest int32
	Markers Markers
}

type partLayout struct{ Tokens, PredictedBytes int64 }

func (l layout) over(data []byte, release func()) *Tokens {
	cut := int(l.Parts[0].Tokens) * l.Width
	return &Tokens{
		Training: Stream{IDs{data[:cut:cut], l.Width}, l.Parts[0].PredictedBytes},
		HeldOut:  Stream{IDs{slices.Clip(data[cut:]), l.Width}, l.Parts[1].PredictedBytes},
		Hash:     l.Hash, Highest: l.Highest, release: release,
	}
}

// Tokens encodes the documents. It puts separator, of one token or none, between
// them, and starts each as the tokenizer starts a prompt. The last tenth of the
// bytes, up to heldOutLimit, is encoded apart.
func (t *Text) Tokens(ctx context.Context, tok *tokenizer.Tokenizer, separator []int32, heldOutLimit int64) (*Tokens, error) {
	var l layout
	k := func() key {
		return newKey("tokens", t.Fingerprint, (*bpe.Tokenizer)(tok).Definition(), separator, heldOutLimit, t.ParseSpecial)
	}
	data, release, err := t.obtain(ctx, k, &l, func(w io.Writer) (_ any, err error) {
		l, err = t.encode(ctx, w, tok, separator, heldOutLimit)
		return l, err
	})
	if err != nil {
		return nil, err
	}
	tokens := l.over(data, release)
	tokens.Warnings = l.Markers.warnings(t.ParseSpecial)
	return tokens, nil
}

// obtain returns what fill writes: in memory for a small text, and otherwise mapped from the
// cache, with its description.
func (t *Text) obtain(ctx context.Context, keyOf func() key, description any, fill func(io.Writer) (any, error)) (data []byte, release func(), err error) {
	if !t.isKept() {
		var buffer bytes.Buffer
		_, err := fill(&buffer)
		return buffer.Bytes(), nil, err
	}
	k := keyOf()
	found := func() (ok bool) {
		data, release, ok = k.open(description)
		return ok
	}
	if err := t.ensure(ctx, k, found, fill); err != nil {
		return nil, nil, err
	}
	t.progress(fmt.Sprintf("Cache: the tokens are in %s, which holds %s in all", k.root, human.Bytes(totalSize(k.root))), 0, 0)
	return data, release, nil
}

func (t *Text) encode(ctx context.Context, w io.Writer, tok *tokenizer.Tokenizer, separator []int32, heldOutLimit int64) (layout, error) {
	e, err := newEncoder(w, tok, separator, t.ParseSpecial, t.TrainingBytes(heldOutLimit))
	if err != nil {
		return layout{}, err
	}
	defer e.stop()
	if err := t.rescan(ctx, corpus.Visitor{Piece: e.add, Progress: t.stage("tokenizing")}); err != nil {
		return layout{}, err
	}
	return e.finish()
}
