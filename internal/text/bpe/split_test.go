package bpe

import (
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func splitBy(text string, splitters ...splitter) []string {
	return must(appendPreTokens(nil, text, splitters))
}

func TestHandSplittersEqualTheirPatterns(t *testing.T) {
	for source, hand := range handSplitters {
		general := splitter{pattern: must(compilePattern(source))}
		check := func(t rapid.TB, text string) {
			got, want := splitBy(text, hand), splitBy(text, general)
			for i := range want {
				if got[i] != want[i] {
					t.Fatalf("%s: pre-token %d is %+q, want %+q", source, i, got[i], want[i])
				}
			}
		}
		check(t, mixedText(1, 50_000, "\xff", "\xc3", "\xe2\x80"))
		rapid.Check(t, func(t *rapid.T) { check(t, anyBytes.Draw(t, "text")) })
	}
}

func TestCuttingAtWordEndsKeepsThePreTokens(t *testing.T) {
	text := mixedText(2, 100_000, "\xff", "\xc3")
	parts := cutAtWordEnds(text, 1)
	if len(parts) < 500 {
		t.Fatalf("only %d parts", len(parts))
	}
	for source, hand := range handSplitters {
		for _, splitters := range [][]splitter{{hand}, {digitSplitter(true), hand}} {
			var got []string
			for _, part := range parts {
				got = append(got, splitBy(part, splitters...)...)
			}
			if !slices.Equal(got, splitBy(text, splitters...)) {
				t.Errorf("%s splits the parts otherwise than the whole", source)
			}
		}
	}
}

func TestPatternsOutsideTheSharedDialectAreRefused(t *testing.T) {
	for source, want := range map[string]string{
		`\w+`: `\w`, `\bx`: `\b`, `\h`: `\h`, `\p{Han}`: `\p{Han}`, `\x80`: `\x`, `(a)\1`: `\1`,
		`(?i)a`: `(?i`, `(?m:.)`: `(?m`, `(?i:[a-z])`: `(?i`, `a{,2}`: `{,`, `a{2}?`: `{2}?`, `a{999999999}`: `{99999`, `((){999}){999}`: "counted",
		`[a-z&&b]`: `&&`, `[[:alpha:]]`: "nested", `a++`: `a++`, `(`: `(`,
		strings.Repeat("a", maxPatternBytes+1): "4096 bytes",
	} {
		_, err := compilePattern(source)
		checkError(t, err, want)
	}
}

func TestRunawayPatternStops(t *testing.T) {
	p := must(compilePattern(`(a+)+b`))
	p.expression.MatchTimeout = time.Millisecond
	_, err := appendPreTokens(nil, strings.Repeat("a", 100), []splitter{{pattern: p}})
	checkError(t, err, "takes too long")
}

func TestSplitPrompt(t *testing.T) {
	g := readGolden(t)
	for _, c := range []struct{ variant, text, unstable string }{
		{"gpt2", "", ""},
		{"gpt2", "Deep Recurre", " Recurre"},
		{"gpt2", "Once upon a ", " "},
		{"gpt2", "so we'l", "'l"},
		{"gpt2", "so we'x", "x"},
		{"gpt2", "a \nb", "b"},
		{"gpt2", "a caf\xc3", " caf\xc3"},
		{"gpt2", "a<s>", ""},
		{"gpt2", "a b<s>the", "the"},
		{"llama3", "a\n  ", "\n  "},
		{"qwen2", "a cafe\u0301", " café"},
	} {
		tok := g.open(c.variant)
		stable, unstable, err := tok.SplitPrompt(c.text)
		if err != nil || unstable != c.unstable {
			t.Errorf("%s, %q: got %q and %v, want %q", c.variant, c.text, unstable, err, c.unstable)
		}
		checkIDs(t, tok, append(stable, must(tok.Encode(unstable))...), must(tok.EncodePrompt(c.text)))
	}
}

func TestStableIDsSurviveAnyContinuation(t *testing.T) {
	g := readGolden(t)
	for _, variant := range []string{"gpt2", "llama3", "smollm2"} {
		tok := g.open(variant)
		rapid.Check(t, func(t *rapid.T) {
			text := anyBytes.Draw(t, "text")
			whole := must(tok.EncodePrompt(text))
			for cut := range min(len(text), 30) {
				stable, _, err := tok.SplitPrompt(text[:cut])
				if err != nil {
					t.Fatal(err)
				}
				checkIDs(t, tok, stable, whole[:len(stable)])
			}
		})
	}
}
