package corpus

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/minigpt-go/minigpt/internal/base/textfile"
	"github.com/minigpt-go/minigpt/internal/text/records"
)

const byteOrderMark = "\ufeff"

// Decode turns a file of UTF-8, or of UTF-16 or UTF-32 with a byte order mark,
// into UTF-8 with no mark and with LF line ends.
func Decode(data []byte) (string, error) {
	if isBinary(data, textfile.UTF8) {
		return "", errBinary
	}
	text, err := textfile.Decode(data, textfile.UTF8)
	if !bytes.Contains(text, []byte("\n")) {
		text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	}
	return records.Clean(string(text)), err
}

// A blockReader yields a file's text with no leading marks and with LF line ends.
// Stored runs hash that text, so its rules must not change.
type blockReader struct {
	text   *bufio.Reader
	buffer []byte
	crOnly bool // the first len(buffer) bytes of the file have no LF, so CR ends lines
}

func newBlockReader(e textfile.Encoding, source io.Reader, buffer []byte) *blockReader {
	n, _ := io.ReadFull(source, buffer) // the next read meets the error again
	head := bytes.Clone(buffer[:n])
	text := bufio.NewReaderSize(textfile.NewReader(io.MultiReader(bytes.NewReader(head), source), e), 16)
	for mark, _ := text.Peek(3); string(mark) == byteOrderMark; mark, _ = text.Peek(3) {
		_, _ = text.Discard(3)
	}
	if e, _ = e.Sniff(head); !e.IsUTF8() {
		if n == len(buffer) && strings.HasPrefix(e.Name, "utf-16") {
			head = head[:n-2] // its last unit does not count
		}
		head, _ = textfile.Decode(head, e)
	}
	return &blockReader{text, buffer, !bytes.Contains(head, []byte("\n"))}
}

// next returns some whole characters, or io.EOF.
func (r *blockReader) next() (string, error) {
	n, err := io.ReadFull(r.text, r.buffer[:len(r.buffer)-utf8.UTFMax])
	if err != nil && !errors.Is(err, io.ErrUnexpectedEOF) {
		return "", err
	}
	// Finish the last character, or CRLF.
	for b, _ := r.text.Peek(1); len(b) > 0 && (!utf8.RuneStart(b[0]) || b[0] == '\n' && r.buffer[n-1] == '\r'); b, _ = r.text.Peek(1) {
		r.buffer[n], _ = r.text.ReadByte()
		n++
	}
	text := strings.ReplaceAll(string(r.buffer[:n]), "\r\n", "\n")
	if r.crOnly {
		text = strings.ReplaceAll(text, "\r", "\n")
	}
	return text, nil
}
