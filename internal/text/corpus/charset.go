package corpus

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/ianaindex"
	"golang.org/x/text/encoding/unicode/utf32"
)

const (
	byteOrderMark = "\ufeff"
	sniffBytes    = 8192
)

// ErrUnknownEncoding marks the name of an encoding that does not exist.
var ErrUnknownEncoding = errors.New("unknown encoding")

var errBinary = errors.New("it holds binary data, not text; if it is UTF-16 with no byte order mark, pass --encoding utf-16le")

// A charset is how to read files that have no byte order mark.
type charset struct {
	name   string
	legacy encoding.Encoding // nil for UTF-8 and UTF-16, which are checked here
}

func findCharset(name string) (charset, error) {
	name = strings.ToLower(strings.TrimSpace(name))
	switch name {
	case "", "utf-8-sig":
		return charset{name: "utf-8"}, nil
	case "latin-1":
		name = "latin1"
	}
	if found, err := htmlindex.Get(name); err == nil && found != encoding.Replacement {
		if canonical, _ := htmlindex.Name(found); strings.HasPrefix(canonical, "utf-") {
			return charset{name: canonical}, nil
		}
		return charset{name, found}, nil
	}
	if found, err := ianaindex.IANA.Encoding(name); err == nil && found != nil {
		return charset{name, found}, nil
	}
	return charset{}, fmt.Errorf("%w %q; use a name such as utf-8, utf-16le, windows-1252 or shift_jis", ErrUnknownEncoding, name)
}

// orMarked lets a byte order mark overrule c.
func (c charset) orMarked(data []byte) charset {
	starts := func(mark string) bool { return bytes.HasPrefix(data, []byte(mark)) }
	switch {
	case starts(byteOrderMark):
		return charset{name: "utf-8"}
	case starts("\xff\xfe\x00\x00"):
		return charset{"utf-32", utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)}
	case starts("\x00\x00\xfe\xff"):
		return charset{"utf-32", utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)}
	case starts("\xff\xfe"):
		return charset{name: "utf-16le"}
	case starts("\xfe\xff"):
		return charset{name: "utf-16be"}
	}
	return c
}

// isBinary judges a file by its first bytes: text may have a stray NUL, many
// control characters or bytes that are not UTF-8, but no two of those.
func (c charset) isBinary(data []byte) bool {
	head := data[:min(len(data), sniffBytes)]
	if name := c.orMarked(data).name; strings.HasPrefix(name, "utf-16") || name == "utf-32" {
		return bytes.Contains(head, make([]byte, 8))
	}
	controls := 0
	for _, b := range head {
		if b < '\a' || b > '\r' && b < ' ' && b != 0x1b {
			controls++
		}
	}
	hasNUL, manyControls := bytes.IndexByte(head, 0) >= 0, controls > len(head)/32
	invalid := len(head)-len(bytes.ToValidUTF8(head, nil)) >= utf8.UTFMax // more than a character that head cuts
	return hasNUL && (manyControls || invalid) || manyControls && invalid || bytes.HasPrefix(head, []byte("%PDF-"))
}
