package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/ianaindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// ErrUnknownEncoding marks the name of an encoding that does not exist.
var ErrUnknownEncoding = errors.New("unknown encoding")

// An Encoding is how to read text that has no byte order mark.
type Encoding struct {
	Name  string
	codec encoding.Encoding
}

var (
	// UTF8 is the default of --encoding.
	UTF8 = Encoding{"utf-8", unicode.UTF8}
	// Unchecked is UTF-8 whose bad bytes pass through, for a caller that judges them itself.
	// After another encoding's mark they become U+FFFD.
	Unchecked = Encoding{"utf-8", encoding.Nop}
)

// Lookup finds the encoding that --encoding names.
func Lookup(name string) (Encoding, error) {
	name = strings.ToLower(strings.TrimSpace(name))
	switch name {
	case "", "utf-8-sig":
		return UTF8, nil
	case "latin-1":
		name = "latin1"
	}
	if found, err := htmlindex.Get(name); err == nil && found != encoding.Replacement {
		if canonical, _ := htmlindex.Name(found); strings.HasPrefix(canonical, "utf-") {
			name = canonical
		}
		return Encoding{name, found}, nil
	}
	if found, err := ianaindex.IANA.Encoding(name); err == nil && found != nil {
		return Encoding{name, found}, nil
	}
	return Encoding{}, fmt.Errorf("%w %q; use a name such as utf-8, utf-16le, windows-1252 or shift_jis", ErrUnknownEncoding, name)
}

// IsUTF8 reports whether text needs no conversion.
func (e Encoding) IsUTF8() bool { return e.Name == "utf-8" }

type mark struct {
	bytes string
	Encoding
}

// UTF-32's come first, as one of them starts with UTF-16's.
var marks = []mark{
	{"\xff\xfe\x00\x00", Encoding{"utf-32", utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)}},
	{"\x00\x00\xfe\xff", Encoding{"utf-32", utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)}},
	{"\xff\xfe", Encoding{"utf-16le", unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)}},
	{"\xfe\xff", Encoding{"utf-16be", unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)}},
	{"\ufeff", UTF8},
}

// Sniff returns the encoding and the length of head's byte order mark, or else e and 0.
func (e Encoding) Sniff(head []byte) (Encoding, int) {
	for _, m := range marks {
		if bytes.HasPrefix(head, []byte(m.bytes)) {
			return m.Encoding, len(m.bytes)
		}
	}
	return e, 0
}

// startsMark reports whether more bytes could make head a mark.
func startsMark(head []byte) bool {
	return slices.ContainsFunc(marks, func(m mark) bool { return len(head) < len(m.bytes) && m.bytes[:len(head)] == string(head) })
}
