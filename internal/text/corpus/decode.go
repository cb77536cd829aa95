package corpus

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/transform"
)

// Decode turns a file of UTF-8, or of UTF-16 or UTF-32 with a byte order mark,
// into UTF-8 with no mark and with LF line ends.
func Decode(data []byte) (string, error) {
	c := charset{name: "utf-8"}.orMarked(data)
	if c.isBinary(data) {
		return "", errBinary
	}
	text, err := newDecoder(c, bytes.NewReader(data), make([]byte, len(data)+1)).next() // in one block
	if errors.Is(err, io.EOF) {
		return "", nil
	}
	return text, err
}

func clean(text string) string {
	return strings.ReplaceAll(strings.TrimLeft(text, byteOrderMark), "\r\n", "\n")
}

// A decoder turns a file into clean UTF-8, a block at a time.
type decoder struct {
	charset charset
	legacy  transform.Transformer
	source  io.Reader
	buffer  []byte
	kept    int   // bytes of a cut character at the start of buffer
	offset  int64 // of buffer in the file
	lines   int   // before buffer; counted for legacy charsets alone

	started, ended bool
	heldCR         bool // it may be half of a CRLF
	classicMac     bool // the first block has no LF, so CR ends lines
}

func newDecoder(c charset, source io.Reader, buffer []byte) *decoder {
	d := &decoder{charset: c, source: source, buffer: buffer}
	if c.legacy != nil {
		d.legacy = c.legacy.NewDecoder()
	}
	return d
}

// next returns some whole characters, or io.EOF.
func (d *decoder) next() (string, error) {
	for !d.ended {
		n, err := io.ReadFull(d.source, d.buffer[d.kept:])
		if d.ended = errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF); err != nil && !d.ended {
			return "", err
		}
		data := d.buffer[:d.kept+n]
		text, used, err := d.toUTF8(data)
		if err != nil {
			return "", err
		}
		d.kept, d.offset = copy(d.buffer, data[used:]), d.offset+int64(used)
		if text = d.clean(text); text != "" {
			return text, nil
		}
	}
	return "", io.EOF
}

func (d *decoder) clean(text string) string {
	if !d.started {
		text = strings.TrimLeft(text, byteOrderMark)
		d.started, d.classicMac = text != "", !strings.Contains(text, "\n")
	}
	if d.heldCR {
		text, d.heldCR = "\r"+text, false
	}
	if !d.ended {
		text, d.heldCR = strings.CutSuffix(text, "\r")
	}
	if text = strings.ReplaceAll(text, "\r\n", "\n"); d.classicMac {
		text = strings.ReplaceAll(text, "\r", "\n")
	}
	return text
}

// toUTF8 leaves a character that the end of a block has cut.
func (d *decoder) toUTF8(data []byte) (text string, used int, err error) {
	switch d.charset.name {
	case "utf-8":
		return d.checkUTF8(data)
	case "utf-16le":
		return d.fromUTF16(data, binary.LittleEndian)
	case "utf-16be":
		return d.fromUTF16(data, binary.BigEndian)
	}
	return d.fromLegacy(data)
}

func (d *decoder) checkUTF8(data []byte) (string, int, error) {
	for i := max(len(data)-utf8.UTFMax+1, 0); i < len(data) && !d.ended; i++ {
		if !utf8.FullRune(data[i:]) {
			data = data[:i]
		}
	}
	if utf8.Valid(data) {
		return string(data), len(data), nil
	}
	for at := 0; ; {
		r, size := utf8.DecodeRune(data[at:])
		if r == utf8.RuneError && size == 1 {
			return "", 0, fmt.Errorf("byte 0x%02x at offset %d is not UTF-8; name the encoding, as in --encoding windows-1252",
				data[at], d.offset+int64(at))
		}
		at += size
	}
}

// fromUTF16 reports damage, which x/text's decoder would silently replace.
func (d *decoder) fromUTF16(data []byte, order binary.ByteOrder) (string, int, error) {
	var text strings.Builder
	text.Grow(len(data) / 2)
	at := 0
	for at < len(data) && (d.ended || len(data)-at >= 4) {
		r, size := rune(0), 0
		if len(data)-at >= 2 {
			r, size = rune(order.Uint16(data[at:])), 2
		}
		if utf16.IsSurrogate(r) {
			size = 0
			if len(data)-at >= 4 {
				if r = utf16.DecodeRune(r, rune(order.Uint16(data[at+2:]))); r != utf8.RuneError {
					size = 4
				}
			}
		}
		if size == 0 {
			return "", 0, fmt.Errorf("the bytes at offset %d are not UTF-16; mend the file, or pass its own --encoding", d.offset+int64(at))
		}
		text.WriteRune(r)
		at += size
	}
	return text.String(), at, nil
}

func (d *decoder) fromLegacy(data []byte) (string, int, error) {
	decoded := make([]byte, utf8.UTFMax*(len(data)+1))
	n, used, err := d.legacy.Transform(decoded, data, d.ended)
	if err != nil && (d.ended || !errors.Is(err, transform.ErrShortSrc)) {
		return "", 0, err
	}
	decoded = decoded[:n]
	// These decoders put U+FFFD in place of what they cannot read.
	if at := bytes.IndexRune(decoded, utf8.RuneError); at >= 0 {
		if encoded, err := d.charset.legacy.NewEncoder().Bytes(decoded); err != nil || len(encoded) != used {
			return "", 0, fmt.Errorf("line %d is not %s; pass the file's own --encoding",
				1+d.lines+bytes.Count(decoded[:at], []byte("\n")), d.charset.name)
		}
	}
	d.lines += bytes.Count(decoded, []byte("\n"))
	return string(decoded), used, nil
}
