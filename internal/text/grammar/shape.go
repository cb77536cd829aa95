package grammar

// maxDepth is how deeply arrays and objects may nest, in a schema's text and in the output.
const maxDepth = 100

type shapeKind uint8

const (
	unionShape shapeKind = iota // with no options, it has no value
	nullShape
	booleanShape
	numberShape
	stringShape
	arrayShape
	objectShape
)

// shape is a compiled schema: a union, or values of one type. Shapes may form cycles through arrays and objects.
type shape struct {
	kind shapeKind
	// source is where in the schema it comes from, if anywhere.
	source *value
	// depth is the least nesting of its values. It is above maxDepth if there are none.
	depth   int
	options []*shape

	// constant is the one value of a shape that is neither an array nor an object, if it has only one.
	constant *value
	fixed    fixedString
	// numbers is nil for any number.
	numbers *numberRange
	// least and most count a string's characters or an array's items.
	least, most int
	automaton   *automaton

	prefix     []*shape
	properties []property
	// rest is for the items after prefix, or the values of keys that are not among the properties.
	rest *shape
	// Those keys are any of names if it is set, and otherwise any of others.
	names  *shape
	others otherKey
	// declaredOnly writes no other keys, though the schema allows them.
	declaredOnly bool
}

type property struct {
	key      fixedString
	shape    *shape
	required bool
}

// value is the values of s that nest at most depth deep.
func (c *cache) value(s *shape, depth int) *term {
	if s.depth > depth {
		return nil
	}
	return c.call(s, depth, 0)
}

func (s *shape) expand(c *cache, depth, _ int) *term {
	switch s.kind {
	case nullShape:
		return c.text("null")
	case booleanShape:
		if s.constant != nil {
			return c.text(s.constant.text)
		}
		return c.alt(c.text("true"), c.text("false"))
	case numberShape:
		return s.number(c)
	case stringShape:
		return c.cat(c.byte('"'), s.characters(c))
	case arrayShape:
		return c.sequence(c.byte('['), c.spaces(), c.alt(when(s.least == 0, c.byte(']')), items{s}.next(c, 0, depth-1)))
	case objectShape:
		return c.sequence(c.byte('{'), c.spaces(), c.alt(members{s}.end(c, 0), members{s}.next(c, 0, depth-1)))
	default:
		options := make([]*term, len(s.options))
		for i, option := range s.options {
			options[i] = c.value(option, depth)
		}
		return c.alt(options...)
	}
}

func (s *shape) number(c *cache) *term {
	switch {
	case s.constant != nil:
		places, _ := s.constant.number.FloatPrec()
		return c.alt(c.text(s.constant.text), c.text(s.constant.number.FloatString(places)))
	case s.numbers != nil:
		return s.numbers.term(c)
	}
	return c.call(anyNumber{}, 0, 0)
}

func (s *shape) characters(c *cache) *term {
	switch {
	case s.constant != nil:
		return c.call(&s.fixed, 0, 0)
	case s.automaton != nil:
		return c.patternString(s.automaton, 0, s.least, s.most)
	}
	return c.call(freeString{}, s.least, s.most)
}

func (s *shape) item(i int) *shape {
	if i < len(s.prefix) {
		return s.prefix[i]
	}
	return s.rest
}

// items is what follows an item of an array. Its state is how many there have been, and the depth left for them.
type items struct{ *shape }

func (a items) expand(c *cache, count, depth int) *term {
	return c.alt(when(count >= a.least, c.byte(']')), c.sequence(c.byte(','), c.spaces(), a.next(c, count, depth)))
}

func (a items) next(c *cache, count, depth int) *term {
	if count >= a.most {
		return nil
	}
	after := count + 1
	if a.most == unbounded {
		after = min(after, max(a.least, len(a.prefix)))
	}
	return c.sequence(c.value(a.item(count), depth), c.spaces(), c.call(a, after, depth))
}

// members is what follows a value in an object. Its state is how many properties are behind, and the depth left for values.
type members struct{ *shape }

func (o members) expand(c *cache, behind, depth int) *term {
	return c.alt(o.end(c, behind), c.sequence(c.byte(','), c.spaces(), o.next(c, behind, depth)))
}

func (o members) end(c *cache, behind int) *term {
	for _, p := range o.properties[behind:] {
		if p.required {
			return nil
		}
	}
	return c.byte('}')
}

func (o members) next(c *cache, behind, depth int) *term {
	var options []*term
	add := func(key *term, s *shape, behind int) {
		if s.depth <= depth {
			options = append(options, c.cat(key, c.call(member{o, s}, behind, depth)))
		}
	}
	quote := c.byte('"')
	for i := behind; i < len(o.properties); i++ {
		p := &o.properties[i]
		add(c.cat(quote, c.call(&p.key, 0, 0)), p.shape, i+1)
		if p.required {
			return c.alt(options...)
		}
	}
	switch {
	case o.declaredOnly:
	case o.names != nil:
		add(c.value(o.names, 0), o.rest, len(o.properties))
	case len(o.others.keys) > 0:
		add(c.cat(quote, c.call(&o.others, 0, 0)), o.rest, len(o.properties))
	default:
		add(c.cat(quote, c.call(freeString{}, 0, unbounded)), o.rest, 0)
	}
	return c.alt(options...)
}

// member is what follows a key. Its state is that of the members after it.
type member struct {
	object members
	value  *shape
}

func (m member) expand(c *cache, behind, depth int) *term {
	gap := c.spaces()
	return c.sequence(gap, c.byte(':'), gap, c.value(m.value, depth), gap, c.call(m.object, behind, depth))
}
