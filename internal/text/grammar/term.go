package grammar

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"math"
	"slices"
)

// unbounded is a count with no limit.
const unbounded = math.MaxInt32

func oneLess(count int) int {
	if count == unbounded {
		return count
	}
	return count - 1
}

type byteSet [4]uint64

func (s *byteSet) has(b byte) bool { return s[b>>6]>>(b&63)&1 != 0 }

func (s *byteSet) add(low, high byte) {
	for b := int(low); b <= int(high); b++ {
		s[b>>6] |= 1 << (b & 63)
	}
}

func (s byteSet) not() byteSet { return byteSet{^s[0], ^s[1], ^s[2], ^s[3]} }
func (s byteSet) or(o byteSet) byteSet {
	return byteSet{s[0] | o[0], s[1] | o[1], s[2] | o[2], s[3] | o[3]}
}
func (s byteSet) and(o byteSet) byteSet {
	return byteSet{s[0] & o[0], s[1] & o[1], s[2] & o[2], s[3] & o[3]}
}

// A rule is a family of terms, told apart by two numbers and written out only when they are reached. That is how
// recursion and counts cost nothing in advance. A rule is comparable. Its expansion is never nil, and never comes
// back to the same call without reading something.
type rule interface {
	expand(c *cache, a, b int) *term
}

type termKind uint8

const (
	doneTerm     termKind = iota // the empty text
	bytesTerm                    // one byte of a set
	tokenTerm                    // the token with id a
	catTerm                      // left, then right
	altTerm                      // any of options
	callTerm                     // rule's expansion at a and b
	nonEmptyTerm                 // left, less the empty text
)

// A term is a set of texts. Only nil is the empty set. All but memo is immutable.
type term struct {
	kind        termKind
	id          uint64
	left, right *term
	options     []*term
	set         *byteSet
	call
	memo *memo
}

type call struct {
	rule rule
	a, b int
}

// What the cache counts for each thing that it keeps, with its entry in a map.
const (
	termBytes  = 192
	memoBytes  = 208
	edgeBytes  = 80
	tableBytes = 512
)

// cache interns terms and keeps what is known of them. Forgetting it all is safe between any two derivatives:
// a term that a Matcher still holds means what it did, and is only no longer shared with its equals.
type cache struct {
	vocabulary  *Vocabulary
	used, limit int
	// work counts the steps towards the mask in hand, at roughly 10 ns each.
	work   int
	lastID uint64
	done   *term

	sets     map[byteSet]*term
	singles  [256]*term
	cats     map[[2]*term]*term
	alts     map[string]*term
	calls    map[call]*term
	roots    map[[sha256.Size]byte]*term
	masks    map[uint64][]uint32
	memoized []*term

	key []byte
}

func newCache(v *Vocabulary, limit int) *cache {
	c := &cache{vocabulary: v, limit: limit, done: &term{kind: doneTerm}}
	c.forget()
	return c
}

func (c *cache) forget() {
	for _, t := range c.memoized {
		t.memo = nil
	}
	*c = cache{
		vocabulary: c.vocabulary, limit: c.limit, work: c.work, lastID: c.lastID, done: c.done,
		sets: map[byteSet]*term{}, cats: map[[2]*term]*term{}, alts: map[string]*term{}, calls: map[call]*term{},
		roots: map[[sha256.Size]byte]*term{}, masks: map[uint64][]uint32{},
	}
}

func (c *cache) trim() {
	if c.used > c.limit {
		c.forget()
	}
}

func (c *cache) newTerm(t term) *term {
	c.lastID++
	c.work += 50
	c.used += termBytes + 16*len(t.options)
	t.id = c.lastID
	return &t
}

func (c *cache) grammar(g *Grammar) *term {
	t, ok := c.roots[g.digest]
	if !ok {
		t = g.build(c)
		c.roots[g.digest] = t
		c.used += g.size
	}
	return t
}

func (c *cache) grammars(parts []*Grammar) []*term {
	terms := make([]*term, len(parts))
	for i, part := range parts {
		terms[i] = c.grammar(part)
	}
	return terms
}

func (c *cache) bytes(set byteSet) *term {
	t := c.sets[set]
	if t == nil && set != (byteSet{}) {
		t = c.newTerm(term{kind: bytesTerm, set: new(set)})
		c.sets[set] = t
	}
	return t
}

func (c *cache) between(low, high byte) *term {
	var set byteSet
	set.add(low, high)
	return c.bytes(set)
}

func (c *cache) byte(b byte) *term {
	if c.singles[b] == nil {
		c.singles[b] = c.between(b, b)
	}
	return c.singles[b]
}

func (c *cache) oneOf(bytes string) *term {
	var set byteSet
	for _, b := range []byte(bytes) {
		set.add(b, b)
	}
	return c.bytes(set)
}

func (c *cache) text(text string) *term {
	t := c.done
	for i := len(text) - 1; i >= 0; i-- {
		t = c.cat(c.byte(text[i]), t)
	}
	return t
}

func (c *cache) token(id int32) *term { return c.leaf(tokenTerm, call{a: int(id)}) }

func (c *cache) call(r rule, a, b int) *term { return c.leaf(callTerm, call{r, a, b}) }

func (c *cache) leaf(kind termKind, key call) *term {
	t := c.calls[key]
	if t == nil {
		t = c.newTerm(term{kind: kind, call: key})
		c.calls[key] = t
	}
	return t
}

func (c *cache) nonEmpty(t *term) *term {
	key := [2]*term{t, nil}
	if c.cats[key] == nil {
		c.cats[key] = c.newTerm(term{kind: nonEmptyTerm, left: t})
	}
	return c.cats[key]
}

// cat nests to the right, so that the right side is a stack which a derivative does not copy.
func (c *cache) cat(left, right *term) *term {
	switch {
	case left == nil || right == nil:
		return nil
	case left == c.done:
		return right
	case right == c.done:
		return left
	}
	key := [2]*term{left, right}
	t := c.cats[key]
	if t == nil {
		if left.kind == catTerm {
			t = c.cat(left.left, c.cat(left.right, right))
			c.used += edgeBytes
		} else {
			t = c.newTerm(term{kind: catTerm, left: left, right: right})
		}
		c.cats[key] = t
	}
	return t
}

func (c *cache) sequence(parts ...*term) *term {
	t := c.done
	for _, part := range slices.Backward(parts) {
		t = c.cat(part, t)
	}
	return t
}

func (c *cache) alt(options ...*term) *term {
	flat := make([]*term, 0, 16)
	for _, option := range options {
		switch {
		case option == nil:
		case option.kind == altTerm:
			flat = append(flat, option.options...)
		default:
			flat = append(flat, option)
		}
	}
	c.work += 4 * len(flat)
	slices.SortFunc(flat, func(a, b *term) int { return cmp.Compare(a.id, b.id) })
	flat = slices.Compact(flat)
	switch len(flat) {
	case 0:
		return nil
	case 1:
		return flat[0]
	}
	c.key = c.key[:0]
	for _, option := range flat {
		c.key = binary.AppendUvarint(c.key, option.id)
	}
	t := c.alts[string(c.key)]
	if t == nil {
		t = c.newTerm(term{kind: altTerm, options: append([]*term(nil), flat...)})
		c.alts[string(c.key)] = t
	}
	return t
}

func (c *cache) optional(t *term) *term { return c.alt(t, c.done) }

func when(condition bool, t *term) *term {
	if !condition {
		return nil
	}
	return t
}
