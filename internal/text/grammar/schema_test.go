package grammar

import (
	"fmt"
	"strings"
	"testing"
)

// keywordCases give texts that a schema must take and must refuse, separated by ¦.
var keywordCases = []struct{ schema, takes, refuses string }{
	{`true`, `1¦ null¦[{"a":[]},"x"]¦-0.5e-300¦1.5E+307`, `¦01¦1.¦[1,]¦{"a"}¦1e999¦99e307¦1 `},
	{`{"type":["string","null"]}`, `null¦"é😀\n\/"¦"\ud83d\uDE00"`, "1¦\"\\ud83d\"¦\"\\ude00\"¦\"\n\"¦\"\xed\xa0\x80\"¦\"\xc0\x80\"¦\"\\x\""},
	{`{"type":"string","minLength":2,"maxLength":3}`, `"ab"¦"😀😀😀"¦"\ud83d\ude00\n"`, `"a"¦"abcd"¦"\ud83d\ude00"`},
	{`{"type":"integer","exclusiveMinimum":-12.5,"maximum":107}`, `-12¦0¦99¦107`, `-13¦108¦1.5¦007¦-0`},
	{`{"type":"number","exclusiveMinimum":0,"exclusiveMaximum":1}`, `0.5¦0.000001¦0.9999999999999999`, `0¦0.0¦1¦0.99999999999999999¦5e1`},
	{`{"$schema":"http://json-schema.org/draft-04/schema#","type":"integer","minimum":1,"exclusiveMinimum":true}`, `2`, `1`},
	{`{"properties":{"a":{"type":"integer"},"b":false,"c":{}},"required":["c"],"additionalProperties":true}`, `{"c":1}¦{ "a" : 1 ,"c":2,"ab":[],"":0}¦7`,
		`{}¦{"c":1,"a":1}¦{"c":1,"\u0061":""}¦{"c":1,"c":1}¦{"c":1,"b":1}`},
	{`{"type":"object","required":["x"],"additionalProperties":{"type":"null"}}`, `{"x":null,"y":null}`, `{"x":1}¦{"y":null}`},
	{`{"type":"object","propertyNames":{"enum":["a","b"]},"required":["a"]}`, `{"a":1}¦{"a":1,"b":2}`, `{"a":1,"a":1}¦{"a":1,"c":1}`},
	{`{"type":"object","propertyNames":{"pattern":"^x"}}`, `{}¦{"xy":1}`, `{"y":1}`},
	{`{"prefixItems":[{"const":1},{"const":2}],"items":{"const":3},"minItems":1,"maxItems":4}`, `[1]¦[1,2,3,3]`, `[]¦[2]¦[1,2,3,3,3]`},
	{`{"$schema":"http://json-schema.org/draft-07/schema#","items":[{"const":1}],"additionalItems":false}`, `[]¦[1]`, `[1,1]`},
	{`{"enum":["a","é\"",1.50,[1,{"k":null}],false]}`, `"a"¦"\u00e9\""¦1.5¦1.50¦[1, {"k": null}]¦false`, `"b"¦true¦[1]¦1`},
	{`{"type":"string","maxLength":2,"pattern":"a","enum":["a","abc","b",1]}`, `"a"`, `"abc"¦"b"¦1`},
	{`{"$ref":"#/$defs/a~1b","maximum":5,"$defs":{"a/b":{"type":"integer","minimum":3}}}`, `3¦5`, `2¦6`},
	{`{"allOf":[{"properties":{"a":{"type":"integer"}}},{"required":["a"],"additionalProperties":{"minimum":2}}]}`, `{"a":2}`, `{"a":1}¦{}`},
	{`{"type":"array","items":{"$ref":"#"}}`, `[[],[[]]]¦` + nested(100), `[1]¦` + nested(101)},
	{`{"oneOf":[{"type":"string"},{"type":"null"}]}`, `""¦null`, `1`},
	{`{"type":"string","pattern":"b+c"}`, `"abbcd"¦"\u0062c"`, `"ac"`},
	{`{"type":"string","pattern":"^(aaa)+$","minLength":4,"maxLength":8}`, `"aaaaaa"`, `"aaa"¦"aaaaaaaaa"`},
	{`{"type":"string","pattern":"^.\\s\\u00e9[^]$"}`, `"x\u00a0é\n"`, `"\r é."`},
	{`{"type":"string","pattern":"^(?!\\.)(?=.*\\d)[a-z.\\d]+$"}`, `"a.1"`, `".a1"¦"a"`},
	{`{"type":"string","pattern":"^$|^a$"}`, `""¦"a"`, `"aa"¦"a\n"`},
	{`{"type":"string","format":"date"}`, `"2024-02-29"¦"2000-02-29"`, `"1900-02-29"¦"2023-04-31"¦"0000-01-01"`},
	{`{"type":"string","format":"ipv6"}`, `"::"¦"fe80::1"¦"1:2:3:4:5:6:7:8"`, `"1::2::3"¦"1:2"`},
}

func nested(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }

func TestKeywords(t *testing.T) {
	v := byteVocabulary()
	for _, test := range keywordCases {
		g := mustCompile(t, test.schema)
		for want, texts := range map[bool]string{true: test.takes, false: test.refuses} {
			for text := range strings.SplitSeq(texts, "¦") {
				if matches(v, g, text) != want {
					t.Errorf("%s takes %s: want %v", test.schema, text, want)
				}
			}
		}
	}
}

func numbered(count int, format string) string {
	parts := make([]string, count)
	for i := range parts {
		parts[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(parts, ",")
}

func TestRefusals(t *testing.T) {
	for _, test := range []struct{ schema, place, cause string }{
		{``, `"#"`, "ends too soon"},
		{`{"items":{"type":}}`, `"#/items/type"`, "not JSON"},
		{`{} {}`, "", "more text"},
		{"\"\xff\"", "", "UTF-8"},
		{`7`, `"#"`, "not valid"},
		{`{"type":"string","type":"null"}`, `"#/type"`, "twice"},
		{`{"properties":{"a/b":{"type":"text"}}}`, `"#/properties/a~1b/type"`, "not valid"},
		{`{"minLength":-1}`, `"#/minLength"`, "not valid"},
		{`{"$ref":"#/x","x":{"minItems":"3"}}`, `"#/x/minItems"`, "not valid"},
		{`{"$schema":"https://example.com/mine"}`, `"#/$schema"`, "unknown draft"},
		{`{"items":{"multipleOf":2}}`, `"#/items/multipleOf"`, "uses multipleOf"},
		{`{"uniqueItems":true}`, `"#/uniqueItems"`, "uses uniqueItems"},
		{`{"not":{"type":"null"}}`, `"#/not"`, "uses not"},
		{`{"format":"iri"}`, `"#/format"`, `"iri"`},
		{`{"$ref":"https://example.com/schema.json"}`, `"#/$ref"`, "nothing is fetched"},
		{`{"$ref":"#/$defs/lost"}`, `"#/$ref"`, "does not exist"},
		{`{"items":{"$id":"other","items":{"$ref":"#"}}}`, `"#/items/$id"`, "only at the root"},
		{`{"anyOf":[{"$ref":"#"},{"type":"null"}]}`, `"#"`, "refers to itself"},
		{`{"oneOf":[{"type":"integer"},{"type":"number"}]}`, `"#/oneOf"`, "branches 0 and 1"},
		{`{"oneOf":[{"type":"object","properties":{"k":{"const":1}}},{"type":"object","properties":{"k":{"const":2}}}]}`, `"#/oneOf"`, "branches"},
		{`false`, `"#"`, "no value"},
		{`{"enum":[]}`, `"#/enum"`, "no value"},
		{`{"type":"object","properties":{"n":{"type":"integer","minimum":1.2,"maximum":1.8}},"required":["n"]}`, `"#/properties/n"`, "no value"},
		{`{"type":"object","properties":{"next":{"$ref":"#"}},"required":["next"],"additionalProperties":true}`, `"#"`, "no value"},
		{`{"type":"string","pattern":"^(aaa)+$","minLength":4,"maxLength":5}`, `"#"`, "no value"},
		{`{"type":"string","pattern":"^\\ud800$"}`, `"#"`, "no value"},
		{`{"pattern":"("}`, `"#/pattern"`, "missing closing"},
		{`{"pattern":"(a)\\1"}`, `"#/pattern"`, "backreference"},
		{`{"pattern":"a(?=b)"}`, `"#/pattern"`, "lookahead"},
		{`{"pattern":"^(?=b)a|c"}`, `"#/pattern"`, "lookahead"},
		{`{"pattern":"\\bword"}`, `"#/pattern"`, `\b`},
		{`{"pattern":"^[ab]*a[ab]{40}$"}`, `"#/pattern"`, "states"},
		{`{"pattern":"^a{1,900}$","minLength":900000}`, `"#"`, "too complex"},
		{`{"anyOf":[` + numbered(200, `{"pattern":"%d"}`) + `]}`, `"#/anyOf/128/pattern"`, "limit of 128"},
		{`{"allOf":[` + numbered(40, `{"anyOf":[{"minLength":%d},{"maxLength":50}]}`) + `]}`, `"#/allOf/`, "too complex"},
		{`{"minimum":1e999999999}`, `"#/minimum"`, "limit of 400"},
		{`{"const":` + nested(100) + `}`, `"#/const/0/0`, "100 deep"},
		{`{"title":"` + strings.Repeat("x", maxSchemaBytes) + `"}`, "", "limit is 262144"},
	} {
		_, err := FromSchema([]byte(test.schema))
		if err == nil || !strings.Contains(err.Error(), test.place) || !strings.Contains(err.Error(), test.cause) {
			t.Errorf("%.100s: got %v, want %s and %s", test.schema, err, test.place, test.cause)
		}
	}
}

func TestSchemasAsPeopleWriteThem(t *testing.T) {
	v := byteVocabulary()
	for schema, documents := range map[string]map[string]bool{
		`{"properties":{"a":{}},"required":["b"]}`:                                      {`{"a":1,"b":2}`: true, `{"b":2,"c":3}`: false},
		`{"properties":{"a":{}},"additionalProperties":true}`:                           {`{"a":1,"c":3}`: true},
		`{"allOf":[{"properties":{"a":{}}},{"properties":{"b":{}}}]}`:                   {`{"a":1,"b":2}`: true, `{"c":3}`: false},
		`{"type":"object","properties":{}}`:                                             {`{"c":3}`: true},
		`{"type":"integer","format":"int32"}`:                                           {`-2147483648`: true, `2147483648`: false},
		`{"$schema":"http://json-schema.org/schema#","type":"number","format":"float"}`: {`1.5`: true},
	} {
		for document, want := range documents {
			if matches(v, mustCompile(t, schema), document) != want {
				t.Errorf("%s: taking %s should be %v", schema, document, want)
			}
		}
	}
	for _, impostor := range []string{`{"name":"p","strict":true,"schema":{"type":"object"}}`, `{"name":"string","age":"int"}`} {
		if _, err := FromSchema([]byte(impostor)); err == nil || !strings.Contains(err.Error(), "is no keyword") {
			t.Errorf("%s gave %v", impostor, err)
		}
	}
}
