package grammar

import "slices"

// Matcher is a point in a grammar's text. It is a small value that never changes, so a copy saves the point.
// Use only one that came from Start.
type Matcher struct {
	vocabulary *Vocabulary
	rest       *term
}

// Start is the point before any text of g.
func (v *Vocabulary) Start(g *Grammar) Matcher {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	c := v.cache
	c.trim()
	if t := c.grammar(g); t != nil {
		return Matcher{v, t}
	}
	return Matcher{v, c.nonEmpty(c.done)}
}

// Next is the point after a token, or m and false if the token is refused. An EOS is allowed when the text is
// complete, and finishes it. Next builds no mask.
func (m Matcher) Next(id int32) (Matcher, bool) {
	v := m.vocabulary
	if !v.contains(id) {
		return m, false
	}
	v.mutex.Lock()
	defer v.mutex.Unlock()
	c := v.cache
	var rest *term
	if v.ordinary[id>>5]>>(id&31)&1 != 0 {
		rest = m.rest
		for i, text := 0, v.tokens[id]; i < len(text) && rest != nil; i++ {
			rest = c.step(rest, text[i])
		}
	} else if c.memo(m.rest).complete && slices.Contains(v.eos, id) {
		return Matcher{v, c.done}, true
	}
	if named := c.deriveToken(m.rest, id); named != nil {
		rest = c.alt(rest, named)
		c.trim()
	}
	if rest == nil {
		return m, false
	}
	return Matcher{v, rest}, true
}

// Mask has bit id%32 of word id/32 set for each id that Next would take. It is shared, and must not be changed.
// It is all zeros only if the vocabulary cannot spell what must come next, and nil if it would take too long to make.
func (m Matcher) Mask() []uint32 {
	v := m.vocabulary
	v.mutex.Lock()
	defer v.mutex.Unlock()
	v.cache.trim()
	return v.cache.mask(m.rest)
}

// Finished reports whether the text is complete, and nothing but an EOS may follow.
func (m Matcher) Finished() bool {
	v := m.vocabulary
	v.mutex.Lock()
	defer v.mutex.Unlock()
	known := v.cache.memo(m.rest)
	return known.complete && known.first == byteSet{} && len(known.tokens) == 0
}
