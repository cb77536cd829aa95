package corpus

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/minigpt-go/minigpt/internal/base/textfile"
)

const sniffBytes = 8192

var errBinary = errors.New("it holds binary data, not text; if it is UTF-16 with no byte order mark, pass --encoding utf-16le")

// isBinary judges a file by its first bytes: text may have a stray NUL, many
// control characters or bytes that are not UTF-8, but no two of those.
func isBinary(data []byte, e textfile.Encoding) bool {
	head := data[:min(len(data), sniffBytes)]
	if e, _ = e.Sniff(data); strings.HasPrefix(e.Name, "utf-16") || e.Name == "utf-32" {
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

// A foreignFile is binary, in a format that is known and not read.
type foreignFile string

func (f foreignFile) Error() string { return string(f) }
func (foreignFile) Unwrap() error   { return errBinary }

// checkText refuses a file that starts with head, once unpacked, unless it is text.
func (t *Text) checkText(path string, head []byte) error {
	const unpack = "; unpack it, and give --data the files or their folder"
	has := func(offset int, magic string) bool {
		return len(head) >= offset && bytes.HasPrefix(head[offset:], []byte(magic))
	}
	var foreign foreignFile
	switch ext := extension(path); {
	case has(0, "\xd0\xcf\x11\xe0"), has(0, "PK\x03\x04") && slices.Contains([]string{".xlsx", ".ods", ".docx", ".odt"}, ext):
		foreign = "it is an office document; save it as CSV or as text, in UTF-8"
	case has(0, "PK\x03\x04"):
		foreign = "it is a zip archive" + unpack
	case has(0, "\xfd7zXZ\x00"):
		foreign = "it is an xz archive" + unpack
	case has(0, "BZh") && has(4, "1AY&SY"):
		foreign = "it is a bzip2 archive" + unpack
	case has(0, "7z\xbc\xaf\x27\x1c"), has(0, "Rar!\x1a\x07"), has(0, "\x04\x22\x4d\x18"):
		foreign = "it is a 7z, RAR or LZ4 archive" + unpack
	case has(257, "ustar\x00"), has(257, "ustar  \x00"):
		foreign = "it is a tar archive" + unpack
	case has(0, "ARROW1\x00\x00"), has(0, "\xff\xff\xff\xff") && ext == ".arrow":
		foreign = "it is an Arrow file; export it as Parquet or JSON Lines"
	case has(0, "%PDF-"):
		foreign = "it is a PDF; extract its text first, as with pdftotext"
	}
	switch {
	case foreign != "" && !t.options.Version1:
		return foreign
	case isBinary(head, t.encoding):
		return errBinary
	}
	return nil
}
