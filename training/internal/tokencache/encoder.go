package tokencache

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/text/bpe"
	"github.com/minigpt-go/minigpt/internal/text/corpus"
	"github.com/minigpt-go/minigpt/tokenizer"
)

const (
	batchBytes    = 128 << 10
	batchSegments = 4096
)

// A segment is text whose ids do not depend on its neighbours.
type segment struct {
	prefix []int32
	text   string
	place  bpe.Place
	source corpus.Source
}

// A batch is the segments of one part that one worker encodes.
type batch struct {
	part     int
	segments []segment
	bytes    int

	ids     []int32
	packed  []byte
	highest int32
	markers Markers
}

// An encoder gathers pieces into batches, encodes those in parallel and writes them in order.
type encoder struct {
	*pipeline
	tok                *tokenizer.Tokenizer
	parse              bool
	opening, separator []int32
	out                io.Writer
	hash               hash.Hash
	layout             layout

	untilHeldOut int64 // bytes
	part         int
	partStarted  bool

	open      segment  // the end of the current document,
	openText  []string // whose text is here until it can be cut
	openBytes int

	filling *batch
	tail    string // of the last piece
}

func newEncoder(out io.Writer, tok *tokenizer.Tokenizer, separator []int32, parse bool, trainingBytes int64) (*encoder, error) {
	opening, err := tok.EncodePrompt("")
	width := widthFor(int(slices.Max(append([]int32{int32(tok.Size() - 1)}, separator...))) + 1) // a model may bring the separator
	if slices.Equal(separator, opening) {
		separator = nil
	}
	return &encoder{
		pipeline: newPipeline(), tok: tok, parse: parse, opening: opening, separator: separator, out: out, hash: sha256.New(),
		layout: layout{Width: width}, untilHeldOut: trainingBytes, filling: &batch{},
	}, err
}

// prefix is what goes before a document, less what the text itself spells.
func (e *encoder) prefix(text string) []int32 {
	spelt := func(ids []int32, text string, at func(string, string) bool) bool {
		if !e.parse || len(ids) != 1 {
			return false
		}
		token, ok := e.tok.Token(ids[0])
		return ok && at(text, token)
	}
	var ids []int32
	if e.partStarted && !spelt(e.separator, strings.TrimRight(e.tail, "\n"), strings.HasSuffix) {
		ids = e.separator
	}
	if !spelt(e.opening, text, strings.HasPrefix) {
		ids = slices.Concat(ids, e.opening)
	}
	return ids
}

// add takes the text's next piece, and divides the one in which the held-out part starts.
func (e *encoder) add(piece corpus.Piece) error {
	if e.part == 1 || int64(len(piece.Text)) <= e.untilHeldOut {
		e.untilHeldOut -= int64(len(piece.Text))
		return e.addToPart(piece)
	}
	cut := int(e.untilHeldOut)
	for !utf8.RuneStart(piece.Text[cut]) {
		cut--
	}
	heldOut := corpus.Piece{Text: piece.Text[cut:], First: true, Source: piece.Source}
	if piece.Text = piece.Text[:cut]; cut > 0 {
		if err := e.addToPart(piece); err != nil {
			return err
		}
	}
	e.closeSegment()
	e.part, e.partStarted = 1, false
	if err := e.submit(); err != nil {
		return err
	}
	return e.addToPart(heldOut)
}

func (e *encoder) addToPart(piece corpus.Piece) error {
	text := piece.Text
	e.layout.Parts[e.part].PredictedBytes += int64(len(text))
	if piece.First {
		e.closeSegment()
		e.open, e.partStarted = segment{prefix: e.prefix(text), source: piece.Source}, true
	}
	e.tail = text
	if e.openBytes+len(text) >= batchBytes {
		if cut := (*bpe.Tokenizer)(e.tok).LastCut(text); cut > 0 {
			e.openText, text = append(e.openText, text[:cut]), text[cut:]
			e.closeSegment()
		}
	}
	if e.openText, e.openBytes = append(e.openText, text), e.openBytes+len(text); e.openBytes > corpus.MaxUncut {
		return fmt.Errorf("%s has over %d MiB in which this tokenizer's rules allow no cut; divide it into smaller documents", piece.Source, corpus.MaxUncut>>20)
	}
	if e.filling.bytes >= batchBytes || len(e.filling.segments) >= batchSegments {
		return e.submit()
	}
	return nil
}

func (e *encoder) closeSegment() {
	if len(e.openText) > 0 {
		e.open.text = strings.Join(e.openText, "")
		e.filling.segments, e.filling.bytes = append(e.filling.segments, e.open), e.filling.bytes+len(e.open.text)
		clear(e.openText)
		e.open, e.openText, e.openBytes = segment{place: bpe.WithinText, source: e.open.source}, e.openText[:0], 0
	}
}

func (e *encoder) submit() error {
	b := e.filling
	e.filling = &batch{part: e.part}
	width := e.layout.Width
	return e.pipeline.submit(b.bytes, func() error { return b.encode(e.tok, e.parse, width) }, func() error { return e.write(b) })
}

func (b *batch) encode(tok *tokenizer.Tokenizer, parse bool, width int) error {
	for _, s := range b.segments {
		ids, err := (*bpe.Tokenizer)(tok).EncodeAt(s.place, s.text, !parse)
		if err != nil {
			return fmt.Errorf("%s: %w", s.source, err)
		}
		if b.markers.find(tok, s.text, s.source); len(b.ids)+len(s.prefix) == 0 {
			b.ids = ids
		} else {
			b.ids = append(append(b.ids, s.prefix...), ids...)
		}
	}
	if len(b.ids) > 0 {
		b.packed, b.highest = appendIDs(make([]byte, 0, width*len(b.ids)), b.ids, width), slices.Max(b.ids)
	}
	return nil
}

func (e *encoder) write(b *batch) error {
	part := &e.layout.Parts[b.part]
	if part.Tokens == 0 && len(b.ids) > 0 && len(e.opening) == 0 {
		first, _ := e.tok.Decode(b.ids[:1])
		part.PredictedBytes -= int64(len(first))
	}
	part.Tokens, e.layout.Highest = part.Tokens+int64(len(b.ids)), max(e.layout.Highest, b.highest)
	e.layout.Markers.add(b.markers)
	e.hash.Write(dtype.Bytes(b.ids))
	_, err := e.out.Write(b.packed)
	return err
}

func (e *encoder) finish() (layout, error) {
	e.closeSegment()
	err := e.submit()
	if err == nil {
		err = e.drain(0)
	}
	e.layout.Hash = hex.EncodeToString(e.hash.Sum(nil))
	return e.layout, err
}
