package corpus

import (
	"bytes"
	"errors"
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
