package bpe

import (
	"strings"
	"unicode/utf8"
)

// A splitter cuts text into pre-tokens, across which nothing merges. Exactly
// one of next and pattern is set.
type splitter struct {
	next    func(text string) int // the length of the first pre-token of non-empty text
	pattern *pattern
	// endsWords says that there is always a cut between a letter and a space.
	endsWords bool
	source    string // its pattern, or eachDigit
}

// split yields each pre-token, none of which is empty.
func (s splitter) split(text string, yield func(piece string) error) error {
	if s.pattern != nil {
		return s.pattern.split(text, yield)
	}
	for text != "" {
		n := s.next(text)
		if err := yield(text[:n]); err != nil {
			return err
		}
		text = text[n:]
	}
	return nil
}

const (
	gpt2Pattern   = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`
	llama3Pattern = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	qwen2Pattern  = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
)

// handSplitters do what their patterns do, in linear time.
var handSplitters = map[string]splitter{
	gpt2Pattern:   {next: nextGPT2, endsWords: true, source: gpt2Pattern},
	llama3Pattern: {next: func(text string) int { return nextLlama(text, 3) }, endsWords: true, source: llama3Pattern},
	qwen2Pattern:  {next: func(text string) int { return nextLlama(text, 1) }, endsWords: true, source: qwen2Pattern},
}

func nextGPT2(text string) int {
	start := 0
	if text[0] == ' ' && len(text) > 1 {
		start = 1
	} else if text[0] == '\'' {
		if n := contraction(text, 0); n > 0 {
			return n
		}
	}
	kind, size := classAt(text, start)
	if kind == space {
		return spareLastSpace(text, endOfRun(text, 0, space))
	}
	return endOfRun(text, start+size, kind)
}

// nextLlama serves Llama 3 and Qwen2, which differ in how many digits they group.
func nextLlama(text string, maxDigits int) int {
	first, size := classAt(text, 0)
	switch first {
	case letter:
		return endOfRun(text, size, letter)
	case number:
		return endOfNumber(text, size, maxDigits-1)
	}
	if text[0] == '\'' {
		if n := contraction(text, 'a'-'A'); n > 0 {
			return n
		}
		if longS := "'ſ"; strings.HasPrefix(text, longS) { // folds to 's
			return len(longS)
		}
	}
	if size < len(text) && !isNewline(text[0]) {
		second, secondSize := classAt(text, size)
		if second == letter {
			return endOfRun(text, size+secondSize, letter)
		}
		if second == symbol && text[0] == ' ' {
			first = symbol
		}
	}
	end := endOfRun(text, size, first)
	if first == symbol {
		for end < len(text) && isNewline(text[end]) {
			end++
		}
		return end
	}
	for i := end; i > 0; i-- {
		if isNewline(text[i-1]) {
			return i
		}
	}
	return spareLastSpace(text, end)
}

func isNewline(b byte) bool { return b == '\n' || b == '\r' }

// contraction returns the length of the 's, 're or the like that starts text,
// or 0. Setting caseBit in its letters makes their case not matter.
func contraction(text string, caseBit byte) int {
	if len(text) < 2 {
		return 0
	}
	var second byte
	switch text[1] | caseBit {
	case 's', 't', 'm', 'd':
		return 2
	case 'r', 'v':
		second = 'e'
	case 'l':
		second = 'l'
	default:
		return 0
	}
	if len(text) > 2 && text[2]|caseBit == second {
		return 3
	}
	return 0
}

// endOfRun returns where the characters of one class that start at text[i] end.
func endOfRun(text string, i int, kind class) int {
	for i < len(text) {
		if b := text[i]; b < utf8.RuneSelf {
			if classes[b] != kind {
				break
			}
			i++
			continue
		}
		next, size := classAt(text, i)
		if next != kind {
			break
		}
		i += size
	}
	return i
}

func endOfNumber(text string, i, maxDigits int) int {
	for ; maxDigits > 0 && i < len(text); maxDigits-- {
		kind, size := classAt(text, i)
		if kind != number {
			break
		}
		i += size
	}
	return i
}

// spareLastSpace is \s+(?!\S)|\s+ on the run of white space text[:end]: its
// last character is left for what follows, unless it is the only one.
func spareLastSpace(text string, end int) int {
	if _, size := utf8.DecodeLastRuneInString(text[:end]); end < len(text) && size < end {
		return end - size
	}
	return end
}

// digitSplitter sets digits apart from other text, and from each other if individual.
func digitSplitter(individual bool) splitter {
	var source string
	if individual {
		source = eachDigit
	}
	return splitter{source: source, next: func(text string) int {
		first, size := utf8.DecodeRuneInString(text)
		inDigits := isDigit(first)
		if inDigits && individual {
			return size
		}
		for i, r := range text {
			if isDigit(r) != inDigits {
				return i
			}
		}
		return len(text)
	}}
}

// cutAtWordEnds cuts text into parts of at least size bytes (but for the last)
// which a splitter with endsWords splits just as it splits the whole.
func cutAtWordEnds(text string, size int) []string {
	var parts []string
	for i := size; i < len(text); i++ {
		if text[i] != ' ' && text[i] != '\n' {
			continue
		}
		if last, _ := utf8.DecodeLastRuneInString(text[:i]); classOf(last) == letter {
			parts = append(parts, text[:i])
			text, i = text[i:], size-1
		}
	}
	return append(parts, text)
}
