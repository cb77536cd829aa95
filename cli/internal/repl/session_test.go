package repl

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/testkit/testmodel"
	"github.com/minigpt-go/minigpt/kernels"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/tokenizer"
)

const (
	eos, hello, world = testmodel.EOS, testmodel.FirstPiece, testmodel.FirstPiece + 1

	template = `{% for m in messages %}{{ ('>' if m.role == 'assistant' else '') + m.content + eos_token }}{% endfor %}>`
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type fixture struct {
	*Session
	t              *testing.T
	results, notes strings.Builder
}

// newFixture has a model that follows ">" with "Hello world" in two tokens, where the
// tokenizer would use eleven.
func newFixture(t *testing.T, isChat bool, contextLength int) *fixture {
	return newFixtureWith(t, testmodel.WriteTokenizer, isChat, contextLength)
}

func newFixtureWith(t *testing.T, writeTokenizer func(string, ...string) error, isChat bool, contextLength int) *fixture {
	dir := t.TempDir()
	if err := errors.Join(writeTokenizer(dir, "Hello", " world"),
		os.WriteFile(filepath.Join(dir, "chat_template.jinja"), []byte(template), 0o644)); err != nil {
		t.Fatal(err)
	}
	m := must(testmodel.Scripted(testmodel.Config(model.Llama, 264, contextLength), []int32{'>', hello, world, eos}, []int32{'!', 0x1b, eos}))
	tok, device := must(tokenizer.Open(dir)), must(kernels.Open(kernels.Options{Threads: 1}))
	sampler := must(inference.NewSampler(m, tok, device))
	t.Cleanup(func() { sampler.Close(); device.Close() })
	f := &fixture{t: t}
	config := Config{
		Sampler: sampler, Tokenizer: tok, ContextLength: contextLength, Options: inference.ModelOptions(nil),
		Output: Output{Stdout: &f.results, Stderr: &f.notes},
	}
	if isChat {
		config.Template = must(inference.NewChatTemplate(tok))
	}
	f.Session = New(config)
	return f
}

func (f *fixture) try(input string) error {
	f.results.Reset()
	f.notes.Reset()
	return f.Run(f.t.Context(), NewLines(strings.NewReader(input), io.Discard))
}

func (f *fixture) run(input string) string {
	f.t.Helper()
	if err := f.try(input); err != nil {
		f.t.Fatalf("%q: %v\n%s", input, err, &f.notes)
	}
	return f.results.String()
}

func TestTenthTurnEvaluatesOnlyItsNewTokens(t *testing.T) {
	// A chat adds EOS, the message, EOS and ">"; a text adds a newline and the entry.
	for isChat, want := range map[bool]int{true: len("turn 0>") + 3, false: len("turn 0>") + 1} {
		f := newFixture(t, isChat, 512)
		for i := range 10 {
			if got := f.run(fmt.Sprintf("turn %d>", i)); !strings.HasSuffix(got, "Hello world\n") {
				t.Fatalf("the reply is %q", got)
			}
			if got := f.config.Sampler.Usage().PrefillTokens; i > 0 && got != want {
				t.Errorf("chat %v: turn %d evaluated %d tokens, want %d", isChat, i+1, got, want)
			}
		}
		if f.run("/retry"); f.config.Sampler.Usage().PrefillTokens != 1 || len(f.history.turns) != 10 {
			t.Errorf("chat %v: a retry left %d turns and used %+v", isChat, len(f.history.turns), f.config.Sampler.Usage())
		}
	}
}

func TestRespellingKeepsTheTextAndTheSpecialTokens(t *testing.T) {
	f := newFixture(t, true, 16)
	tok := f.config.Tokenizer
	spellings := [][]int32{{hello}, {world}, {eos}, {'H'}}
	for _, text := range []string{"Hello", " world", "<|endoftext|>"} {
		spellings = append(spellings, must(tok.EncodePlain(text)))
	}
	words := rapid.SliceOfN(rapid.SampledFrom(spellings), 0, 4)
	spell := func(ids []int32) (text string) {
		for _, id := range ids {
			piece, _ := tok.Token(id)
			text += map[bool]string{true: "\x00", false: piece}[id == eos]
		}
		return text
	}
	rapid.Check(t, func(t *rapid.T) {
		f.history.seen = slices.Concat(words.Draw(t, "seen")...)
		ids := slices.Concat(words.Draw(t, "ids")...)
		if got := f.history.reuseTokens(ids); spell(got) != spell(ids) {
			t.Fatalf("%v became %v", ids, got)
		}
	})
}

func TestLongChatDropsOldTurnsAndKeepsTheSystemMessage(t *testing.T) {
	f := newFixture(t, true, 128)
	f.run("/system S")
	f.out.JSON = true
	warnings := 0
	for i := range 40 {
		var report Report
		if err := json.Unmarshal([]byte(f.run(fmt.Sprint("turn ", i))), &report); err != nil {
			t.Fatal(err)
		}
		text := must(f.config.Tokenizer.Decode(report.PromptTokenIDs))
		if len(report.PromptTokenIDs) > 96 || !strings.HasPrefix(text, "S<|endoftext|>turn ") || report.Text != "Hello world" {
			t.Fatalf("turn %d: %q gave %q", i, text, report.Text)
		}
		warnings += strings.Count(f.notes.String(), "outgrown the context")
	}
	if warnings == 0 || warnings > 10 || len(f.history.turns) != 40 {
		t.Errorf("%d warnings and %d turns", warnings, len(f.history.turns))
	}
}

func TestLongTextWarnsOnceOrStops(t *testing.T) {
	f := newFixture(t, false, 16)
	if f.run(strings.Repeat("text>\n", 8)); strings.Count(f.notes.String(), "warning") != 1 {
		t.Errorf("the notes are %q", &f.notes)
	}
	f.run("/probs\n/tree >\n/heal Hel")
	if err := f.try("/overflow stop\nmore>"); err == nil || len(f.history.turns) != 8 {
		t.Errorf("a full context gave %v and %d turns", err, len(f.history.turns))
	}
}

func TestFailedCommandsChangeNothing(t *testing.T) {
	f := newFixture(t, true, 64)
	before := f.run("/set\n/show")
	for _, entry := range []string{
		"/temperature -1", "/top-p NaN", "/top-p inf", "/top-k 1.5", "/min-p 2", "/seed -1", "/samples 0", "/set heal on", "/threshold 2",
		`/stop ""`, `/stop "open`, "/overflow up", "/ignore-eos maybe", "/set nothing 1", "/nothing", "/undo", "/retry", "/probs",
		"/reset now", "/more", "/save", "/load missing.json", "/stats", "\xff",
	} {
		if err := f.try(entry); err == nil || !strings.HasPrefix(f.notes.String(), "error: ") || f.run("/set\n/show") != before {
			t.Errorf("%q gave %v", entry, err)
		}
	}
}

func TestEntries(t *testing.T) {
	for input, want := range map[string][]string{
		"\ufeffa\r\n\r\nb":                  {"a", "b"},
		"\xff\xfea\x00\r\x00\n\x00":         {"a"},
		"a\\\r\nb\n":                        {"a\nb"},
		"\"\"\"\n/a\\\n\nb\n\"\"\"\nc":      {"/a\\\n\nb", "c"},
		`"""a\"""`:                          {`a\`},
		"\\/usr\n// note\n/quit\nnot read":  {"/usr", "// note"},
		"a\nb\n/undo\nc\n/probs d\n/tree e": {"a", "c"},
		"a\n/reset\nb":                      {"b"},
	} {
		f := newFixture(t, true, 128)
		f.run(input)
		if !slices.EqualFunc(f.history.turns, want, func(t turn, input string) bool { return t.Input == input }) {
			t.Errorf("%q gave %+v", input, f.history.turns)
		}
	}
	for _, input := range []string{"\"\"\"\nopen", strings.Repeat("a", maxEntryBytes+1)} {
		if newFixture(t, true, 16).try(input) == nil {
			t.Errorf("%.20q was accepted", input)
		}
	}
}

func TestModelTextStaysTextInATerminal(t *testing.T) {
	f := newFixture(t, false, 64)
	f.out.Terminal = true
	for _, entry := range []string{"!", "/show", "/probs !", "/tree !"} {
		if got := f.run(entry); strings.Contains(got, "\x1b") || !strings.Contains(got, `\x1b`) {
			t.Errorf("%s printed %q", entry, got)
		}
	}
}

func TestTranscriptVersion1(t *testing.T) {
	f, path := newFixture(t, true, 64), filepath.Join(t.TempDir(), "a chat.json")
	if got := f.run("/load testdata/transcript-v1.json\n/show\n/save " + path + "\n/save " + path); got != "system: S\nuser: hi\nassistant: <é>\n" {
		t.Errorf("it shows as %q", got)
	}
	stored := strings.ReplaceAll(string(must(os.ReadFile("testdata/transcript-v1.json"))), "\r\n", "\n")
	if got := string(must(os.ReadFile(path))); got != stored {
		t.Errorf("it was saved as %s", got)
	}
	if newFixture(t, false, 16).try("/load "+path) == nil {
		t.Error("a chat was loaded as plain text")
	}
	for _, other := range []string{"notes", "{}", stored[:len(stored)/2], strings.Replace(stored, "1", "2", 1)} {
		if err := os.WriteFile(path, []byte(other), 0o644); err != nil {
			t.Fatal(err)
		}
		if f.try("/save "+path) == nil || f.try("/load "+path) == nil || string(must(os.ReadFile(path))) != other || len(f.history.turns) != 1 {
			t.Errorf("%q was taken for a transcript", other)
		}
	}
}

func TestCompletion(t *testing.T) {
	for line, want := range map[string]string{
		"/re": "/repetition-penalty /reset /retry", "/hea": "/heal", "/set top": "top-k top-p", "/overflow sl": "slide",
		"/load testd": "testdata/", "/load testdata/t": "testdata/transcript-v1.json", "some text": "",
	} {
		if got := strings.Join(complete(line), " "); got != want {
			t.Errorf("%q completes to %q", line, got)
		}
	}
}
