package corpus

import (
	"bytes"
	"errors"
	"io"
	"path/filepath"
	"strings"

	"github.com/minigpt-go/minigpt/internal/text/records"
)

// A container is how a file of text holds its records.
type container uint8

const (
	noRecords container = iota
	jsonRecords
	tableRecords
)

// containerByName goes by any of the extensions for JSON, and for a table by the last but for a number.
func containerByName(path string) container {
	if ext := extension(strings.TrimRight(path, ".0123456789")); ext == ".csv" || ext == ".tsv" {
		return tableRecords
	}
	for _, ext := range strings.Split(strings.ToLower(filepath.Base(path)), ".")[1:] {
		if ext == "json" || ext == "jsonl" || ext == "ndjson" {
			return jsonRecords
		}
	}
	return noRecords
}

func isJSONLines(path string) bool {
	return extension(path) == ".jsonl" || extension(path) == ".ndjson"
}

func startsAsJSON(start string) bool {
	return strings.HasPrefix(strings.TrimLeft(start, " \t\n["), "{")
}

// containerOf also looks into a file with no extension, since data sets come through pipes.
func (s *scanner) containerOf(e entry, start string) container {
	switch named := containerByName(e.path); {
	case named != noRecords || extension(e.path) != "":
		return named
	case startsAsJSON(start):
		return jsonRecords
	case e.named && records.IsTable(start, s.shapes):
		return tableRecords
	}
	return noRecords
}

// mayBeText reports whether a file whose first record failed is to be read as text after all.
func (s *scanner) mayBeText(e entry, err error) bool {
	if _, isFault := errors.AsType[*records.Fault](err); !isFault || s.text.options.Version1 || isJSONLines(e.path) {
		return false
	}
	// Once the header or the first record has a shape, a fault is that of a data set.
	if (s.shapeSeen || containerByName(e.path) == tableRecords) && !errors.Is(err, records.ErrUnknownShape) {
		return false
	}
	return !e.named || containerByName(e.path) == noRecords && s.shapes.TextField == ""
}

// looksLikeRecords judges a file that is being read as text.
func (s *scanner) looksLikeRecords(e entry, start string) bool {
	if !startsAsJSON(start) {
		return e.named && records.IsTable(start, s.shapes)
	}
	objects, known := 0, false
	_ = records.ReadJSON(strings.NewReader(start), func(r records.Record, _ int) error {
		if objects, known = objects+1, s.shapes.Known(r.Names()); known || objects == 2 {
			return io.EOF
		}
		return nil
	})
	return known || objects == 2
}

// isParquet goes by the name, so that a damaged file is not taken for text, or else
// by the magic number and the start of a page's header.
func isParquet(path string, head []byte) bool {
	return extension(path) == ".parquet" || bytes.HasPrefix(head, []byte("PAR1\x15"))
}

// recordText is a file's text without the byte order marks that joined files have each brought.
func recordText(start string, rest *blockReader) io.Reader {
	unread, atLineStart := "", true
	return readerFunc(func(p []byte) (n int, err error) {
		for unread == "" {
			if start == "" {
				if start, err = rest.next(); err != nil {
					return 0, err
				}
			}
			if atLineStart {
				start = strings.TrimPrefix(start, byteOrderMark)
			}
			unread, atLineStart, start = strings.ReplaceAll(start, "\n"+byteOrderMark, "\n"), strings.HasSuffix(start, "\n"), ""
		}
		n = copy(p, unread)
		unread = unread[n:]
		return n, nil
	})
}
