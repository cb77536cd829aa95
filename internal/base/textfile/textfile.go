// Package textfile turns the bytes of a file or a pipe into UTF-8, with [NewReader].
// It leaves line ends as they are.
package textfile

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/transform"
)

// NewReader returns the text in r. A byte order mark overrules e, and is dropped. Bytes
// that are not in the encoding end the text with an error that gives their place.
// A read waits for no more than a whole character.
func NewReader(r io.Reader, e Encoding) io.Reader {
	return transform.NewReader(r, &decoder{given: e})
}

// Decode is [NewReader] for bytes in memory. With an error, it returns the text before it.
func Decode(data []byte, e Encoding) ([]byte, error) {
	return io.ReadAll(NewReader(bytes.NewReader(data), e))
}

// A decoder adds to those of x/text what they lack: UTF-32's marks, and errors.
type decoder struct {
	transform.NopResetter
	given, found Encoding
	inner        transform.Transformer // nil until the mark is settled
	offset       int64
	lines        int
}

func (d *decoder) Transform(dst, src []byte, atEOF bool) (nDst, nSrc int, err error) {
	if d.inner == nil {
		if !atEOF && startsMark(src) {
			return 0, 0, transform.ErrShortSrc
		}
		d.found, nSrc = d.given.Sniff(src)
		if d.inner = encoding.UTF8Validator; !d.found.IsUTF8() {
			d.inner = d.found.codec.NewDecoder()
		}
		src, d.offset = src[nSrc:], int64(nSrc)
	}
	inner := d.inner
	if d.found.IsUTF8() && (d.given == Unchecked || utf8.Valid(src)) { // which is far quicker than the validator
		inner = transform.Nop
	}
	nDst, used, err := inner.Transform(dst, src, atEOF)
	if !d.found.IsUTF8() && d.given != Unchecked {
		if good, from, ok := d.findReplacement(dst[:nDst], src); ok {
			nDst, used, err = good, from, encoding.ErrInvalidUTF8
		}
	}
	d.offset, d.lines = d.offset+int64(used), d.lines+bytes.Count(dst[:nDst], []byte("\n"))
	if err == encoding.ErrInvalidUTF8 { //nolint:errorlint // transformers do not wrap
		err = d.explain(src[used:])
	}
	return nDst, nSrc + used, err
}

// findReplacement gives the places in text and in src of the first U+FFFD that src does
// not spell out, since x/text puts that character for what it cannot read.
func (d *decoder) findReplacement(text, src []byte) (at, from int, found bool) {
	replacement := []byte("\ufffd")
	for {
		before, _, found := bytes.Cut(text[at:], replacement)
		if !found {
			return 0, 0, false
		}
		encoder := d.found.codec.NewEncoder()
		encoded, _ := encoder.Bytes(before) // only an offset in a Unicode encoding is reported
		at, from = at+len(before), min(from+len(encoded), len(src))
		spelt, err := encoder.Bytes(replacement)
		if err != nil || !bytes.HasPrefix(src[from:], spelt) {
			return at, from, true
		}
		at, from = at+len(replacement), from+len(spelt)
	}
}

func (d *decoder) explain(rest []byte) error {
	switch {
	case d.found.IsUTF8():
		return fmt.Errorf("byte 0x%02x at offset %d is not UTF-8; name the encoding, as in --encoding windows-1252", rest[0], d.offset)
	case strings.HasPrefix(d.found.Name, "utf-16"):
		return fmt.Errorf("the bytes at offset %d are not UTF-16; mend the file, or pass its own --encoding", d.offset)
	}
	return fmt.Errorf("line %d is not %s; pass the file's own --encoding", d.lines+1, d.found.Name)
}

// NewJSONEncoder returns an encoder that leaves <, > and & as they are.
func NewJSONEncoder(w io.Writer) *json.Encoder {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder
}
