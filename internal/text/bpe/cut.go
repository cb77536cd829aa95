package bpe

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// LastCut returns the last place in text at which the ids of the two sides, plain
// or not, are those of the whole, whatever comes before and after text; or 0. The second
// side is encoded WithinText. It knows no such place for a pattern that has no hand-written splitter.
func (t *Tokenizer) LastCut(text string) int {
	if t.pieces == nil && !t.splitsWordsApart() {
		return 0
	}
	reach := utf8.UTFMax
	for _, token := range slices.Concat(t.rawAdded.tokens, t.normalisedAdded.tokens) {
		reach = max(reach, len(token.Content))
	}
	margin := 4 * reach // composing can shrink text to a third
	for i := len(text) - margin; i >= margin; i-- {
		if utf8.RuneStart(text[i]) && t.cutsBetween(text[i-margin:i], text[i:i+margin]) {
			return i
		}
	}
	return 0
}

func (t *Tokenizer) cutsBetween(before, after string) bool {
	if t.pieces != nil {
		return t.pieces.cutsBetween(before, after)
	}
	if !endsRun(before, after) || t.rawAdded.touches(before, after) {
		return false
	}
	if t.nfc {
		if !norm.NFC.PropertiesString(after).BoundaryBefore() {
			return false
		}
		before, after = toNFC(before), toNFC(after)
	}
	return endsRun(before, after) && !t.normalisedAdded.touches(before, after)
}

// endsRun reports whether letters or digits end here. No hand-written splitter puts
// anything after those in a pre-token, or looks behind.
func endsRun(before, after string) bool {
	last, _ := utf8.DecodeLastRuneInString(before)
	kind := classOf(last)
	next, _ := classAt(after, 0)
	return (kind == letter || kind == number) && next != kind
}

// touches reports whether a token spans, ends at or starts at the joint.
func (s *addedSet) touches(before, after string) bool { return s.reaches(before, after, 0) }

// reaches with an overlap of 1 counts only the tokens that span the joint.
func (s *addedSet) reaches(before, after string, overlap int) bool {
	if len(s.tokens) == 0 {
		return false
	}
	text := before + after
	for start := range len(before) + 1 - overlap {
		if !s.startsOne[text[start]] {
			continue
		}
		if token := s.longestPrefix(text[start:]); token != nil && start+len(token.Content) >= len(before)+overlap {
			return true
		}
	}
	return false
}

// CountSpecial counts the special tokens that text spells, and returns the first.
func (t *Tokenizer) CountSpecial(text string) (count int, first string) {
	for _, set := range []*addedSet{&t.rawAdded, &t.normalisedAdded} {
		for at := 0; len(set.tokens) > 0; {
			start, token := set.find(text, at)
			if token == nil {
				break
			}
			if at = start + len(token.Content); token.Special {
				count, first = count+1, cmp.Or(first, token.Content)
			}
		}
	}
	return count, first
}

// SplitAtEndOfText keeps [Train] from spending merges on the letters of its one special token.
func SplitAtEndOfText(documents []string) (stretches []string) {
	for _, document := range documents {
		stretches = slices.AppendSeq(stretches, strings.SplitSeq(document, endOfText))
	}
	return stretches
}
