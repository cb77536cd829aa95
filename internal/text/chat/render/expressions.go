package render

import (
	"slices"
	"strconv"
	"strings"
)

type expression func(*run) any

func constant(value any) expression { return func(*run) any { return value } }

func (p *parser) peek() string {
	if len(p.words) == 0 {
		return ""
	}
	return p.words[0]
}

func (p *parser) next() string {
	p.check(len(p.words) > 0)
	word := p.words[0]
	p.words = p.words[1:]
	return word
}

func (p *parser) accept(words ...string) bool {
	found := len(p.words) >= len(words) && slices.Equal(p.words[:len(words)], words)
	if found {
		p.words = p.words[len(words):]
	}
	return found
}

func (p *parser) check(valid bool) {
	if !valid {
		fail("line %d: a tag is not valid at %.20q", p.line, strings.Join(p.words, " ")+"}")
	}
}

func (p *parser) expect(word string) { p.check(p.accept(word)) }

func (p *parser) endTag() { p.check(len(p.words) == 0) }

func (p *parser) name() string {
	p.check(isName(p.peek()))
	return p.next()
}

func isName(w string) bool { return w != "" && (w[0] == '_' || w[0]|0x20 >= 'a' && w[0]|0x20 <= 'z') }

func isString(w string) bool { return w != "" && (w[0] == '\'' || w[0] == '"') }

func isNumber(w string) bool { return w != "" && w[0] >= '0' && w[0] <= '9' }

// commas parses items up to and including closer.
func (p *parser) commas(closer string, item func()) {
	for !p.accept(closer) {
		if item(); p.peek() != closer {
			p.expect(",")
		}
	}
}

func (p *parser) literal(text string) expression {
	i := len(p.literals)
	p.literals = append(p.literals, text)
	return func(r *run) any { return r.literals[i] }
}

func evaluate(r *run, expressions []expression) []any {
	values := make([]any, len(expressions))
	for i, e := range expressions {
		values[i] = e(r)
	}
	return values
}

// tuple parses one item, or several with commas between them.
func (p *parser) tuple(item func() expression) expression {
	items := []expression{item()}
	if p.peek() != "," {
		return items[0]
	}
	for p.accept(",") && p.peek() != ")" && p.peek() != "" {
		items = append(items, item())
	}
	return func(r *run) any { return &sequence{tupleKind, evaluate(r, items)} }
}

// The levels of precedence follow, from the loosest.

func (p *parser) expression() expression {
	e := p.or()
	for p.accept("if") {
		then, condition, otherwise := e, p.or(), constant(undefined("else"))
		if p.accept("else") {
			otherwise = p.expression()
		}
		e = func(r *run) any {
			if truthy(condition(r)) {
				return then(r)
			}
			return otherwise(r)
		}
	}
	return e
}

func (p *parser) or() expression {
	return p.logical("or", func() expression { return p.logical("and", p.not) })
}

func (p *parser) logical(word string, operand func() expression) expression {
	left := operand()
	if !p.accept(word) {
		return left
	}
	right, decisive := p.logical(word, operand), word == "or"
	return func(r *run) any {
		if value := left(r); truthy(value) == decisive {
			return value
		}
		return right(r)
	}
}

func (p *parser) not() expression {
	if p.accept("not") {
		return negated(p.not())
	}
	first := p.binary(0)
	var operators []string
	var operands []expression
	for {
		if p.accept("not", "in") {
			operators = append(operators, "not in")
		} else if slices.Contains([]string{"==", "!=", "<", "<=", ">", ">=", "in"}, p.peek()) {
			operators = append(operators, p.next())
		} else {
			break
		}
		operands = append(operands, p.binary(0))
	}
	if operands == nil {
		return first
	}
	return func(r *run) any {
		left := first(r)
		for i, operand := range operands {
			right := operand(r)
			if !r.holds(left, operators[i], right) {
				return false
			}
			left = right
		}
		return true
	}
}

func negated(e expression) expression { return func(r *run) any { return !truthy(e(r)) } }

var binaryLevels = [][]string{{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}}

func (p *parser) binary(level int) expression {
	if level == len(binaryLevels) {
		return p.filtersAndTests(p.unary())
	}
	e := p.binary(level + 1)
	for slices.Contains(binaryLevels[level], p.peek()) {
		left, operator, right := e, p.next(), p.binary(level+1)
		e = func(r *run) any { return r.operate(left(r), operator, right(r)) }
	}
	return e
}

func (p *parser) filtersAndTests(e expression) expression {
	for {
		switch {
		case p.accept("|"):
			e = p.filter(e)
		case p.accept("is", "not"):
			e = negated(p.test(e))
		case p.accept("is"):
			e = p.test(e)
		default:
			return e
		}
	}
}

func (p *parser) filter(input expression) expression {
	name, arguments := p.name(), p.arguments()
	return func(r *run) any { return r.filter(input(r), name, arguments(r)) }
}

func (p *parser) test(input expression) expression {
	name := p.name()
	w := p.peek()
	arguments := p.arguments()
	if w == "[" || w == "{" || isString(w) || isNumber(w) || isName(w) && w != "else" && w != "or" && w != "and" {
		only := p.postfix(p.primary())
		arguments = func(r *run) call { return call{args: []any{only(r)}} }
	}
	return func(r *run) any { return r.test(input(r), name, arguments(r)) }
}

// arguments parses those of a call, if there are any.
func (p *parser) arguments() func(*run) call {
	var names []string
	var values []expression
	if p.accept("(") {
		p.commas(")", func() {
			if len(names) > 0 || len(p.words) > 1 && p.words[1] == "=" {
				names = append(names, p.name())
				p.expect("=")
			}
			values = append(values, p.expression())
		})
	}
	return func(r *run) call {
		all, positional := evaluate(r, values), len(values)-len(names)
		return call{all[:positional], names, all[positional:]}
	}
}

func (p *parser) unary() expression {
	if sign := p.peek(); p.accept("-") || p.accept("+") {
		operand, factor := p.unary(), map[string]int{"-": -1, "+": 1}[sign]
		return func(r *run) any { return arithmetic(factor, "*", operand(r)) }
	}
	return p.postfix(p.primary())
}

func (p *parser) postfix(e expression) expression {
	for {
		switch owner := e; {
		case p.peek() == "(":
			arguments := p.arguments()
			e = func(r *run) any { return as[function](owner(r))(r, arguments(r)) }
		case p.accept("["):
			e = p.subscript(owner)
		case !p.accept("."):
			return e
		case isNumber(p.peek()):
			p.check(!strings.Contains(p.peek(), "."))
			index := p.primary()
			e = func(r *run) any { return r.item(owner(r), index(r)) }
		default:
			name := p.name()
			e = func(r *run) any { return r.attribute(owner(r), name) }
		}
	}
}

func (p *parser) subscript(owner expression) expression {
	bounds, colons := []expression{constant(nil), constant(nil), constant(nil)}, 0
	for p.check(p.peek() != "]"); ; colons++ {
		if p.peek() != ":" && p.peek() != "]" {
			bounds[colons] = p.expression()
		}
		if colons == 2 || !p.accept(":") {
			break
		}
	}
	if p.expect("]"); colons == 0 {
		return func(r *run) any { return r.item(owner(r), bounds[0](r)) }
	}
	return func(r *run) any { return r.slice(owner(r), bounds[0](r), bounds[1](r), bounds[2](r)) }
}

var constants = map[string]any{"true": true, "True": true, "false": false, "False": false, "none": nil, "None": nil}

func (p *parser) primary() expression {
	var items []expression
	switch w := p.peek(); {
	case isString(w):
		text := ""
		for isString(p.peek()) {
			text += unquote(p.next())
		}
		return p.literal(text)
	case isNumber(w) && strings.ContainsAny(w, ".eE"):
		value, _ := strconv.ParseFloat(p.next(), 64) // infinite if too large, as in Python
		return constant(value)
	case isNumber(w):
		value, err := strconv.Atoi(p.next())
		p.check(err == nil)
		return constant(value)
	case p.accept("(", ")"):
		return constant(&sequence{kind: tupleKind})
	case p.accept("("):
		e := p.tuple(p.expression)
		p.expect(")")
		return e
	case p.accept("["):
		p.commas("]", func() { items = append(items, p.expression()) })
		return func(r *run) any { return evaluate(r, items) }
	case p.accept("{"):
		p.commas("}", func() {
			key := p.expression()
			p.expect(":")
			items = append(items, key, p.expression())
		})
		return func(r *run) any {
			d := &Dict{}
			for pair := range slices.Chunk(evaluate(r, items), 2) {
				r.set(d, pair[0], pair[1])
			}
			return d
		}
	}
	name := p.name()
	if value, ok := constants[name]; ok {
		return constant(value)
	}
	var otherwise any = undefined(name)
	if f, ok := functions[name]; ok {
		otherwise = f
	}
	return func(r *run) any {
		if value, ok := r.lookUp(name); ok {
			return value
		}
		return otherwise
	}
}
