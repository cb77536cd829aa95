package grammar

import (
	"math/bits"
	"slices"
)

// memo is what has been worked out about a term.
type memo struct {
	// first and tokens are the bytes and the ids that the term may start with.
	first  byteSet
	tokens []int32
	// complete is whether it matches the empty text.
	complete bool
	// broad is whether it may start with a call of a broadRule.
	broad     bool
	expansion *term
	edges     []edge
	// table holds one more than the index of each byte's edge, for a term that has been a state of the automaton.
	table    *[256]uint16
	branches []branch
	reach    *reach
	mask     []uint32
}

// edge is a derivative, and bytes that all lead to it.
type edge struct {
	on byteSet
	to *term
}

func (c *cache) memo(t *term) *memo {
	if t.memo == nil {
		c.examine(t)
	}
	return t.memo
}

func (c *cache) examine(t *term) {
	m := &memo{}
	include := func(part *term) (complete bool) {
		p := c.memo(part)
		m.first, m.broad = m.first.or(p.first), m.broad || p.broad
		for _, id := range p.tokens {
			if !slices.Contains(m.tokens, id) {
				m.tokens = append(m.tokens, id)
			}
		}
		return p.complete
	}
	switch t.kind {
	case doneTerm:
		m.complete = true
	case bytesTerm:
		m.first = *t.set
	case tokenTerm:
		m.tokens = []int32{int32(t.a)}
	case catTerm:
		m.complete = include(t.left) && include(t.right)
	case altTerm:
		for _, option := range t.options {
			m.complete = include(option) || m.complete
		}
	case callTerm:
		_, m.broad = t.rule.(broadRule)
		m.expansion = t.rule.expand(c, t.a, t.b)
		m.complete = include(m.expansion)
	case nonEmptyTerm:
		include(t.left)
	}
	t.memo = m
	c.memoized = append(c.memoized, t)
	c.used += memoBytes + 8*len(m.tokens)
}

// derive gives what is left of t after b. Alternatives share their parts and each part is derived once, so an
// ambiguous schema costs at most its size for each open bracket.
func (c *cache) derive(t *term, b byte) edge {
	m := c.memo(t)
	c.work += 2
	switch {
	case !m.first.has(b):
		return edge{on: m.first.not()}
	case t.kind == bytesTerm:
		return edge{m.first, c.done}
	case t.kind == callTerm:
		return c.derive(m.expansion, b)
	case t.kind == nonEmptyTerm:
		return c.derive(t.left, b)
	}
	for i := range m.edges {
		if m.edges[i].on.has(b) {
			return m.edges[i]
		}
	}
	var e edge
	if t.kind == catTerm {
		e = c.derive(t.left, b)
		e.to = c.cat(e.to, t.right)
		if c.memo(t.left).complete {
			skipped := c.derive(t.right, b)
			e = edge{e.on.and(skipped.on), c.alt(e.to, skipped.to)}
		}
	} else {
		e.on = m.first
		options := make([]*term, 0, 16)
		for _, option := range t.options {
			d := c.derive(option, b)
			e.on = e.on.and(d.on)
			if d.to != nil {
				options = append(options, d.to)
			}
		}
		e.to = c.alt(options...)
	}
	m.edges = append(m.edges, e)
	c.used += edgeBytes
	return e
}

// step is derive through the term's table.
func (c *cache) step(t *term, b byte) *term {
	if m := t.memo; m != nil && m.table != nil && m.table[b] != 0 {
		return m.edges[m.table[b]-1].to
	}
	c.trim()
	e := c.derive(t, b)
	if e.to == nil {
		return nil
	}
	m := t.memo
	index := slices.Index(m.edges, e)
	if index < 0 {
		index, m.edges = len(m.edges), append(m.edges, e)
		c.used += edgeBytes
	}
	if m.table == nil {
		m.table = new([256]uint16)
		c.used += tableBytes
	}
	for i, word := range e.on {
		for ; word != 0; word &= word - 1 {
			m.table[i*64+bits.TrailingZeros64(word)] = uint16(index + 1)
		}
	}
	return e.to
}

// deriveToken gives what is left of t after a token that it names by id.
func (c *cache) deriveToken(t *term, id int32) *term {
	m := c.memo(t)
	if !slices.Contains(m.tokens, id) {
		return nil
	}
	switch t.kind {
	case catTerm:
		rest := c.cat(c.deriveToken(t.left, id), t.right)
		if c.memo(t.left).complete {
			return c.alt(rest, c.deriveToken(t.right, id))
		}
		return rest
	case altTerm:
		options := make([]*term, 0, 16)
		for _, option := range t.options {
			options = append(options, c.deriveToken(option, id))
		}
		return c.alt(options...)
	case callTerm:
		return c.deriveToken(m.expansion, id)
	case nonEmptyTerm:
		return c.deriveToken(t.left, id)
	default:
		return c.done
	}
}
