// Package render runs a Jinja chat template as transformers does, within limits.
//
// A [Template] comes with a downloaded model, so it is not trusted: nothing in the
// language reaches a file, and every step and value is charged to a budget. What is
// not supported is an error, never another value than Jinja's.
//
// Values are nil, bool, int, float64, string, []any and [*Dict].
package render

import (
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"
)

const (
	maxSourceBytes = 256 << 10
	maxTags        = 4096
	maxTagWords    = 10_000
	maxDepth       = 64 // of calls and nested values together
	maxValueBytes  = 16 << 20
	maxWorkBytes   = 256 << 20
	// stepBytes is what a step or an item counts for, beside its text.
	stepBytes = 64
	// wordBytes is what each word of a tag counts for when it runs.
	wordBytes = 16
)

var errTooMuch = errors.New("it needs too much time or memory for this conversation")

// Template is a compiled template. It is safe for concurrent use.
type Template struct {
	body statement
	// Literals is all the text that the template itself can write.
	Literals []string
}

// Compile parses source.
func Compile(source string) (t *Template, err error) {
	defer catch(&err)
	if len(source) > maxSourceBytes || !utf8.ValidString(source) {
		return nil, fmt.Errorf("it is not UTF-8 text of at most %d KiB", maxSourceBytes>>10)
	}
	pieces, err := scan(source)
	if err != nil {
		return nil, err
	}
	p := parser{pieces: pieces}
	body, _ := p.block("")
	return &Template{body, p.literals}, nil
}

// Render runs the template with literals, which are strings, in the place of its own.
func (t *Template) Render(literals []any, variables *Dict, now time.Time) (text string, err error) {
	defer catch(&err)
	r := &run{literals: literals, now: now, scope: &scope{Dict: *variables}}
	return r.capture(r.scope.child(), t.body), nil
}

// fail stops compiling or rendering, and catch makes that an error.
func fail(format string, args ...any) { panic(fmt.Errorf(format, args...)) }

func catch(err *error) {
	if cause := recover(); cause != nil {
		var ok bool
		if *err, ok = cause.(error); !ok {
			panic(cause)
		}
	}
}

// run is the state of one rendering.
type run struct {
	literals    []any
	now         time.Time
	scope       *scope
	out         *strings.Builder
	work, depth int
}

// spend charges for one value of count times size bytes, before it is made.
func (r *run) spend(count, size int) {
	if size > 0 && count > maxValueBytes/size {
		panic(errTooMuch)
	}
	if r.work += count*size + stepBytes; r.work > maxWorkBytes {
		panic(errTooMuch)
	}
}

// descend counts one more level of calls or of nested values, until ascend.
func (r *run) descend() {
	if r.depth++; r.depth > maxDepth {
		panic(errTooMuch)
	}
	r.spend(0, 0)
}

func (r *run) ascend() { r.depth-- }

func (r *run) write(out *strings.Builder, texts ...string) {
	for _, text := range texts {
		if r.spend(len(text), 1); out.Len()+len(text) > maxValueBytes {
			panic(errTooMuch)
		}
		out.WriteString(text)
	}
}

// capture returns what body writes in the scope s.
func (r *run) capture(s *scope, body statement) string {
	outerScope, outerOut := r.scope, r.out
	r.scope, r.out = s, &strings.Builder{}
	body(r)
	text := r.out.String()
	r.scope, r.out = outerScope, outerOut
	return text
}

type scope struct {
	Dict
	parent *scope
}

func (s *scope) child() *scope { return &scope{parent: s} }

func (r *run) lookUp(name string) (any, bool) {
	for s := r.scope; s != nil; s = s.parent {
		if value, ok := r.get(&s.Dict, name); ok {
			return value, true
		}
	}
	return nil, false
}
