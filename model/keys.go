package model

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"

	"github.com/minigpt-go/minigpt/internal/base/atomicfile"
	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/base/textfile"
)

const (
	maxJSONBytes = 16 << 20
	maxListedIDs = 4096
)

// keys is a JSON object. Its numbers are json.Number, and so are saved as they
// were read.
type keys map[string]any

func readKeys(path string) (keys, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxJSONBytes {
		return nil, fmt.Errorf("%s must be a regular file of at most %d MiB", path, maxJSONBytes>>20)
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	object, err := parseKeys(text)
	if err != nil {
		return nil, fmt.Errorf("%s is not a JSON object (%w); correct it or download it again", path, err)
	}
	return object, nil
}

func parseKeys(text []byte) (keys, error) {
	decoder := json.NewDecoder(textfile.NewReader(bytes.NewReader(text), textfile.Unchecked))
	decoder.UseNumber()
	var value any
	if err := decoder.Decode(&value); err != nil {
		return nil, err
	}
	object, ok := value.(map[string]any)
	if !ok || decoder.More() {
		return nil, errors.New("it holds something else")
	}
	return object, nil
}

func (k keys) write(path string) error {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(k); err != nil {
		return err
	}
	return atomicfile.WriteBytes(path, text.Bytes())
}

// keyReader takes typed values from keys and keeps the first error. A null is
// the same as an absent key.
type keyReader struct {
	keys keys
	err  error
}

func (r *keyReader) failf(format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf(format, args...)
	}
}

// include takes over the error of the reader of a nested object.
func (r *keyReader) include(name string, nested *keyReader) {
	if nested.err != nil {
		r.failf("in %s, %w", name, nested.err)
	}
}

func (r *keyReader) has(key string) bool { return r.keys[key] != nil }

// shown is a key's value as an error message may hold it: short, and printable.
func (r *keyReader) shown(key string) string {
	text, _ := json.Marshal(r.keys[key]) // it came from JSON
	return fmt.Sprintf("%.80s", human.EscapeLine(string(text)))
}

func (r *keyReader) mustBe(key, expected string) {
	r.failf("%s must be %s, not %s", key, expected, r.shown(key))
}

func (r *keyReader) unsupported(key, alternatives string) {
	r.failf("%s = %s is not supported; use a model with %s", key, r.shown(key), alternatives)
}

// only refuses every value of key but the one that is implemented.
func (r *keyReader) only(key string, implemented bool) {
	if r.flag(key, implemented) != implemented {
		r.unsupported(key, fmt.Sprint(key, " = ", implemented))
	}
}

// absent refuses a key that is neither missing, null nor an empty object.
func (r *keyReader) absent(key string) {
	if object, ok := r.keys[key].(map[string]any); r.has(key) && (!ok || len(object) > 0) {
		r.unsupported(key, "no "+key)
	}
}

func (r *keyReader) require(names ...string) {
	for _, key := range names {
		if !r.has(key) {
			r.failf("the key %s is missing; add it", key)
		}
	}
}

func typed[T any](r *keyReader, key string, fallback T, expected string) T {
	value, ok := r.keys[key].(T)
	if ok {
		return value
	}
	if r.has(key) {
		r.mustBe(key, expected)
	}
	return fallback
}

func (r *keyReader) flag(key string, fallback bool) bool {
	return typed(r, key, fallback, "true or false")
}

func (r *keyReader) text(key, fallback string) string { return typed(r, key, fallback, "a string") }

func (r *keyReader) object(key string) keys { return typed[map[string]any](r, key, nil, "an object") }

func (r *keyReader) number(key string, fallback float64) float64 {
	if !r.has(key) {
		return fallback
	}
	value, ok := asNumber(r.keys[key])
	if !ok {
		r.mustBe(key, "a number")
	}
	return value
}

// positive reads a number that stays positive and finite as a float32.
func (r *keyReader) positive(key string, fallback float64) float64 {
	value := r.number(key, fallback)
	if r.has(key) && (value < 1e-30 || value > 1e30) {
		r.mustBe(key, "from 1e-30 to 1e30")
	}
	return value
}

func (r *keyReader) size(key string, fallback, limit int) int {
	if !r.has(key) {
		return fallback
	}
	value, ok := asInteger(r.keys[key])
	if !ok || value < 1 || int(value) > limit {
		r.mustBe(key, fmt.Sprint("a whole number from 1 to ", limit))
		return fallback
	}
	return int(value)
}

// tokenIDs reads a key's id, or list of ids. It leaves out those beyond
// the vocabulary, which transformers writes by default for a small model.
func (r *keyReader) tokenIDs(key string, vocabulary int) (ids []int32) {
	list, ok := r.keys[key].([]any)
	if !ok && r.has(key) {
		list = []any{r.keys[key]}
	}
	for _, item := range list {
		id, ok := asInteger(item)
		if !ok || len(list) > maxListedIDs {
			r.mustBe(key, fmt.Sprintf("a token id, a list of at most %d, or null", maxListedIDs))
			break
		}
		if id >= 0 && int(id) < vocabulary && !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return ids
}

func asNumber(value any) (float64, bool) {
	text, _ := value.(json.Number)
	number, err := text.Float64()
	return number, err == nil
}

func asInteger(value any) (int32, bool) {
	number, ok := asNumber(value)
	return int32(number), ok && number == math.Trunc(number) && math.Abs(number) <= math.MaxInt32
}

// tokenIDsValue writes ids as transformers does: null, one number or a list.
func tokenIDsValue(ids []int32) any {
	switch len(ids) {
	case 0:
		return nil
	case 1:
		return ids[0]
	}
	return ids
}
