package corpus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"strings"
	"unicode/utf8"

	"github.com/minigpt-go/minigpt/internal/text/records"
)

// A Visitor is given a text in order. Any of its fields may be nil.
type Visitor struct {
	Piece        func(Piece) error
	Conversation func(Conversation) error
	// Progress is told how many of the StoredBytes have been read.
	Progress func(done int64)
}

// A scanner is one pass over a Text.
type scanner struct {
	Summary
	account
	ctx    context.Context
	text   *Text
	visit  Visitor
	shapes records.Shapes

	unpacker *unpacker
	buffer   []byte
	hash     *fingerprint
	read     int64 // stored bytes

	fileSum     uint32
	fileRecords int
	shapeSeen   bool

	firstDocument, firstConversation Source
	stopped                          error // an error that is no fault of the file being read
}

// Scan reads all of the text.
func (t *Text) Scan(ctx context.Context, visit Visitor) (Summary, error) {
	unpacker, err := newUnpacker()
	if err != nil {
		return Summary{}, err
	}
	s := scanner{
		ctx: ctx, text: t, visit: visit, shapes: t.options.Shapes,
		unpacker: unpacker, buffer: make([]byte, pieceBytes), hash: newFingerprint(),
	}
	s.shapes.PlainMessages = t.options.Version1
	if t.documents != nil {
		err = s.scanDocuments()
	} else {
		err = t.walk(ctx, s.scanEntry)
	}
	switch {
	case err != nil:
		return Summary{}, err
	case s.Bytes == 0 && s.Conversations == 0:
		return Summary{}, errors.New(strings.Join(append([]string{"there is no text in " + strings.Join(t.paths, ", ")},
			append(s.warnings(), "give --data some text, JSON, CSV or Parquet files")...), "; "))
	case s.shapelessBytes > s.Bytes-s.Bytes/10: // a data set, not a source tree
		return Summary{}, fmt.Errorf("nearly all of the data is %s, in which %w", s.shapeless.describe("JSON or CSV file"), s.shapelessCause)
	}
	s.Fingerprint, s.Skipped = s.hash.finish(), s.skipped.count
	s.Understood, s.Warnings = s.understood(), s.warnings()
	return s.Summary, nil
}

func (s *scanner) scanDocuments() error {
	for _, document := range s.text.documents {
		s.Files++
		if err := s.addText(document, true, Source{Path: s.text.paths[0]}); err != nil {
			return err
		}
	}
	return nil
}

func (s *scanner) addRecord(r records.Record, source Source) error {
	if s.text.options.Version1 {
		s.keepVersion1Fields(r)
	}
	item, err := s.shapes.Read(r)
	s.shapeSeen = true
	switch {
	case err != nil && source.Row > 0:
		return records.AtRow(source.Row, err)
	case err != nil:
		return records.AtLine(source.Line, err)
	}
	if s.fileRecords++; item.Text != "" || item.Turns != nil {
		s.account.addRecord(s.shapes, r, item, source)
	} else {
		s.blank++
	}
	if item.Turns != nil {
		return s.addConversation(Conversation{item.Conversation, item.Pair, source})
	}
	return s.addText(item.Text, true, source)
}

// addText hands on text, which starts a document if first, in pieces of a bounded size.
func (s *scanner) addText(text string, first bool, source Source) error {
	if s.stopped = s.ctx.Err(); text != "" {
		s.firstDocument = cmp.Or(s.firstDocument, source)
		s.stopped = cmp.Or(s.stopped, s.checkOneKind())
	}
	for ; text != "" && s.stopped == nil; first = false {
		n := min(len(text), pieceBytes)
		for n < len(text) && !utf8.RuneStart(text[n]) {
			n++
		}
		if s.take(text[:n], first); s.visit.Piece != nil {
			s.stopped = s.visit.Piece(Piece{text[:n], first, source})
		}
		text = text[n:]
	}
	return s.stopped
}

func (s *scanner) addConversation(c Conversation) error {
	s.firstConversation = cmp.Or(s.firstConversation, c.Source)
	if s.Conversations++; c.Pair {
		s.Pairs++
	}
	s.hash.add("", true) // which no role or document is
	for _, turn := range c.Turns {
		texts := turn.Texts()
		s.hash.add(turn.Role+strings.Repeat("+", len(texts)-1), true) // so that none passes for a role
		for _, text := range texts {
			s.take(text, true)
		}
	}
	for _, tool := range c.Tools {
		s.hash.add("tools", true)
		s.take(tool, true)
	}
	if s.stopped = cmp.Or(s.ctx.Err(), s.checkOneKind()); s.stopped == nil && s.visit.Conversation != nil {
		s.stopped = s.visit.Conversation(c)
	}
	return s.stopped
}

// take counts text into the summary.
func (s *scanner) take(text string, first bool) {
	s.hash.add(text, first)
	s.fileSum = crc32.Update(s.fileSum, crc32.IEEETable, []byte(text))
	if s.visit.Progress != nil && (s.Bytes+int64(len(text)))/pieceBytes > s.Bytes/pieceBytes {
		s.visit.Progress(min(s.read, s.text.StoredBytes))
	}
	s.Bytes += int64(len(text))
}

func (s *scanner) checkOneKind() error {
	if s.firstDocument.Path == "" || s.firstConversation.Path == "" {
		return nil
	}
	return fmt.Errorf("the data mixes text (%s) with conversations (%s); give --data only one kind", s.firstDocument, s.firstConversation)
}
