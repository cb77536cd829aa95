// Package render runs a Jinja chat template as transformers does, within limits.
//
// A [Template] comes with a downloaded model, so it is not trusted. The engine has
// no tag that reads a file, but also no limits and no hooks, so the source is first
// rewritten to charge each operand, by its size, to a budget.
package render

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/ardanlabs/jinja"
)

const (
	maxSourceBytes = 256 << 10
	maxTags        = 4096
	maxTagWords    = 1000
	maxDepth       = 32 // of calls, and of lists and dictionaries
	maxValueBytes  = 16 << 20
	maxWorkBytes   = 256 << 20
	// valueBytes is what any value counts for, beside its text.
	valueBytes = 64
	// stepBytes is the least that a step costs, which bounds their number.
	stepBytes = 512
)

var errTooMuch = errors.New("it needs too much time or memory for this conversation")

// Template is a compiled template. It is safe for concurrent use.
type Template struct {
	compiled *jinja.Template
	// Literals is all the text that the template itself can write.
	Literals []string
}

// Compile parses source.
func Compile(source string) (t *Template, err error) {
	defer recoverAsError(&err)
	if len(source) > maxSourceBytes || !utf8.ValidString(source) {
		return nil, fmt.Errorf("it is not UTF-8 text of at most %d KiB", maxSourceBytes>>10)
	}
	pieces, err := scan(source)
	if err != nil {
		return nil, err
	}
	var r rewriter
	for _, p := range pieces {
		if err := r.add(p); err != nil {
			return nil, err
		}
	}
	compiled, err := jinja.Compile(strings.Join(r.out, ""))
	if err != nil { // its line numbers are those of the rewritten source
		return nil, errors.New(strings.ReplaceAll(err.Error(), "line 1: ", ""))
	}
	return &Template{compiled, r.literals}, nil
}

// Render runs the template with literals in the place of its own.
func (t *Template) Render(literals []string, variables map[string]jinja.Value, now time.Time) (text string, err error) {
	defer recoverAsError(&err)
	r := &run{}
	scope := maps.Clone(variables)
	scope["_mg_text"] = stringList(literals)
	for name, f := range map[string]function{
		"_mg_use":   func(c call) (jinja.Value, error) { return c.args[0], r.use(c.args[0]) },
		"_mg_print": func(c call) (jinja.Value, error) { return jinja.NewString(str(c.args[0])), r.use(c.args[0]) },
		"_mg_touch": r.touch, "_mg_factor": r.factor, "_mg_call": r.call, "_mg_filter": r.filter, "_mg_method": r.method,
		"range":        r.numbers,
		"strftime_now": func(c call) (jinja.Value, error) { return strftime(now, str(c.arg(0, "format"))) },
		"raise_exception": func(c call) (jinja.Value, error) {
			return jinja.None(), fmt.Errorf("it says %.300q", str(c.arg(0, "message")))
		},
	} {
		scope[name] = jinja.NewCallable(name, func(args []jinja.Value, named map[string]jinja.Value) (jinja.Value, error) {
			return f(call{args, named})
		})
	}
	text, err = t.compiled.RenderValues(scope)
	if r.work > maxWorkBytes || len(text) > maxValueBytes { // the engine drops errors in a slice's bounds
		return "", errTooMuch
	}
	return text, err
}

// recoverAsError turns the engine's panics on malformed templates into errors.
func recoverAsError(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("it is malformed (%v)", cause)
	}
}

type function func(call) (jinja.Value, error)

// call is the arguments of a function.
type call struct {
	args  []jinja.Value
	named map[string]jinja.Value
}

// arg returns an argument given by position or by name, or else none.
func (c call) arg(position int, name string) jinja.Value {
	if position < len(c.args) {
		return c.args[position]
	}
	if value, ok := c.named[name]; ok {
		return value
	}
	return jinja.None()
}

// run is the budget of one rendering.
type run struct{ work, depth int }

// spend charges for one value of count times size bytes.
func (r *run) spend(count, size int) error {
	if size > 0 && count > maxValueBytes/size {
		r.work = maxWorkBytes + 1
	} else {
		r.work += max(count*size, stepBytes)
	}
	if r.work > maxWorkBytes {
		return errTooMuch
	}
	return nil
}

func (r *run) use(v jinja.Value) error { return r.spend(1, sizeOf(v, 0)) }

// sizeOf stops counting past maxValueBytes, which a value that holds itself reaches.
func sizeOf(v jinja.Value, depth int) int {
	size := valueBytes
	switch {
	case depth > maxDepth:
		return maxValueBytes + 1
	case v.IsString():
		size += len(v.AsString())
	case v.IsList():
		for _, item := range v.AsList().Items {
			if size += sizeOf(item, depth+1); size > maxValueBytes {
				break
			}
		}
	case v.IsDict():
		for key, item := range v.AsDict().Data {
			if size += len(key) + sizeOf(item, depth+1); size > maxValueBytes {
				break
			}
		}
	}
	return size
}

// touch charges for reaching into a value, but not for the values that it holds.
func (r *run) touch(c call) (jinja.Value, error) {
	v, size := c.args[0], 0
	if v.IsString() {
		size = len(v.AsString())
	} else if v.IsList() {
		size = v.AsList().Len()
	}
	return v, r.spend(1, size)
}

// factor refuses to repeat or format text.
func (r *run) factor(c call) (jinja.Value, error) {
	if !c.args[0].IsNumber() {
		return jinja.None(), errors.New("* and % are supported only for numbers")
	}
	return c.args[0], r.use(c.args[0])
}

func (r *run) call(c call) (jinja.Value, error) {
	// A method that was stored and is called later would escape the budget.
	if !c.args[0].IsCallable() || strings.Contains(c.args[0].AsCallable().Name, ".") {
		return jinja.None(), errors.New("it calls something that is not a known function")
	}
	r.depth++
	defer func() { r.depth-- }()
	if r.depth > maxDepth {
		r.work = maxWorkBytes
	}
	if err := r.spend(1, valueBytes); err != nil {
		return jinja.None(), err
	}
	return c.args[0].AsCallable().Fn(c.args[1:], c.named)
}
