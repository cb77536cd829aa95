package render

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/language"
)

func (r *run) filter(v any, name string, c call) any {
	if text, ok := v.(markup); ok {
		result := r.filter(string(text), name, c)
		if is[string](result) && slices.Contains([]string{"trim", "upper", "lower", "capitalize", "indent", "string", "default", "d"}, name) {
			return markup(as[string](result))
		}
		return result
	}
	switch name {
	case "default", "d":
		if a := r.bind(c, "default_value", "", "boolean", false); is[undefined](v) || truthy(a[1]) && !truthy(v) {
			return a[0]
		}
		return v
	case "trim":
		return r.stringMethod(r.str(v), "strip", call{args: r.bind(c, "chars", nil)})
	case "upper", "lower", "capitalize":
		return r.stringMethod(r.str(v), name, c)
	case "replace":
		a := r.bind(c.atLeast(2), "old", nil, "new", nil, "count", nil)
		return r.stringMethod(r.str(v), name, call{args: []any{r.str(a[0]), r.str(a[1]), a[2]}})
	case "indent":
		a := r.bind(c, "width", 4, "first", false, "blank", false)
		return r.indent(as[string](v), r.indentation(a[0]), truthy(a[1]), truthy(a[2]))
	case "tojson":
		return r.toJSON(v, c)
	case "int", "float":
		return r.toNumber(v, name, r.bind(c, "default", map[string]any{"int": 0, "float": 0.0}[name])[0])
	case "join":
		a := r.bind(c, "d", "", "attribute", nil)
		return r.join(r.str(a[0]), each(r.items(v), func(item any) any { return r.str(r.path(item, a[1])) }))
	case "sum":
		a := r.bind(c, "attribute", nil, "start", 0)
		for _, item := range r.items(v) {
			a[1] = arithmetic(a[1], "+", as[int](r.path(item, a[0]))) // Python compensates a sum of floats
		}
		return a[1]
	case "map", "select", "reject", "selectattr", "rejectattr":
		if !truthy(v) {
			return &sequence{kind: generatorKind}
		} else if name == "map" {
			return &sequence{generatorKind, r.mapped(r.items(v), c)}
		}
		return &sequence{generatorKind, r.selected(r.items(v), name, c)}
	case "sort":
		a := r.bind(c, "reverse", false, "case_sensitive", false, "attribute", nil)
		return r.sorted(r.items(v), a[2], a[1], a[0])
	case "dictsort":
		a := r.bind(c, "case_sensitive", false, "by", "key", "reverse", false)
		if by := slices.Index([]string{"key", "value"}, as[string](a[1])); by >= 0 {
			return r.sorted(r.items(r.dictMethod(as[*Dict](v), "items", call{})), by, a[0], a[2])
		}
	case "min", "max":
		a := r.bind(c, "case_sensitive", false, "attribute", nil)
		return r.item(r.sorted(r.items(v), a[1], a[0], name == "max"), 0)
	case "unique":
		a, seen := r.bind(c, "case_sensitive", false, "attribute", nil), &Dict{}
		for _, item := range r.items(v) {
			if key := r.sortKey(item, a[1], a[0]); r.find(seen, key) < 0 {
				r.set(seen, key, item)
			}
		}
		return &sequence{generatorKind, r.items(r.dictMethod(seen, "values", call{}))}
	}
	if len(c.args)+len(c.names) > 0 {
		fail("this use of the filter %.40q is not supported", name)
	}
	return r.bareFilter(v, name)
}

// bareFilter runs the filters that take no arguments.
func (r *run) bareFilter(v any, name string) any {
	switch name {
	case "string":
		return r.str(v)
	case "safe":
		return markup(r.str(v))
	case "title":
		return r.title(r.str(v), cases.Upper(language.Und), func(char rune) bool { return isSpace(char) || strings.ContainsRune("-({[<", char) })
	case "abs":
		if x, ok := v.(float64); ok {
			return math.Abs(x)
		}
		return whole(math.Abs(float64(as[int](arithmetic(v, "*", 1)))))
	case "list":
		return r.items(v)
	case "items":
		if is[undefined](v) {
			v = &Dict{}
		}
		return &sequence{generatorKind, r.items(r.dictMethod(as[*Dict](v), name, call{}))}
	case "reverse":
		if is[string](v) {
			return r.slice(v, nil, nil, -1)
		}
		return &sequence{generatorKind, sliced(r.items(v), nil, nil, -1)}
	case "first", "last":
		if s, ok := v.(*sequence); ok && s.kind == generatorKind {
			if name == "last" {
				break
			}
			first := r.item(s.items, 0)
			s.items = s.items[min(1, len(s.items)):]
			return first
		}
		if !is[string](v) && !isSequence(v) {
			v = r.items(v)
		}
		return r.item(v, map[string]int{"first": 0, "last": -1}[name])
	case "length", "count":
		if text, ok := v.(string); ok {
			r.spend(len(text), 1)
			return utf8.RuneCountInString(text)
		} else if items, ok := indexed(v); ok {
			return len(items)
		} else if kindOf(v) != generatorKind {
			return len(r.items(v))
		}
	}
	fail("the filter %.40q is not supported for %s", name, kindOf(v))
	return nil
}

func (r *run) toNumber(v any, kind string, otherwise any) any {
	x, ok := number(v)
	if text, isText := v.(string); isText {
		r.spend(len(text), 1)
		var err error
		x, err = strconv.ParseFloat(strings.ReplaceAll(strings.TrimFunc(text, isSpace), "_", ""), 64)
		if ok = err == nil; ok && strings.ContainsAny(text, "_xXnN") {
			fail("reading %.40q as a number is not supported", text)
		}
	}
	switch {
	case is[undefined](v):
		return as[int](v)
	case !ok:
		return otherwise
	case kind == "int":
		return whole(x)
	}
	return x
}

// path follows an attribute such as "function.name" or 0. None is the item itself.
func (r *run) path(item, attribute any) any {
	if attribute == nil {
		return item
	}
	for part := range strings.SplitSeq(r.str(attribute), ".") {
		r.spend(len(part), 1)
		if index, err := strconv.Atoi(part); err == nil {
			item = r.item(item, index)
		} else {
			item = r.item(item, part)
		}
	}
	return item
}

func (r *run) mapped(items []any, c call) []any {
	r.descend()
	defer r.ascend()
	if len(c.args) > 0 {
		return each(items, func(item any) any { return r.filter(item, as[string](c.args[0]), c.rest()) })
	}
	a := r.bind(c.atLeast(1), "attribute", nil, "default", nil)
	return each(items, func(item any) any {
		if item = r.path(item, a[0]); is[undefined](item) && a[1] != nil {
			return a[1]
		}
		return item
	})
}

func (r *run) selected(items []any, filter string, c call) []any {
	var attribute any
	if strings.HasSuffix(filter, "attr") {
		attribute, c = r.item(c.args, 0), c.rest()
	}
	return slices.DeleteFunc(slices.Clone(items), func(item any) bool {
		if item = r.path(item, attribute); len(c.args) > 0 {
			item = r.test(item, as[string](c.args[0]), c.rest())
		}
		return truthy(item) == strings.HasPrefix(filter, "reject")
	})
}

func (r *run) sortKey(item, attribute, caseSensitive any) any {
	key := r.path(item, attribute)
	if is[string](key) && !truthy(caseSensitive) {
		return r.filter(key, "lower", call{})
	}
	return key
}

func (r *run) sorted(items []any, attribute, caseSensitive, reverse any) []any {
	entries := make([]entry, len(items))
	for i, item := range items {
		entries[i] = entry{r.sortKey(item, attribute, caseSensitive), item}
	}
	slices.SortStableFunc(entries, func(a, b entry) int {
		if r.spend(0, 0); truthy(reverse) {
			a, b = b, a
		}
		return r.compare(a.key, b.key)
	})
	return each(entries, func(e entry) any { return e.value })
}
