package render

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
)

// str is Python's str, with Jinja's empty text for what is undefined.
func (r *run) str(v any) string {
	switch v := plain(v).(type) {
	case string:
		return v
	case undefined:
		return ""
	}
	p := printer{run: r, comma: ", ", colon: ": "}
	p.print(v, "")
	return p.text.String()
}

// toJSON writes what Python's json.dumps does, which encoding/json cannot: keys in
// their order, a space after separators, and no escapes beyond JSON's own.
func (r *run) toJSON(v any, c call) string {
	a := r.bind(c, "ensure_ascii", false, "indent", nil, "separators", nil, "sort_keys", false)
	p, newLine := printer{run: r, json: true, comma: ", ", colon: ": ", sortKeys: truthy(a[3])}, ""
	if a[1] != nil {
		p.comma, p.indent, newLine = ",", r.indentation(a[1]), "\n"
	}
	if a[2] != nil {
		separators := r.bind(call{args: r.items(a[2])}.atLeast(2), "", nil, "", nil)
		p.comma, p.colon = as[string](separators[0]), as[string](separators[1])
	}
	if p.print(v, newLine); !truthy(a[0]) {
		return p.text.String()
	}
	var ascii []byte
	for _, unit := range utf16.Encode(r.runes(p.text.String())) {
		if unit < 0x7f {
			ascii = append(ascii, byte(unit))
		} else if ascii = fmt.Appendf(ascii, `\u%04x`, unit); unit >= 0xdb80 && unit < 0xdc00 { // it may be the caller's mark
			fail("tojson's ensure_ascii is not supported for special tokens and private-use characters")
		}
	}
	r.spend(len(ascii), 1)
	return string(ascii)
}

// indentation is given as text, or as a number of spaces.
func (r *run) indentation(v any) string {
	if !is[string](v) {
		v = r.operate(" ", "*", v)
	}
	return as[string](v)
}

// printer writes a value as Python's repr or json.dumps does.
type printer struct {
	*run
	text                 strings.Builder
	json, sortKeys       bool
	comma, colon, indent string
}

var jsonEscapes = func() *strings.Replacer {
	pairs := []string{`"`, `\"`, `\`, `\\`, "\n", `\n`, "\r", `\r`, "\t", `\t`, "\b", `\b`, "\f", `\f`}
	for r := range ' ' {
		pairs = append(pairs, string(r), fmt.Sprintf(`\u%04x`, r))
	}
	return strings.NewReplacer(pairs...)
}()

// print starts each further line with newLine, which is empty if there is to be one line.
func (p *printer) print(v any, newLine string) {
	either := func(python, json string) string {
		if p.json {
			return json
		}
		return python
	}
	switch value := plain(v).(type) {
	case nil:
		p.write(&p.text, either("None", "null"))
	case bool:
		p.write(&p.text, map[bool]string{true: either("True", "true"), false: either("False", "false")}[value])
	case int:
		p.write(&p.text, strconv.Itoa(value))
	case float64:
		p.write(&p.text, formatFloat(value))
	case longNumber:
		p.write(&p.text, string(value))
	case string:
		if p.json {
			p.write(&p.text, `"`, jsonEscapes.Replace(value), `"`)
		} else {
			p.write(&p.text, repr(value))
		}
	case []any:
		p.container("[", "]", len(value), newLine, func(i int, newLine string) { p.print(value[i], newLine) })
	case *Dict:
		entries := value.entries
		if p.sortKeys {
			entries = slices.SortedFunc(slices.Values(entries), func(a, b entry) int { return p.compare(a.key, b.key) })
		}
		p.container("{", "}", len(entries), newLine, func(i int, newLine string) {
			key := entries[i].key
			if p.json && is[int](key) {
				key = p.str(key)
			} else if p.json {
				key = as[string](key)
			}
			p.print(key, newLine)
			p.write(&p.text, p.colon)
			p.print(entries[i].value, newLine)
		})
	default:
		if kindOf(v) != tupleKind {
			fail("it writes %s as text", kindOf(v))
		}
		items, closer := p.items(v), ")"
		if len(items) == 1 {
			closer = ",)"
		}
		p.container(either("(", "["), either(closer, "]"), len(items), newLine, func(i int, newLine string) { p.print(items[i], newLine) })
	}
}

func (p *printer) container(opener, closer string, length int, newLine string, item func(int, string)) {
	p.descend()
	defer p.ascend()
	if length == 0 {
		p.write(&p.text, opener, closer)
		return
	}
	for i, inner := 0, newLine+p.indent; i < length; i++ {
		p.write(&p.text, opener, inner)
		item(i, inner)
		opener = p.comma
	}
	p.write(&p.text, newLine, closer)
}

func formatFloat(x float64) string {
	if math.IsNaN(x) || math.IsInf(x, 0) {
		fail("it writes a number that is not finite")
	}
	if size := math.Abs(x); size != 0 && size < 1e-4 || size >= 1e16 {
		return strconv.FormatFloat(x, 'e', -1, 64)
	}
	text := strconv.FormatFloat(x, 'f', -1, 64)
	if !strings.Contains(text, ".") {
		text += ".0"
	}
	return text
}

// repr quotes text as Python does.
func repr(text string) string {
	quote := '\''
	if strings.Contains(text, "'") && !strings.Contains(text, `"`) {
		quote = '"'
	}
	out := []byte{byte(quote)}
	for _, char := range text {
		switch i := strings.IndexRune("\n\r\t\\"+string(quote), char); {
		case i >= 0:
			out = append(out, '\\', (`nrt\` + string(quote))[i])
		case unicode.IsPrint(char):
			out = append(out, string(char)...)
		case char <= 0xff:
			out = fmt.Appendf(out, `\x%02x`, char)
		case char <= 0xffff:
			out = fmt.Appendf(out, `\u%04x`, char)
		default:
			out = fmt.Appendf(out, `\U%08x`, char)
		}
	}
	return string(append(out, byte(quote)))
}
