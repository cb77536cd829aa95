package grammar

import (
	"errors"
	"fmt"
	"regexp/syntax"
	"strconv"
	"strings"
	"unicode/utf16"
)

// pattern is a regular expression of ECMAScript, which may match anywhere in a string.
type pattern struct {
	text   string
	source *value
}

const (
	maxPatternBytes        = 8 << 10
	maxPatternInstructions = 20_000
)

// condition is a program that must match, or must not.
type condition struct {
	program *syntax.Prog
	negated bool
}

// conditions parses a pattern. A lookahead straight after its opening ^ becomes a condition of its own.
func (p pattern) conditions() ([]condition, error) {
	if len(p.text) > maxPatternBytes {
		return nil, fmt.Errorf("it is longer than %d bytes", maxPatternBytes)
	}
	text, err := translatePattern(p.text)
	if err != nil {
		return nil, err
	}
	var conditions []condition
	for strings.HasPrefix(text, "^(?=") || strings.HasPrefix(text, "^(?!") {
		end := scanTo(text, len("^(?="), ')')
		if end < 0 || scanTo(text, 0, '|') >= 0 {
			break
		}
		program, err := compileProgram("^(?:" + text[len("^(?="):end] + ")")
		if err != nil {
			return nil, err
		}
		conditions = append(conditions, condition{program, text[3] == '!'})
		text = "^" + text[end+1:]
	}
	program, err := compileProgram(text)
	return append(conditions, condition{program, false}), err
}

// scanTo finds the first b from start that is outside any brackets, in a translated pattern.
func scanTo(text string, start int, b byte) int {
	depth, inClass := 0, false
	for i := start; i < len(text); i++ {
		switch char := text[i]; {
		case char == '\\':
			i++
		case inClass || char == '[':
			inClass = char != ']'
		case char == b && depth == 0:
			return i
		case char == '(':
			depth++
		case char == ')':
			depth--
		}
	}
	return -1
}

func compileProgram(text string) (*syntax.Prog, error) {
	parsed, err := syntax.Parse(text, syntax.Perl)
	if problem, ok := errors.AsType[*syntax.Error](err); ok {
		if problem.Code == syntax.ErrInvalidPerlOp || problem.Code == syntax.ErrInvalidNamedCapture {
			return nil, errors.New("it has a flag, a lookbehind, or a lookahead that is not straight after the opening ^")
		}
		return nil, fmt.Errorf("%s: %.40q", problem.Code, problem.Expr)
	} else if err != nil {
		return nil, err
	}
	if countInstructions(parsed) > maxPatternInstructions {
		return nil, errors.New("it repeats too much")
	}
	program, err := syntax.Compile(parsed.Simplify())
	if err != nil {
		return nil, err
	}
	for _, instruction := range program.Inst {
		if instruction.Op == syntax.InstEmptyWidth && syntax.EmptyOp(instruction.Arg)&^(syntax.EmptyBeginText|syntax.EmptyEndText) != 0 {
			return nil, errors.New(`it has \b, \B or the flag m`)
		}
	}
	return program, nil
}

func countInstructions(r *syntax.Regexp) int {
	n := 1 + len(r.Rune)/2
	for _, sub := range r.Sub {
		n += countInstructions(sub)
	}
	if r.Op == syntax.OpCharClass {
		n = 1
	}
	return n * max(r.Min, r.Max, 1)
}

// ECMAScript's \s and \S, as the insides of classes.
const (
	spaceClass    = `\t-\r \xa0\x{1680}\x{2000}-\x{200a}\x{2028}\x{2029}\x{202f}\x{205f}\x{3000}\x{feff}-\x{feff}`
	nonSpaceClass = `\x00-\x08\x0e-\x1f!-\x9f\xa1-\x{167f}\x{1681}-\x{1fff}\x{200b}-\x{2027}\x{202a}-\x{202e}\x{2030}-\x{205e}` +
		`\x{2060}-\x{2fff}\x{3001}-\x{fefe}\x{ff00}-\x{10ffff}`
)

// translatePattern rewrites what Go would read otherwise than ECMAScript does.
func translatePattern(text string) (string, error) {
	var out strings.Builder
	inClass := false
	for text != "" {
		read, written := 1, text[:1]
		switch {
		case text[0] == '\\' && len(text) > 1:
			var err error
			if read, written, err = translateEscape(text, inClass); err != nil {
				return "", err
			}
		case inClass && strings.HasPrefix(text, "[:"):
			return "", errors.New("it has a POSIX class")
		case inClass:
			inClass = text[0] != ']'
		case strings.HasPrefix(text, "[]"):
			read, written = 2, `[^\x00-\x{10ffff}]`
		case strings.HasPrefix(text, "[^]"):
			read, written = 3, `(?s:.)`
		case text[0] == '[':
			inClass = true
		case text[0] == '.':
			written = `[^\n\r\x{2028}\x{2029}]`
		}
		out.WriteString(written)
		text = text[read:]
	}
	return out.String(), nil
}

func translateEscape(text string, inClass bool) (read int, written string, err error) {
	switch letter := text[1]; {
	case letter == 's' || letter == 'S':
		if written = spaceClass; letter == 'S' {
			written = nonSpaceClass
		}
		if !inClass {
			written = "[" + written + "]"
		}
		return 2, written, nil
	case letter == 'b' && inClass:
		return 2, `\x08`, nil
	case strings.HasPrefix(text, `\u{`):
		return 2, `\x`, nil
	case letter >= '1' && letter <= '9' || letter == 'k':
		return 0, "", errors.New("it has a backreference")
	case letter == 'Q':
		return 0, "", errors.New(`it has \Q`)
	}
	r, ok := codeUnit(text)
	if !ok {
		return 2, text[:2], nil
	}
	if low, ok := codeUnit(text[6:]); ok && utf16.IsSurrogate(r) && utf16.IsSurrogate(low) && r < 0xdc00 && low >= 0xdc00 {
		return 12, fmt.Sprintf(`\x{%x}`, utf16.DecodeRune(r, low)), nil
	}
	return 6, fmt.Sprintf(`\x{%x}`, r), nil
}

// codeUnit reads a leading \uXXXX.
func codeUnit(text string) (rune, bool) {
	if len(text) < 6 || !strings.HasPrefix(text, `\u`) {
		return 0, false
	}
	n, err := strconv.ParseUint(text[2:6], 16, 16)
	return rune(n), err == nil
}
