package bpe

import (
	"cmp"
	"slices"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// toNFC normalises as the reference does. Package norm supplies the data but
// cannot do the job alone: it inserts U+034F into runs of more than 30 marks,
// and it reorders and composes characters that are newer than the reference's
// tables. Bytes that are not UTF-8 pass through.
func toNFC(text string) string {
	n := norm.NFC.QuickSpanString(text)
	if n == len(text) {
		return text
	}
	out := make([]byte, 0, len(text))
	var marked []markedRune
	normalised := runeSets()["normalised"]
	for text != "" {
		out, text = append(out, text[:n]...), text[n:]
		marked = marked[:0]
		for text != "" {
			r, size := utf8.DecodeRuneInString(text)
			if !normalised.contains(r) {
				if len(marked) == 0 {
					out, text = append(out, text[:size]...), text[size:]
				}
				break
			}
			if r < utf8.RuneSelf && len(marked) > 0 {
				break
			}
			marked, text = appendDecomposed(marked, text[:size]), text[size:]
		}
		sortMarks(marked)
		for _, m := range compose(marked) {
			out = utf8.AppendRune(out, m.r)
		}
		n = norm.NFC.QuickSpanString(text)
	}
	return string(out)
}

type markedRune struct {
	r             rune
	order         uint8 // the canonical combining class; 0 for a starter
	joinsPrevious bool  // whether it can be the second of a composed pair
}

func appendDecomposed(dst []markedRune, character string) []markedRune {
	decomposed := norm.NFD.String(character)
	for i, r := range decomposed {
		properties := norm.NFC.PropertiesString(decomposed[i:])
		dst = append(dst, markedRune{r, properties.CCC(), !properties.BoundaryBefore()})
	}
	return dst
}

func sortMarks(runes []markedRune) {
	for start := 0; start < len(runes); start++ {
		end := start
		for end < len(runes) && runes[end].order != 0 {
			end++
		}
		slices.SortStableFunc(runes[start:end], func(a, b markedRune) int { return cmp.Compare(a.order, b.order) })
		start = end
	}
}

// compose joins, in place, each starter with the characters that can reach it.
func compose(runes []markedRune) []markedRune {
	out, starter := runes[:0], -1
	for _, m := range runes {
		last := len(out) - 1
		if m.joinsPrevious && starter >= 0 && (starter == last || out[last].order < m.order) {
			if composed, ok := composePair(out[starter].r, m.r); ok {
				out[starter].r = composed
				continue
			}
		}
		if m.order == 0 {
			starter = len(out)
		}
		out = append(out, m)
	}
	return out
}

func composePair(first, second rune) (rune, bool) {
	pair := string([]rune{first, second})
	composed := norm.NFC.String(pair)
	r, size := utf8.DecodeRuneInString(composed)
	// Package norm looks pairs up by their low 16 bits, so check its answer.
	ok := size == len(composed) && norm.NFD.String(composed) == norm.NFD.String(pair)
	return r, ok && runeSets()["normalised"].contains(r)
}
