// Package human writes numbers and untrusted text for people to read.
package human

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Bytes is a size in decimal units, as in "1.2 GB".
func Bytes(n int64) string {
	size, unit := float64(n), 0
	units := []string{"B", "kB", "MB", "GB", "TB", "PB", "EB"}
	for ; size >= 999.5; unit++ {
		size /= 1000
	}
	if unit > 0 && size < 9.95 {
		return fmt.Sprintf("%.1f %s", size, units[unit])
	}
	return fmt.Sprintf("%.0f %s", size, units[unit])
}

// Count is a number with its thousands set apart, as in "12,345".
func Count[T ~int | ~int64](n T) string {
	digits := strconv.FormatInt(int64(n), 10)
	for i := len(digits) - 3; i > 0 && digits[i-1] != '-'; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// PerSecond is a rate, which stays finite when a coarse clock saw no time pass.
func PerSecond(count int, elapsed time.Duration) float64 {
	return float64(count) / max(elapsed, time.Microsecond).Seconds()
}

// Or lists alternatives, as in "a, b or c".
func Or[T any](items []T) string {
	text := ""
	for i, item := range items {
		text += fmt.Sprint(item) + [...]string{"", " or ", ", "}[min(len(items)-1-i, 2)]
	}
	return text
}

// Escape spells out whatever a terminal would act on or could not show: control
// characters other than newline and tab, marks that reorder text, and bytes that
// are not UTF-8.
func Escape(text string) string { return escape(text, "\n\t") }

// EscapeLine is Escape for text that must stay on one line.
func EscapeLine(text string) string { return escape(text, "") }

func escape(text, spared string) string {
	var out strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		invalid := r == utf8.RuneError && size == 1
		acts := unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
		if invalid || acts && !strings.ContainsRune(spared, r) {
			out.WriteString(strings.Trim(strconv.QuoteToASCII(text[:size]), `"`))
		} else {
			out.WriteString(text[:size])
		}
		text = text[size:]
	}
	return out.String()
}

// WholeCharacters is the length of text without a last character that more
// bytes could complete.
func WholeCharacters(text string) int {
	for at := max(len(text)-utf8.UTFMax+1, 0); at < len(text); at++ {
		if !utf8.FullRuneInString(text[at:]) {
			return at
		}
	}
	return len(text)
}

// Plural is a count and a regular noun.
func Plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return Count(n) + " " + noun
}
