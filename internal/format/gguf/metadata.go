package gguf

import (
	"math"
	"reflect"
	"strconv"
)

// Metadata holds numbers (uint8 to float64), bools, strings, and slices of each.
type Metadata map[string]any

// String is false if the key is absent or of another type, as are the other getters.
func (m Metadata) String(key string) (string, bool) {
	value, ok := m[key].(string)
	return value, ok
}

// Bool returns a truth value.
func (m Metadata) Bool(key string) (value, ok bool) {
	value, ok = m[key].(bool)
	return value, ok
}

// Int takes an integer of any width.
func (m Metadata) Int(key string) (int, bool) {
	switch v := reflect.ValueOf(m[key]); {
	case v.CanInt():
		return int(v.Int()), true
	case v.CanUint() && v.Uint() <= math.MaxInt:
		return int(v.Uint()), true
	}
	return 0, false
}

// Float takes any number. A float32 becomes the shortest decimal that rounds to it.
func (m Metadata) Float(key string) (float64, bool) {
	if v := reflect.ValueOf(m[key]); v.CanFloat() {
		value, err := strconv.ParseFloat(strconv.FormatFloat(v.Float(), 'g', -1, v.Type().Bits()), 64)
		return value, err == nil
	}
	value, ok := m.Int(key)
	return float64(value), ok
}

// valueTypes are in the order of their numbers in a file.
var valueTypes = []reflect.Type{
	reflect.TypeFor[uint8](), reflect.TypeFor[int8](), reflect.TypeFor[uint16](), reflect.TypeFor[int16](),
	reflect.TypeFor[uint32](), reflect.TypeFor[int32](), reflect.TypeFor[float32](), reflect.TypeFor[bool](),
	reflect.TypeFor[string](), arrayValue: nil, reflect.TypeFor[uint64](), reflect.TypeFor[int64](), reflect.TypeFor[float64](),
}

const arrayValue = 9
