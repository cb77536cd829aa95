package render

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/ardanlabs/jinja"
)

// str is Python's str, with Jinja's empty text for what is undefined.
func str(v jinja.Value) string {
	switch {
	case v.IsString():
		return v.AsString()
	case v.IsUndefined():
		return ""
	}
	return v.String()
}

func stringList(texts []string) jinja.Value {
	items := make([]jinja.Value, len(texts))
	for i, text := range texts {
		items[i] = jinja.NewString(text)
	}
	return jinja.NewList(items)
}

func integer(v jinja.Value, otherwise int) int {
	if v.IsInt() {
		return int(v.AsInt())
	}
	return otherwise
}

// filter runs the filters that the engine gets wrong or cannot bound. Its
// arguments start with the input and the filter's name, as do those of method.
func (r *run) filter(c call) (jinja.Value, error) {
	input, name := c.args[0], c.args[1].AsString()
	c.args = c.args[2:]
	switch {
	case name == "string":
		return jinja.NewString(str(input)), nil
	case name == "trim":
		return r.stringMethod(str(input), "strip", c)
	case name == "replace" || name == "title":
		return r.stringMethod(str(input), name, c)
	case name == "tojson":
		return r.toJSON(input, c)
	case name == "join" && input.IsList():
		separator := ""
		if given := c.arg(0, "d"); !given.IsNone() {
			separator = str(given)
		}
		return r.join(separator, attributes(input, c.arg(1, "attribute"), jinja.Undefined()))
	case name == "map" && input.IsList() && len(c.args) == 0:
		return attributes(input, c.named["attribute"], c.named["default"]), nil
	}
	return jinja.None(), fmt.Errorf("this use of the filter %.40q is not supported", name)
}

// attributes returns one attribute of each item, or the list itself if name is not text.
func attributes(list, name, otherwise jinja.Value) jinja.Value {
	if !name.IsString() {
		return list
	}
	values := slices.Repeat([]jinja.Value{otherwise}, list.AsList().Len())
	for i, item := range list.AsList().Items {
		if item.IsDict() && item.AsDict().Has(name.AsString()) {
			values[i] = item.AsDict().Data[name.AsString()]
		}
	}
	return jinja.NewList(values)
}

func (r *run) method(c call) (jinja.Value, error) {
	self, name := c.args[0], c.args[1].AsString()
	c.args = c.args[2:]
	if !self.IsString() { // as in transformers, no method changes a list or a dictionary
		return jinja.None(), fmt.Errorf("this use of the method %.40q is not supported", name)
	}
	return r.stringMethod(self.AsString(), name, c)
}

func (r *run) stringMethod(text, name string, c call) (jinja.Value, error) {
	first := c.arg(0, "")
	switch {
	case name == "strip" || name == "lstrip" || name == "rstrip":
		strips := isSpace
		if chars := c.arg(0, "chars"); !chars.IsNone() {
			set := map[rune]bool{}
			for _, char := range str(chars) {
				set[char] = true
			}
			strips = func(char rune) bool { return set[char] }
		}
		if name != "rstrip" {
			text = strings.TrimLeftFunc(text, strips)
		}
		if name != "lstrip" {
			text = strings.TrimRightFunc(text, strips)
		}
		return jinja.NewString(text), nil
	case name == "title" || name == "capitalize":
		words := []string{text}
		if name == "title" {
			words = strings.SplitAfter(text, " ")
		}
		for i, word := range words {
			_, size := utf8.DecodeRuneInString(word)
			words[i] = strings.ToUpper(word[:size]) + strings.ToLower(word[size:])
		}
		return jinja.NewString(strings.Join(words, "")), nil
	case (name == "startswith" || name == "endswith") && len(c.args) == 1:
		has, choices := strings.HasPrefix, []jinja.Value{first}
		if name == "endswith" {
			has = strings.HasSuffix
		}
		if first.IsList() {
			choices = first.AsList().Items
		}
		return jinja.NewBool(slices.ContainsFunc(choices, func(v jinja.Value) bool { return has(text, str(v)) })), nil
	case name == "find" && len(c.args) == 1:
		before, _, found := strings.Cut(text, str(first))
		if !found {
			return jinja.NewInt(-1), nil
		}
		return jinja.NewInt(int64(utf8.RuneCountInString(before))), nil
	case name == "replace" && len(c.args) >= 2:
		old, with := str(first), str(c.args[1])
		if err := r.spend(strings.Count(text, old), len(with)); err != nil {
			return jinja.None(), err
		}
		return jinja.NewString(strings.Replace(text, old, with, integer(c.arg(2, "count"), -1))), nil
	case name == "join" && first.IsList():
		return r.join(text, first)
	case name == "split" && len(c.args)+len(c.named) == 0:
		return stringList(strings.FieldsFunc(text, isSpace)), nil
	case name == "split" && c.arg(0, "sep").IsString():
		separator, parts := c.arg(0, "sep").AsString(), -1
		if splits := integer(c.arg(1, "maxsplit"), -1); splits >= 0 {
			parts = splits + 1
		}
		if err := r.spend(strings.Count(text, separator), valueBytes); err != nil {
			return jinja.None(), err
		}
		return stringList(strings.SplitN(text, separator, parts)), nil
	}
	return jinja.None(), fmt.Errorf("this use of the method %.40q is not supported", name)
}

func (r *run) join(separator string, list jinja.Value) (jinja.Value, error) {
	if err := r.spend(list.AsList().Len(), len(separator)); err != nil {
		return jinja.None(), err
	}
	var texts []string
	for _, item := range list.AsList().Items {
		texts = append(texts, str(item))
	}
	return jinja.NewString(strings.Join(texts, separator)), nil
}

// numbers is range.
func (r *run) numbers(c call) (jinja.Value, error) {
	start, stop, step := integer(c.arg(0, ""), 0), integer(c.arg(1, ""), 0), integer(c.arg(2, ""), 1)
	if len(c.args) == 1 {
		start, stop = 0, start
	}
	if step == 0 {
		return jinja.None(), errors.New("a range has a step of 0")
	}
	var items []jinja.Value
	for i := start; step > 0 && i < stop || step < 0 && i > stop; i += step {
		if items = append(items, jinja.NewInt(int64(i))); len(items) > maxValueBytes/valueBytes {
			break
		}
	}
	return jinja.NewList(items), r.spend(len(items), valueBytes)
}

var dateLayouts = map[string]string{
	"Y": "2006", "y": "06", "m": "01", "-m": "1", "d": "02", "-d": "2", "e": "_2", "j": "002", "B": "January", "b": "Jan",
	"A": "Monday", "a": "Mon", "H": "15", "I": "03", "M": "04", "S": "05", "p": "PM", "F": time.DateOnly, "T": time.TimeOnly, "%": "%",
}

func strftime(now time.Time, format string) (jinja.Value, error) {
	var text strings.Builder
	for {
		before, rest, found := strings.Cut(format, "%")
		if text.WriteString(before); !found {
			return jinja.NewString(text.String()), nil
		}
		size := 1
		if strings.HasPrefix(rest, "-") {
			size++
		}
		code := rest[:min(size, len(rest))]
		layout, known := dateLayouts[code]
		if !known {
			return jinja.None(), fmt.Errorf("the date code %q is not supported", "%"+code)
		}
		text.WriteString(now.Format(layout))
		format = rest[size:]
	}
}
