package render

import (
	"cmp"
	"math"
	"slices"
	"strings"
)

var htmlEscapes = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "'", "&#39;", `"`, "&#34;")

func (r *run) operate(a any, operator string, b any) any {
	if operator == "~" || operator == "+" && is[string](a) && is[string](b) {
		x, y := r.str(a), r.str(b)
		r.spend(len(x)+len(y), 1)
		return x + y
	}
	if operator == "*" && (is[int](a) || is[bool](a)) {
		a, b = b, a
	}
	items, isList := indexed(a)
	isList = isList && kindOf(a) != rangeKind
	switch text, isText := plain(a).(string); {
	case operator == "+" && isText && is[string](plain(b)):
		return markup(as[string](r.operate(escaped(a), "~", escaped(b))))
	case operator == "+" && isList && kindOf(a) == kindOf(b):
		more, _ := indexed(b)
		r.spend(len(items)+len(more), 16)
		return like(a, slices.Concat(items, more))
	case operator == "*" && isText && b != nil:
		r.spend(max(integer(b, 0), 0), len(text))
		return strings.Repeat(text, max(integer(b, 0), 0))
	case operator == "*" && isList && b != nil:
		r.spend(max(integer(b, 0), 0), (1+len(items))*16)
		return like(a, slices.Repeat(items, max(integer(b, 0), 0)))
	}
	return arithmetic(a, operator, b)
}

func escaped(v any) any {
	if text, ok := v.(string); ok {
		return htmlEscapes.Replace(text)
	}
	return v
}

// arithmetic works in floats, which are exact for the integers that it allows.
func arithmetic(a any, operator string, b any) any {
	x, ok := number(a)
	y, alsoOK := number(b)
	if !ok || !alsoOK {
		fail("%s is not supported between %s and %s", operator, kindOf(a), kindOf(b))
	}
	if y == 0 && (operator[0] == '/' || operator == "%") {
		fail("it divides by zero")
	}
	var z float64
	switch operator {
	case "+":
		z = x + y
	case "-":
		z = x - y
	case "*":
		z = x * y
	case "/":
		return x / y
	case "**":
		if z = math.Pow(x, y); math.IsNaN(z) || math.IsInf(z, 0) {
			fail("a power is out of range")
		} else if y < 0 {
			return z
		}
	default: // Python rounds the quotient down
		if z = math.Mod(x, y); z != 0 && z < 0 != (y < 0) {
			z += y
		}
		if z = math.Copysign(z, y); operator == "//" {
			z = math.Copysign(math.Round((x-z)/y), x/y)
		}
	}
	if is[float64](a) || is[float64](b) {
		return z
	}
	whole(max(math.Abs(x), math.Abs(y)))
	return whole(z)
}

func whole(x float64) int {
	if math.IsNaN(x) || math.Abs(x) >= 1<<52 {
		fail("an integer is out of range")
	}
	return int(x)
}

// holds applies a comparison.
func (r *run) holds(a any, operator string, b any) bool {
	switch operator {
	case "==", "!=":
		return r.equal(a, b) == (operator == "==")
	case "in", "not in":
		return r.contains(plain(b), a) == (operator == "in")
	}
	order := r.compare(a, b)
	return order == 0 && len(operator) == 2 || order < 0 && operator[0] == '<' || order > 0 && operator[0] == '>'
}

func (r *run) contains(whole, part any) bool {
	switch whole := whole.(type) {
	case string:
		r.spend(len(whole), 1)
		return strings.Contains(whole, as[string](part))
	case *Dict:
		return r.find(whole, part) >= 0
	}
	if kindOf(whole) == keysKind && !hashable(part) {
		fail("it has %s in the place of a key", kindOf(part))
	}
	return slices.ContainsFunc(r.items(whole), func(item any) bool { return r.equal(item, part) })
}

func (r *run) equal(a, b any) bool {
	if x, ok := plain(a).(string); ok {
		y, ok := plain(b).(string)
		if len(x) == len(y) && len(x) > stepBytes {
			r.spend(len(x), 1)
		}
		return ok && x == y
	}
	if x, ok := number(a); ok {
		y, ok := number(b)
		return ok && x == y && (!is[int](a) || !is[int](b) || a == b)
	}
	if is[undefined](a) || is[undefined](b) || kindOf(a) != kindOf(b) {
		return is[undefined](a) && is[undefined](b)
	}
	r.descend()
	defer r.ascend()
	if x, ok := a.(*Dict); ok {
		y := as[*Dict](b)
		return len(x.entries) == len(y.entries) && !slices.ContainsFunc(x.entries, func(e entry) bool {
			i := r.find(y, e.key)
			return i < 0 || !r.equal(e.value, y.entries[i].value)
		})
	}
	if is[function](a) || !hashable(a) && !isSequence(a) {
		fail("comparing %s is not supported", kindOf(a))
	}
	if isSequence(a) {
		return slices.EqualFunc(r.items(a), r.items(b), r.equal)
	}
	return a == b
}

func (r *run) compare(a, b any) int {
	x, ok := number(a)
	if y, alsoOK := number(b); ok && alsoOK {
		return cmp.Compare(x, y)
	}
	if kind := kindOf(a); kind != kindOf(b) || !is[string](plain(a)) && !is[[]any](a) && kind != tupleKind {
		fail("it orders %s and %s", kind, kindOf(b))
	}
	if text, ok := plain(a).(string); ok {
		r.spend(len(text), 1)
		return strings.Compare(text, as[string](b))
	}
	r.descend()
	defer r.ascend()
	return slices.CompareFunc(r.items(a), r.items(b), func(a, b any) int {
		if r.equal(a, b) {
			return 0
		}
		return r.compare(a, b)
	})
}

var comparisons = map[string]string{
	"eq": "==", "equalto": "==", "ne": "!=", "lt": "<", "lessthan": "<", "le": "<=", "gt": ">", "greaterthan": ">", "ge": ">=",
	"==": "==", "!=": "!=", "<": "<", "<=": "<=", ">": ">", ">=": ">=", "in": "in",
}

// test is "v is name".
func (r *run) test(v any, name string, c call) bool {
	v = plain(v)
	if len(c.args) == 1 && len(c.names) == 0 {
		switch other := c.args[0]; {
		case comparisons[name] != "":
			return r.holds(v, comparisons[name], other)
		case name == "divisibleby":
			return !truthy(arithmetic(v, "%", other))
		case name == "sameas" && (other == nil || is[bool](other)):
			return v == other
		}
	}
	if len(c.args)+len(c.names) == 0 {
		switch name {
		case "defined", "undefined":
			return is[undefined](v) == (name == "undefined")
		case "none", "true", "false":
			return v == constants[name]
		case "boolean":
			return is[bool](v)
		case "integer":
			return is[int](v)
		case "float":
			return is[float64](v)
		case "number":
			return is[bool](v) || is[int](v) || is[float64](v)
		case "string":
			return is[string](v)
		case "mapping":
			return is[*Dict](v)
		case "callable":
			return is[function](v) || is[undefined](v) || is[*loop](v)
		case "sequence", "iterable":
			return isSequence(v) || is[string](v) || is[*Dict](v) || is[undefined](v) || name == "iterable" && (is[*sequence](v) || is[*loop](v))
		case "even":
			return r.equal(arithmetic(v, "%", 2), 0)
		case "odd":
			return r.equal(arithmetic(v, "%", 2), 1)
		}
	}
	fail("this use of the test %.40q is not supported", name)
	return false
}
