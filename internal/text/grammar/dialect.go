package grammar

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// dialect is a draft of JSON Schema.
type dialect struct {
	year       int
	metaschema func() *jsonschema.Schema
}

const latestDialect = "json-schema.org/draft/2020-12/schema"

var dialects = map[string]dialect{
	"json-schema.org/draft-04/schema":      newDialect(2013, jsonschema.Draft4),
	"json-schema.org/draft-06/schema":      newDialect(2017, jsonschema.Draft6),
	"json-schema.org/draft-07/schema":      newDialect(2018, jsonschema.Draft7),
	"json-schema.org/draft/2019-09/schema": newDialect(2019, jsonschema.Draft2019),
	"json-schema.org/schema":               newDialect(2020, jsonschema.Draft2020),
	latestDialect:                          newDialect(2020, jsonschema.Draft2020),
}

// The library holds the metaschemas, and sees a user's schema only as data to check. So it has nothing to fetch.
func newDialect(year int, draft *jsonschema.Draft) dialect {
	return dialect{year, sync.OnceValue(func() *jsonschema.Schema {
		compiler := jsonschema.NewCompiler()
		compiler.UseLoader(jsonschema.SchemeURLLoader{})
		// Go's syntax is not JSON Schema's, so patterns are judged when they are translated.
		compiler.UseRegexpEngine(func(pattern string) (jsonschema.Regexp, error) { return lazyRegexp(pattern), nil })
		return compiler.MustCompile(draft.String())
	})}
}

// lazyRegexp is compiled only if it is matched, which only a metaschema's own patterns are.
type lazyRegexp string

func (r lazyRegexp) String() string { return string(r) }

func (r lazyRegexp) MatchString(text string) bool {
	return regexp.MustCompile(string(r)).MatchString(text)
}

func dialectOf(root *value) (dialect, error) {
	v := root.get("$schema")
	if v == nil {
		return dialects[latestDialect], nil
	}
	_, name, _ := strings.Cut(strings.TrimSuffix(v.text, "#"), "://")
	d, ok := dialects[name]
	if !ok {
		return d, v.errorf("names an unknown draft; use https://%s", latestDialect)
	}
	return d, nil
}

// check holds a schema to the dialect's metaschema.
func (d dialect) check(v *value) error {
	err := d.metaschema().Validate(v.plain)
	invalid, ok := errors.AsType[*jsonschema.ValidationError](err)
	if !ok {
		return err
	}
	invalid = deepestCause(invalid)
	for _, name := range invalid.InstanceLocation {
		if child := v.get(name); child != nil {
			v = child
		}
	}
	return v.errorf("is not valid JSON Schema: %s", invalid.ErrorKind.LocalizedString(message.NewPrinter(language.English)))
}

// deepestCause breaks ties by place, since the library meets keys in no fixed order.
func deepestCause(err *jsonschema.ValidationError) *jsonschema.ValidationError {
	deepest := err
	for i, cause := range err.Causes {
		cause = deepestCause(cause)
		a, b := cause.InstanceLocation, deepest.InstanceLocation
		if i == 0 || len(a) > len(b) || len(a) == len(b) && slices.Compare(a, b) < 0 {
			deepest = cause
		}
	}
	return deepest
}
