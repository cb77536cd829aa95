package render

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// piece is text, or a tag cut into words.
type piece struct {
	kind  byte // '{', '%' or '#' for a tag, and 0 for text
	text  string
	words []string
	line  int
}

var (
	tagStart = regexp.MustCompile(`\{[{%#][-+]?`)
	tagEnd   = regexp.MustCompile(`^[-+]?[%}]\}`)
	word     = regexp.MustCompile(`(?s)^(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[A-Za-z_]\w*|\d+(?:\.\d+)?(?:[eE][-+]?\d+)?|[=!<>]=|\*\*|//|[-+*/%~<>=|.,:()\[\]{}])`)
)

// scan cuts source into pieces, and applies Jinja's rules for white space with
// trim_blocks and lstrip_blocks on.
func scan(source string) ([]piece, error) {
	source = strings.TrimSuffix(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(source), "\n")
	var pieces []piece
	for at := 0; ; {
		found := tagStart.FindStringIndex(source[at:])
		if found == nil {
			return append(pieces, piece{text: source[at:]}), nil
		}
		if len(pieces) >= 2*maxTags {
			return nil, fmt.Errorf("it has over %d tags", maxTags)
		}
		start := at + found[0]
		text, opener := source[at:start], source[start:at+found[1]]
		tag := piece{kind: opener[1], line: 1 + strings.Count(source[:start], "\n")}
		lineStart := strings.LastIndexByte(source[:start], '\n') + 1
		if opener[2:] == "-" {
			text = strings.TrimRightFunc(text, isSpace)
		} else if len(opener) == 2 && tag.kind != '{' && lineStart >= at && strings.TrimFunc(source[lineStart:start], isSpace) == "" {
			text = source[at:lineStart]
		}
		closer, rest, err := tag.read(source[start+len(opener):])
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", tag.line, err)
		}
		if closer[0] == '-' {
			rest = strings.TrimLeftFunc(rest, isSpace)
		} else if len(closer) == 2 && tag.kind != '{' {
			rest = strings.TrimPrefix(rest, "\n")
		}
		pieces, at = append(pieces, piece{text: text}, tag), len(source)-len(rest)
	}
}

// read takes the inside of a tag from the start of source.
func (p *piece) read(source string) (closer, rest string, err error) {
	if p.kind == '#' {
		comment, rest, closed := strings.Cut(source, "#}")
		if !closed {
			return "", "", errors.New("a comment is not closed")
		}
		if strings.HasSuffix(comment, "-") || strings.HasSuffix(comment, "+") {
			return comment[len(comment)-1:] + "#}", rest, nil
		}
		return "#}", rest, nil
	}
	for depth := 0; len(p.words) <= maxTagWords; {
		source = strings.TrimLeftFunc(source, isSpace)
		if closer := tagEnd.FindString(source); closer != "" && depth == 0 && len(p.words) > 0 {
			return closer, source[len(closer):], nil
		}
		next := word.FindString(source)
		switch next {
		case "(", "[", "{":
			depth++
		case ")", "]", "}":
			depth--
		}
		if next == "" || depth < 0 || strings.HasPrefix(next, "__") {
			return "", "", fmt.Errorf("a tag is not valid at %.20q", source)
		}
		p.words, source = append(p.words, next), source[len(next):]
	}
	return "", "", fmt.Errorf("a tag has over %d words", maxTagWords)
}

// unquote reads a string literal by Python's rules.
func unquote(literal string) string {
	var text strings.Builder
	for rest := literal[1 : len(literal)-1]; rest != ""; {
		if len(rest) > 1 && rest[0] == '\\' && (rest[1] == '\'' || rest[1] == '"' || rest[1] == '\n') {
			text.WriteString(strings.TrimPrefix(rest[1:2], "\n"))
			rest = rest[2:]
			continue
		}
		r, _, tail, err := strconv.UnquoteChar(rest, 0)
		if err != nil { // an unknown escape stays as it is
			r, tail = '\\', rest[1:]
		}
		text.WriteRune(r)
		rest = tail
	}
	return text.String()
}
