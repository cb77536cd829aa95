package server

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"unicode/utf8"
)

// fields is a JSON object, read a field at a time. Names match exactly, null is the same as
// absent, and the first fault stays in err.
type fields struct {
	values map[string]json.RawMessage
	// path comes before a name in errors, as in "messages[2]."
	path string
	err  *error
}

func parseBody(body []byte) (*fields, error) {
	f := &fields{err: new(error)}
	err := json.Unmarshal(body, &f.values)
	switch syntax, malformed := errors.AsType[*json.SyntaxError](err); {
	case !utf8.Valid(body): // the decoder would quietly replace the bytes
		return nil, newError(http.StatusBadRequest, "invalid_json", "the body is not UTF-8; convert it to UTF-8")
	case malformed:
		return nil, newError(http.StatusBadRequest, "invalid_json", "the body is not valid JSON (%v, at byte %d); send one JSON object", syntax, syntax.Offset)
	case err != nil || f.values == nil:
		return nil, newError(http.StatusBadRequest, "invalid_json", "the body is not a JSON object; send one")
	}
	return f, nil
}

func (f *fields) record(err error) {
	if *f.err == nil {
		*f.err = err
	}
}

// fail records a bad value. The format follows the field's name.
func (f *fields) fail(name, format string, args ...any) {
	f.record(badValue(f.path+name, "%s "+format, append([]any{f.path + name}, args...)...))
}

func (f *fields) has(name string) bool {
	raw := f.values[name]
	return raw != nil && string(raw) != "null"
}

func (f *fields) require(name string) bool {
	if !f.has(name) {
		f.record(badField("missing_required_parameter", f.path+name, "%s%s is missing; add it", f.path, name))
	}
	return f.has(name)
}

// get decodes a field, if it is there, and reports whether it did. kind says what it must be.
func (f *fields) get(name, kind string, into any) bool {
	if !f.has(name) {
		return false
	}
	err := json.Unmarshal(f.values[name], into)
	if err != nil {
		f.fail(name, "must be %s", kind)
	}
	return err == nil
}

func (f *fields) flag(name string) (value bool) {
	f.get(name, "true or false", &value)
	return value
}

func (f *fields) text(name string) (value string) {
	f.get(name, "a string", &value)
	return value
}

func (f *fields) integer(name string, into *int, least, most int) bool {
	return getNumber(f, name, "an integer", into, least, most)
}

func (f *fields) number(name string, into *float64, least, most float64) bool {
	return getNumber(f, name, "a number", into, least, most)
}

func getNumber[T int | float64](f *fields, name, kind string, into *T, least, most T) bool {
	var value T
	if !f.get(name, kind, &value) {
		return false
	}
	if value < least || value > most {
		f.fail(name, "must be from %v to %v, not %v", least, most, value)
		return false
	}
	*into = value
	return true
}

// object reads raw, which errors call name, as an object within f.
func (f *fields) object(name string, raw json.RawMessage) *fields {
	inner := &fields{path: f.path + name + ".", err: f.err}
	if raw != nil && json.Unmarshal(raw, &inner.values) != nil {
		f.fail(name, "must be an object")
	}
	return inner
}

// list returns the items of a field. It stops at the limit, since many tiny items take far
// more memory than their text.
func (f *fields) list(name, kind string, limit int) (items []json.RawMessage) {
	if !f.has(name) {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(f.values[name]))
	if token, _ := decoder.Token(); token != json.Delim('[') {
		f.fail(name, "must be %s", kind)
		return nil
	}
	for decoder.More() {
		var item json.RawMessage
		if len(items) == limit || decoder.Decode(&item) != nil {
			f.fail(name, "has over %d items; send fewer", limit)
			return nil
		}
		items = append(items, item)
	}
	return items
}

func isString(raw json.RawMessage) bool { return len(raw) > 0 && raw[0] == '"' }

// unsupported is a known field that we cannot honour, and the values that ask for nothing.
type unsupported struct {
	name     string
	harmless []string
}

func (f *fields) refuse(known []unsupported) {
	for _, field := range known {
		var value bytes.Buffer
		if f.has(field.name) && (json.Compact(&value, f.values[field.name]) != nil || !slices.Contains(field.harmless, value.String())) {
			f.record(badField("unsupported_parameter", f.path+field.name, "%s%s is not supported; leave it out", f.path, field.name))
		}
	}
}
