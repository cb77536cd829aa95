package tokencache

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/text/bpe"
	"github.com/minigpt-go/minigpt/internal/text/corpus"
	"github.com/minigpt-go/minigpt/tokenizer"
)

// foreignMarker is how most vocabularies spell their special tokens.
var foreignMarker = regexp.MustCompile(`^<(\|\w{2,40}\||(start|end)_of_turn)>`)

// Markers counts the text of special tokens in a corpus.
type Markers struct {
	// Own are the tokenizer's, and Foreign look like another's.
	Own, Foreign Remark
}

// A Remark counts something that the user should hear of.
type Remark struct {
	Text  string
	Count int
	First corpus.Source
}

func (r *Remark) add(other Remark) {
	if r.Count == 0 {
		*r = other
	} else {
		r.Count += other.Count
	}
}

func (m *Markers) add(other Markers) {
	m.Own.add(other.Own)
	m.Foreign.add(other.Foreign)
}

func (m *Markers) find(tok *tokenizer.Tokenizer, text string, source corpus.Source) {
	count, first := (*bpe.Tokenizer)(tok).CountSpecial(text)
	m.Own.add(Remark{first, count, source})
	for at := strings.IndexByte(text, '<'); at >= 0 && at+1 < len(text); at = strings.IndexByte(text, '<') {
		if text = text[at:]; text[1] == '|' || strings.HasPrefix(text, "<start_") || strings.HasPrefix(text, "<end_") {
			if marker := foreignMarker.FindString(text); marker != "" {
				if ids, _ := tok.Encode(marker); len(ids) > 1 {
					m.Foreign.add(Remark{strings.Clone(marker), 1, source})
				}
			}
		}
		text = text[1:]
	}
}

func (m Markers) warnings(parsed bool) (lines []string) {
	if r := m.Own; r.Count > 0 && !parsed {
		lines = append(lines, fmt.Sprintf("the data spells a special token %s (the first: %q in %s), which is read as letters; pass --special-tokens parse to read the tokens",
			human.Plural(r.Count, "time"), r.Text, r.First))
	}
	if r := m.Foreign; r.Count > 0 {
		lines = append(lines, fmt.Sprintf("the data has %s that this tokenizer lacks (the first: %q in %s), which even --special-tokens parse reads as letters; "+
			"give conversations as records of messages, or start from the model whose markers they are", human.Plural(r.Count, "marker"), r.Text, r.First))
	}
	return lines
}
