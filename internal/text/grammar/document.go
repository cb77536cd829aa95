package grammar

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/big"
	"strconv"
	"strings"
	"unicode/utf8"
)

const (
	maxSchemaBytes = 256 << 10
	// maxNumberSize bounds the length and the exponent of a number in a schema.
	maxNumberSize = 400
)

// value is a JSON value that knows its place and the order of its keys, which JSON Schema libraries drop.
type value struct {
	kind   shapeKind
	parent *value
	// name is its key or index in parent.
	name string
	// text is a string's content, or how a number or a boolean is written.
	text     string
	number   *big.Rat
	children []*value
	byName   map[string]*value
	// plain is the value as encoding/json gives it.
	plain any
}

func (v *value) get(name string) *value { return v.byName[name] }

// list is the children of v, which may be nil.
func (v *value) list() []*value {
	if v == nil {
		return nil
	}
	return v.children
}

var pointerEscaper, pointerUnescaper = strings.NewReplacer("~", "~0", "/", "~1"), strings.NewReplacer("~1", "/", "~0", "~")

func (v *value) pointer() string {
	if v == nil || v.parent == nil {
		return "#"
	}
	return v.parent.pointer() + "/" + pointerEscaper.Replace(v.name)
}

func (v *value) errorf(format string, arguments ...any) error {
	return fmt.Errorf("the schema at %q %s", v.pointer(), fmt.Sprintf(format, arguments...))
}

func readDocument(text []byte) (*value, error) {
	if len(text) > maxSchemaBytes {
		return nil, fmt.Errorf("the schema has %d bytes, and the limit is %d; shorten it", len(text), maxSchemaBytes)
	}
	if !utf8.Valid(text) {
		return nil, errors.New("the schema is not valid UTF-8")
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	root := &value{}
	if err := root.read(decoder, 0); err != nil {
		return nil, err
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, errors.New("the schema is not JSON: more text follows its end")
	}
	return root, nil
}

func (v *value) token(decoder *json.Decoder) (json.Token, error) {
	token, err := decoder.Token()
	if errors.Is(err, io.EOF) {
		return nil, v.errorf("is not JSON: it ends too soon")
	} else if err != nil {
		return nil, v.errorf("is not JSON: %v", err)
	}
	return token, nil
}

func (v *value) read(decoder *json.Decoder, depth int) error {
	token, err := v.token(decoder)
	if err != nil {
		return err
	}
	v.plain = token
	switch token := token.(type) {
	case nil:
		v.kind = nullShape
	case bool:
		v.kind, v.text = booleanShape, strconv.FormatBool(token)
	case string:
		v.kind, v.text = stringShape, token
	case json.Number:
		v.kind, v.text = numberShape, token.String()
		_, suffix, _ := strings.Cut(strings.ToLower(v.text), "e")
		if exponent, _ := strconv.Atoi(suffix); len(v.text) > maxNumberSize || exponent > maxNumberSize || exponent < -maxNumberSize {
			return v.errorf("has a number whose length or exponent passes the limit of %d", maxNumberSize)
		}
		v.number, _ = new(big.Rat).SetString(v.text)
	case json.Delim:
		if depth == maxDepth {
			return v.errorf("nests more than %d deep; move parts of it to $defs", maxDepth)
		}
		return v.readChildren(decoder, token == '{', depth+1)
	}
	return nil
}

func (v *value) readChildren(decoder *json.Decoder, isObject bool, depth int) error {
	v.byName = map[string]*value{}
	for decoder.More() {
		child := &value{parent: v, name: strconv.Itoa(len(v.children))}
		if isObject {
			key, err := v.token(decoder)
			if err != nil {
				return err
			}
			if child.name, _ = key.(string); v.get(child.name) != nil {
				return child.errorf("is given twice; keep one")
			}
		}
		if err := child.read(decoder, depth); err != nil {
			return err
		}
		v.children, v.byName[child.name] = append(v.children, child), child
	}
	if isObject {
		plain := make(map[string]any, len(v.children))
		for _, child := range v.children {
			plain[child.name] = child.plain
		}
		v.kind, v.plain = objectShape, plain
	} else {
		plain := make([]any, len(v.children))
		for i, child := range v.children {
			plain[i] = child.plain
		}
		v.kind, v.plain = arrayShape, plain
	}
	_, err := v.token(decoder)
	return err
}
