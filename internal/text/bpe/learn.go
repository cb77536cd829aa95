package bpe

import (
	"cmp"
	"container/heap"
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
)

const (
	// Longer tokens would only memorise the corpus, and make the file grow with
	// the square of an unbroken run.
	maxLearnedTokenBytes = 256
	// maxDistinctBytes keeps positions and pairs within an int32.
	maxDistinctBytes = 512 << 20
	leastCollected   = 1 << 20 // bytes of distinct words that are worth a collection
	cancelInterval   = 1 << 16
	none             = -1
)

// learner holds every distinct pre-token as a linked list of tokens, and knows
// where each pair occurs, so a merge costs only as much as it changes.
type learner struct {
	nodes   []node
	pairs   []pair
	queue   pairQueue
	lengths []int // of each token, in bytes
	// The pairs that the newest token forms, by the token before or after it.
	// An entry counts only if it is at least firstNewPair.
	pairWithPrevious, pairWithNext []int32
	firstNewPair                   int32
}

type node struct {
	token, previous, next int32
	pair                  int32 // the one that starts here
	weight                int64 // how often the pre-token occurs
}

type pair struct {
	left, right int32
	count       int64
	// positions is ascending, and may list nodes where the pair no longer starts.
	positions []int32
}

// learnMerges merges the most frequent pair, of equals the one with the lowest
// ids, up to limit times.
func learnMerges(ctx context.Context, counts map[string]int64, limit int) ([]merge, error) {
	l, err := newLearner(ctx, counts, limit)
	if err != nil {
		return nil, err
	}
	var merges []merge
	for len(merges) < limit && len(l.queue) > 0 {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		// Counts only fall once queued, so a stale one is put right when it surfaces.
		best := l.queue[0]
		if count := l.pairs[best.pair].count; count != best.count && count > 0 {
			l.queue[0].count = count
			heap.Fix(&l.queue, 0)
		} else if heap.Pop(&l.queue); count > 0 {
			merges = append(merges, l.merge(best.pair))
		}
	}
	return merges, nil
}

// A word is a distinct pre-token, and how often it occurs.
type word struct {
	text  string
	count int64
}

// copyWords lets go of the documents, which the keys of counts keep in memory.
func copyWords(counts map[string]int64, size int) []word {
	words := make([]word, 0, len(counts))
	var texts strings.Builder
	texts.Grow(size)
	for piece, count := range counts {
		start := texts.Len()
		texts.WriteString(piece)
		words = append(words, word{texts.String()[start:], count})
	}
	return words
}

func newLearner(ctx context.Context, counts map[string]int64, limit int) (*learner, error) {
	size := 0
	for piece := range counts {
		size += len(piece)
	}
	if size > maxDistinctBytes {
		return nil, fmt.Errorf("the text has more than %d MiB of distinct words: train the tokenizer on a part of it", maxDistinctBytes>>20)
	}
	words := copyWords(counts, size)
	if size > leastCollected {
		runtime.GC() // or the documents would count towards the heap that the collector allows
	}
	l := &learner{
		nodes:            make([]node, 0, size),
		lengths:          slices.Repeat([]int{1}, 256),
		pairWithPrevious: slices.Repeat([]int32{none}, 256+limit),
		pairWithNext:     slices.Repeat([]int32{none}, 256+limit),
	}
	bytePairs := l.addBytePairs(words)
	for _, w := range words {
		for i := range len(w.text) {
			at := int32(len(l.nodes))
			if at%cancelInterval == 0 && ctx.Err() != nil {
				return nil, ctx.Err()
			}
			l.nodes = append(l.nodes, node{token: int32(w.text[i]), previous: none, next: none, pair: none, weight: w.count})
			if i > 0 {
				l.nodes[at].previous, l.nodes[at-1].next = at-1, at
				l.countPair(at-1, &bytePairs[int(w.text[i-1])<<8|int(w.text[i])])
			}
		}
	}
	l.queueNewPairs()
	return l, nil
}

// addBytePairs makes the first pairs with room for all their positions, as growing
// those would leave four times as much garbage. It returns their indexes, by their bytes.
func (l *learner) addBytePairs(words []word) []int32 {
	sizes, indexes := make([]int32, 256*256), make([]int32, 256*256)
	for _, w := range words {
		for i := 1; i < len(w.text); i++ {
			sizes[int(w.text[i-1])<<8|int(w.text[i])]++
		}
	}
	for both, size := range sizes {
		if size > 0 {
			indexes[both] = int32(len(l.pairs))
			l.pairs = append(l.pairs, pair{left: int32(both >> 8), right: int32(both & 0xff), positions: make([]int32, 0, size)})
		}
	}
	return indexes
}

// countPair counts the pair that starts at a node. Its index is, or is put, in *index.
func (l *learner) countPair(at int32, index *int32) {
	n := &l.nodes[at]
	if *index < l.firstNewPair {
		*index = int32(len(l.pairs))
		l.pairs = append(withRoom(l.pairs), pair{left: n.token, right: l.nodes[n.next].token})
	}
	n.pair = *index
	p := &l.pairs[n.pair]
	p.count += n.weight
	p.positions = append(p.positions, at)
}

// withRoom doubles a full slice. Append adds a quarter, which leaves more garbage.
func withRoom[T any](s []T) []T {
	if len(s) < cap(s) {
		return s
	}
	return append(make([]T, 0, 2*len(s)+1), s...)
}

func (l *learner) uncountPair(at int32) {
	n := &l.nodes[at]
	if n.pair == none {
		return
	}
	p := &l.pairs[n.pair]
	if p.count -= n.weight; p.count == 0 {
		p.positions = nil
	}
	n.pair = none
}

func (l *learner) queueNewPairs() {
	for ; int(l.firstNewPair) < len(l.pairs); l.firstNewPair++ {
		p := &l.pairs[l.firstNewPair]
		if p.count > 0 && l.lengths[p.left]+l.lengths[p.right] <= maxLearnedTokenBytes {
			heap.Push(&l.queue, queuedPair{p.count, p.left, p.right, l.firstNewPair})
		}
	}
}

// merge replaces a pair by a new token everywhere, from left to right.
func (l *learner) merge(index int32) merge {
	p, token := l.pairs[index], int32(len(l.lengths))
	l.lengths = append(l.lengths, l.lengths[p.left]+l.lengths[p.right])
	for _, at := range p.positions {
		n := &l.nodes[at]
		if n.pair != index {
			continue
		}
		l.uncountPair(at)
		l.uncountPair(n.next)
		n.token, n.next = token, l.nodes[n.next].next
		if n.previous != none {
			l.uncountPair(n.previous)
			l.countPair(n.previous, &l.pairWithPrevious[l.nodes[n.previous].token])
		}
		if n.next != none {
			l.nodes[n.next].previous = at
			l.countPair(at, &l.pairWithNext[l.nodes[n.next].token])
		}
	}
	l.queueNewPairs()
	return merge{p.left, p.right, token}
}

type queuedPair struct {
	count             int64
	left, right, pair int32
}

// pairQueue is a [heap.Interface] with the next pair to merge on top.
type pairQueue []queuedPair

func (q pairQueue) Len() int      { return len(q) }
func (q pairQueue) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q *pairQueue) Push(x any)   { *q = append(withRoom(*q), x.(queuedPair)) }

func (q pairQueue) Less(i, j int) bool {
	a, b := &q[i], &q[j]
	if a.count != b.count {
		return a.count > b.count
	}
	return cmp.Or(cmp.Compare(a.left, b.left), cmp.Compare(a.right, b.right)) < 0
}

func (q *pairQueue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}
