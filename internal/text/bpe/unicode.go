package bpe

import (
	_ "embed"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"
)

// Go's Unicode tables are of another version than those behind the reference
// library, and change with Go. Ids must not, so we carry the reference's.
//
//go:embed unicode.txt
var unicodeText string

type runeRange struct{ low, high rune }

// runeSet is sorted.
type runeSet []runeRange

func (s runeSet) contains(r rune) bool {
	i, _ := slices.BinarySearchFunc(s, r, func(span runeRange, r rune) int { return int(span.high - r) })
	return i < len(s) && s[i].low <= r
}

// runeSets holds each general category under its two-letter name, and "space",
// "digit", "word" and "normalised".
var runeSets = sync.OnceValue(func() map[string]runeSet {
	sets := map[string]runeSet{}
	for line := range strings.Lines(unicodeText) {
		if line[0] == '#' {
			continue
		}
		fields := strings.Fields(line)
		for _, field := range fields[1:] {
			low, high, isRange := strings.Cut(field, "-")
			if !isRange {
				high = low
			}
			sets[fields[0]] = append(sets[fields[0]], runeRange{hexRune(low), hexRune(high)})
		}
	}
	return sets
})

func hexRune(digits string) rune {
	r, err := strconv.ParseInt(digits, 16, 32)
	if err != nil {
		panic("tokenizer: unicode.txt is damaged: " + err.Error())
	}
	return rune(r)
}

// class is what the split patterns see in a character. A byte that is not
// valid UTF-8 is a symbol.
type class uint8

const (
	symbol class = iota
	letter       // \p{L}
	number       // \p{N}
	space        // \s
)

// The tables end with plane 3, after which no character is in any of their sets.
const classifiedRunes = 0x40000

var (
	classes [classifiedRunes]class
	digits  [classifiedRunes]bool // what the Digits pre-tokenizer splits off
)

// loadClasses must run before anything is split.
var loadClasses = sync.OnceFunc(func() {
	for name, set := range runeSets() {
		switch {
		case name[0] == 'L':
			fill(classes[:], set, letter)
		case name[0] == 'N':
			fill(classes[:], set, number)
		case name == "space":
			fill(classes[:], set, space)
		case name == "digit":
			fill(digits[:], set, true)
		}
	}
})

func fill[T any](table []T, set runeSet, value T) {
	for _, span := range set {
		for r := span.low; r <= span.high; r++ {
			table[r] = value
		}
	}
}

func classOf(r rune) class {
	if r >= classifiedRunes {
		return symbol
	}
	return classes[r]
}

// classAt returns the class of the character at text[i], and its size in bytes.
func classAt(text string, i int) (class, int) {
	r, size := utf8.DecodeRuneInString(text[i:])
	return classOf(r), size
}

func isSpace(r rune) bool { return classOf(r) == space }

func isDigit(r rune) bool { return r < classifiedRunes && digits[r] }
