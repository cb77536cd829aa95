package grammar

import (
	"net/url"
	"strings"
)

// typeSet has a bit for each shapeKind, where numberShape's is for integers alone, and one for other numbers.
type typeSet uint8

const (
	fractions typeSet = 1 << (objectShape + 1)
	allTypes          = ^typeSet(1 << unionShape)
)

var typesByName = map[string]typeSet{
	"null": 1 << nullShape, "boolean": 1 << booleanShape, "integer": 1 << numberShape, "number": 1<<numberShape | fractions,
	"string": 1 << stringShape, "array": 1 << arrayShape, "object": 1 << objectShape,
}

// schema is the keywords of one schema. A value must satisfy them, all of also, and one of choices if there are any.
type schema struct {
	id     int
	source *value
	// constrains is whether it has any keyword but those in also.
	constrains bool
	also       []*schema
	choices    []*schema
	// exclusive choices come from oneOf.
	exclusive bool

	types              typeSet
	constant           *value
	lower, upper       []bound
	minLength          int
	maxLength          int
	patterns           []pattern
	minItems, maxItems int
	prefix             []*schema
	items              *schema
	keys, required     []string
	properties         map[string]*schema
	additional, names  *schema
}

func (c *compiler) newSchema(source *value) *schema {
	s := &schema{id: len(c.schemas), source: source, types: allTypes, maxLength: unbounded, maxItems: unbounded}
	c.schemas = append(c.schemas, s)
	return s
}

func (c *compiler) newConstraint(source *value, types typeSet) *schema {
	s := c.newSchema(source)
	s.constrains, s.types = true, types
	return s
}

// read takes a schema that the metaschema has passed.
func (c *compiler) read(v *value) *schema {
	if s := c.bySource[v]; s != nil {
		return s
	}
	s := c.newSchema(v)
	c.bySource[v] = s
	if v.text == "false" {
		s.constrains, s.types = true, 0
	}
	for _, keyword := range v.children {
		if c.err == nil && !c.readCombination(s, keyword) && c.readConstraint(s, keyword) {
			s.constrains = true
		}
	}
	return s
}

func (c *compiler) readAll(list *value) []*schema {
	var schemas []*schema
	for _, v := range list.children {
		schemas = append(schemas, c.read(v))
	}
	return schemas
}

// readCombination reports whether v is a keyword that brings in other schemas for the same value.
func (c *compiler) readCombination(s *schema, v *value) bool {
	switch v.name {
	case "$ref":
		if target := c.resolve(v); target != nil {
			s.also = append(s.also, c.read(target))
		}
	case "allOf":
		s.also = append(s.also, c.readAll(v)...)
	case "anyOf", "oneOf":
		choice := c.newConstraint(v, allTypes)
		choice.choices, choice.exclusive = c.readAll(v), v.name == "oneOf"
		s.also = append(s.also, choice)
	case "const":
		s.also = append(s.also, c.constant(v))
	case "enum":
		choice := c.newConstraint(v, 0)
		for _, option := range v.children {
			choice.types, choice.choices = allTypes, append(choice.choices, c.constant(option))
		}
		s.also = append(s.also, choice)
	default:
		return false
	}
	return true
}

// readConstraint reports whether v is a keyword that constrains. Those that JSON Schema does not define never do.
func (c *compiler) readConstraint(s *schema, v *value) bool {
	switch v.name {
	case "type":
		s.types = typesByName[v.text]
		for _, name := range v.children {
			s.types |= typesByName[name.text]
		}
	case "minimum", "exclusiveMinimum":
		s.lower = appendBound(s.lower, v, "exclusiveMinimum")
	case "maximum", "exclusiveMaximum":
		s.upper = appendBound(s.upper, v, "exclusiveMaximum")
	case "minLength":
		s.minLength = c.least(v)
	case "maxLength":
		s.maxLength = count(v)
	case "minItems":
		s.minItems = c.least(v)
	case "maxItems":
		s.maxItems = count(v)
	case "pattern":
		s.patterns = append(s.patterns, pattern{v.text, v})
	case "format":
		c.readFormat(s, v)
	case "prefixItems":
		if c.dialect.year < 2020 {
			c.fail(v.errorf("uses prefixItems, which its $schema lacks; remove $schema"))
			break
		}
		s.prefix = c.readAll(v)
	case "items":
		if v.kind != arrayShape {
			s.items = c.read(v)
			break
		}
		s.prefix = c.readAll(v)
		if rest := v.parent.get("additionalItems"); rest != nil {
			s.items = c.read(rest)
		}
	case "properties":
		s.properties = map[string]*schema{}
		for _, p := range v.children {
			s.keys, s.properties[p.name] = append(s.keys, p.name), c.read(p)
		}
	case "required":
		for _, key := range v.children {
			s.required = append(s.required, key.text)
		}
	case "discriminator":
		// Pydantic needs the tag to read a union, yet leaves it out of required if it has a default.
		if tag := v.get("propertyName"); tag != nil && tag.kind == stringShape {
			s.required = append(s.required, tag.text)
		}
	case "additionalProperties":
		s.additional = c.read(v)
	case "propertyNames":
		if c.dialect.year < 2017 {
			c.check(v)
		}
		s.names = c.read(v)
	case "uniqueItems", "minProperties":
		if v.text == "false" || v.text == "0" {
			return false
		}
		fallthrough
	case "not", "if", "multipleOf", "contains", "maxProperties", "patternProperties", "dependencies", "dependentRequired",
		"dependentSchemas", "unevaluatedItems", "unevaluatedProperties", "$dynamicRef", "$recursiveRef":
		if v.name == "not" && v.kind == objectShape && len(v.children) == 0 { // Zod's never
			s.also = append(s.also, c.newConstraint(v, 0))
			return false
		}
		c.fail(v.errorf("uses %s, which is not supported; remove it", v.name))
	default:
		return false
	}
	return true
}

// appendBound also reads draft 4, in which the exclusive keyword is a flag on the other.
func appendBound(bounds []bound, v *value, exclusive string) []bound {
	if v.kind != numberShape {
		return bounds
	}
	flag := v.parent.get(exclusive)
	return append(bounds, bound{v.number, v.name == exclusive || flag != nil && flag.text == "true"})
}

// count reads a count. No output comes near one that it takes as unbounded.
func count(v *value) int {
	if n := v.number.Num(); n.IsInt64() && n.Int64() < unbounded {
		return int(n.Int64())
	}
	return unbounded
}

// maxLeast bounds minLength and minItems.
const maxLeast = 1_000_000

func (c *compiler) least(v *value) int {
	if count(v) > maxLeast {
		c.fail(v.errorf("passes the limit of %d for %s", maxLeast, v.name))
	}
	return count(v)
}

// constant is the schema that only v satisfies.
func (c *compiler) constant(v *value) *schema {
	s := c.newConstraint(v, 1<<v.kind)
	switch v.kind {
	case arrayShape:
		s.minItems, s.maxItems = len(v.children), len(v.children)
		for _, item := range v.children {
			s.prefix = append(s.prefix, c.constant(item))
		}
	case objectShape:
		s.properties, s.additional = map[string]*schema{}, c.newConstraint(v, 0)
		for _, p := range v.children {
			s.keys, s.properties[p.name] = append(s.keys, p.name), c.constant(p)
		}
		s.required = s.keys
	default:
		s.constant = v
		if v.kind == numberShape && !v.number.IsInt() {
			s.types = fractions
		}
	}
	return s
}

// resolve finds the schema that a $ref points to.
func (c *compiler) resolve(ref *value) *value {
	fragment, isLocal := strings.CutPrefix(ref.text, "#")
	pointer, err := url.PathUnescape(fragment)
	if !isLocal || err != nil || pointer != "" && pointer[0] != '/' {
		c.fail(ref.errorf("refers to %q, but only pointers such as #/$defs/name are followed, and nothing is fetched", ref.text))
		return nil
	}
	for v := ref.parent; v != c.root; v = v.parent {
		id := v.get("$id")
		if c.dialect.year < 2017 {
			id = v.get("id")
		}
		if id != nil && id.kind == stringShape && !strings.HasPrefix(id.text, "#") {
			c.fail(id.errorf("uses %s above a $ref, which is supported only at the root; remove it", id.name))
			return nil
		}
	}
	target := c.root
	for _, name := range strings.Split(pointer, "/")[1:] {
		if target = target.get(pointerUnescaper.Replace(name)); target == nil {
			c.fail(ref.errorf("refers to %q, which does not exist", ref.text))
			return nil
		}
	}
	// A pointer may lead to where the metaschema did not look.
	if c.bySource[target] == nil && !c.isDefinition(target) {
		c.check(target)
	}
	return target
}

func (c *compiler) isDefinition(v *value) bool {
	return v.parent != nil && v.parent.parent == c.root && v.kind == objectShape &&
		(v.parent.name == "definitions" || v.parent.name == "$defs" && c.dialect.year >= 2019)
}

func (c *compiler) check(v *value) {
	var weigh func(v *value)
	weigh = func(v *value) {
		c.spend(v, checkWork)
		for _, child := range v.children {
			weigh(child)
		}
	}
	if weigh(v); c.err == nil {
		c.fail(c.dialect.check(v))
	}
}

// refuseLoops refuses a schema that comes back to itself for the same value, and so has no meaning.
func (c *compiler) refuseLoops() {
	const open, closed = 1, 2
	states := make([]uint8, len(c.schemas))
	var visit func(s *schema)
	visit = func(s *schema) {
		if states[s.id] == open {
			c.fail(s.source.errorf("refers to itself with no array or object in between"))
		}
		if states[s.id] != 0 {
			return
		}
		states[s.id] = open
		for _, next := range s.also {
			visit(next)
		}
		for _, next := range s.choices {
			visit(next)
		}
		states[s.id] = closed
	}
	for _, s := range c.schemas {
		visit(s)
	}
}
