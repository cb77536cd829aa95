package grammar

import (
	"cmp"
	"encoding/binary"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"
)

// Compiling is held to maxWork, in units of roughly ten nanoseconds, so that a hostile schema is refused at once.
const (
	maxWork   = 20_000_000
	shapeWork = 400
	checkWork = 100
	// maxPatterns bounds a schema's different patterns, since a mask may walk the trie once for each.
	maxPatterns = 128
)

// compiler turns schemas into shapes. After its first error it does as little as it can, and the results mean nothing.
type compiler struct {
	root    *value
	dialect dialect
	err     error
	work    int
	// size estimates the bytes that the shapes keep alive.
	size int

	schemas  []*schema
	bySource map[*value]*schema
	shapes   []*shape
	// byParts has the shape of each conjunction of schemas.
	byParts  map[string]*shape
	automata map[string]*automaton
	// exclusive are the unions whose options must prove disjoint.
	exclusive  []*shape
	onlyString *schema
}

func compileSchema(text []byte) (root *shape, size int, err error) {
	c := &compiler{bySource: map[*value]*schema{}, byParts: map[string]*shape{}, automata: map[string]*automaton{}}
	if c.root, err = readDocument(text); err != nil {
		return nil, 0, err
	}
	if c.dialect, err = dialectOf(c.root); err != nil {
		return nil, 0, err
	}
	if c.check(c.root); c.err != nil {
		return nil, 0, c.err
	}
	c.size = 4 * c.work // A value takes about four bytes for each unit that checking it does.
	top := c.read(c.root)
	if !top.constrains && top.also == nil {
		c.refuseImpostor()
	}
	c.onlyString = c.newConstraint(c.root, 1<<stringShape)
	c.refuseLoops()
	root = c.compile(top)
	c.measureDepths()
	for _, union := range c.exclusive {
		c.refuseOverlap(union)
	}
	if c.err == nil && root.depth > maxDepth {
		c.fail(blame(root).errorf("is satisfied by no value, or by none within the limits on nesting and digits"))
	}
	return root, c.size, c.err
}

// refuseImpostor finds an example of the output, or a wrapper around a schema, either of which would allow any value.
func (c *compiler) refuseImpostor() {
	harmless := []string{
		"title", "description", "default", "examples", "definitions", "id", "deprecated", "readOnly", "writeOnly",
		"uniqueItems", "minProperties", "additionalItems", "then", "else",
	}
	for _, v := range c.root.children {
		if !strings.HasPrefix(v.name, "$") && !slices.Contains(harmless, v.name) {
			c.fail(v.errorf(`is no keyword, and nothing else constrains the output; give the schema itself, as in {"type": "object", "properties": {...}}`))
		}
	}
}

func (c *compiler) fail(err error) {
	if c.err == nil {
		c.err = err
	}
}

// spend reports whether to go on.
func (c *compiler) spend(at *value, work int) bool {
	if c.work += work; c.work > maxWork && c.err == nil {
		c.err = at.errorf("is too complex; use fewer alternatives or simpler patterns")
	}
	return c.err == nil
}

func (c *compiler) newShape(kind shapeKind, source *value) *shape {
	s := &shape{kind: kind, source: source, depth: maxDepth + 1}
	c.shapes = append(c.shapes, s)
	c.size += 320
	c.spend(source, shapeWork)
	return s
}

// flatten lists the schemas that constrain, among the given ones and all that they bring in.
func (c *compiler) flatten(schemas []*schema) []*schema {
	var parts []*schema
	seen := map[*schema]bool{}
	var add func(s *schema)
	add = func(s *schema) {
		if s == nil || !c.spend(s.source, 4) || seen[s] {
			return
		}
		seen[s] = true
		if s.constrains {
			parts = append(parts, s)
		}
		for _, next := range s.also {
			add(next)
		}
	}
	for _, s := range schemas {
		add(s)
	}
	return parts
}

// compile gives the union of the values that satisfy all the schemas. A nil one takes any value.
func (c *compiler) compile(schemas ...*schema) *shape { return c.conjunction(c.flatten(schemas)) }

func (c *compiler) conjunction(parts []*schema) *shape {
	var key []byte
	var source *value
	types := allTypes
	for _, part := range parts {
		key, source, types = binary.AppendUvarint(key, uint64(part.id)), part.source, types&part.types
	}
	if known := c.byParts[string(key)]; known != nil {
		return known
	}
	union := c.newShape(unionShape, source)
	c.byParts[string(key)] = union
	if !c.spend(source, 4*len(parts)) || types == 0 {
		return union
	}
	if i := slices.IndexFunc(parts, func(s *schema) bool { return s.choices != nil }); i >= 0 {
		union.source = parts[i].source
		for _, choice := range parts[i].choices {
			if c.spend(source, len(parts)) {
				union.options = append(union.options, c.conjunction(slices.Concat(parts[:i], c.flatten([]*schema{choice}), parts[i+1:])))
			}
		}
		if parts[i].exclusive {
			c.exclusive = append(c.exclusive, union)
		}
		return union
	}
	for kind := nullShape; kind <= objectShape; kind++ {
		if types&(1<<kind) == 0 && (kind != numberShape || types&fractions == 0) {
			continue
		}
		s := c.newShape(kind, source)
		union.options = append(union.options, s)
		switch kind {
		case arrayShape:
			c.fillArray(s, parts)
		case objectShape:
			c.fillObject(s, parts)
		default:
			if c.fillScalar(s, parts, types&fractions == 0) {
				s.depth = 0
			}
		}
	}
	return union
}

// fillScalar reports whether s has any value.
func (c *compiler) fillScalar(s *shape, parts []*schema, isInteger bool) bool {
	var lower, upper []bound
	var patterns []pattern
	s.most = unbounded
	for _, part := range parts {
		if part.constant != nil {
			if s.constant != nil && !sameScalar(s.constant, part.constant) {
				return false
			}
			s.constant = part.constant
		}
		lower, upper, patterns = append(lower, part.lower...), append(upper, part.upper...), append(patterns, part.patterns...)
		s.least, s.most = max(s.least, part.minLength), min(s.most, part.maxLength)
	}
	switch {
	case s.kind == numberShape && !c.spend(s.source, shapeWork*(len(lower)+len(upper))):
		return false
	case s.kind == numberShape && s.constant != nil:
		return !slices.ContainsFunc(lower, func(b bound) bool { return !b.admits(s.constant.number, 1) }) &&
			!slices.ContainsFunc(upper, func(b bound) bool { return !b.admits(s.constant.number, -1) })
	case s.kind == numberShape && (isInteger || lower != nil || upper != nil):
		s.numbers = new(newNumberRange(lower, upper, isInteger))
		return *s.numbers != numberRange{}
	case s.kind != stringShape:
		return true
	}
	if patterns != nil {
		if s.automaton = c.automaton(patterns); c.err != nil {
			return false
		}
	}
	if s.constant != nil {
		s.fixed.text = s.constant.text
		return c.takes(s, s.fixed.text)
	}
	if s.automaton != nil && s.least <= s.most {
		return c.measureEndings(s.automaton, s.least, s.source) && s.automaton.canEnd(0, s.least, s.most)
	}
	return s.least <= s.most
}

func sameScalar(a, b *value) bool {
	if a.kind == numberShape {
		return a.number.Cmp(b.number) == 0
	}
	return a.text == b.text
}

// takes reports whether text is a value of a string's shape.
func (c *compiler) takes(s *shape, text string) bool {
	if s.constant != nil && s.constant.text != text || !c.spend(s.source, 1+len(text)) {
		return false
	}
	length := utf8.RuneCountInString(text)
	return s.least <= length && length <= s.most && (s.automaton == nil || c.accepts(s.automaton, text, s.source))
}

func (c *compiler) fillArray(s *shape, parts []*schema) {
	length := 0
	s.most = unbounded
	for _, part := range parts {
		s.least, s.most, length = max(s.least, part.minItems), min(s.most, part.maxItems), max(length, len(part.prefix))
	}
	for i := 0; i <= length; i++ {
		var schemas []*schema
		for _, part := range parts {
			if i < len(part.prefix) {
				schemas = append(schemas, part.prefix[i])
			} else {
				schemas = append(schemas, part.items)
			}
		}
		if s.rest = c.compile(schemas...); !c.spend(s.source, 10+len(parts)) {
			return
		}
		if i < length {
			s.prefix = append(s.prefix, s.rest)
			c.size += 16
		}
	}
}

func (c *compiler) fillObject(s *shape, parts []*schema) {
	var keys []string
	var additional, names []*schema
	required := map[string]bool{}
	declare := func(key string, isRequired bool) {
		if _, ok := required[key]; !ok {
			keys = append(keys, key)
		}
		required[key] = isRequired
		c.spend(s.source, 20+len(parts))
	}
	for _, part := range parts {
		for _, key := range part.keys {
			declare(key, false)
		}
		additional, names = append(additional, part.additional), append(names, part.names)
	}
	// Left free to, a small model invents keys until its tokens run out.
	s.declaredOnly = len(keys) > 0 && cmp.Or(additional...) == nil && cmp.Or(names...) == nil
	for _, part := range parts {
		for _, key := range part.required {
			declare(key, true)
		}
	}
	if c.err != nil {
		return
	}
	s.rest = c.compile(additional...)
	s.others.keys = slices.Sorted(maps.Keys(required))
	c.size += 80 * len(keys)
	for _, key := range keys {
		schemas := slices.Clone(additional)
		for i, part := range parts {
			if declared := part.properties[key]; declared != nil {
				schemas[i] = declared
			}
		}
		s.properties = append(s.properties, property{fixedString{key}, c.compile(schemas...), required[key]})
	}
	if names = c.flatten(names); names != nil {
		c.restrictNames(s, c.conjunction(append([]*schema{c.onlyString}, names...)))
	}
}

// restrictNames holds an object's keys to propertyNames.
func (c *compiler) restrictNames(s, names *shape) {
	options := slices.DeleteFunc(c.leaves(names), func(o *shape) bool { return o.depth > 0 })
	if slices.ContainsFunc(options, func(o *shape) bool {
		return o.constant == nil && o.automaton == nil && o.least == 0 && o.most == unbounded
	}) {
		return
	}
	for i, p := range s.properties {
		if !slices.ContainsFunc(options, func(o *shape) bool { return c.spend(s.source, 1) && c.takes(o, p.key.text) }) {
			s.properties[i].shape = c.newShape(unionShape, names.source)
		}
	}
	s.names = c.newShape(unionShape, names.source)
	for _, option := range options {
		switch {
		case !slices.ContainsFunc(s.others.keys, func(key string) bool { return c.spend(s.source, 1) && c.takes(option, key) }):
			s.names.options = append(s.names.options, option)
		case option.constant == nil:
			c.fail(names.source.errorf("uses propertyNames beside declared keys that it matches, which is not supported; remove one of them"))
		}
	}
}

// leaves lists the shapes of one type that make up a union.
func (c *compiler) leaves(union *shape) []*shape {
	var leaves []*shape
	var add func(s *shape)
	add = func(s *shape) {
		if s.kind != unionShape {
			leaves = append(leaves, s)
		}
		for _, option := range s.options {
			if c.spend(s.source, 2) {
				add(option)
			}
		}
	}
	add(union)
	return leaves
}

// needs lists the shapes that every value of an array or an object has inside it.
func (s *shape) needs() []*shape {
	var needed []*shape
	if s.kind == arrayShape {
		for i := range min(s.least, len(s.prefix)+1) {
			needed = append(needed, s.item(i))
		}
	}
	for _, p := range s.properties {
		if p.required {
			needed = append(needed, p.shape)
		}
	}
	return needed
}

// measureDepths lowers each shape's depth until none changes.
func (c *compiler) measureDepths() {
	for changed := true; changed; {
		changed = false
		for _, s := range slices.Backward(c.shapes) {
			if !c.spend(s.source, 2+len(s.options)+len(s.prefix)+len(s.properties)) {
				return
			}
			depth := s.depth
			for _, option := range s.options {
				depth = min(depth, option.depth)
			}
			if s.kind == objectShape || s.kind == arrayShape && s.least <= s.most {
				inner := 0
				for _, needed := range s.needs() {
					inner = max(inner, needed.depth)
				}
				depth = min(depth, inner+1)
			}
			changed, s.depth = changed || depth < s.depth, depth
		}
	}
}

// blame finds the innermost place that leaves s without a value.
func blame(s *shape) *value {
	for seen := map[*shape]bool{}; !seen[s]; {
		seen[s] = true
		causes := s.needs()
		if len(s.options) == 1 {
			causes = s.options
		}
		if i := slices.IndexFunc(causes, func(cause *shape) bool { return cause.depth > maxDepth }); i >= 0 {
			s = causes[i]
		}
	}
	return s.source
}
