package render

import (
	"fmt"
	"slices"
	"strings"
)

// reserved starts the names that rewriting adds, which a template may not use.
const reserved = "_mg_"

var (
	keywords = strings.Fields("and or not in is if else")
	// The engine's own filters and methods that agree with Jinja's, and whose cost
	// is in proportion to their operands.
	engineFilters = strings.Fields("abs capitalize count d default dictsort first float int items last length list " +
		"lower max min reject rejectattr reverse safe select selectattr sort unique upper")
	engineMethods = strings.Fields("count cycle get items keys lower upper values")
)

// rewriter turns a template into one that keeps its text in a table and passes
// every operand and call through a [run].
type rewriter struct {
	out      []string
	literals []string
	loops    []loop
}

// loop is an open for tag: its place in out, and the names that it binds.
type loop struct {
	at    int
	names []string
}

func (r *rewriter) add(p piece) error {
	switch {
	case p.kind == 0 && p.text != "":
		r.out = append(r.out, "{{ "+r.literal(p.text)+"|_mg_use }}")
	case p.kind == '{':
		r.out = append(r.out, "{{ ("+r.expression(p.words, false)+")|_mg_print }}")
	case p.kind == '%':
		return r.statement(p)
	}
	return nil
}

func (r *rewriter) literal(text string) string {
	r.literals = append(r.literals, text)
	return fmt.Sprintf("_mg_text[%d]", len(r.literals)-1)
}

func (r *rewriter) statement(p piece) error {
	name, words, after := p.words[0], p.words[1:], ""
	var inside string
	switch name {
	case "generation", "endgeneration":
		return nil
	case "if", "elif", "else", "endif", "endset", "endmacro", "break", "continue":
		inside = r.expression(words, false)
	case "macro":
		inside = r.expression(words, true)
	case "endfor":
		r.loops = r.loops[:max(len(r.loops)-1, 0)]
	case "for":
		in := slices.Index(words, "in")
		if in < 0 || !isTarget(words[:in], ",") || words[len(words)-1] == "recursive" {
			return fmt.Errorf("line %d: this form of for is not supported", p.line)
		}
		r.loops = append(r.loops, loop{len(r.out), slices.Clone(words[:in])})
		inside, after = strings.Join(words[:in], "")+" in "+r.expression(words[in+1:], false), "{{ ''|_mg_use }}"
	case "set":
		target := words
		if equals := slices.Index(words, "="); equals >= 0 {
			target, inside = words[:equals], " = "+r.expression(words[equals+1:], false)
		}
		if !isTarget(target, ".") {
			return fmt.Errorf("line %d: this form of set is not supported", p.line)
		}
		if inside = strings.Join(target, "") + inside; len(target) == 1 {
			r.resetEachTurn(target[0])
		}
	default:
		return fmt.Errorf("line %d: the tag %.40q is not supported", p.line, name)
	}
	r.out = append(r.out, "{% "+name+" "+inside+" %}"+after)
	return nil
}

// resetEachTurn undoes a set at the start of each turn of the loop around it, as
// Jinja does and the engine does not.
func (r *rewriter) resetEachTurn(name string) {
	if len(r.loops) == 0 {
		return
	}
	if l := &r.loops[len(r.loops)-1]; !slices.Contains(l.names, name) {
		l.names = append(l.names, name)
		r.out[l.at] = fmt.Sprintf("{%% set _mg_%[1]d_%[2]s = %[2]s %%}%[3]s{%% set %[2]s = _mg_%[1]d_%[2]s %%}{{ ''|_mg_use }}", l.at, name, r.out[l.at])
	}
}

// isTarget reports whether words are a name, or two with the separator between.
func isTarget(words []string, separator string) bool {
	return (len(words) == 1 || len(words) == 3 && words[1] == separator && isName(words[2])) && isName(words[0])
}

func isName(w string) bool {
	return w != "" && (w[0] == '_' || w[0]|0x20 >= 'a' && w[0]|0x20 <= 'z')
}

func isString(w string) bool { return w != "" && (w[0] == '\'' || w[0] == '"') }

// expression rewrites an expression, or a macro's signature. It relies on the
// engine binding a filter as tightly as an attribute or a call.
func (r *rewriter) expression(words []string, signature bool) string {
	at := func(i int) string {
		if i < 0 || i >= len(words) {
			return ""
		}
		return words[i]
	}
	var out []string
	var yieldsValue []bool // for each open bracket
	afterValue := false
	for i := 0; i < len(words); i++ {
		w, previous, value := words[i], at(i-1), false
		switch {
		case isString(w):
			text := unquote(w)
			for ; isString(at(i + 1)); i++ {
				text += unquote(words[i+1])
			}
			w, value = r.literal(text), true
		case w == "(" || w == "[" || w == "{":
			ofTest := w == "(" && isName(previous) && previous != "not" && (at(i-2) == "is" || at(i-2) == "not" && at(i-3) == "is")
			yieldsValue = append(yieldsValue, !ofTest && (!signature || i != 1))
			if w == "(" && afterValue {
				w = "|_mg_call("
			}
		case w == ")" || w == "]" || w == "}":
			last := len(yieldsValue) - 1 // scan has balanced the brackets
			value, yieldsValue = last >= 0 && yieldsValue[last], yieldsValue[:max(last, 0)]
		case previous == "|" && isName(w):
			if value = at(i+1) != "("; !slices.Contains(engineFilters, w) {
				w = fmt.Sprintf("_mg_filter('%s',", w)
				if value {
					w += ")"
				} else {
					i, yieldsValue = i+1, append(yieldsValue, true)
				}
			}
		case previous == "." && isName(w):
			if value = at(i+1) != "("; !value && !slices.Contains(engineMethods, w) {
				out[len(out)-1], w = "|", fmt.Sprintf("_mg_method('%s',", w)
				i, yieldsValue = i+1, append(yieldsValue, true)
			}
		case isName(w):
			declared := signature && (i == 0 || len(yieldsValue) == 1 && (previous == "(" || previous == ","))
			ofTest := previous == "is" || previous == "not" && at(i-2) == "is"
			value = !declared && !ofTest && at(i+1) != "=" && !slices.Contains(keywords, w)
		default:
			value = w[0] >= '0' && w[0] <= '9'
		}
		switch next := at(i + 1); {
		case !value || next == "(":
		case next == "." || next == "[" || next == "|" && at(i+2) == "length":
			w += " |_mg_touch"
		case next == "*" || next == "%":
			w += " |_mg_factor"
		default:
			w += " |_mg_use"
		}
		out, afterValue = append(out, w), value
	}
	return strings.Join(out, " ")
}
