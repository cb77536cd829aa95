package grammar

// tagDepth is how far into objects and arrays a discriminator is looked for.
const tagDepth = 3

// refuseOverlap refuses a oneOf unless no value can satisfy two of its branches, which makes it an anyOf.
func (c *compiler) refuseOverlap(union *shape) {
	for i, a := range union.options {
		for j, b := range union.options[:i] {
			if !c.disjoint(a, b, tagDepth) {
				c.fail(union.source.errorf("uses oneOf, and nothing tells its branches %d and %d apart; use anyOf, or give each a required constant", j, i))
				return
			}
		}
	}
}

// disjoint reports whether it can show that two shapes have no value in common.
func (c *compiler) disjoint(a, b *shape, depth int) bool {
	if !c.spend(a.source, 1) {
		return false
	}
	if b.kind == unionShape {
		a, b = b, a
	}
	switch {
	case a.depth > maxDepth || b.depth > maxDepth:
		return true
	case a.kind == unionShape:
		for _, option := range a.options {
			if !c.disjoint(option, b, depth) {
				return false
			}
		}
		return true
	case a.kind != b.kind:
		return true
	case a.constant != nil && b.constant != nil:
		return !sameScalar(a.constant, b.constant)
	case a.least > b.most || b.least > a.most:
		return a.kind == stringShape || a.kind == arrayShape
	case depth == 0:
		return false
	case a.kind == arrayShape:
		for i := range min(max(a.least, b.least), max(len(a.prefix), len(b.prefix))+1) {
			if c.disjoint(a.item(i), b.item(i), depth-1) {
				return true
			}
		}
		return false
	}
	return c.requiresOtherwise(a, b, depth-1) || c.requiresOtherwise(b, a, depth-1)
}

// requiresOtherwise reports whether a requires a key whose values b refuses.
func (c *compiler) requiresOtherwise(a, b *shape, depth int) bool {
	for _, p := range a.properties {
		if !c.spend(a.source, 1+len(b.properties)/2) || !p.required {
			continue
		}
		other := b.rest
		for _, q := range b.properties {
			if q.key == p.key {
				other = q.shape
			}
		}
		if c.disjoint(p.shape, other, depth) {
			return true
		}
	}
	return false
}
