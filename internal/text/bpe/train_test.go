package bpe

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/minigpt-go/minigpt/internal/format/tokenizerfiles"
)

// bruteForceTrain counts every pair afresh for each merge, and returns the new tokens.
func bruteForceTrain(documents []string, limit int) []string {
	var tokens []string
	for b := range 256 {
		tokens = append(tokens, string([]byte{byte(b)}))
	}
	var words [][]int32
	for _, document := range documents {
		for _, piece := range splitBy(document, handSplitters[gpt2Pattern]) {
			var word []int32
			for _, b := range []byte(piece) {
				word = append(word, int32(b))
			}
			words = append(words, word)
		}
	}
	for range limit {
		counts := map[[2]int32]int{}
		for _, word := range words {
			for i := range len(word) - 1 {
				counts[[2]int32(word[i:])]++
			}
		}
		if len(counts) == 0 {
			break
		}
		best := [2]int32{-1, -1}
		for p, count := range counts {
			if count > counts[best] || count == counts[best] && slices.Compare(p[:], best[:]) < 0 {
				best = p
			}
		}
		for i, word := range words {
			words[i] = bruteForceBPE([]merge{{best[0], best[1], int32(len(tokens))}}, word)
		}
		tokens = append(tokens, tokens[best[0]]+tokens[best[1]])
	}
	return tokens[256:]
}

func TestTrainingEqualsBruteForce(t *testing.T) {
	document := rapid.OneOf(rapid.StringMatching(`[aab ]{0,80}`), rapid.StringMatching(`[ab]{0,80}`), anyBytes)
	rapid.Check(t, func(t *rapid.T) {
		documents := rapid.SliceOfN(document, 0, 4).Draw(t, "documents")
		limit := rapid.IntRange(0, 40).Draw(t, "merges")
		tok := must(Train(t.Context(), documents, 257+limit))
		if got, want := tok.tokens[256:], append(bruteForceTrain(documents, limit), endOfText); !slices.Equal(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

func TestTrainingIgnoresOrderAndThreads(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	a, b := mixedText(5, parallelPartBytes+9999), mixedText(6, 9999)
	first := trained(t, 1000, a, b)
	runtime.GOMAXPROCS(3)
	if second := trained(t, 1000, b, a); first.Size() != 1000 || first.files[tokenizerfiles.Main] != second.files[tokenizerfiles.Main] {
		t.Errorf("the two tokenizers differ, or their size is %d", first.Size())
	}
}

func TestSpecialTextInACorpusStaysPlain(t *testing.T) {
	tok := trained(t, 1000, strings.Repeat(endOfText, 9))
	eos, _ := tok.EOS()
	if bos, _ := tok.BOS(); bos != eos || int(eos) != tok.Size()-1 || !tok.IsAdded(eos) || tok.IsAdded(eos-1) {
		t.Errorf("BOS is %d and EOS %d of %d tokens", bos, eos, tok.Size())
	}
	checkIDs(t, tok, must(tok.EncodePrompt(endOfText+"a")), []int32{eos, 'a'})
	checkIDs(t, tok, must(tok.EncodePlain(endOfText)), []int32{tok.idOf("<|"), tok.idOf("endoftext"), tok.idOf("|>")})
}

func TestTrainingOnOneGiantPreTokenIsQuick(t *testing.T) {
	for _, text := range []string{strings.Repeat("a", 1<<20), randomLetters(7, 1<<20, "acgt")} {
		start := time.Now()
		tok := trained(t, 20_000, text)
		if elapsed := time.Since(start); elapsed > 30*time.Second {
			t.Errorf("took %v", elapsed)
		}
		longest := slices.MaxFunc(tok.tokens[:tok.Size()-1], func(a, b string) int { return len(a) - len(b) })
		if len(longest) < 8 || len(longest) > maxLearnedTokenBytes {
			t.Errorf("the longest token has %d bytes", len(longest))
		}
	}
}

// expiringContext ends after it has been asked a number of times.
type expiringContext struct {
	context.Context
	checksLeft int
}

func (c *expiringContext) Err() error {
	if c.checksLeft--; c.checksLeft < 0 {
		return context.Canceled
	}
	return nil
}

func TestTrainingStopsWhenCancelled(t *testing.T) {
	for _, checks := range []int{0, 1, 50} { // while counting, indexing and merging
		ctx := &expiringContext{t.Context(), checks}
		_, err := Train(ctx, []string{mixedText(8, 9999)}, 1000)
		if !errors.Is(err, context.Canceled) || ctx.checksLeft < -5 {
			t.Errorf("after %d checks: got %v, %d checks later", checks, err, -ctx.checksLeft)
		}
	}
}

func TestTrainingRefusesImpossibleSizes(t *testing.T) {
	for _, size := range []int{-1, 0, 256, maxVocabularySize + 1} {
		_, err := Train(t.Context(), []string{"a"}, size)
		checkError(t, err, "choose from 257")
	}
}
