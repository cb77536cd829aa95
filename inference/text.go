package inference

import (
	"strings"

	"github.com/minigpt-go/minigpt/internal/base/human"
)

// textStream gathers a sequence's text, and settles the part of it that can turn
// out to be neither the start of a stop string nor half a character.
type textStream struct {
	stops []string
	all   strings.Builder
	end   int // of the settled part
	// dropsSpace says that a space at the start of the next piece is no part of the text.
	dropsSpace bool
}

func (t *textStream) settled() string { return t.all.String()[:t.end] }

func (t *textStream) flush() { t.end = t.all.Len() }

// add appends a token's bytes and reports whether they complete a stop string,
// in which case the settled text ends where the earliest one starts.
func (t *textStream) add(piece string) (stopped bool) {
	if t.dropsSpace && piece != "" {
		piece, t.dropsSpace = strings.TrimPrefix(piece, " "), false
	}
	t.all.WriteString(piece)
	pending := t.all.String()[t.end:]
	safe := len(pending)
	for _, stop := range t.stops {
		if at := strings.Index(pending, stop); at >= 0 {
			safe, stopped = min(safe, at), true
		}
	}
	if !stopped {
		for _, stop := range t.stops {
			safe = min(safe, partialMatch(pending, stop))
		}
		safe = human.WholeCharacters(pending[:safe])
	}
	t.end += safe
	return stopped
}

// partialMatch is where the longest end of text that begins stop starts.
func partialMatch(text, stop string) int {
	at := max(len(text)-len(stop)+1, 0)
	for !strings.HasPrefix(stop, text[at:]) {
		at++
	}
	return at
}
