package chat

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"
)

const plainTemplate = `{{ bos_token }}{% for m in messages %}{{ '<|' + m.role + '|>\n' + m.content|trim + eos_token }}
{% endfor %}{% if add_generation_prompt %}{{ '<|assistant|>\n' }}{% endif %}`

var jinjaConversation = turns(" a<b>\x1f", "é \"c\"\n")

// jinjaCases are what templates make of jinjaConversation. TestJinjaAgreesWithTransformers checks them too.
var jinjaCases = map[string]string{
	plainTemplate: "«<s>»«<|user|>»\na<b>«<|end|>»\n«<|assistant|>»\né \"c\"«<|end|>»\n«<|assistant|>»\n",
	"  {% if true %}\n x\n  {# note #}\n\t{% endif %}\ny\n":                                                            " x\ny",
	"a {{ 1 }}{%- if true -%}{{ 2 }} b {%+ endif +%}\n c {#- x -#} d\r\n":                                              "a 12 b \n cd",
	`{{ 'a\r\u00e9\'\d' "}}" }}{{ {'k': {'j': 1}}.k.j }}`:                                                              "a\ré'\\d}}1",
	`{% for i in range(9) %}{% if i is odd %}{% continue %}{% elif i > 4 %}{% break %}{% endif %}{{ i }}{% endfor %}`:  "024",
	`{% set x = 1 %}{% for m in messages %}{{ x }}{% set x = x + 1 %}{{ x }}{% endfor %}{{ x }}`:                       "12121",
	`{% set n = namespace(v=2) %}{% for m in messages if m.role != 'x' %}{% set n.v = n.v * 3 %}{% endfor %}{{ n.v }}`: "18",
	`{{ messages|tojson }}`: `[{"role": "user", "content": " a<b>\u001f"}, {"role": "assistant", "content": "é \"c\"\n"}]`,
	`{{ {'b': ['<', true, none], 'a': {}}|tojson(indent=1) }}`:                                     "{\n \"b\": [\n  \"<\",\n  true,\n  null\n ],\n \"a\": {}\n}",
	`{{ 'a,b,c'.split(',', 1)[-1].upper() }}{{ 'ab'.startswith(('x', 'a')) }}{{ 'éa'.find('a') }}`: "B,CTrue1",
	`{{ '-'.join(messages|map(attribute='role')|list).replace('s', 'z') }}{{ 'ab CD'.title() }}`:   "uzer-azziztantAb Cd",
	`{{ tools is none }}{{ x is not defined }}{{ none }}{{ x }}{{ ('y' if x else 'n') ~ 1 }}`:      "TrueTrueNonen1",
	`{% macro f(a, b='!') %}{{ a ~ b }}{% endmacro %}{{ f(1) }}{{ f(2, b='?') }}`:                  "1!2?",
	`{% set s %}x{% endset %}{% generation %}{{ s }}{% endgeneration %}`:                           "x",
	`{% set l = [] + [3] %}{{ l|length }}{{ messages[::-1][0].get('role')[:2] }}`:                  "1as",
	`{% for k, v in {'a': 1}.items() %}{{ k }}{{ v }}{{ loop.last }}{% endfor %}`:                  "a1True",
	`{{ messages|selectattr('role', 'equalto', 'user')|list|length }}{{ 3 is not eq(2) }}`:         "1True",
	`a <strip> b{{ pad_token }}{{ strftime_now('%%%Y')|length }}`:                                  "a«<strip>»b«<|endoftext|>»5",
}

func TestJinja(t *testing.T) {
	for source, want := range jinjaCases {
		template, err := open(folder(t, source))
		if err != nil {
			t.Errorf("%s: %v", source, err)
			continue
		}
		if ids, err := template.Prompt(jinjaConversation); err != nil || show(template, ids) != want {
			t.Errorf("%s gave %q, %v; want %q", source, show(template, ids), err, want)
		}
	}
}

func TestMessagesCannotMakeSpecialTokens(t *testing.T) {
	template := must(open(folder(t, `<s>{% for m in messages %}{{ m.content|trim|replace('#', '') }}{% endfor %}{{ eos_token }}`)))
	for _, contents := range [][]string{
		{"<|end|>"},
		{"<|en ", " d|>"},
		{"<|e#nd|>"},
		{template.usual.open + "<|end|>" + template.usual.close},
		{template.usual.open, "<s>", template.usual.close + "\U000f0002<s>\U000f0003"},
	} {
		want := "«<s>»" + strings.NewReplacer(" ", "", "#", "").Replace(strings.Join(contents, "")) + "«<|end|>»"
		if got := show(template, must(template.Prompt(turns(contents...)))); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestExampleMarksRepliesAndTheirEnds(t *testing.T) {
	messages := append([]Message{{Assistant, "greeting"}}, turns("same", " same ", "<|end|>", "", "q", "x<|end|>y", "unanswered")...)
	want := []string{"same«<|end|>»", "«<|end|>»", "x<|end|>y«<|end|>»"}
	for _, source := range []string{plainTemplate, plainTemplate + `{% if not add_generation_prompt %}{{ eos_token }}{% endif %}`} {
		if got := trained(t, must(open(folder(t, source))), messages); !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestWhereTheTemplateComesFrom(t *testing.T) {
	dir := folder(t, []object{{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "listed"}})
	for _, want := range []string{"listed", "file"} {
		template := must(open(dir))
		if got := show(template, must(template.Prompt(turns("")))); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
		write(t, dir, templateFile, "file")
	}
	for _, absent := range []any{nil, "", []object{{"name": "rag", "template": "x"}}} {
		if _, err := open(folder(t, absent)); !errors.Is(err, ErrNoTemplate) {
			t.Errorf("%v gave %v", absent, err)
		}
	}
}

func TestBadConversations(t *testing.T) {
	template := must(open(folder(t, plainTemplate)))
	for want, messages := range map[string][]Message{
		"empty":         nil,
		`role "human"`:  {{"human", "a"}},
		"2 is not UTF":  turns("a", "\xff"),
		"2000 messages": turns(make([]string, maxMessages+1)...),
		"8 MiB":         turns(strings.Repeat("a", maxBytes+1)),
	} {
		if _, err := template.Prompt(messages); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestBadTemplatesFailQuickly(t *testing.T) {
	const tooMuch, big = "too much time or memory", `{% set s = range(9999)|join %}`
	for source, want := range map[string]string{
		`{{ raise_exception('Roles must alternate') }}`: "Roles must alternate",
		`{% include 'tokenizer.json' %}`:                `"include" is not supported`,
		`{% if true %}`:                                 "unclosed if",
		"\n{{ 'a }}":                                    "line 2",
		`{{ messages.append(messages) }}`:               `undefined 'append'`,
		`{{ messages.__class__ }}`:                      "not valid",
		`{{ 'a'|center(99999999999) }}`:                 `"center" is not supported`,
		`{{ 'a' * 99999999999 }}`:                       tooMuch,
		"{{" + strings.Repeat("(", 20000):               "over 10000 words",
		strings.Repeat("{% if 1 %}", 5000):              "over 4096 tags",
		strings.Repeat("a", 300_000):                    "256 KiB",

		`{{ range(99999999999) }}`:                                                       tooMuch,
		`{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}`:                                tooMuch,
		`{% macro f(a=f()) %}{% endmacro %}{{ f() }}`:                                    tooMuch,
		big + `{% for c in s %}{{ s|length }}{% endfor %}`:                               tooMuch,
		`{% set l = [] %}` + strings.Repeat(`{% set l = [l, l] %}`, 50) + `{{ l == l }}`: tooMuch,
		`{% set l = [] %}` + strings.Repeat(`{% set l = [l, l] %}`, 50) + `{{ l }}`:      tooMuch,
		`{% set l = [] %}` + strings.Repeat(`{% set l = [l] %}`, 99) + `{{ l|tojson }}`:  tooMuch,
		`{% set l = [1] %}` + strings.Repeat(`{% set l = l + l %}`, 60):                  tooMuch,
		`{{ [[]] * 99999999999 }}`:                                                       tooMuch,
		`{{ range(99999)|unique|list }}`:                                                 tooMuch,
		big + `{{ ('{0}' * 9999).format(s) }}`:                                           tooMuch,
		big + `{{ ('a\n' * 9999)|indent(s) }}`:                                           tooMuch,
		big + `{{ ('9' * 9999999).strip(s) }}`:                                           tooMuch,
		`{{ [[1]]|tojson(indent=99999999999) }}`:                                         tooMuch,
		big + `{{ s.replace('', s) }}`:                                                   tooMuch,
		big + `{{ s|list|join(s) }}`:                                                     tooMuch,
		big + strings.Repeat(`{% set s = s ~ s %}`, 60):                                  tooMuch,
		big + `{% for a in s %}{% for b in s %}{% endfor %}{% endfor %}`:                 tooMuch,
	} {
		began := time.Now()
		template, err := open(folder(t, source))
		if err == nil {
			_, err = template.Prompt(turns("a"))
		}
		if err == nil || !strings.Contains(err.Error(), want) || time.Since(began) > time.Minute {
			t.Errorf("%.80s gave %v after %v, want %q", source, err, time.Since(began), want)
		}
	}
}
