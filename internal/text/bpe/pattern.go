package bpe

import (
	"errors"
	"regexp"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dlclark/regexp2"
)

const (
	maxPatternBytes = 4096
	// matchTimeout stops a pattern that backtracks without end.
	matchTimeout = 5 * time.Second
)

// pattern splits by a regular expression that has no hand-written splitter.
// Files hold Oniguruma's dialect and regexp2 reads .NET's, so only the syntax
// that means the same in both, or can be made to, is let through.
type pattern struct{ expression *regexp2.Regexp }

func compilePattern(source string) (*pattern, error) {
	if len(source) > maxPatternBytes {
		return nil, unsupported("a Split pattern of more than %d bytes", maxPatternBytes)
	}
	translated, err := translatePattern(source)
	if err != nil {
		return nil, err
	}
	expression, err := regexp2.Compile(translated, regexp2.Multiline)
	if err != nil {
		return nil, unsupported("the Split pattern %.200q", source)
	}
	expression.MatchTimeout = matchTimeout
	return &pattern{expression}, nil
}

var (
	// patternPart finds the constructs that need a closer look.
	patternPart = regexp.MustCompile(`(?s)\(\?i:[A-Za-z'|]*\)|\(\?<?.|\\[pP]\{[^}]*\}|\\.|\[\^?\]?|\]|&&|\{,|\{\d+\}\?|\{\d{5}`)
	// sharedPart is those among them that the two dialects agree on.
	sharedPart = regexp.MustCompile(`^(\(\?(<?[=!]|[:>])|\\[pP]\{([LMNPSZ][a-z]?|C[cf])\}|\\[sSdDrntfvuAz[:punct:] ]|\[\^?|\])$`)
)

func translatePattern(source string) (string, error) {
	if strings.Contains(source, "){") { // nested, these fill memory before the timeout
		return "", unsupported("a counted repeat of a group in a Split pattern")
	}
	var err error
	inClass := false
	translated := patternPart.ReplaceAllStringFunc(source, func(part string) string {
		switch {
		case inClass && part[0] == '[':
			err = unsupported("a nested character class in a Split pattern")
		case inClass && (part[0] == '(' || part[0] == '{') && !strings.ContainsAny(part, `[]\`): // literal there
		case strings.HasPrefix(part, "(?i:"):
			return "(?:" + spellOutCases(part[len("(?i:"):])
		case !sharedPart.MatchString(part):
			err = unsupported("%#.40q in a Split pattern", part)
		case part[0] == '[' || part[0] == ']':
			inClass = part[0] == '['
		}
		return part
	})
	return translated, err
}

// spellOutCases turns s into [sſS]: regexp2 lowers case where Oniguruma folds it.
func spellOutCases(literals string) string {
	var out []rune
	for _, r := range literals {
		if !unicode.IsLetter(r) {
			out = append(out, r)
			continue
		}
		out = append(out, '[', r)
		for other := unicode.SimpleFold(r); other != r; other = unicode.SimpleFold(other) {
			out = append(out, other)
		}
		out = append(out, ']')
	}
	return string(out)
}

// split yields the matches in text and the stretches between them.
func (p *pattern) split(text string, yield func(piece string) error) error {
	runes := []rune(text)
	for i, r := range runes {
		runes[i] = standIn(r)
	}
	runesDone := 0
	cutAt := func(runeIndex int) error {
		size := 0
		for ; runesDone < runeIndex; runesDone++ {
			_, n := utf8.DecodeRuneInString(text[size:])
			size += n
		}
		if size == 0 {
			return nil
		}
		piece := text[:size]
		text = text[size:]
		return yield(piece)
	}
	match, err := p.expression.FindRunesMatch(runes)
	for ; match != nil && err == nil; match, err = p.expression.FindNextMatch(match) {
		if err := cutAt(match.Index); err != nil {
			return err
		}
		if err := cutAt(match.Index + match.Length); err != nil {
			return err
		}
	}
	if err != nil { // regexp2's own message quotes the whole text
		return errors.New("the tokenizer's Split pattern takes too long on this text: use a tokenizer with a simpler pattern")
	}
	return cutAt(len(runes))
}

// standIn replaces a character that Go's Unicode version puts in another
// category than the reference does by one on which they agree.
func standIn(r rune) rune {
	if r < utf8.RuneSelf {
		return r
	}
	if other, ok := standIns()[r]; ok {
		return other
	}
	return r
}

var standIns = sync.OnceValue(func() map[rune]rune {
	replacements := map[rune]rune{}
	known := make([]bool, unicode.MaxRune+1)
	for name, set := range runeSets() {
		category := unicode.Categories[name]
		if category == nil {
			continue
		}
		fill(known, set, true)
		var agreed rune // the highest, which a pattern is least likely to name
		var disputed []rune
		for _, span := range set {
			for r := span.low; r <= span.high; r++ {
				if unicode.Is(category, r) {
					agreed = r
				} else {
					disputed = append(disputed, r)
				}
			}
		}
		for _, r := range disputed {
			replacements[r] = agreed
		}
	}
	for r := range rune(classifiedRunes) {
		if !known[r] && unicode.IsGraphic(r) { // newer than the reference
			replacements[r] = unicode.MaxRune
		}
	}
	return replacements
})
