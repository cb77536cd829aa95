package bpe

import (
	"encoding/json"
	"flag"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	// Defaults, which the command line overrides.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "300", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	loadClasses()
	m.Run()
}

// must is for steps that only set a test up.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type object = map[string]any

func toJSON(value any) string { return string(must(json.Marshal(value))) }

func readJSON(t testing.TB, path string, target any) {
	t.Helper()
	if err := json.Unmarshal(must(os.ReadFile(path)), target); err != nil {
		t.Fatal(err)
	}
}

func folderOf(t testing.TB, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func trained(t testing.TB, size int, documents ...string) *Tokenizer {
	t.Helper()
	return must(Train(t.Context(), documents, size))
}

// checkIDs reports the first difference, with the tokens around it.
func checkIDs(t rapid.TB, tok *Tokenizer, got, want []int32) {
	t.Helper()
	if slices.Equal(got, want) {
		return
	}
	at := 0
	for at < min(len(got), len(want)) && got[at] == want[at] {
		at++
	}
	around := func(ids []int32) (tokens []string) {
		for _, id := range ids[max(0, at-4):min(len(ids), at+6)] {
			token, _ := tok.Token(id)
			tokens = append(tokens, token)
		}
		return tokens
	}
	t.Errorf("ids differ at %d: got %+q, want %+q", at, around(got), around(want))
}

func checkError(t testing.TB, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got the error %v, want one with %q", err, want)
	}
}

// fragments meet the edges of every rule, and of each Unicode version involved.
var fragments = []string{
	" ", " ", " ", "  ", "\t", "\n", "\r\n", "\r", "\n\n", "\v", "\u00a0", "\u0085", "\u2028", "\u3000", "\u200b", "\x1c", "\x00",
	"'", "'", "'s", "'T", "'re", "'VE", "'l", "'ll", "'d", "'M", "ſ", "K", "İ", "e", "l", "s",
	"a", "the", "The", " return", "Việt", "naïve", "Привет", "中文", "한국어", "ไทย", "नमस्ते", "مرحبا",
	"0", "12", "345", "6789", "٣", "½", "Ⅷ", ".", ",", "!?", "_", "{", "}", "//", ":=", "\"", "\\", "<", "|>",
	"😀", "👩‍👩‍👧", "🇫🇷", "\ufe0f", "\ufffd", "\u0301", "\u0323", "\u1100", "\u1161", "\u11a8", "\u212b", "\u0344",
	"\u1df6", "\u1c89", "\U000105c0", "\U00010d40", "\U00011de0", "\U000323b0", "\U00010041",
}

var (
	anyText = rapid.Map(rapid.SliceOfN(rapid.OneOf(rapid.SampledFrom(fragments), rapid.SampledFrom(fragments[:30])), 0, 40),
		func(parts []string) string { return strings.Join(parts, "") })
	anyBytes = rapid.Map(rapid.SliceOfN(rapid.OneOf(anyText, rapid.Map(rapid.SliceOfN(rapid.Byte(), 1, 4),
		func(b []byte) string { return string(b) })), 0, 4),
		func(parts []string) string { return strings.Join(parts, "") })
)

// mixedText is valid UTF-8 of about size bytes: fragments, extras, and runs of
// neighbouring characters from anywhere in Unicode.
func mixedText(seed uint64, size int, extras ...string) string {
	random := rand.New(rand.NewPCG(seed, 0))
	pool := slices.Concat(fragments, extras)
	var text strings.Builder
	for text.Len() < size {
		switch n := random.IntN(200); {
		case n == 0:
			text.WriteString(strings.Repeat(pool[random.IntN(len(pool))], random.IntN(80)))
		case n < 20:
			base := 0x20 + random.Int32N([]int32{0x100, 0x3000, 0x20000}[n%3])
			for range 1 + random.IntN(5) {
				text.WriteRune(base + random.Int32N(32))
			}
		default:
			text.WriteString(pool[random.IntN(len(pool))])
		}
	}
	return text.String()
}

func randomLetters(seed uint64, size int, alphabet string) string {
	random := rand.New(rand.NewPCG(seed, 0))
	text := make([]byte, size)
	for i := range text {
		text[i] = alphabet[random.IntN(len(alphabet))]
	}
	return string(text)
}
