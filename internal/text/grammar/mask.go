package grammar

import (
	"hash/maphash"
	"slices"
	"unsafe"
)

// mostWork bounds the time of one mask, for which other sequences wait.
const mostWork = 8 << 20

// A broadRule lets many tokens through, as strings and white space do. Which ones does not depend on what follows
// the rule, unless they run past its end, so that work is shared by every place where the rule is used.
type broadRule interface {
	rule
	reach(c *cache, t *term) *reach
}

// reach is how far the vocabulary gets into a term.
type reach struct {
	// inside has the tokens that the term takes whole.
	inside []uint32
	// exits are the trie's nodes at which the term may end, and longer tokens go on.
	exits []int32
}

// branch is a part of a term: a call of a broadRule and what follows it or, with no head, all that starts otherwise.
type branch struct{ head, rest *term }

// split gives branches that together match the same texts as t, the empty one aside.
func (c *cache) split(t *term) []branch {
	m := c.memo(t)
	if m.branches != nil || m.first == (byteSet{}) {
		return m.branches
	}
	var branches []branch
	_, isHead := t.rule.(broadRule)
	switch {
	case !m.broad && m.complete:
		branches = []branch{{nil, c.nonEmpty(t)}}
	case !m.broad:
		branches = []branch{{nil, t}}
	case isHead:
		branches = []branch{{t, c.done}}
	case t.kind == callTerm:
		branches = c.split(m.expansion)
	case t.kind == nonEmptyTerm:
		branches = c.split(t.left)
	case t.kind == catTerm:
		for _, b := range c.split(t.left) {
			branches = append(branches, branch{b.head, c.cat(b.rest, t.right)})
		}
		if c.memo(t.left).complete {
			branches = c.joinHeads(append(branches, c.split(t.right)...))
		}
	default:
		for _, option := range t.options {
			branches = append(branches, c.split(option)...)
		}
		branches = c.joinHeads(branches)
	}
	m.branches = branches
	c.used += 16 * cap(branches)
	return branches
}

func (c *cache) joinHeads(branches []branch) []branch {
	var joined []branch
	rests := map[*term][]*term{}
	for _, b := range branches {
		if rests[b.head] == nil {
			joined = append(joined, b)
		}
		rests[b.head] = append(rests[b.head], b.rest)
	}
	for i := range joined {
		joined[i].rest = c.alt(rests[joined[i].head]...)
	}
	return joined
}

func (c *cache) mask(t *term) []uint32 {
	m := c.memo(t)
	if m.mask != nil {
		return m.mask
	}
	v := c.vocabulary
	w := walker{cache: c, mask: v.scratchMask}
	clear(w.mask)
	c.work = 0
	for _, b := range c.split(t) {
		if b.head == nil {
			w.walk(wholeTrie, b.rest)
			continue
		}
		if c.work > mostWork {
			break
		}
		r := c.reach(b.head)
		for i, word := range r.inside[:len(w.mask)] {
			w.mask[i] |= word
		}
		for _, exit := range r.exits {
			w.walk(exit, b.rest)
		}
	}
	if c.work > mostWork {
		return nil
	}
	for _, id := range m.tokens {
		allow(w.mask, id)
	}
	if m.complete {
		for _, id := range v.eos {
			allow(w.mask, id)
		}
	}
	mask := c.keepMask(w.mask)
	c.memo(t).mask = mask
	return mask
}

func (c *cache) reach(head *term) *reach {
	if r := c.memo(head).reach; r != nil {
		return r
	}
	r := head.rule.(broadRule).reach(c, head)
	if c.work <= mostWork { // or else the walk was cut short
		c.memo(head).reach = r
	}
	return r
}

// walkReach adds the tokens under a root of the trie to those known to be inside t.
func (c *cache) walkReach(t *term, root int32, known []uint32) *reach {
	w := walker{cache: c, mask: c.vocabulary.scratchReach, wantsExits: true}
	clear(w.mask[copy(w.mask, known):])
	w.walk(root, t)
	c.used += edgeBytes + 4*cap(w.exits)
	return &reach{inside: c.keepMask(w.mask), exits: w.exits}
}

var maskSeed = maphash.MakeSeed()

// keepMask gives a lasting copy of mask. Most states have the same mask as some other, and share it.
func (c *cache) keepMask(mask []uint32) []uint32 {
	hash := maphash.String(maskSeed, asString(mask))
	kept, ok := c.masks[hash]
	if !ok || asString(kept) != asString(mask) {
		kept = slices.Clone(mask)
		c.masks[hash] = kept
		c.used += edgeBytes + 4*cap(kept)
	}
	return kept
}

func asString(mask []uint32) string {
	return unsafe.String((*byte)(unsafe.Pointer(unsafe.SliceData(mask))), 4*len(mask))
}

func allow(mask []uint32, id int32) { mask[id>>5] |= 1 << (id & 31) }

type walker struct {
	*cache
	mask       []uint32
	wantsExits bool
	exits      []int32
}

// walk allows the tokens below parent whose remaining bytes start a text of t.
func (w *walker) walk(parent int32, t *term) {
	v, m := w.vocabulary, w.memo(t)
	first := v.trie[parent].firstChild
	children := v.trie[first : first+int32(v.trie[parent].children)]
	if w.work += len(children); w.work > mostWork {
		return
	}
	for i := range children {
		child := &children[i]
		if !m.first.has(child.label) {
			continue
		}
		var next *term
		if m.table != nil && m.table[child.label] != 0 {
			next = m.edges[m.table[child.label]-1].to
		} else {
			next = w.step(t, child.label)
		}
		if child.token >= 0 {
			allow(w.mask, child.token)
			if child.hasTwins {
				for _, id := range v.twins[child.token] {
					allow(w.mask, id)
				}
			}
		}
		if child.children > 0 {
			if w.wantsExits && w.memo(next).complete {
				w.exits = append(w.exits, first+int32(i))
			}
			w.walk(first+int32(i), next)
		}
	}
}
