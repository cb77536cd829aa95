// Package grammar says which tokens may come next in text that is held to a JSON Schema, or to a composition of
// schemas and fixed text.
//
// A Grammar is a graph of rules. What is left to match at any point is a term, and reading a byte takes the term's
// Brzozowski derivative. Terms are interned and remember their derivatives, so they are the states of an automaton
// that is built only where it is visited. No term is empty, which is why a mask never leads to a dead end.
package grammar

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"sync"
)

// Grammar is a set of texts. It is immutable, and safe for concurrent use.
type Grammar struct {
	// digest is the same for grammars that were made alike, so that they share their masks.
	digest [sha256.Size]byte
	// size estimates the bytes that the grammar keeps alive, its parts aside.
	size  int
	build func(c *cache) *term
}

func newGrammar(identity string, parts []*Grammar, build func(c *cache) *term) *Grammar {
	text := fmt.Appendf(nil, "%d %s", len(parts), identity)
	for _, part := range parts {
		text = append(text, part.digest[:]...)
	}
	return &Grammar{digest: sha256.Sum256(text), size: termBytes + len(text), build: build}
}

// FromSchema is the JSON values that satisfy a JSON Schema, after optional white space. Keys come in the schema's
// order. An error gives its place in the schema as a JSON pointer.
func FromSchema(schema []byte) (*Grammar, error) {
	root, size, err := compileSchema(schema)
	if err != nil {
		return nil, err
	}
	g := newGrammar("schema "+string(schema), nil, func(c *cache) *term {
		return c.cat(c.spaces(), c.value(root, maxDepth))
	})
	g.size += size
	return g, nil
}

// Size estimates the bytes that a schema's grammar holds.
func (g *Grammar) Size() int64 { return int64(g.size) }

// AnyObject is any JSON object.
func AnyObject() *Grammar { return anyObject() }

var anyObject = sync.OnceValue(func() *Grammar {
	g, err := FromSchema([]byte(`{"type":"object"}`))
	if err != nil {
		panic(err)
	}
	return g
})

// Literal is exactly text. A special token may stand for a part of it that it spells.
func Literal(text string) *Grammar {
	return newGrammar("literal "+text, nil, func(c *cache) *term { return c.call(&literal{text}, 0, 0) })
}

// Token is the one token with that id, special or not. It matches nothing in a vocabulary that lacks the id.
func Token(id int32) *Grammar {
	return newGrammar(fmt.Sprint("token ", id), nil, func(c *cache) *term {
		if !c.vocabulary.contains(id) {
			return nil
		}
		return c.token(id)
	})
}

// Sequence is each part in turn.
func Sequence(parts ...*Grammar) *Grammar {
	parts = slices.Clone(parts)
	return newGrammar("sequence", parts, func(c *cache) *term { return c.sequence(c.grammars(parts)...) })
}

// Choice is any one of the parts.
func Choice(parts ...*Grammar) *Grammar {
	parts = slices.Clone(parts)
	return newGrammar("choice", parts, func(c *cache) *term { return c.alt(c.grammars(parts)...) })
}

// Repeat is g from least to most times. A negative most sets no limit. It panics if there is no such count.
func Repeat(g *Grammar, least, most int) *Grammar {
	if least < 0 || most >= 0 && most < least {
		panic(fmt.Sprintf("grammar: no count is from %d to %d", least, most))
	}
	if most < 0 {
		most = unbounded
	}
	return newGrammar(fmt.Sprint("repeat ", least, most), []*Grammar{g}, func(c *cache) *term {
		body := c.grammar(g)
		switch {
		case body == nil && least > 0:
			return nil
		case body == nil:
			return c.done
		case c.memo(body).complete:
			return c.call(repeat{c.nonEmpty(body)}, 0, most)
		}
		return c.call(repeat{body}, least, most)
	})
}

// Until is any bytes up to and including the first marker. A special token may stand for a part of the marker that it spells.
func Until(marker string) *Grammar {
	return newGrammar("until "+marker, nil, func(c *cache) *term { return c.call(until{marker}, 0, 0) })
}

// Spaces is optional white space: up to 64 bytes, with at most two line feeds.
func Spaces() *Grammar { return newGrammar("spaces", nil, (*cache).spaces) }

// literal's state is how many bytes have been read.
type literal struct{ text string }

func (l *literal) expand(c *cache, read, _ int) *term {
	if read == len(l.text) {
		return c.done
	}
	options := []*term{c.cat(c.byte(l.text[read]), c.call(l, read+1, 0))}
	for id := range c.vocabulary.specialsStarting(l.text[read:]) {
		options = append(options, c.cat(c.token(id), c.call(l, read+len(c.vocabulary.tokens[id]), 0)))
	}
	return c.alt(options...)
}

// repeat's state is the least and the most times that are left. Its body never matches the empty text.
type repeat struct{ body *term }

func (r repeat) expand(c *cache, least, most int) *term {
	var again *term
	if most > 0 {
		again = c.cat(r.body, c.call(r, max(least-1, 0), oneLess(most)))
	}
	return c.alt(again, when(least == 0, c.done))
}

// until's state is how many of the marker's bytes end the text so far.
type until struct{ marker string }

func (u until) expand(c *cache, matched, _ int) *term {
	if matched == len(u.marker) {
		return c.done
	}
	var options []*term
	var advancing byteSet
	for start := matched; start >= 0; start-- {
		if !strings.HasSuffix(u.marker[:matched], u.marker[:start]) {
			continue
		}
		if b := u.marker[start]; !advancing.has(b) {
			advancing.add(b, b)
			options = append(options, c.cat(c.byte(b), c.call(u, start+1, 0)))
		}
		for id := range c.vocabulary.specialsStarting(u.marker[start:]) {
			if state, ok := u.after(matched, c.vocabulary.tokens[id]); ok {
				options = append(options, c.cat(c.token(id), c.call(u, state, 0)))
			}
		}
	}
	return c.alt(append(options, c.cat(c.bytes(advancing.not()), c.call(u, 0, 0)))...)
}

// after is the state that text leads to, unless the marker ends before text does.
func (u until) after(matched int, text string) (state int, ok bool) {
	text = u.marker[:matched] + text
	state = len(u.marker)
	for !strings.HasSuffix(text, u.marker[:state]) {
		state--
	}
	return state, !strings.Contains(text[:len(text)-1], u.marker)
}

func (u until) reach(c *cache, t *term) *reach { return c.walkReach(t, wholeTrie, nil) }

const (
	maxSpaces    = 64
	maxLineFeeds = 2
)

// spaces' state is how many more bytes and line feeds it may take.
type spaces struct{}

func (c *cache) spaces() *term { return c.call(spaces{}, maxSpaces, maxLineFeeds) }

func (s spaces) expand(c *cache, bytes, lineFeeds int) *term {
	if bytes == 0 {
		return c.done
	}
	return c.alt(c.done,
		c.cat(c.oneOf(" \t\r"), c.call(s, bytes-1, lineFeeds)),
		when(lineFeeds > 0, c.cat(c.byte('\n'), c.call(s, bytes-1, lineFeeds-1))))
}

func (s spaces) reach(c *cache, t *term) *reach { return c.walkReach(t, wholeTrie, nil) }
