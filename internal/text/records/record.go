// Package records streams the records of JSON, CSV, TSV and Parquet files, and knows
// the shapes that data sets give them. The central type is [Record]. One may have up
// to [MaxBytes].
package records

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// MaxBytes bounds a record.
const MaxBytes = 256 << 20

var errLong = fmt.Errorf("is longer than the %d MiB that a record may have", MaxBytes>>20)

// A Record is named values. A reader may reuse it once its visit has returned.
type Record map[string]Value

// A Value is JSON, or else the text of a cell.
type Value struct {
	JSON json.RawMessage
	cell string
}

// UnmarshalJSON keeps the JSON, so that only the fields in use are decoded.
func (v *Value) UnmarshalJSON(data []byte) error {
	v.JSON = bytes.Clone(data)
	return nil
}

// Text is a string's content, and empty for null.
func (v Value) Text() (text string, ok bool) {
	switch {
	case v.JSON == nil:
		return v.cell, true
	case v.JSON[0] == '"' && bytes.IndexByte(v.JSON, '\\') < 0: // the decoder has checked it
		return string(v.JSON[1 : len(v.JSON)-1]), true
	}
	return text, json.Unmarshal(v.JSON, &text) == nil
}

// given is false for null and for an empty cell, which is how a table spells it.
func (v Value) given() bool { return v.cell != "" || v.JSON != nil && string(v.JSON) != "null" }

// list is the value as JSON. A table holds a list as its text.
func (v Value) list() json.RawMessage {
	if v.JSON != nil && v.JSON[0] != '"' {
		return v.JSON
	}
	text, _ := v.Text()
	return json.RawMessage(text)
}

// Field finds a name in any letter case, and prefers the exact one.
func (r Record) Field(name string) (Value, bool) {
	key, ok := r.key(name)
	return r[key], ok
}

func (r Record) key(name string) (found string, ok bool) {
	if _, ok := r[name]; ok {
		return name, true
	}
	for key := range r {
		if sameName(key, name) && (!ok || key < found) {
			found, ok = key, true
		}
	}
	return found, ok
}

func sameName(a, b string) bool { return strings.EqualFold(strings.TrimSpace(a), b) }

// Names are those of the fields, sorted.
func (r Record) Names() []string { return slices.Sorted(maps.Keys(r)) }

// ListNames spells names for a message.
func ListNames(names []string) string {
	const most = 32
	if len(names) > most {
		return fmt.Sprintf("%.40q and %d more", names[:most], len(names)-most)
	}
	return fmt.Sprintf("%.40q", names)
}

// A Fault is something wrong with one record.
type Fault struct {
	// Place is like "line 3" or "row 3", and Err goes on from there.
	Place string
	Err   error
}

func (f *Fault) Error() string { return f.Place + " " + f.Err.Error() }
func (f *Fault) Unwrap() error { return f.Err }

// AtLine places err, which may be nil.
func AtLine(line int, err error) error { return at("line", line, err) }

func at(unit string, number int, err error) error {
	if err == nil {
		return nil
	}
	return &Fault{fmt.Sprint(unit, " ", number), err}
}

// AtRow is AtLine for Parquet.
func AtRow(row int, err error) error { return at("row", row, err) }
