package corpus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/minigpt-go/minigpt/internal/base/hostmemory"
)

// A scanner is one pass over a Text.
type scanner struct {
	Corpus
	ctx      context.Context
	text     *Text
	visit    func(Piece) error
	progress func(done int64)

	unpacker *unpacker
	buffer   []byte
	hash     *fingerprint
	read     int64 // stored bytes
	room     int64 // for conversations

	firstDocument Source
	stopped       error // an error that is no fault of the file being read
}

// Scan passes the documents to visit in order, and tells progress, if it is set,
// how many of the StoredBytes have been read.
func (t *Text) Scan(ctx context.Context, visit func(Piece) error, progress func(done int64)) (Corpus, error) {
	// Tokens take up to four times the text's room, and encoding makes copies.
	return t.scan(ctx, visit, progress, cmp.Or(hostmemory.Limit(), 16<<30)/10)
}

func (t *Text) scan(ctx context.Context, visit func(Piece) error, progress func(int64), room int64) (Corpus, error) {
	unpacker, err := newUnpacker()
	if err != nil {
		return Corpus{}, err
	}
	s := scanner{
		ctx: ctx, text: t, visit: visit, progress: progress, room: room,
		unpacker: unpacker, buffer: make([]byte, pieceBytes), hash: newFingerprint(),
	}
	if t.documents != nil {
		err = s.scanDocuments()
	} else {
		err = t.walk(ctx, s.scanEntry)
	}
	if err != nil {
		return Corpus{}, err
	}
	if s.Bytes == 0 && len(s.Conversations) == 0 {
		return Corpus{}, fmt.Errorf("there is no text in %s (binary files skipped: %d); give --data some text, JSON Lines or Parquet files",
			strings.Join(t.paths, ", "), s.Skipped)
	}
	s.Fingerprint = s.hash.finish()
	return s.Corpus, nil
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

func (s *scanner) scanEntry(e entry) error {
	before := s.read
	err := s.scanStored(e)
	if s.text.pipes[e.path] == nil {
		s.read = before + e.info.Size() // whatever was passed over
	}
	switch {
	case s.stopped != nil:
		return s.stopped
	case errors.Is(err, errBinary) && !e.named:
		s.Skipped++
	case err != nil:
		return cannotRead(e.path, err)
	default:
		s.Files++
	}
	return nil
}

func (s *scanner) scanStored(e entry) error {
	if copied := s.text.pipes[e.path]; copied != nil {
		return s.scanFile(e.path, copied.file, copied.size)
	}
	if !e.info.Mode().IsRegular() {
		return errBinary // a pipe or a device in a folder could block for ever
	}
	file, err := os.Open(e.path)
	if err != nil {
		return err
	}
	defer file.Close()
	return s.scanFile(e.path, file, e.info.Size())
}

// A countedFile adds up what is read from it.
type countedFile struct {
	file *os.File
	read *int64
}

func (c countedFile) ReadAt(p []byte, offset int64) (int, error) {
	n, err := c.file.ReadAt(p, offset)
	*c.read += int64(n)
	return n, err
}

func (s *scanner) scanFile(path string, file *os.File, size int64) error {
	stored := countedFile{file, &s.read}
	content, packed, err := s.unpacker.open(io.NewSectionReader(stored, 0, 1<<62)) // some files give no size
	if err != nil {
		return err
	}
	head, err := content.Peek(sniffBytes)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return err
	case isParquet(path, head) && packed:
		unpacked, err := newSpool(s.ctx, content)
		if err != nil {
			return err
		}
		defer unpacked.close()
		return s.addParquet(path, unpacked.file, unpacked.size)
	case isParquet(path, head):
		return s.addParquet(path, stored, size)
	case isBinary(head, s.text.encoding):
		return errBinary
	}
	return s.addDecoded(path, newBlockReader(s.text.encoding, content, s.buffer))
}

// addDecoded adds a file's records, or else the file as one document.
func (s *scanner) addDecoded(path string, blocks *blockReader) error {
	text, records, err := s.sniffRecords(path, blocks)
	if err == nil && records {
		return s.addRecords(path, text, blocks)
	}
	for first := true; err == nil; first = false {
		if err := s.addText(text, first, Source{Path: path}); err != nil {
			return err
		}
		text, err = blocks.next()
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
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
		s.hash.add(text[:n], first)
		s.stopped = s.visit(Piece{text[:n], first, source})
		if s.progress != nil && (s.Bytes+int64(n))/pieceBytes > s.Bytes/pieceBytes {
			s.progress(min(s.read, s.text.StoredBytes))
		}
		text, s.Bytes = text[n:], s.Bytes+int64(n)
	}
	return s.stopped
}

func (s *scanner) addConversation(conversation Conversation, source Source) error {
	s.Conversations, s.Sources = append(s.Conversations, conversation), append(s.Sources, source)
	s.hash.add("", true) // which no role or document is
	for _, message := range conversation {
		s.hash.add(message.Role, true)
		s.hash.add(message.Content, true)
		s.Bytes += int64(len(message.Content))
	}
	if s.stopped = cmp.Or(s.ctx.Err(), s.checkOneKind()); s.stopped == nil && s.Bytes > s.room {
		s.stopped = fmt.Errorf("%s: the conversations would take more than a tenth of this machine's memory; use a part of them", source)
	}
	return s.stopped
}

func (s *scanner) checkOneKind() error {
	if s.firstDocument.Path == "" || len(s.Sources) == 0 {
		return nil
	}
	return fmt.Errorf("the data mixes text (%s) with conversations (%s); give --data only one kind", s.firstDocument, s.Sources[0])
}
