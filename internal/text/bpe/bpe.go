package bpe

import (
	"fmt"
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
)

// A merge joins two neighbouring tokens into a third.
type merge struct{ left, right, joined int32 }

// bpe holds the rules that turn one pre-token into ids.
type bpe struct {
	byteIDs [256]int32
	joined  []int32 // by rank
	// slots is an open-addressed table from a pair to its rank.
	slots      []pairSlot
	multiplier uint64 // random, so that no file can aim at one slot
	shift      uint
	// wholeTokens is set if a pre-token that is in the vocabulary
	// skips the merges (ignore_merges).
	wholeTokens *vocabulary
	pieces      *sentencePiece // set if characters are merged, not bytes
}

type pairSlot struct{ left, right, rank int32 }

const (
	noRank = math.MaxInt32
	// Up to this length, scanning for the best pair beats keeping a heap.
	maxScannedBytes = 48
)

func newBPE(v *vocabulary, merges []merge, firstCounts bool) bpe {
	size := bits.Len(uint(len(merges) * 3 / 2))
	b := bpe{
		joined:     make([]int32, len(merges)),
		slots:      slices.Repeat([]pairSlot{{rank: noRank}}, 1<<size),
		multiplier: rand.Uint64() | 1,
		shift:      uint(64 - size),
	}
	for i, r := range runeOfByte {
		b.byteIDs[i] = v.id([]byte(string(r)))
	}
	for rank, m := range merges { // of repeated merges the last counts in the reference
		if slot := b.slot(m.left, m.right); slot.rank == noRank || !firstCounts {
			*slot = pairSlot{m.left, m.right, int32(rank)}
		}
		b.joined[rank] = m.joined
	}
	return b
}

// slot returns the pair's slot, or the free one where it would go.
func (b *bpe) slot(left, right int32) *pairSlot {
	hash := (uint64(left)<<32 | uint64(right)) * b.multiplier
	for i := int((hash ^ hash>>32) * b.multiplier >> b.shift); ; i = (i + 1) & (len(b.slots) - 1) {
		if s := &b.slots[i]; s.rank == noRank || (s.left == left && s.right == right) {
			return s
		}
	}
}

// merger applies a bpe, reusing its buffers.
type merger struct {
	*bpe
	spelling []byte
	links    []link
	queue    minHeap // rank, then position
}

// link is a token's neighbours, and the rank of its merge with the next one.
type link struct{ previous, next, rank int32 }

// appendIDs merges the pair of lowest rank, the leftmost among equals, until
// no pair has a rank.
func (m *merger) appendIDs(ids []int32, piece string) ([]int32, error) {
	if len(piece) > math.MaxInt32 {
		return nil, errLongRun(len(piece))
	}
	if m.pieces != nil {
		return m.appendCharacters(ids, piece)
	}
	if m.wholeTokens != nil {
		m.spelling = AppendSpelling(m.spelling[:0], piece)
		if id := m.wholeTokens.id(m.spelling); id != noToken {
			return append(ids, id), nil
		}
	}
	start := len(ids)
	for i := range len(piece) {
		id := m.byteIDs[piece[i]]
		if id == noToken {
			return nil, fmt.Errorf("the tokenizer has no token for the byte 0x%02x in %.20q: remove that byte from the text", piece[i], piece[max(0, i-10):])
		}
		ids = append(ids, id)
	}
	return ids[:start+m.merge(ids[start:])], nil
}

func errLongRun(size int) error {
	return fmt.Errorf("the text has an unbroken run of %d bytes: split it into runs of less than 2 GiB", size)
}

// merge works in place and returns how many ids remain.
func (m *merger) merge(ids []int32) int {
	if len(ids) <= maxScannedBytes {
		return m.mergeByScan(ids)
	}
	return m.mergeByHeap(ids)
}

func (m *merger) mergeByScan(ids []int32) int {
	var ranks [maxScannedBytes]int32
	n := len(ids)
	for i := range n - 1 {
		ranks[i] = m.slot(ids[i], ids[i+1]).rank
	}
	for ; n > 1; n-- {
		lowest := int64(math.MaxInt64)
		for i, rank := range ranks[:n-1] {
			lowest = min(lowest, int64(rank)<<8|int64(i))
		}
		at := int(lowest & 0xff)
		if ranks[at] == noRank {
			break
		}
		ids[at] = m.joined[ranks[at]]
		for i := at + 1; i < n-1; i++ {
			ids[i], ranks[i] = ids[i+1], ranks[i+1]
		}
		if at > 0 {
			ranks[at-1] = m.slot(ids[at-1], ids[at]).rank
		}
		if at < n-2 {
			ranks[at] = m.slot(ids[at], ids[at+1]).rank
		}
	}
	return n
}

// mergeByHeap is mergeByScan in O(n log n).
func (m *merger) mergeByHeap(ids []int32) int {
	n := int32(len(ids))
	m.links = slices.Grow(m.links[:0], len(ids))[:n]
	links := m.links
	rerank := func(i int32) {
		rank := int32(noRank)
		if next := links[i].next; next < n {
			rank = m.slot(ids[i], ids[next]).rank
		}
		if links[i].rank = rank; rank != noRank {
			m.queue.push(uint64(rank)<<32 | uint64(i))
		}
	}
	for i := range n {
		links[i] = link{previous: i - 1, next: i + 1}
		rerank(i)
	}
	for len(m.queue) > 0 {
		entry := m.queue.pop()
		rank, i := int32(entry>>32), int32(uint32(entry))
		if links[i].rank != rank {
			continue // one of the two has merged since
		}
		ids[i] = m.joined[rank]
		m.absorbNext(i)
		rerank(i)
		if previous := links[i].previous; previous >= 0 {
			rerank(previous)
		}
	}
	kept := 0
	for i := int32(0); i < n; i = links[i].next {
		ids[kept] = ids[i]
		kept++
	}
	return kept
}

func (m *merger) absorbNext(i int32) {
	absorbed := &m.links[m.links[i].next]
	m.links[i].next, absorbed.rank = absorbed.next, noRank
	if int(absorbed.next) < len(m.links) {
		m.links[absorbed.next].previous = i
	}
}
