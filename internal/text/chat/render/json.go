package render

import (
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"unicode/utf8"
)

// maxJSONDepth leaves the rest of maxDepth to the template's own calls.
const maxJSONDepth = 48

// longNumber is the text of a number that 64 bits cannot hold. It can only be written.
type longNumber string

// FromJSON returns the value that Python's json.loads gives, with keys in their order.
// It passes each key and string to seen. Its errors go on from the name of the text.
func FromJSON(text string, seen func(string)) (value any, err error) {
	if !utf8.ValidString(text) || !json.Valid([]byte(text)) {
		return nil, errors.New("is not valid JSON")
	}
	defer catch(&err)
	d := jsonDecoder{json.NewDecoder(strings.NewReader(text)), seen}
	d.UseNumber()
	return d.value(0), nil
}

type jsonDecoder struct {
	*json.Decoder
	seen func(string)
}

func (d jsonDecoder) value(depth int) any {
	token, _ := d.Token() // the text is valid
	switch token := token.(type) {
	case string:
		d.seen(token)
	case json.Number:
		return parseNumber(string(token))
	case json.Delim:
		if depth == maxJSONDepth {
			fail("nests over %d deep", maxJSONDepth)
		}
		items := []any{}
		for d.More() {
			items = append(items, d.value(depth+1))
		}
		if _, _ = d.Token(); token == '{' {
			return dictOf(items)
		}
		return items
	}
	return token
}

// dictOf gives a repeated key its first place and its last value.
func dictOf(pairs []any) *Dict {
	d, places := &Dict{}, map[any]int{}
	for i := 0; i < len(pairs); i += 2 {
		if at, repeated := places[pairs[i]]; repeated {
			d.entries[at].value = pairs[i+1]
		} else {
			places[pairs[i]], d.entries = len(d.entries), append(d.entries, entry{pairs[i], pairs[i+1]})
		}
	}
	return d
}

func parseNumber(text string) any {
	if strings.ContainsAny(text, ".eE") {
		if x, err := strconv.ParseFloat(text, 64); err == nil {
			return x
		}
	} else if i, err := strconv.Atoi(text); err == nil {
		return i
	}
	return longNumber(text)
}

// ToJSON writes a value from FromJSON as the filter tojson does.
func ToJSON(value any) (text string, err error) {
	defer catch(&err)
	return new(run).toJSON(value, call{}), nil
}
