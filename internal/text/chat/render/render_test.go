package render

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/minigpt-go/minigpt/internal/testkit/testenv"
)

var today = time.Date(2025, 3, 9, 14, 5, 6, 0, time.UTC) // as in chat_reference.py

func renderJSON(source, variables string) (string, error) {
	t, err := Compile(source)
	if err != nil {
		return "", err
	}
	value, err := FromJSON(variables, func(string) {})
	if err != nil {
		panic(err)
	}
	return t.Render(anys(t.Literals), as[*Dict](value), today)
}

// compareWithJinja demands Jinja's text or an error, and returns the errors where Jinja has text.
func compareWithJinja(t *testing.T, sources []string, variables ...string) (refusals map[string]error) {
	t.Helper()
	request, _ := json.Marshal(map[string]any{"sources": sources, "variables": variables})
	cmd := exec.CommandContext(t.Context(), testenv.Python(t), "../../../../scripts/reference/chat_reference.py")
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = bytes.NewReader(request), &stderr
	output, err := cmd.Output()
	var wants [][]*string
	if err != nil || json.Unmarshal(output, &wants) != nil {
		t.Fatalf("%v: %s", err, &stderr)
	}
	refusals = map[string]error{}
	same := 0
	for i, source := range sources {
		for j, want := range wants[i] {
			switch got, err := renderJSON(source, variables[j]); {
			case err != nil && want != nil:
				refusals[source] = err
			case err != nil:
			case want == nil:
				t.Errorf("%.120q, case %d, gave %.200q where Jinja fails", source, j, got)
			case got != *want:
				t.Errorf("%.120q, case %d, gave %q; want %q", source, j, got, *want)
			default:
				same++
			}
		}
	}
	t.Logf("of %d renderings, %d gave Jinja's text; %d templates were refused", len(sources)*len(variables), same, len(refusals))
	return refusals
}

var values = map[string]string{
	`'abc'|first ~ 'abc'|last`: "ac", `'a' is sequence`: "True", `-7//2`: "-4", `-7%2`: "1", `7%-2`: "-1", `4/2`: "2.0",
	`3>2>1`: "True", `1<3<2`: "False", `'a'~none`: "aNone", `-2**2`: "4", `2**-1`: "0.5", `1 == 1.0 == true`: "True",
	`not 1 in [1]`: "False", `1 + 2 ~ 3 if 0 else 'x'`: "x", `[1, 'a', none, (2,), {'k': 1e16}]`: "[1, 'a', None, (2,), {'k': 1e+16}]",
	`'ab' * 2`: "abab", `'é你x'[1:][::-1]`: "x你", `[]|select is true or []|select and 1`: "1", `'<'|safe + '<'`: "<&lt;",
	`{'items': 1}.items is callable`: "True", `'{} {a}'.format(1, a='b')`: "1 b", `'ßa'|upper`: "SSA",
}

func TestValues(t *testing.T) {
	for e, want := range values {
		if got, err := renderJSON("{{ "+e+" }}", "{}"); got != want || err != nil {
			t.Errorf("%s gave %q, %v; want %q", e, got, err, want)
		}
	}
	for _, e := range []string{`'a' + 1`, `1/0`, `x.y`, `x + 'a'`, `none|length`, `1 < 'a'`, `2**99`, `[1]|map('abs')|length`, `1 in 'a'`} {
		if got, err := renderJSON("{{ "+e+" }}", "{}"); err == nil {
			t.Errorf("%s gave %q", e, got)
		}
	}
}

func TestExpressionsAgreeWithJinja(t *testing.T) {
	const variables = `{"n": -7, "x": -2.5, "s": " ßé b'C-d\n\n1,Σ🦙 ", "l": [3, 1, 2, 1], "w": ["b", "A", "a"], "d": {"b": 1, "items": [null], "A": {}},
		"m": [{"r": "u", "c": 2}, {"r": "a"}], "e": "", "z": null}`
	operands := strings.Fields(`n x s l w d m e z u 0 2 1e-5 true '12' '1.5' 'b' [] (1,2) range(3) d.keys() (l|select) ('<'|safe)`)
	operators := strings.Split("+,-,*,/,//,%,**,~,==,!=,<,>=,in,not in,and,or", ",")
	suffixes := strings.Fields(`|abs |capitalize |count |default(1) |d(1,true) |dictsort |dictsort(true,reverse=true) |first |last |float |int |int(5)
		|items|list |join |join(',',attribute='r') |length |list |lower |upper |title |map('string')|list |map(attribute='c',default=0)|list |max |min
		|reject|list |select('odd')|list |select('>',1)|list |selectattr('c')|list |rejectattr('r','in',['u'])|list |replace('b',1) |replace('','-',2)
		|reverse|list |sort |sort(true) |sort(attribute='r') |string |sum |tojson |tojson(true) |tojson(indent=2,sort_keys=true) |tojson(separators=(',',':'))
		|trim |trim('1') |unique|list |indent |indent(1,true,true) [0] [-1] [9] [1:] [:-1] [::-1] [-9:9:2] [2:0:-1] ['b'] ['items'] .b .0 .r
		.get('b') .get('q',1) .items()|list .values()|list .strip() .lstrip('1') .rstrip() .split() .split(none,1) .split('b') .split(',',0) .title()
		.capitalize() .startswith('1') .endswith(('5','2')) .find('b') .count('') .join(w) .replace('b','') .format(1)`)
	for test := range strings.FieldsSeq(`defined undefined none true false boolean integer float number string mapping callable sequence
		iterable even odd divisibleby(2) sameas(true) eq(2) in(l)`) {
		suffixes = append(suffixes, " is "+test)
	}
	var sources []string
	add := func(format string, args ...any) { sources = append(sources, "{{ "+fmt.Sprintf(format, args...)+" }}") }
	for e := range values {
		add("%s", e)
	}
	for _, a := range operands {
		add("-%s", a)
		for _, suffix := range suffixes {
			add("(%s)%s", a, suffix)
		}
		for _, b := range operands {
			for _, operator := range operators {
				add("%s %s %s", a, operator, b)
			}
		}
	}
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(words []string) string { return words[random.IntN(len(words))] }
	small := []string{"n", "x", "2", "3", "0", "-n", "not 1", "true", "n|abs", "2 is even", "1 if z"}
	for range 2000 { // precedence
		add("%s %s %s %s %s", pick(small), pick(operators), pick(small), pick(operators), pick(small))
	}
	sources = append(sources,
		`{% for a in l if a > 1 %}{{ loop.revindex }}{{ loop.previtem }}{{ loop.nextitem }}{{ loop.cycle('x', 'y') }}{% else %}no{% endfor %}{{ a }}`,
		`{% for a in l %}{% continue %}{% else %}else{% endfor %}{% for a in [] %}{% else %}{% set n = 1 %}{% endfor %}{{ n }}`,
		`{% for a, (b) in d|items %}{{ a }}{% endfor %}`, `{% set a, b = 1, 2 %}{{ b, a }}`, `{% set d.b = 2 %}`, `{% break %}`,
		`{% macro f(a, b=a) %}{% set n = 0 %}{{ a }}{{ b }}{{ q }}{% endmacro %}{% set q = 1 %}{% for q in l %}{{ f(q) }}{% endfor %}{{ f() }}{{ n }}`,
		`{% macro f(a) %}{% endmacro %}{{ f(1, 2) }}`, `{% filter upper %}a{% set n = 1 %}{% endfilter %}{{ n }}`,
		`{% set g = l|select %}{{ g|first }}{{ g|list }}{{ g|list }}`, `{% set j = joiner() %}{{ j() }}a{{ j() }}{{ dict(d, b=2) }}`,
		`{{ strftime_now('%d %b %Y, %-d %B %I%p') }}{{ range(5, -3, -3)|list }}`)
	refusals := compareWithJinja(t, sources, variables)
	if len(refusals) > len(sources)/25 {
		t.Errorf("%d of %d are refused", len(refusals), len(sources))
	}
}

// TestPublishedTemplatesAgreeWithJinja runs a folder of templates, such as llama.cpp's models/templates.
func TestPublishedTemplatesAgreeWithJinja(t *testing.T) {
	dir := filepath.Join(testenv.LlamaCPP(t), "models", "templates")
	paths, _ := filepath.Glob(filepath.Join(dir, "*.jinja"))
	var sources, variables []string
	for _, path := range paths {
		source, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		sources = append(sources, string(source))
	}
	const (
		user   = `{"role": "user", "content": " Is it 21° in <Zürich>?\n"}`
		answer = `{"role": "assistant", "content": "<think>\nHm.\n</think>\n\nIt's \"warm\". "}`
		system = `{"role": "system", "content": "Be brief."}`
		calls  = `{"role": "assistant", "content": "", "reasoning_content": "Look.", "tool_calls": [{"id": "abcdefghi", "type": "function",
			"function": {"name": "weather", "arguments": {"z": "Zürich", "days": [1, 2.5], "at": {"b": true, "a": null}}}}]},
			{"role": "tool", "tool_call_id": "abcdefghi", "name": "weather", "content": "{\"t\": 21}"}`
		tools = `[{"type": "function", "function": {"name": "weather", "description": "Tells <it>.", "parameters": {"type": "object",
			"properties": {"z": {"type": "string", "description": "A city", "enum": ["Zürich", "b"]}, "days": {"type": "array", "description": "When",
			"items": {"type": "number"}}, "at": {"type": "object", "description": "Where", "properties": {"b": {"type": "boolean", "default": false}}}},
			"required": ["z"]}}}]`
	)
	for _, messages := range [][]string{{user}, {user, answer}, {system, user, answer, user}, {system, user, calls}, {user, calls, answer, user}} {
		for _, rest := range []string{
			`"add_generation_prompt": true, "tools": null`,
			`"add_generation_prompt": false, "tools": null, "enable_thinking": true`,
			`"add_generation_prompt": true, "enable_thinking": false, "tools": ` + tools,
		} {
			variables = append(variables, `{"bos_token": "<s>", "eos_token": "</s>", "messages": [`+strings.Join(messages, ",")+"], "+rest+"}")
		}
	}
	refusals := compareWithJinja(t, sources, variables...)
	for i, source := range sources {
		if err := refusals[source]; err != nil {
			t.Logf("%s: %v", filepath.Base(paths[i]), err)
		}
	}
	if len(refusals) >= len(sources)/20 {
		t.Errorf("%d of %d are refused", len(refusals), len(sources))
	}
}
