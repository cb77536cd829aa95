package render

import (
	"slices"
	"strings"
	"time"
)

// call is the arguments of a function.
type call struct {
	args  []any
	names []string
	named []any
}

// absent is the default of a parameter whose function works that out itself.
type absent struct{}

func (c call) rest() call { return call{c.args[min(1, len(c.args)):], c.names, c.named} }

func (c call) atLeast(count int) call {
	if len(c.args)+len(c.names) < count {
		fail("a call lacks an argument")
	}
	return c
}

// bind returns the values of parameters, each given as its name and its default.
func (r *run) bind(c call, parameters ...any) []any {
	r.spend(len(parameters), 1+len(c.names))
	values, used := make([]any, len(parameters)/2), 0
	for i := range values {
		if i < len(c.args) {
			values[i], used = c.args[i], used+1
		} else if j := slices.Index(c.names, as[string](parameters[2*i])); j >= 0 {
			values[i], used = c.named[j], used+1
		} else {
			values[i] = parameters[2*i+1]
		}
	}
	if used < len(c.args)+len(c.names) {
		fail("a call has an argument that is not supported")
	}
	return values
}

var functions = map[string]function{
	"range":        (*run).numbers,
	"dict":         func(r *run, c call) any { return r.dict(c) },
	"namespace":    func(r *run, c call) any { return &namespace{*r.dict(c)} },
	"strftime_now": func(r *run, c call) any { return r.strftime(as[string](r.bind(c, "format", nil)[0])) },
	"raise_exception": func(r *run, c call) any {
		fail("it says %.300q", r.str(r.bind(c, "message", "")[0]))
		return nil
	},
	"joiner": func(r *run, c call) any {
		next, separator := any(""), r.bind(c, "sep", ", ")[0]
		return function(func(*run, call) (text any) {
			text, next = next, separator
			return text
		})
	},
}

func (r *run) dict(c call) *Dict {
	d, source := &Dict{}, r.bind(call{args: c.args}, "", []any{})[0]
	if from, ok := source.(*Dict); ok {
		source = r.dictMethod(from, "items", call{})
	}
	for _, item := range r.items(source) {
		pair := r.bind(call{args: r.items(item)}.atLeast(2), "", nil, "", nil)
		r.set(d, pair[0], pair[1])
	}
	for i, name := range c.names {
		r.set(d, name, c.named[i])
	}
	return d
}

func (r *run) dictMethod(d *Dict, name string, c call) any {
	if name == "get" {
		a := r.bind(c.atLeast(1), "", nil, "", nil)
		if i := r.find(d, a[0]); i >= 0 {
			return d.entries[i].value
		}
		return a[1]
	}
	if name == "copy" || name == "fromkeys" || len(c.args)+len(c.names) > 0 {
		fail("this use of the method %.40q is not supported", name)
	}
	r.spend(len(d.entries), 2*stepBytes)
	if name == "keys" {
		return &sequence{keysKind, r.items(d)}
	}
	return &sequence{viewKind, each(d.entries, func(e entry) any {
		if name == "values" {
			return e.value
		}
		return &sequence{tupleKind, []any{e.key, e.value}}
	})}
}

// numbers is range.
func (r *run) numbers(c call) any {
	a := r.bind(c.atLeast(1), "", 0, "", 0, "", 1)
	start, stop, step := as[int](a[0]), as[int](a[1]), as[int](a[2])
	if len(c.args) == 1 {
		start, stop = 0, start
	}
	count := max(0, -as[int](arithmetic(arithmetic(start, "-", stop), "//", step)))
	r.spend(count, stepBytes)
	items := make([]any, count)
	for i := range items {
		items[i] = start + i*step
	}
	return &sequence{rangeKind, items}
}

var dateLayouts = map[string]string{
	"Y": "2006", "y": "06", "m": "01", "-m": "1", "d": "02", "-d": "2", "e": "_2", "j": "002", "B": "January", "b": "Jan",
	"A": "Monday", "a": "Mon", "H": "15", "I": "03", "M": "04", "S": "05", "p": "PM", "F": time.DateOnly, "T": time.TimeOnly, "%": "%",
}

func (r *run) strftime(format string) string {
	var text strings.Builder
	for {
		before, rest, found := strings.Cut(format, "%")
		if r.write(&text, before); !found {
			return text.String()
		}
		size := 1
		if strings.HasPrefix(rest, "-") {
			size++
		}
		code := rest[:min(size, len(rest))]
		layout, known := dateLayouts[code]
		if !known {
			fail("the date code %q is not supported", "%"+code)
		}
		r.write(&text, r.now.Format(layout))
		format = rest[size:]
	}
}
