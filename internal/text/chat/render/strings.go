package render

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/language"
)

// stringMethods has all of Python's, so that one that we lack is an error and not undefined.
var stringMethods = func() map[string]bool {
	names := map[string]bool{}
	for name := range strings.FieldsSeq(`capitalize casefold center count encode endswith expandtabs find format format_map index
		isalnum isalpha isascii isdecimal isdigit isidentifier islower isnumeric isprintable isspace istitle isupper join ljust
		lower lstrip maketrans partition removeprefix removesuffix replace rfind rindex rjust rpartition rsplit rstrip split
		splitlines startswith strip swapcase title translate upper zfill`) {
		names[name] = true
	}
	return names
}()

func (r *run) stringMethod(text, name string, c call) any {
	if len(c.args) == 1 && len(c.names) == 0 && (name == "startswith" || name == "endswith") {
		has, choices := strings.HasPrefix, c.args
		if name == "endswith" {
			has = strings.HasSuffix
		}
		if kindOf(c.args[0]) == tupleKind {
			choices = r.items(c.args[0])
		}
		return slices.ContainsFunc(choices, func(v any) bool {
			r.spend(len(as[string](v)), 1)
			return has(text, as[string](v))
		})
	}
	r.spend(len(text), 1)
	switch count := len(c.args) + len(c.names); {
	case name == "strip" || name == "lstrip" || name == "rstrip":
		return r.strip(text, name, r.bind(c, "", nil)[0])
	case name == "split":
		a := r.bind(c, "sep", nil, "maxsplit", -1)
		return r.split(text, a[0], as[int](a[1]))
	case name == "replace":
		a := r.bind(c.atLeast(2), "", nil, "", nil, "count", -1)
		old, with := as[string](a[0]), as[string](a[1])
		r.spend(strings.Count(text, old), len(with)+1)
		return strings.Replace(text, old, with, integer(a[2], -1))
	case name == "format":
		return r.format(text, c)
	case name == "upper" && count == 0:
		return cases.Upper(language.Und).String(text)
	case name == "lower" && count == 0:
		return lower(text)
	case name == "capitalize" && count == 0:
		return capitalize(text, cases.Title(language.Und))
	case name == "title" && count == 0:
		return r.title(text, cases.Title(language.Und), func(char rune) bool { return !unicode.In(char, unicode.Lu, unicode.Ll, unicode.Lt) })
	case count != 1 || len(c.args) != 1:
	case name == "join":
		return r.join(text, r.items(c.args[0]))
	case name == "count":
		return strings.Count(text, as[string](c.args[0]))
	case name == "find":
		if before, _, found := strings.Cut(text, as[string](c.args[0])); found {
			return utf8.RuneCountInString(before)
		}
		return -1
	}
	fail("this use of the method %.40q is not supported", name)
	return nil
}

// isSpace is Python's str.isspace.
func isSpace(r rune) bool { return unicode.IsSpace(r) || (r >= 0x1c && r <= 0x1f) }

func (r *run) strip(text, name string, chars any) string {
	strips := isSpace
	if chars != nil {
		set := as[string](chars)
		strips = func(char rune) bool {
			r.spend(len(set), 1)
			return strings.ContainsRune(set, char)
		}
	}
	if name != "rstrip" {
		text = strings.TrimLeftFunc(text, strips)
	}
	if name != "lstrip" {
		text = strings.TrimRightFunc(text, strips)
	}
	return text
}

func (r *run) split(text string, separator any, splits int) (parts []any) {
	if separator != nil {
		if separator == "" {
			fail("it splits at empty text")
		}
		r.spend(strings.Count(text, as[string](separator)), stepBytes)
		if splits < 0 || splits > len(text) {
			splits = -2
		}
		return anys(strings.SplitN(text, as[string](separator), splits+1))
	}
	for text = strings.TrimLeftFunc(text, isSpace); text != ""; text = strings.TrimLeftFunc(text, isSpace) {
		end := strings.IndexFunc(text, isSpace)
		if r.spend(0, 0); end < 0 || len(parts) == splits {
			end = len(text)
		}
		parts, text = append(parts, text[:end]), text[end:]
	}
	return parts
}

func (r *run) join(separator string, items []any) string {
	var out strings.Builder
	for i, item := range items {
		if i > 0 {
			r.write(&out, separator)
		}
		r.write(&out, as[string](item))
	}
	return out.String()
}

func lower(text string) string { return cases.Lower(language.Und).String(text) }

func capitalize(text string, first cases.Caser) string {
	_, size := utf8.DecodeRuneInString(text)
	return first.String(text[:size]) + lower(text)[len(lower(text[:size])):]
}

// title capitalizes what follows each separator.
func (r *run) title(text string, first cases.Caser, separates func(rune) bool) string {
	var out strings.Builder
	for text != "" {
		end := len(text)
		if i := strings.IndexFunc(text, separates); i >= 0 {
			_, size := utf8.DecodeRuneInString(text[i:])
			end = i + size
		}
		r.spend(4, stepBytes)
		r.write(&out, capitalize(text[:end], first))
		text = text[end:]
	}
	return out.String()
}

var lineBreak = regexp.MustCompile(`\r\n|[\n\r\v\f\x1c-\x1e\x{85}\x{2028}\x{2029}]`)

func (r *run) indent(text, indentation string, first, blank bool) string {
	var out strings.Builder
	r.spend(len(text), 8)
	for i, line := range lineBreak.Split(text+"\n", -1) {
		r.write(&out, "\n")
		if i == 0 && first || i > 0 && (blank || line != "") {
			r.write(&out, indentation)
		}
		r.write(&out, line)
	}
	// Without the line break before the first line, and the line after the added one.
	return out.String()[1:strings.LastIndexByte(out.String(), '\n')]
}

var formatField = regexp.MustCompile(`\{\{|\}\}|\{\w*\}|[{}]`)

// format fills in fields that have no format of their own.
func (r *run) format(text string, c call) string {
	r.spend(len(text), 8)
	next, size := 0, 0
	return formatField.ReplaceAllStringFunc(text, func(field string) string {
		name := strings.Trim(field, "{}")
		index, err := strconv.Atoi(name)
		value, ok := at(c.args, index)
		switch {
		case field == "{{" || field == "}}":
			return field[:1]
		case field == "{}":
			value, ok = at(c.args, next)
			next++
		case err != nil:
			r.spend(len(c.names), 1)
			if ok = slices.Contains(c.names, name); ok {
				value = c.named[slices.Index(c.names, name)]
			}
		}
		if !ok {
			fail("this use of the method \"format\" is not supported")
		}
		filled := r.str(value)
		size += len(filled)
		r.spend(size, 1)
		return filled
	})
}
