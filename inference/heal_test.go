package inference

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/internal/testkit/testmodel"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/tokenizer"
)

// healPieces spell text of a and b in many ways. They leave the model some padding rows.
var healPieces = []string{"ab", "ba", "aa", "bb", "aba", "bab", "abba", "aab", "b\xc3", "é!"}

func healWith(t *testing.T, s *Sampler, stable []int32, unstable string, beams int) Healed {
	t.Helper()
	healed, err := s.Heal(t.Context(), stable, unstable, HealOptions{Beams: beams})
	if err != nil {
		t.Fatal(err)
	}
	if healed.Text != unstable+healed.Completion || healed.Text != must(s.vocabulary.tokenizer.Decode(healed.TokenIDs)) {
		t.Fatalf("%q was healed as %+v", unstable, healed)
	}
	return healed
}

// bigramModel follows each token of the table with the given probabilities, and
// gives what is left to the last padding row.
func bigramModel(t *testing.T, table map[int32]map[int32]float64) *model.Model {
	m := scriptedModel([]int32{0, 0})
	logitPerWeight := float64(coldLogits(t, newSampler(t, m, nil), []int32{0})[0]) / 10
	params := graph.NetworkOf(m).Params
	head := dtype.View[float32](params[len(params)-1].Data)
	for last, row := range table {
		set := func(id int32, p float64) {
			head[int(id)*m.Config().Width+int(last)] = float32(math.Log(max(p, 1e-20)) / logitPerWeight)
		}
		left := 1.0
		for id := range int32(testVocabulary) {
			set(id, row[id])
			left -= row[id]
		}
		set(testVocabulary-1, left)
	}
	return m
}

func TestHealDoesNotRenormalise(t *testing.T) {
	const ab = testmodel.FirstPiece
	m := bigramModel(t, map[int32]map[int32]float64{'x': {'a': .3, ab: .1}, 'a': {'b': .01}})
	s := newSampler(t, m, newTokenizer(t, "ab"))
	if got := healWith(t, s, []int32{'x'}, "ab", 8); !slices.Equal(got.TokenIDs, []int32{ab}) || math.Abs(got.LogProb-math.Log(.1)) > 1e-4 {
		t.Errorf("got %+v", got)
	}
	// A finished pair needs a place among the best too.
	if got := healWith(t, s, []int32{'x'}, "ab", 1); !slices.Equal(got.TokenIDs, []int32{'a', 'b'}) || math.Abs(got.LogProb-math.Log(.003)) > 1e-4 {
		t.Errorf("one beam gave %+v", got)
	}
}

func TestHealGoesOnOnlyWhileABeamCanWin(t *testing.T) {
	const ab = testmodel.FirstPiece
	m := bigramModel(t, map[int32]map[int32]float64{'x': {'a': .3, ab: .1}, 'y': {'a': .1, ab: .3}, 'a': {'b': .9}})
	s := newSampler(t, m, newTokenizer(t, "ab"))
	for stable, want := range map[int32][]int32{'x': {'a', 'b'}, 'y': {ab}} {
		if got := healWith(t, s, []int32{stable}, "ab", 8); !slices.Equal(got.TokenIDs, want) || s.Usage().PrefillTokens != len(want) {
			t.Errorf("after %c: got %+v for %+v", stable, got, s.Usage())
		}
	}
}

// editedTokenizer is a test tokenizer with a change to its tokenizer.json.
func editedTokenizer(t *testing.T, old, replacement string, pieces ...string) *tokenizer.Tokenizer {
	dir := t.TempDir()
	path := filepath.Join(dir, "tokenizer.json")
	if err := testmodel.WriteTokenizer(dir, pieces...); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(strings.Replace(string(must(os.ReadFile(path))), old, replacement, 1)), 0o644); err != nil {
		t.Fatal(err)
	}
	return must(tokenizer.Open(dir))
}

// No tokenizer that opens has an empty token, so a padding row is the one without bytes.
func TestHealUsesOnlyOrdinaryTokens(t *testing.T) {
	const added, padding = testmodel.FirstPiece, testmodel.FirstPiece + 1
	tok := editedTokenizer(t, `"added_tokens":[`, `"added_tokens":[{"id":257,"content":"<b>","special":false},`, "<b>")
	m := bigramModel(t, map[int32]map[int32]float64{
		'x': {testmodel.EOS: .2, added: .2, padding: .2, '<': .01}, padding: {'<': 1},
	})
	s := newSampler(t, m, tok)
	for _, unstable := range []string{"<", "<b>", "<|endoftext|>"} {
		if got := healWith(t, s, []int32{'x'}, unstable, 8); len(got.TokenIDs) != len(unstable) || slices.Max(got.TokenIDs) > 255 {
			t.Errorf("%q gave %+v", unstable, got)
		}
	}
}

// everySpelling scores each way to cover rest with no cache, and returns the best.
func everySpelling(t *testing.T, s *Sampler, tok *tokenizer.Tokenizer, tokens []int32, rest string) (best []int32, bestLogProb float64) {
	if rest == "" {
		return nil, 0
	}
	logits := coldLogits(t, s, tokens[OverflowShift.windowStart(len(tokens), s.context):])
	var total float64
	for _, logit := range logits {
		total += math.Exp(float64(logit))
	}
	bestLogProb = math.Inf(-1)
	for id := range int32(tok.Size()) {
		text, _ := tok.Token(id)
		if id == testmodel.EOS || !strings.HasPrefix(rest, text) && !strings.HasPrefix(text, rest) {
			continue
		}
		tail, logProb := everySpelling(t, s, tok, append(slices.Clip(tokens), id), rest[min(len(text), len(rest)):])
		if logProb += float64(logits[id]) - math.Log(total); logProb > bestLogProb {
			best, bestLogProb = append([]int32{id}, tail...), logProb
		}
	}
	return best, bestLogProb
}

func TestAVeryWideBeamEqualsBruteForce(t *testing.T) {
	tok := newTokenizer(t, healPieces...)
	// In the shorter contexts the window moves before and during a search; in the longest, beams cross a page.
	for _, context := range []int{2, 8, 40} {
		eachArchitecture(t, context, func(t *testing.T, m *model.Model) {
			s, plain := newSampler(t, m, tok), newSampler(t, m, nil)
			random := rand.New(rand.NewPCG(uint64(context), 1))
			for _, length := range []int{1, 5, 7, 8, 9, 31, 39, 50} {
				var unstable string
				for range 1 + random.IntN(6) {
					unstable += []string{"a", "b", "a", "b", "é"}[random.IntN(5)]
				}
				stable := randomPrompt(length)
				want, logProb := everySpelling(t, plain, tok, stable, unstable)
				got := healWith(t, s, stable, unstable, math.MaxInt)
				if !slices.Equal(got.TokenIDs, want) || math.Abs(got.LogProb-logProb) > 1e-3 {
					t.Errorf("%d tokens and %q: got %+v, want %v at %v", length, unstable, got, want, logProb)
				}
				if cut := length+len(want)-1 > context; cut != (got.PromptTokensCut > 0) {
					t.Errorf("%d tokens and %d more lost %d", length, len(want), got.PromptTokensCut)
				}
			}
			if s.forget(); s.cache.Stats().Pages != 0 {
				t.Errorf("pages leaked: %+v", s.cache.Stats())
			}
		})
	}
}

func TestHealCoversACharacterOfSeveralTokens(t *testing.T) {
	s := newSampler(t, seededModel(64), newTokenizer(t))
	if got := healWith(t, s, []int32{'x'}, " 🦙", 8); !slices.Equal(got.TokenIDs, []int32{' ', 0xf0, 0x9f, 0xa6, 0x99}) {
		t.Errorf("got %+v", got)
	}
}

func TestHealOfEmptyText(t *testing.T) {
	s := newSampler(t, seededModel(64), newTokenizer(t, healPieces...))
	got := healWith(t, s, []int32{'x'}, "", 8)
	if len(got.TokenIDs) != 0 || got.LogProb != 0 || !slices.Equal(got.PromptTokenIDs, []int32{'x'}) || s.cache.Stats().Tokens != 0 {
		t.Errorf("nothing to heal gave %+v", got)
	}
	got, want := healWith(t, s, nil, "aba", 8), healWith(t, s, []int32{testmodel.EOS}, "aba", 8)
	if !slices.Equal(got.PromptTokenIDs, want.PromptTokenIDs) || got.LogProb != want.LogProb {
		t.Errorf("no stable ids gave %+v, want %+v", got, want)
	}
}

func TestHealSharesTheCacheAndBatchesItsBeams(t *testing.T) {
	const unstable = "abaabbab"
	s := newSampler(t, seededModel(128), newTokenizer(t, healPieces...))
	stable := randomPrompt(100)
	generate(t, s, seeded(1), stable)
	before := s.cache.Stats()
	healed := healWith(t, s, stable, unstable, 3)
	runs, tokens := s.cache.Stats().Runs-before.Runs, s.cache.Stats().Tokens-before.Tokens
	if runs > len(unstable) || tokens <= runs || tokens > 1+3*(runs-1) || tokens != s.Usage().PrefillTokens {
		t.Errorf("the search evaluated %d tokens in %d runs, and reports %+v", tokens, runs, s.Usage())
	}
	got := must(s.GenerateHealed(t.Context(), []Healed{healed}, seeded(5)))
	if s.Usage().PrefillTokens != 1 {
		t.Errorf("generating evaluated %d tokens of the healed prompt", s.Usage().PrefillTokens)
	}
	s.forget()
	if want := generate(t, s, seeded(5), slices.Concat(stable, healed.TokenIDs)); !sameTokens(got, want) {
		t.Errorf("got %v, and %v with nothing cached", got, want)
	}
	index := &s.healIndex[0]
	if healWith(t, s, stable, "b", 3); index != &s.healIndex[0] {
		t.Error("the index was built again")
	}
}

func TestHealSearchesOnlyTheEndOfAVeryLongWord(t *testing.T) {
	s := newSampler(t, seededModel(16), newTokenizer(t, healPieces...))
	word := strings.Repeat("ab", 100_000)
	head, tail := word[:len(word)-maxHealBytes], word[len(word)-maxHealBytes:]
	got := healWith(t, s, []int32{'x'}, word, 2)
	if stats := s.cache.Stats(); stats.LogitRows > 2*maxHealBytes || stats.Tokens > 10*maxHealBytes {
		t.Errorf("the search took %+v", stats)
	}
	want := healWith(t, s, must(s.vocabulary.tokenizer.Encode("x"+head)), tail, 2)
	if !slices.Equal(got.PromptTokenIDs, want.PromptTokenIDs) || math.Abs(got.LogProb-want.LogProb) > 1e-3 {
		t.Errorf("got %d tokens at %v, want %d at %v", len(got.PromptTokenIDs), got.LogProb, len(want.PromptTokenIDs), want.LogProb)
	}
}

func TestGenerateHealedStartsItsTextWithTheCompletion(t *testing.T) {
	const time, half = testmodel.FirstPiece, testmodel.FirstPiece + 1
	m := scriptedModel([]int32{'a', time, '.', testmodel.EOS}, []int32{'b', half, 0xa9, testmodel.EOS})
	s := newSampler(t, m, newTokenizer(t, " time", " caf\xc3"))
	for _, c := range []struct {
		prompt, stop string
		want         []string
		reason       FinishReason
	}{
		{"Once upon a ", "unseen", []string{"time.", ""}, FinishEOS},
		{"Once upon a ", " t", []string{"time.", ""}, FinishEOS},
		{"Once upon a ", "m", []string{"ti"}, FinishStop},
		{"Once upon a ", "me.", []string{"ti"}, FinishStop},
		{"b c", "unseen", []string{"afé", ""}, FinishEOS},
	} {
		stable, unstable, err := s.vocabulary.tokenizer.SplitPrompt(c.prompt)
		if err != nil {
			t.Fatal(err)
		}
		o, chunks := seeded(9), make([][]string, 2)
		o.Samples, o.Stop = 2, []string{c.stop}
		o.Stream = func(chunk Chunk) error {
			chunks[chunk.Index] = append(chunks[chunk.Index], chunk.Text)
			return nil
		}
		for i, r := range must(s.GenerateHealed(t.Context(), []Healed{healWith(t, s, stable, unstable, 8)}, o)) {
			if r.Text != c.want[0] || r.FinishReason != c.reason || !slices.Equal(chunks[i], c.want) {
				t.Errorf("%+v gave %+v in the chunks %q", c, r, chunks[i])
			}
		}
	}
}

func TestHealRefusesBadInputAndStaysUsable(t *testing.T) {
	m, tok, options := seededModel(64), editedTokenizer(t, `"q":113,`, "", healPieces...), DefaultHealOptions()
	s := newSampler(t, m, tok)
	refuses := func(s *Sampler, stable int32, unstable string, options HealOptions, want string) {
		t.Helper()
		if _, err := s.Heal(t.Context(), []int32{stable}, unstable, options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error about %q", err, want)
		}
	}
	want := healWith(t, s, []int32{'x'}, "abab", 8)
	refuses(s, 'x', "a", HealOptions{}, "beams")
	refuses(s, testVocabulary, "a", options, "token id 270")
	refuses(s, 'x', "aqa", options, "vocabulary lacks")
	refuses(newSampler(t, m, nil), 'x', "a", options, "tokenizer")
	refuses(newSampler(t, bigramModel(t, map[int32]map[int32]float64{'x': {'a': math.NaN()}}), tok), 'x', "a", options, "not finite")
	budget := s.scheduler.CacheBytes
	s.scheduler.CacheBytes = 1
	refuses(s, 'x', "abababab", options, "fewer beams")
	s.scheduler.CacheBytes = budget
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := s.Heal(ctx, []int32{'x'}, "abab", options); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled search gave %v", err)
	}
	if got := healWith(t, s, []int32{'x'}, "abab", 8); !slices.Equal(got.TokenIDs, want.TokenIDs) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if s.forget(); s.cache.Stats().Pages != 0 {
		t.Errorf("pages leaked: %+v", s.cache.Stats())
	}
}
