package grammar

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/dlclark/regexp2"
	"github.com/santhosh-tekuri/jsonschema/v6"
)

// example is a schema and documents that satisfy it.
type example struct {
	schema    string
	documents []string
}

// writtenExamples come from grammar_pydantic.py and grammar_zod.cjs, in scripts/reference.
func writtenExamples(t testing.TB) []example {
	t.Helper()
	var examples []example
	for _, name := range []string{"pydantic", "zod"} {
		data, err := os.ReadFile("testdata/" + name + ".jsonl")
		if err != nil {
			t.Fatal(err)
		}
		for line := range bytes.Lines(data) {
			var row struct {
				Schema   json.RawMessage
				Document string
			}
			if err := json.Unmarshal(line, &row); err != nil {
				t.Fatal(err)
			}
			examples = append(examples, example{string(row.Schema), []string{row.Document, indented(t, row.Document)}})
		}
	}
	return examples
}

func indented(t testing.TB, document string) string {
	t.Helper()
	var out bytes.Buffer
	if err := json.Indent(&out, []byte(document), "", "  "); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

// corpus is the written examples, the keywords' cases, and 200 different seeded schemas.
func corpus(t testing.TB) []example {
	examples := writtenExamples(t)
	for _, test := range keywordCases {
		examples = append(examples, example{test.schema, strings.Split(test.takes, "¦")})
	}
	in := inventor{rand.New(rand.NewPCG(1, 2))}
	for seen := map[string]bool{}; len(seen) < 200; {
		schema, write := in.schema(3)
		if seen[schema] {
			continue
		}
		seen[schema] = true
		const list = `{"anyOf":[{"type":"null"},{"type":"object","properties":{"next":{"$ref":"#/$defs/list"}},"required":["next"],"additionalProperties":true}]}`
		schema = `{"$defs":{"list":` + list + `},` + schema[1:]
		examples = append(examples, example{schema, []string{write(), write(), " " + write(), indented(t, write())}})
	}
	return examples
}

// inventor makes up a schema together with a writer of its documents, knowing nothing of the grammar.
type inventor struct{ *rand.Rand }

func pick[T any](r *rand.Rand, options ...T) T { return options[r.IntN(len(options))] }

func (in inventor) quoted(length int) string {
	text := `"`
	for range length {
		r := pick(in.Rand, []rune("ab Z0\"\\/\n\x00\x7fé€\uffff😀\U0010ffff")...)
		if in.IntN(4) > 0 {
			spelled, _ := json.Marshal(string(r))
			text += string(spelled[1 : len(spelled)-1])
			continue
		}
		for _, unit := range utf16.Encode([]rune{r}) {
			text += fmt.Sprintf(pick(in.Rand, `\u%04x`, `\u%04X`), unit)
		}
	}
	return text + `"`
}

func (in inventor) schema(depth int) (schema string, write func() string) {
	oneOf := func(options ...string) func() string { return func() string { return pick(in.Rand, options...) } }
	low, width := in.IntN(2400)-1200, in.IntN(pick(in.Rand, 3, 30, 3000))
	least, extra := in.IntN(3), in.IntN(4)
	kind := in.IntN(8)
	if depth > 0 && in.IntN(4) > 0 {
		kind = 8 + in.IntN(4)
	}
	switch kind {
	case 0:
		return `{"type":["boolean","null","number"]}`, oneOf("true", "false", "null", "-0.0", "12.5e-3", "1E+21")
	case 1:
		return fmt.Sprintf(`{"type":"integer","exclusiveMinimum":%d,"maximum":%d}`, low-1, low+width),
			func() string { return fmt.Sprint(low + in.IntN(width+1)) }
	case 2:
		return fmt.Sprintf(`{"type":"number","minimum":%de-2,"exclusiveMaximum":%de-2}`, low, low+width+1),
			func() string { return fmt.Sprint(float64(10*low+in.IntN(10*width+10)) / 1000) }
	case 3:
		return `{"type":"string"}`, func() string { return in.quoted(in.IntN(9)) }
	case 4:
		return fmt.Sprintf(`{"type":"string","minLength":%d,"maxLength":%d}`, least, least+extra),
			func() string { return in.quoted(least + in.IntN(extra+1)) }
	case 5:
		p := pick(in.Rand, [2]string{`^[a-c]+(-\\d{2})?$`, `"ab-12"`}, [2]string{`b.a`, `"éb\"a"`}, [2]string{`^(é|😀|\\n)*$`, `"😀\né"`},
			[2]string{`^\\S+ [^a]`, `"a bc"`}, [2]string{`(ab)+$`, `"aabab"`})
		return fmt.Sprintf(`{"type":"string","pattern":"%s","minLength":%d,"maxLength":%d}`, p[0], least, pick(in.Rand, 5, 9, 400)), oneOf(p[1])
	case 6:
		values := []string{`"a"`, `"ab"`, `"é\n"`, `1`, `12`, `-1.5`, `null`, `[1,"a"]`, `{"a":{}}`}[extra:][:least+2]
		return `{"enum":[` + strings.Join(values, ",") + `]}`, oneOf(values...)
	case 7:
		return `{"$ref":"#/$defs/list"}`, oneOf(`null`, `{"next":{"next":null,"x":1}}`)
	case 8:
		a, writeA := in.schema(depth - 1)
		b, writeB := in.schema(depth - 1)
		return `{"anyOf":[` + a + "," + b + `]}`, func() string { return pick(in.Rand, writeA, writeB)() }
	case 9:
		first, writeItem := in.schema(depth - 1)
		rest, writeRest := in.schema(depth - 1)
		return fmt.Sprintf(`{"type":"array","prefixItems":[%s],"items":%s,"minItems":%d,"maxItems":%d}`, first, rest, least, least+extra), func() string {
			var items []string
			for write, n := writeItem, least+in.IntN(extra+1); len(items) < n; write = writeRest {
				items = append(items, write())
			}
			return "[" + strings.Join(items, pick(in.Rand, ",", ", ", " ,\r\n\t")) + "]"
		}
	}
	return in.object(depth)
}

func (in inventor) object(depth int) (schema string, write func() string) {
	var properties, required []string
	var writers []func() string
	keys := []string{`"a"`, `"ab"`, `"b"`, `""`, `"é\""`, `"name"`}
	member := func(key string, write func() string, isRequired bool) {
		writers = append(writers, func() string {
			if !isRequired && in.IntN(2) == 0 {
				return ""
			}
			return "," + key + pick(in.Rand, ":", ": ") + write()
		})
	}
	for _, i := range in.Perm(len(keys))[:in.IntN(5)] {
		value, write := in.schema(depth - 1)
		isRequired := in.IntN(2) == 0
		if properties = append(properties, keys[i]+":"+value); isRequired {
			required = append(required, keys[i])
		}
		member(keys[i], write, isRequired)
	}
	additional := "false"
	if in.IntN(2) == 0 {
		var write func() string
		additional, write = in.schema(0)
		member(`"abc"`, write, false)
		member(`"\u006eam"`, write, false)
	}
	return fmt.Sprintf(`{"type":"object","properties":{%s},"required":[%s],"additionalProperties":%s}`,
			strings.Join(properties, ","), strings.Join(required, ","), additional), func() string {
			text := ""
			for _, write := range writers {
				text += write()
			}
			return "{" + strings.TrimPrefix(text, ",") + "}"
		}
}

type ecmaRegexp struct{ *regexp2.Regexp }

func (r ecmaRegexp) MatchString(text string) bool {
	matched, err := r.Regexp.MatchString(text)
	return matched && err == nil
}

// newValidator uses a validator and an engine for patterns that have no part in making masks.
func newValidator(schema string) (func(document string) error, error) {
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(jsonschema.SchemeURLLoader{})
	compiler.AssertFormat()
	compiler.UseRegexpEngine(func(pattern string) (jsonschema.Regexp, error) {
		r, err := regexp2.Compile(pattern, regexp2.ECMAScript|regexp2.Unicode)
		return ecmaRegexp{r}, err
	})
	parsed, err := jsonschema.UnmarshalJSON(strings.NewReader(schema))
	if err != nil {
		return nil, err
	}
	if err := compiler.AddResource("test:///schema", parsed); err != nil {
		return nil, err
	}
	compiled, err := compiler.Compile("test:///schema")
	return func(document string) error {
		parsed, err := jsonschema.UnmarshalJSON(strings.NewReader(document))
		if err != nil {
			return err
		}
		return compiled.Validate(parsed)
	}, err
}
