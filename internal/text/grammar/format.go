package grammar

import (
	"fmt"
	"math/big"
	"slices"
	"strings"
)

const (
	hexPattern      = `[0-9a-fA-F]`
	leapYearPattern = `(\d\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)`
	// Year 0 is left out, as Python has none.
	datePattern = `((\d{3}[1-9]|\d\d[1-9]0|\d[1-9]00|[1-9]000)-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|` +
		leapYearPattern + `-02-29)`
	timePattern     = `([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)`
	clockPattern    = `T(\d{1,4}H(\d{1,4}M(\d{1,6}S)?)?|\d{1,4}M(\d{1,6}S)?|\d{1,6}S)`
	durationPattern = `P((\d{1,4}Y(\d{1,4}M(\d{1,4}D)?)?|\d{1,4}M(\d{1,4}D)?|\d{1,4}D)(` + clockPattern + `)?|` + clockPattern + `|\d{1,4}W)`
	octetPattern    = `(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`
	labelPattern    = `[a-zA-Z0-9]+(-[a-zA-Z0-9]+)*`
	hostPattern     = `(` + labelPattern + `\.)*[a-zA-Z]+`
	atomPattern     = `[a-zA-Z0-9_'+-]+`
	pathPattern     = `([a-zA-Z0-9._~!$&'()*+,;=:@/-]|%` + hexPattern + `{2})`
	portPattern     = `(\d{1,4}|[1-5]\d{4})`
	uriPattern      = `https?://` + hostPattern + `(:` + portPattern + `)?(/` + pathPattern + `*)?(\?(` + pathPattern + `|\?)*)?(#(` + pathPattern + `|\?)*)?`
)

// format is a pattern and a length that only valid strings meet. Some leave out rare valid ones.
type format struct {
	pattern   string
	maxLength int
}

var formats = map[string]format{
	"date":      {datePattern, unbounded},
	"time":      {timePattern, unbounded},
	"date-time": {datePattern + "T" + timePattern, unbounded},
	"duration":  {durationPattern, unbounded},
	"uuid":      {fmt.Sprintf(`%[1]s{8}(-%[1]s{4}){3}-%[1]s{12}`, hexPattern), unbounded},
	"uuid4":     {fmt.Sprintf(`%[1]s{8}-%[1]s{4}-4%[1]s{3}-[89abAB]%[1]s{3}-%[1]s{12}`, hexPattern), unbounded},
	"ipv4":      {octetPattern + `(\.` + octetPattern + `){3}`, unbounded},
	"ipv6":      {ipv6Pattern(), unbounded},
	// The lengths keep each label within its 63 characters, and a mailbox's name within its 64.
	"hostname": {hostPattern, 63},
	"email":    {atomPattern + `(\.` + atomPattern + `)*@(` + labelPattern + `\.)+[a-zA-Z]{2,}`, 68},
	"uri":      {uriPattern, unbounded},
}

func ipv6Pattern() string {
	const group = hexPattern + `{1,4}`
	upTo := func(n int) string {
		if n == 0 {
			return ""
		}
		return fmt.Sprintf(`(%s(:%[1]s){0,%d})?`, group, n-1)
	}
	forms := []string{group + `(:` + group + `){7}`}
	for before := range 8 {
		forms = append(forms, upTo(before)+"::"+upTo(7-before))
	}
	return strings.Join(forms, "|")
}

// otherStandardFormats are defined by JSON Schema, so a pattern beside one does not stand for it.
var otherStandardFormats = []string{
	"idn-email", "idn-hostname", "iri", "iri-reference", "uri-reference", "uri-template", "json-pointer", "relative-json-pointer", "regex",
}

func (c *compiler) readFormat(s *schema, v *value) {
	f, known := formats[v.text]
	switch {
	case known:
		part := c.newConstraint(v.parent, allTypes)
		part.patterns, part.maxLength = []pattern{{"^(" + f.pattern + ")$", v}}, f.maxLength
		s.also = append(s.also, part)
	case v.text == "password": // Pydantic's SecretStr is any string.
	case v.text == "float" || v.text == "double": // OpenAPI's, as are the next.
	case v.text == "int32" || v.text == "int64":
		limit := new(big.Rat).SetUint64(map[string]uint64{"int32": 1 << 31, "int64": 1 << 63}[v.text])
		s.lower, s.upper = append(s.lower, bound{new(big.Rat).Neg(limit), false}), append(s.upper, bound{limit, true})
	case hasPattern(v.parent) && !slices.Contains(otherStandardFormats, v.text): // Zod names its patterns.
	default:
		c.fail(v.errorf("uses the format %q, which is not supported; remove it, or use a pattern", v.text))
	}
}

// hasPattern also looks in allOf, where Zod puts a string's patterns if it has several.
func hasPattern(schema *value) bool {
	return schema.get("pattern") != nil || slices.ContainsFunc(schema.get("allOf").list(), hasPattern)
}
