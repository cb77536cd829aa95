package render

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

// jsonWriter writes what Python's json.dumps does, which encoding/json cannot:
// keys in their order, a space after separators, and no escapes beyond JSON's own.
type jsonWriter struct {
	strings.Builder
	comma, colon string
	indent       int // negative for one line
	sortKeys     bool
}

var jsonEscapes = func() *strings.Replacer {
	pairs := []string{`"`, `\"`, `\`, `\\`, "\n", `\n`, "\r", `\r`, "\t", `\t`, "\b", `\b`, "\f", `\f`}
	for r := range ' ' {
		pairs = append(pairs, string(r), fmt.Sprintf(`\u%04x`, r))
	}
	return strings.NewReplacer(pairs...)
}()

func (r *run) toJSON(v jinja.Value, c call) (jinja.Value, error) {
	if c.arg(0, "ensure_ascii").IsTruthy() {
		return jinja.None(), errors.New("tojson's ensure_ascii is not supported")
	}
	w := jsonWriter{comma: ", ", colon: ": ", indent: integer(c.arg(1, "indent"), -1), sortKeys: c.arg(3, "sort_keys").IsTruthy()}
	if w.indent >= 0 {
		w.comma = ","
	}
	if separators := c.arg(2, "separators"); separators.IsList() && separators.AsList().Len() == 2 {
		w.comma, w.colon = str(separators.AsList().Get(0)), str(separators.AsList().Get(1))
	}
	if w.indent <= maxValueBytes/maxDepth {
		if w.write(v, 0); w.Len() <= maxValueBytes {
			return jinja.NewString(w.String()), nil
		}
	}
	return jinja.None(), r.spend(1, maxValueBytes+1)
}

func (w *jsonWriter) write(v jinja.Value, depth int) {
	switch {
	case v.IsString():
		w.WriteString(`"` + jsonEscapes.Replace(v.AsString()) + `"`)
	case v.IsBool() || v.IsNumber():
		w.WriteString(strings.ToLower(v.String()))
	case v.IsList():
		w.container("[]", v.AsList().Len(), depth, func(i int) { w.write(v.AsList().Get(i), depth+1) })
	case v.IsDict():
		keys := v.AsDict().Keys
		if w.sortKeys {
			keys = slices.Sorted(slices.Values(keys))
		}
		w.container("{}", len(keys), depth, func(i int) {
			w.write(jinja.NewString(keys[i]), depth)
			w.WriteString(w.colon)
			w.write(v.AsDict().Data[keys[i]], depth+1)
		})
	default:
		w.WriteString("null")
	}
}

func (w *jsonWriter) container(brackets string, length, depth int, item func(int)) {
	newLine := func(depth int) {
		if w.indent >= 0 && length > 0 && w.Len() <= maxValueBytes {
			w.WriteString("\n" + strings.Repeat(" ", depth*w.indent))
		}
	}
	w.WriteByte(brackets[0])
	for i := 0; i < length && w.Len() <= maxValueBytes; i++ {
		if i > 0 {
			w.WriteString(w.comma)
		}
		newLine(depth + 1)
		item(i)
	}
	newLine(depth)
	w.WriteByte(brackets[1])
}
