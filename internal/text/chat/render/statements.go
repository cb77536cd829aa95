package render

import "slices"

// A statement writes to the run's output, and returns "break", "continue" or "".
type statement func(*run) string

// parser turns pieces into closures.
type parser struct {
	pieces   []piece
	words    []string // what is left of the current tag
	line     int
	inLoop   bool
	literals []string
}

// block parses the body of the tag opener, and returns which of ends closed it.
func (p *parser) block(opener string, ends ...string) (body statement, end string) {
	var statements []statement
	words := 1
	for end == "" && len(p.pieces) > 0 {
		next := p.pieces[0]
		p.pieces, p.words, p.line = p.pieces[1:], next.words, next.line
		words += len(next.words)
		switch {
		case next.kind == 0 && next.text != "":
			statements = append(statements, output(p.literal(next.text)))
		case next.kind == '{':
			statements = append(statements, output(p.tuple(p.expression)))
			p.endTag()
		case next.kind == '%' && slices.Contains(ends, p.peek()):
			end = p.next()
		case next.kind == '%':
			statements = append(statements, p.statement())
			p.endTag()
		}
	}
	if end == "" && opener != "" {
		fail("it has an unclosed %s", opener)
	}
	return func(r *run) string {
		r.spend(words, wordBytes)
		for _, s := range statements {
			if jump := s(r); jump != "" {
				return jump
			}
		}
		return ""
	}, end
}

// body ends the current tag, and parses a block.
func (p *parser) body(opener string, inLoop bool, ends ...string) (statement, string) {
	p.endTag()
	defer func(outer bool) { p.inLoop = outer }(p.inLoop)
	p.inLoop = inLoop
	return p.block(opener, append(ends, "end"+opener)...)
}

func output(e expression) statement {
	return func(r *run) string {
		r.write(r.out, r.str(e(r)))
		return ""
	}
}

func (p *parser) statement() statement {
	switch name := p.next(); {
	case name == "if":
		return p.ifTag()
	case name == "for":
		return p.forTag()
	case name == "set":
		return p.setTag()
	case name == "macro":
		return p.macroTag()
	case name == "generation":
		return output(p.captured(name))
	case name == "filter":
		var text expression
		filtered := p.filter(func(r *run) any { return text(r) })
		text = p.captured(name)
		return output(filtered)
	case (name == "break" || name == "continue") && p.inLoop:
		return func(*run) string { return name }
	default:
		fail("line %d: the tag %.40q is not supported here", p.line, name)
		return nil
	}
}

// captured parses a block whose text is a value.
func (p *parser) captured(opener string) expression {
	body, _ := p.body(opener, false)
	return func(r *run) any { return r.capture(r.scope.child(), body) }
}

func nothing(*run) string { return "" }

func (p *parser) ifTag() statement {
	words := len(p.words)
	condition, otherwise := p.tuple(p.or), nothing
	then, end := p.body("if", p.inLoop, "elif", "else")
	switch end {
	case "elif":
		otherwise = p.ifTag()
	case "else":
		otherwise, _ = p.body("if", p.inLoop)
	}
	return func(r *run) string {
		if r.spend(words, wordBytes); truthy(condition(r)) {
			return then(r)
		}
		return otherwise(r)
	}
}

// target parses the names that for or set binds.
func (p *parser) target() func(*run, any) {
	bracketed := p.accept("(")
	names := []any{p.name()}
	for p.accept(",") {
		names = append(names, p.name())
	}
	if bracketed {
		p.expect(")")
	}
	return func(r *run, value any) {
		values := []any{value}
		if len(names) > 1 {
			if values = r.items(value); len(values) != len(names) {
				fail("it unpacks %d values into %d names", len(values), len(names))
			}
		}
		for i, name := range names {
			r.set(&r.scope.Dict, name, values[i])
		}
	}
}

func (p *parser) forTag() statement {
	words := len(p.words)
	bind := p.target()
	p.expect("in")
	source, otherwise := p.tuple(p.or), nothing
	var keep expression
	if p.accept("if") {
		keep = p.expression()
	}
	body, end := p.body("for", true, "else")
	if end == "else" {
		otherwise, _ = p.body("for", p.inLoop)
	}
	return func(r *run) (jump string) {
		l, outer := &loop{items: r.items(source(r))}, r.scope
		r.scope = outer.child()
		if keep != nil {
			l.items = slices.DeleteFunc(slices.Clone(l.items), func(item any) bool {
				r.spend(words, wordBytes)
				bind(r, item)
				return !truthy(keep(r))
			})
		}
		finishedATurn := false
		for ; l.index < len(l.items) && jump != "break"; l.index++ {
			r.scope.entries = append(r.scope.entries[:0], entry{"loop", l})
			bind(r, l.items[l.index])
			jump = body(r)
			finishedATurn = finishedATurn || jump == ""
		}
		if jump, r.scope.entries = "", nil; !finishedATurn {
			jump = otherwise(r)
		}
		r.scope = outer
		return jump
	}
}

func (p *parser) setTag() statement {
	var bind func(*run, any)
	if len(p.words) > 1 && p.words[1] == "." {
		owner, _, name := p.primary(), p.next(), any(p.name())
		bind = func(r *run, value any) { r.set(&as[*namespace](owner(r)).Dict, name, value) }
	} else {
		bind = p.target()
	}
	var value expression
	if p.accept("=") {
		value = p.tuple(p.expression)
	} else {
		value = p.captured("set")
	}
	return func(r *run) string {
		bind(r, value(r))
		return ""
	}
}

func (p *parser) macroTag() statement {
	words := len(p.words)
	name := p.name()
	var parameters []any
	var defaults []expression
	p.expect("(")
	p.commas(")", func() {
		parameter := p.name()
		otherwise := constant(undefined(parameter))
		if p.accept("=") {
			otherwise = p.expression()
		}
		parameters, defaults = append(parameters, parameter, absent{}), append(defaults, otherwise)
	})
	body, _ := p.body("macro", false)
	return func(r *run) string {
		home := r.scope
		r.set(&home.Dict, name, function(func(r *run, c call) any {
			r.spend(words, wordBytes)
			r.descend()
			defer r.ascend()
			return r.capture(home.child(), func(r *run) string {
				for i, value := range r.bind(c, parameters...) {
					if value == (absent{}) {
						value = defaults[i](r)
					}
					r.set(&r.scope.Dict, parameters[2*i], value)
				}
				return body(r)
			})
		}))
		return ""
	}
}
