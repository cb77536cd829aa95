package corpus

import (
	"errors"
	"io"
	"os"

	"github.com/minigpt-go/minigpt/internal/text/records"
)

func (s *scanner) scanEntry(e entry) error {
	before := s.read
	s.fileSum, s.fileRecords, s.shapeSeen = 0, 0, false
	err := s.scanStored(e)
	if s.text.pipes[e.path] == nil {
		s.read = before + e.info.Size() // whatever was passed over
	}
	switch {
	case s.stopped != nil:
		return s.stopped
	case errors.Is(err, errBinary) && !e.named:
		s.skipped.add(e.path)
	case err != nil:
		return cannotRead(e.path, err)
	default:
		s.Files++
		s.Manifest.add(e, s.fileSum)
	}
	return nil
}

func (s *scanner) scanStored(e entry) error {
	if copied := s.text.pipes[e.path]; copied != nil {
		return s.scanFile(e, copied.file, copied.size)
	}
	if !e.info.Mode().IsRegular() {
		return errBinary // a pipe or a device in a folder could block for ever
	}
	file, err := os.Open(e.path)
	if err != nil {
		return err
	}
	defer file.Close()
	return s.scanFile(e, file, e.info.Size())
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

func (s *scanner) scanFile(e entry, file *os.File, size int64) error {
	stored := countedFile{file, &s.read}
	whole := func() io.Reader { return io.NewSectionReader(stored, 0, 1<<62) } // some files give no size
	content, packed, err := s.unpacker.open(whole())
	if err != nil {
		return err
	}
	head, err := content.Peek(sniffBytes)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return err
	case isParquet(e.path, head) && packed:
		unpacked, err := newSpool(s.ctx, content)
		if err != nil {
			return err
		}
		defer unpacked.close()
		return s.addParquet(e.path, unpacked.file, unpacked.size)
	case isParquet(e.path, head):
		return s.addParquet(e.path, stored, size)
	}
	if err := s.text.checkText(e.path, head); err != nil {
		return err
	}
	cause := s.addDecoded(e, content, s.text.options.Raw)
	if s.fileRecords > 0 || !s.mayBeText(e, cause) {
		return cause
	}
	if content, _, err = s.unpacker.open(whole()); err != nil {
		return err
	}
	before := s.Bytes
	if err = s.addDecoded(e, content, true); containerByName(e.path) != noRecords {
		if s.shapeless.add(e.path); s.shapeless.count == 1 {
			s.shapelessCause = cause
		}
		s.shapelessBytes += s.Bytes - before
	}
	return err
}

func (s *scanner) addParquet(path string, stored io.ReaderAt, size int64) error {
	shapes := s.shapes
	if s.text.options.Version1 {
		shapes = s.version1Shapes()
	}
	return records.ReadParquet(stored, size, shapes, func(r records.Record, row int) error {
		return s.addRecord(r, Source{Path: path, Row: row})
	})
}

// addDecoded adds a file's records, or else the file as one document.
func (s *scanner) addDecoded(e entry, content io.Reader, asText bool) error {
	blocks := newBlockReader(s.text.encoding, content, s.buffer)
	text, err := blocks.next()
	holds := noRecords
	switch {
	case err != nil || asText:
	case s.text.options.Version1:
		holds, text, err = s.version1Container(e.path, text, blocks)
	default:
		holds = s.containerOf(e, text)
	}
	visit := func(r records.Record, line int) error { return s.addRecord(r, Source{Path: e.path, Line: line}) }
	switch {
	case holds == jsonRecords:
		return records.ReadJSON(recordText(text, blocks), visit)
	case holds == tableRecords:
		return records.ReadTable(recordText(text, blocks), s.shapes, visit)
	case err == nil:
		s.addFile(e.path, text)
		if o := s.text.options; !o.Raw && !o.Version1 && containerByName(e.path) == noRecords && s.looksLikeRecords(e, text) {
			s.misnamed.add(e.path)
		}
	}
	for first := true; err == nil; first = false {
		if err := s.addText(text, first, Source{Path: e.path}); err != nil {
			return err
		}
		text, err = blocks.next()
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
