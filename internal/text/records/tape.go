package records

import (
	"bytes"
	"errors"
	"io"
)

// A tape feeds a decoder. It keeps the text from the end of the last record, to
// number its lines, and ends a record that grows too long.
type tape struct {
	text io.Reader
	err  error // of text, other than its end

	buffer, kept []byte
	offset       int64 // of kept
	line         int   // likewise
}

func newTape(text io.Reader) *tape { return &tape{text: text, line: 1} }

func (t *tape) Read(p []byte) (int, error) {
	if len(t.kept) > MaxBytes {
		return 0, errLong
	}
	n, err := t.text.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		t.err = err
	}
	if len(t.kept)+n > cap(t.kept) {
		t.buffer = append(append(t.buffer[:0], t.kept...), p[:n]...)
		t.kept = t.buffer
	} else {
		t.kept = append(t.kept, p[:n]...)
	}
	return n, err
}

// advance returns the text up to offset, which lasts until the next read, and the
// number of its first line that has more than the given filler.
func (t *tape) advance(offset int64, filler string) (text []byte, line int) {
	line = t.lineAt(len(t.kept) - len(bytes.TrimLeft(t.kept, filler)))
	text = t.kept[:offset-t.offset]
	t.line, t.kept, t.offset = t.lineAt(len(text)), t.kept[len(text):], offset
	return text, line
}

func (t *tape) lineAt(index int) int { return t.line + bytes.Count(t.kept[:index], []byte("\n")) }
