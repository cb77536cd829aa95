package bpe

import (
	"fmt"
	"math"
	"slices"
	"unicode/utf8"
)

// appendCharacters is appendIDs for a SentencePiece tokenizer.
func (m *merger) appendCharacters(ids []int32, piece string) ([]int32, error) {
	m.spelling = m.spelling[:0]
	for i := range len(piece) {
		if piece[i] == ' ' {
			m.spelling = append(m.spelling, spaceMark...)
		} else {
			m.spelling = append(m.spelling, piece[i])
		}
	}
	if len(m.spelling) > math.MaxInt32 {
		return nil, errLongRun(len(m.spelling))
	}
	s, start := m.pieces, len(ids)
	if s.scores != nil {
		m.mergeByScore()
	}
	unknown := false // one is waiting, and as in the reference lets bytes' tokens pass
	for at := 0; at < len(m.spelling); {
		_, size := utf8.DecodeRune(m.spelling[at:])
		if s.scores != nil {
			size = int(m.links[at].next) - at
		}
		symbol := m.spelling[at : at+size]
		at += size
		switch id := s.vocabulary.id(symbol); {
		case id != noToken && unknown:
			ids, unknown = append(ids, s.unknown, id), false
		case id != noToken:
			ids = append(ids, id)
		case !slices.ContainsFunc(symbol, func(b byte) bool { return s.byteIDs[b] == noToken }):
			for _, b := range symbol {
				ids = append(ids, s.byteIDs[b])
			}
		case s.unknown == noToken:
			return nil, fmt.Errorf("the tokenizer has no token for %+q: remove that character from the text", symbol)
		case unknown && !s.fuseUnknown:
			ids = append(ids, s.unknown)
		default:
			unknown = true
		}
	}
	if unknown {
		ids = append(ids, s.unknown)
	}
	if s.scores != nil {
		return ids, nil
	}
	return ids[:start+m.merge(ids[start:])], nil
}

// mergeByScore joins the two neighbours that spell the token of highest score, the
// leftmost among equals, until none spell a token. It needs no table of merges, which for
// Gemma would take 20 MB. It leaves a link at the first byte of each symbol of m.spelling.
func (m *merger) mergeByScore() {
	text, n := m.spelling, int32(len(m.spelling))
	m.links = slices.Grow(m.links[:0], len(text))[:n]
	links := m.links
	rerank := func(i int32) {
		links[i].rank = noRank
		if next := links[i].next; next < n {
			if id := m.pieces.vocabulary.id(text[i:links[next].next]); id != noToken {
				links[i].rank = rankOfScore(m.pieces.scores[id])
			}
		}
		if rank := links[i].rank; rank != noRank {
			m.queue.push(uint64(int64(rank)-math.MinInt32)<<32 | uint64(i))
		}
	}
	for i, previous := int32(0), int32(-1); i < n; previous, i = i, links[i].next {
		_, size := utf8.DecodeRune(text[i:])
		links[i] = link{previous: previous, next: i + int32(size), rank: noRank}
		if previous >= 0 {
			rerank(previous)
		}
	}
	for len(m.queue) > 0 {
		entry := m.queue.pop()
		if i := int32(uint32(entry)); links[i].rank == int32(int64(entry>>32)+math.MinInt32) {
			m.absorbNext(i)
			rerank(i)
			if previous := links[i].previous; previous >= 0 {
				rerank(previous)
			}
		}
	}
}

// rankOfScore is lower for a higher score, and noRank for NaN.
func rankOfScore(score float32) int32 {
	magnitude := int32(math.Float32bits(score) &^ (1 << 31))
	switch {
	case math.IsNaN(float64(score)):
		return noRank
	case score > 0:
		return -magnitude
	}
	return magnitude
}

// splits yields the ids of each two tokens that together spell another.
func (v *vocabulary) splits(spelling []byte) func(yield func(left, right int32) bool) {
	return func(yield func(left, right int32) bool) {
		for at := len(spelling) - 1; at > 0; at-- {
			if !utf8.RuneStart(spelling[at]) {
				continue
			}
			if left := v.id(spelling[:at]); left != noToken {
				if right := v.id(spelling[at:]); right != noToken && !yield(left, right) {
					return
				}
			}
		}
	}
}
