package repl

import (
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/minigpt-go/minigpt/internal/testkit/testmodel"
)

// The reference encodes the whole text for each turn, and keeps all the ids seen.
func TestSettlingChangesNoPrompt(t *testing.T) {
	t.Run("byte-level", func(t *testing.T) { checkSettling(t, newFixture(t, false, 16)) })
	t.Run("SentencePiece", func(t *testing.T) { checkSettling(t, newFixtureWith(t, testmodel.WriteSentencePiece, false, 16)) })
}

func checkSettling(t *testing.T, f *fixture) {
	entries := []string{
		"some words>", " joined on>", "<|endoftext|>", " ab<|endoftext|>cd>", "é 123 ", "Hello world", " Hel", strings.Repeat("a long one ", 20),
		"/more", "/retry", "/undo", "/undo\n/undo\n/undo", "/probs other", "/heal Hel", "/set heal on", "/set heal off",
	}
	random := rand.New(rand.NewPCG(1, 2))
	f.out.JSON = true
	f.run("/max-tokens 3")
	reference := conversation{tokenizer: f.config.Tokenizer}
	longest := 0
	for i := range 1500 {
		entry := entries[random.IntN(len(entries))]
		if i%500 == 0 {
			f.run("/reset")
			reference.seen = nil
		}
		var report Report
		if f.try(entry) != nil || json.Unmarshal([]byte(f.results.String()), &report) != nil || report.FinishReason == "" {
			continue
		}
		last := len(f.history.turns) - 1
		input := f.history.turns[last].Input
		text := joinTurns("", f.history.turns[:last], input)
		want, got := must(f.config.Tokenizer.EncodePrompt(text)), report.PromptTokenIDs
		if f.heal && input != "" {
			want, _, _ = f.config.Tokenizer.SplitPrompt(text)
		}
		if want = reference.reuseTokens(want); f.heal && input != "" {
			got = got[:len(want)]
		}
		if !slices.Equal(got, want) {
			t.Fatalf("entry %d, %q: got %v, want %v", i, entry, got, want)
		}
		reference.seen = slices.Concat(report.PromptTokenIDs, report.TokenIDs)
		longest = max(longest, len(f.history.settled.ids))
	}
	if longest < 2*openTextBytes {
		t.Errorf("at most %d ids were settled", longest)
	}
}

func TestLongTextEncodesOnlyItsEnd(t *testing.T) {
	f := newFixture(t, false, 16)
	f.run(strings.Repeat("some words>\n", 500))
	if open := len(f.history.openText("")); open > 2*openTextBytes {
		t.Errorf("a turn encodes %d bytes again", open)
	}
}
