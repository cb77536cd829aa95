package grammar

import (
	"encoding/binary"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// span is the code points from low to high.
type span struct{ low, high rune }

// class is one character of a JSON string, in any of its spellings. It holds sorted spans, packed so that equal
// classes are one rule. State 1 is after a backslash.
type class string

var anyCharacter = newClass(span{0, unicode.MaxRune})

func newClass(spans ...span) class {
	packed := make([]byte, 0, 64)
	for _, s := range spans {
		packed = binary.BigEndian.AppendUint64(packed, uint64(s.low)<<32|uint64(s.high))
	}
	return class(packed)
}

// within gives the parts of the class that lie from low to high.
func (k class) within(low, high rune) []span {
	var spans []span
	for ; k != ""; k = k[8:] {
		packed := binary.BigEndian.Uint64([]byte(k[:8]))
		if s := (span{max(rune(packed>>32), low), min(rune(uint32(packed)), high)}); s.low <= s.high {
			spans = append(spans, s)
		}
	}
	return spans
}

func (k class) has(r rune) bool { return k.within(r, r) != nil }

const (
	lastBeforeSurrogates = 0xd7ff
	firstAfterSurrogates = 0xe000
	firstAstral          = 0x10000
)

func (k class) expand(c *cache, escaped, _ int) *term {
	if escaped == 1 {
		return k.escapes(c)
	}
	var ascii byteSet
	for _, s := range slices.Concat(k.within(' ', '"'-1), k.within('"'+1, '\\'-1), k.within('\\'+1, unicode.MaxASCII)) {
		ascii.add(byte(s.low), byte(s.high))
	}
	options := []*term{c.bytes(ascii), c.cat(c.byte('\\'), c.call(k, 1, 0))}
	if wide := k.within(utf8.RuneSelf, unicode.MaxRune); wide != nil {
		options = append(options, c.call(multibyte(newClass(wide...)), 0, 0))
	}
	return c.alt(options...)
}

// multibyte is a class beyond ASCII, in UTF-8. Many classes differ only in ASCII, and share this.
type multibyte class

func (k multibyte) expand(c *cache, _, _ int) *term {
	var options []*term
	for _, form := range []struct {
		span
		length int
		lead   byte
	}{
		{span{0x80, 0x7ff}, 2, 0xc0},
		{span{0x800, lastBeforeSurrogates}, 3, 0xe0},
		{span{firstAfterSurrogates, firstAstral - 1}, 3, 0xe0},
		{span{firstAstral, unicode.MaxRune}, 4, 0xf0},
	} {
		for _, s := range class(k).within(form.low, form.high) {
			options = append(options, c.digits(s, form.length, 6, func(left int, d span) *term {
				mark := byte(0x80)
				if left == form.length {
					mark = form.lead
				}
				return c.between(mark|byte(d.low), mark|byte(d.high))
			}))
		}
	}
	return c.alt(options...)
}

func (k class) escapes(c *cache) *term {
	var letters byteSet
	for i, r := range "\"\\/\b\f\n\r\t" {
		if letter := `"\/bfnrt`[i]; k.has(r) {
			letters.add(letter, letter)
		}
	}
	return c.alt(c.bytes(letters), c.cat(c.byte('u'), c.call(hexadecimal(k), 0, 0)))
}

// hexadecimal is a class after `\u`. A surrogate comes only as half of a pair.
type hexadecimal class

func (k hexadecimal) expand(c *cache, _, _ int) *term {
	unit := func(s span) *term {
		return c.digits(s, 4, 4, func(_ int, d span) *term {
			var set byteSet
			for n := d.low; n <= d.high; n++ {
				lower, upper := "0123456789abcdef"[n], "0123456789ABCDEF"[n]
				set.add(lower, lower)
				set.add(upper, upper)
			}
			return c.bytes(set)
		})
	}
	var options []*term
	for _, s := range append(class(k).within(0, lastBeforeSurrogates), class(k).within(firstAfterSurrogates, firstAstral-1)...) {
		options = append(options, unit(s))
	}
	for _, s := range class(k).within(firstAstral, unicode.MaxRune) {
		options = append(options, c.digits(span{s.low - firstAstral, s.high - firstAstral}, 2, 10, func(left int, d span) *term {
			if left == 2 {
				return unit(span{0xd800 + d.low, 0xd800 + d.high})
			}
			return c.cat(c.text(`\u`), unit(span{0xdc00 + d.low, 0xdc00 + d.high}))
		}))
	}
	return c.alt(options...)
}

// digits is the numbers of s, written as count digits of so many bits. spell is told how many digits are left.
func (c *cache) digits(s span, count, bits int, spell func(left int, digit span) *term) *term {
	if count == 0 {
		return c.done
	}
	shift := bits * (count - 1)
	full := rune(1)<<shift - 1
	part := func(first, rest span) *term {
		if first.low > first.high {
			return nil
		}
		return c.cat(spell(count, first), c.digits(rest, count-1, bits, spell))
	}
	first, rest := span{s.low >> shift, s.high >> shift}, span{s.low & full, s.high & full}
	if first.low == first.high {
		return part(first, rest)
	}
	var lowest, highest *term
	if rest.low != 0 {
		lowest = part(span{first.low, first.low}, span{rest.low, full})
		first.low++
	}
	if rest.high != full {
		highest = part(span{first.high, first.high}, span{0, rest.high})
		first.high--
	}
	return c.alt(lowest, part(first, span{0, full}), highest)
}

// The rules below start after a string's opening quote, and take its closing one.

// fixedString is a key or a constant. Its state is how many bytes of the text have been read.
type fixedString struct{ text string }

func (f *fixedString) expand(c *cache, read, _ int) *term {
	if read == len(f.text) {
		return c.byte('"')
	}
	r, size := utf8.DecodeRuneInString(f.text[read:])
	rest := c.call(f, read+size, 0)
	// No writer of JSON escapes these, and a model that is refused another word should not be led to.
	if r < utf8.RuneSelf && (unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune(" _-.", r)) {
		return c.cat(c.byte(byte(r)), rest)
	}
	return c.cat(c.call(newClass(span{r, r}), 0, 0), rest)
}

// freeString's state is the least and the most characters that are left.
type freeString struct{}

func (f freeString) expand(c *cache, least, most int) *term {
	var more *term
	if most > 0 {
		more = c.cat(c.call(anyCharacter, 0, 0), c.call(f, max(least-1, 0), oneLess(most)))
	}
	return c.alt(more, when(least == 0, c.byte('"')))
}

func (f freeString) reach(c *cache, t *term) *reach {
	// No token can tell a far limit from a farther one.
	if longest := c.vocabulary.longest; t.b > longest {
		if alike := (call{f, min(t.a, longest), unbounded}); alike != t.call {
			return c.reach(c.leaf(callTerm, alike))
		}
	}
	return c.plainReach(t, t.b)
}

// plainReach is the reach of a string that takes any text of up to most more characters, and no longer one.
func (c *cache) plainReach(t *term, most int) *reach {
	plain := c.vocabulary.plain
	return c.walkReach(t, quotingTrie, plain[min(most, len(plain)-1)])
}

// otherKey is any string but some sorted keys. Its state is the first key that starts with the text so far, and
// that text's length.
type otherKey struct{ keys []string }

func (o *otherKey) expand(c *cache, first, read int) *term {
	prefix := o.keys[first][:read]
	options := []*term{when(o.keys[first] != prefix, c.byte('"'))}
	var others []span
	next := rune(0)
	skipTo := func(r rune) {
		if next < r {
			others = append(others, span{next, r - 1})
		}
		next = r + 1
	}
	for i := first; i < len(o.keys) && strings.HasPrefix(o.keys[i], prefix); i++ {
		if r, size := utf8.DecodeRuneInString(o.keys[i][read:]); size > 0 && r >= next {
			skipTo(r)
			options = append(options, c.cat(c.call(newClass(span{r, r}), 0, 0), c.call(o, i, read+size)))
		}
	}
	skipTo(unicode.MaxRune + 1)
	return c.alt(append(options, c.cat(c.call(newClass(others...), 0, 0), c.call(freeString{}, 0, unbounded)))...)
}

func (o *otherKey) reach(c *cache, t *term) *reach { return c.plainReach(t, unbounded) }

// patternString is a string that an automaton is reading. Its state is the least and the most characters that are left.
type patternString struct {
	automaton *automaton
	state     int
}

func (c *cache) patternString(a *automaton, state, least, most int) *term {
	switch {
	case !a.canEnd(state, least, most):
		return nil
	case a.states[state].acceptsAll:
		return c.call(freeString{}, least, most)
	}
	return c.call(patternString{a, state}, least, most)
}

func (p patternString) expand(c *cache, least, most int) *term {
	s := &p.automaton.states[p.state]
	options := []*term{when(s.accepts && least == 0, c.byte('"'))}
	for _, m := range s.moves {
		options = append(options, c.cat(c.call(m.on, 0, 0), c.patternString(p.automaton, m.to, max(least-1, 0), oneLess(most))))
	}
	return c.alt(options...)
}

func (p patternString) reach(c *cache, t *term) *reach {
	switch {
	case t.b != unbounded && t.b > t.a+c.vocabulary.longest+len(p.automaton.states):
		return c.reach(c.call(p, t.a, unbounded))
	case t.b == unbounded && p.automaton.states[p.state].neverFails:
		return c.plainReach(t, unbounded)
	}
	return c.walkReach(t, wholeTrie, nil)
}
