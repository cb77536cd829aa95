package render

import (
	"slices"
	"strings"
	"unicode/utf8"
)

// Dict is a dictionary that keeps its keys in order.
type Dict struct{ entries []entry }

type entry struct{ key, value any }

// NewDict takes distinct keys, each followed by its value.
func NewDict(pairs ...any) *Dict {
	d := &Dict{make([]entry, len(pairs)/2)}
	for i := range d.entries {
		d.entries[i] = entry{pairs[2*i], pairs[2*i+1]}
	}
	return d
}

type (
	// undefined holds the name that was not found.
	undefined string
	// markup is text that went through the safe filter. It escapes what is added to it.
	markup    string
	function  func(*run, call) any
	namespace struct{ Dict }
	loop      struct {
		items []any
		index int
	}
	// sequence is any of Python's collections other than a list or a dictionary.
	sequence struct {
		kind  string
		items []any
	}
)

const (
	tupleKind     = "a tuple"
	rangeKind     = "a range"
	keysKind      = "a dictionary's keys" // has no index
	viewKind      = "a dictionary's view" // of its values or items, and has no index
	generatorKind = "a generator"         // has no length either, and yields its items once
)

// kindOf names the type of v.
func kindOf(v any) string {
	switch v := v.(type) {
	case nil:
		return "none"
	case undefined:
		return "the undefined " + repr(string(v[:min(len(v), 40)]))
	case bool:
		return "a boolean"
	case int:
		return "an integer"
	case float64:
		return "a float"
	case longNumber:
		return "a number beyond 64 bits"
	case string, markup:
		return "text"
	case []any:
		return "a list"
	case *Dict:
		return "a dictionary"
	case *sequence:
		return v.kind
	case function:
		return "a function"
	case *namespace:
		return "a namespace"
	}
	return "a loop"
}

func is[T any](v any) bool {
	_, ok := v.(T)
	return ok
}

func as[T any](v any) T {
	value, ok := plain(v).(T)
	if !ok {
		fail("it has %s in the place of %s", kindOf(v), kindOf(value))
	}
	return value
}

func plain(v any) any {
	if text, ok := v.(markup); ok {
		return string(text)
	}
	return v
}

// integer is v, which may be a boolean, or otherwise if v is none.
func integer(v any, otherwise int) int {
	switch v {
	case nil:
		return otherwise
	case true:
		return 1
	case false:
		return 0
	}
	return as[int](v)
}

func number(v any) (float64, bool) {
	if is[int](v) || is[bool](v) {
		return float64(integer(v, 0)), true
	}
	value, ok := v.(float64)
	return value, ok
}

func truthy(v any) bool {
	switch v := plain(v).(type) {
	case nil, undefined:
		return false
	case bool:
		return v
	case string:
		return v != ""
	case []any:
		return len(v) > 0
	case *Dict:
		return len(v.entries) > 0
	case *sequence:
		return len(v.items) > 0 || v.kind == generatorKind
	}
	value, ok := number(v)
	return !ok || value != 0
}

// indexed returns the items of a list, a tuple or a range.
func indexed(v any) ([]any, bool) {
	if s, ok := v.(*sequence); ok {
		return s.items, s.kind == tupleKind || s.kind == rangeKind
	}
	items, ok := v.([]any)
	return items, ok
}

// like returns items as the kind of collection that model is.
func like(model any, items []any) any {
	if s, ok := model.(*sequence); ok {
		return &sequence{s.kind, items}
	}
	return items
}

// items returns what a loop over v yields. The caller must not change it.
func (r *run) items(v any) (items []any) {
	switch v := plain(v).(type) {
	case undefined:
	case string:
		r.spend(utf8.RuneCountInString(v), stepBytes)
		return anys(strings.Split(v, ""))
	case *Dict:
		items = each(v.entries, func(e entry) any { return e.key })
	case *sequence:
		if items = v.items; v.kind == generatorKind {
			v.items = nil
		}
	default:
		items = as[[]any](v)
	}
	r.spend(len(items), stepBytes)
	return items
}

func each[T any](items []T, f func(T) any) []any {
	values := make([]any, len(items))
	for i, item := range items {
		values[i] = f(item)
	}
	return values
}

func anys(texts []string) []any { return each(texts, func(text string) any { return text }) }

func (r *run) get(d *Dict, name string) (any, bool) {
	r.work += (1 + len(d.entries)) * (2 + len(name)/16)
	if r.work > maxWorkBytes {
		panic(errTooMuch)
	}
	for _, e := range d.entries {
		if key, ok := e.key.(string); ok && key == name {
			return e.value, true
		}
	}
	return nil, false
}

func hashable(v any) bool {
	s, ok := v.(*sequence)
	return !is[[]any](v) && !is[*Dict](v) && (!ok || s.kind != viewKind && s.kind != keysKind)
}

// find returns the place of a key of any type, or -1.
func (r *run) find(d *Dict, key any) int {
	if !hashable(key) {
		fail("it has %s in the place of a key", kindOf(key))
	}
	r.spend(len(d.entries), 8)
	return slices.IndexFunc(d.entries, func(e entry) bool { return r.equal(e.key, key) })
}

func (r *run) set(d *Dict, key, value any) {
	if i := r.find(d, key); i >= 0 {
		d.entries[i].value = value
	} else {
		d.entries = append(d.entries, entry{plain(key), value})
	}
}

// attribute is owner.name, for which a method comes before an item.
func (r *run) attribute(owner any, name string) any {
	var value any
	var ok bool
	switch o := owner.(type) {
	case undefined:
		fail("it looks for %.40q in %s", name, kindOf(o))
	case *Dict:
		switch name {
		case "get", "items", "keys", "values", "copy", "fromkeys":
			return function(func(r *run, c call) any { return r.dictMethod(o, name, c) })
		case "pop", "popitem", "update", "clear", "setdefault": // as in transformers, no method changes a value
		default:
			value, ok = r.get(o, name)
		}
	case *namespace:
		value, ok = r.get(&o.Dict, name)
	case *loop:
		return o.attribute(name)
	case markup:
		fail("an attribute of safe text is not supported")
	case string:
		if stringMethods[name] {
			return function(func(r *run, c call) any { return r.stringMethod(o, name, c) })
		}
	}
	if !ok {
		return undefined(name)
	}
	return value
}

// item is owner[key], for which an item comes before a method.
func (r *run) item(owner, key any) any {
	key = plain(key)
	d, isDict := owner.(*Dict)
	if name, ok := key.(string); ok {
		if isDict {
			if value, ok := r.get(d, name); ok {
				return value
			}
		}
		return r.attribute(owner, name)
	}
	switch items, _ := indexed(owner); {
	case is[undefined](owner):
		fail("it looks for an item in %s", kindOf(owner))
	case !hashable(key):
	case isDict:
		if i := r.find(d, key); i >= 0 {
			return d.entries[i].value
		}
	case !is[int](key) && !is[bool](key):
	case is[string](plain(owner)):
		if char, ok := at(r.runes(owner), integer(key, 0)); ok {
			return string(char)
		}
	case isSequence(owner):
		if value, ok := at(items, integer(key, 0)); ok {
			return value
		}
	}
	return undefined("item")
}

func isSequence(v any) bool {
	_, ok := indexed(v)
	return ok
}

func at[T any](items []T, i int) (item T, ok bool) {
	if i < 0 {
		i += len(items)
	}
	if i < 0 || i >= len(items) {
		return item, false
	}
	return items[i], true
}

func (r *run) runes(v any) []rune {
	r.spend(len(as[string](v)), 1)
	return []rune(as[string](v))
}

func (r *run) slice(owner, start, stop, step any) any {
	items, ok := indexed(owner)
	if !ok {
		return string(sliced(r.runes(owner), start, stop, integer(step, 1)))
	}
	if integer(step, 1) != 1 {
		r.spend(len(items), stepBytes)
	}
	return like(owner, sliced(items, start, stop, integer(step, 1)))
}

func sliced[T any](items []T, start, stop any, step int) (part []T) {
	n := len(items)
	bound := func(v any, otherwise, lowest int) int {
		i := integer(v, otherwise)
		if i < 0 && v != nil {
			i += n
		}
		return min(max(i, lowest), n+lowest)
	}
	from, to := bound(start, 0, 0), bound(stop, n, 0)
	switch {
	case step == 0:
		fail("a slice has a step of 0")
	case step == 1:
		return items[from:max(from, to)]
	case step < 0:
		from, to = bound(start, n-1, -1), bound(stop, -1, -1)
	}
	for i := from; step > 0 && i < to || step < 0 && i > to; i += min(step, n) {
		part = append(part, items[i])
	}
	return part
}

func (l *loop) attribute(name string) any {
	switch i, n := l.index, len(l.items); {
	case name == "index0":
		return i
	case name == "index":
		return i + 1
	case name == "revindex0":
		return n - i - 1
	case name == "revindex":
		return n - i
	case name == "first":
		return i == 0
	case name == "last":
		return i == n-1
	case name == "length":
		return n
	case name == "previtem" && i > 0:
		return l.items[i-1]
	case name == "nextitem" && i < n-1:
		return l.items[i+1]
	case name == "cycle":
		return function(func(_ *run, c call) any { return c.args[i%len(c.atLeast(1).args)] })
	case name == "depth" || name == "depth0" || name == "changed":
		fail("loop.%s is not supported", name)
	}
	return undefined(name)
}
