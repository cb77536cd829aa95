package tokencache

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"io"
	"runtime"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/sync/errgroup"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/text/bpe"
	"github.com/minigpt-go/minigpt/internal/text/corpus"
	"github.com/minigpt-go/minigpt/tokenizer"
)

const (
	batchBytes    = 128 << 10
	batchSegments = 4096
	// One goroutine reads and writes, and cannot keep more workers busy.
	mostWorkers = 8
)

// A segment is text whose ids do not depend on its neighbours.
type segment struct {
	prefix []int32
	text   string
	source corpus.Source
}

// A batch is the segments of one part that one worker encodes.
type batch struct {
	part     int
	segments []segment
	bytes    int

	done    chan struct{}
	ids     []int32
	packed  []byte
	highest int32
	err     error
}

// An encoder gathers pieces into batches, encodes those in parallel and writes them in order.
type encoder struct {
	tok              *tokenizer.Tokenizer
	opening, between []int32
	out              io.Writer
	hash             hash.Hash
	layout           layout

	untilHeldOut int64 // bytes
	part         int
	partStarted  bool

	open      segment  // the end of the current document,
	openText  []string // whose text is here until it can be cut
	openBytes int

	filling *batch
	queue   []*batch
	workers errgroup.Group
}

func newEncoder(out io.Writer, tok *tokenizer.Tokenizer, separator []int32, trainingBytes int64) (*encoder, error) {
	opening, err := tok.EncodePrompt("")
	width := widthFor(int(slices.Max(append([]int32{int32(tok.Size() - 1)}, separator...))) + 1) // a model may bring the separator
	if slices.Equal(separator, opening) {
		separator = nil
	}
	e := &encoder{
		tok: tok, opening: opening, between: slices.Concat(separator, opening), out: out, hash: sha256.New(),
		layout: layout{Width: width}, untilHeldOut: trainingBytes,
		filling: &batch{},
	}
	e.workers.SetLimit(min(runtime.GOMAXPROCS(0), mostWorkers))
	return e, err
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
		e.open = segment{prefix: e.between, source: piece.Source}
		if !e.partStarted {
			e.open.prefix, e.partStarted = e.opening, true
		}
	}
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
		e.open, e.openText, e.openBytes = segment{source: e.open.source}, e.openText[:0], 0
	}
}

// submit starts on the batch being filled, and writes old ones until few enough are left.
func (e *encoder) submit() error {
	b := e.filling
	b.done = make(chan struct{})
	e.filling, e.queue = &batch{part: e.part}, append(e.queue, b)
	e.workers.Go(func() error {
		defer close(b.done)
		b.err = b.encode(e.tok, e.layout.Width)
		return b.err
	})
	if b.bytes > 64*batchBytes { // uncut documents must not pile up
		return e.drain(0)
	}
	return e.drain(2 * mostWorkers)
}

func (b *batch) encode(tok *tokenizer.Tokenizer, width int) error {
	for _, s := range b.segments {
		ids, err := tok.EncodePlain(s.text)
		if err != nil {
			return fmt.Errorf("%s: %w", s.source, err)
		}
		if len(b.ids)+len(s.prefix) == 0 {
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

func (e *encoder) drain(keep int) error {
	for len(e.queue) > keep {
		b := e.queue[0]
		e.queue = slices.Delete(e.queue, 0, 1)
		if <-b.done; b.err != nil {
			return b.err
		}
		part := &e.layout.Parts[b.part]
		if part.Tokens == 0 && len(b.ids) > 0 && len(e.opening) == 0 {
			first, _ := e.tok.Token(b.ids[0])
			part.PredictedBytes -= int64(len(first))
		}
		part.Tokens, e.layout.Highest = part.Tokens+int64(len(b.ids)), max(e.layout.Highest, b.highest)
		e.hash.Write(dtype.Bytes(b.ids))
		if _, err := e.out.Write(b.packed); err != nil {
			return err
		}
	}
	return nil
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
