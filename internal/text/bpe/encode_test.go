package bpe

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// bruteForceBPE does one merge at a time: the first in the list that applies, at its first place.
func bruteForceBPE(merges []merge, ids []int32) []int32 {
	for _, m := range merges {
		for i := range len(ids) - 1 {
			if ids[i] == m.left && ids[i+1] == m.right {
				return bruteForceBPE(merges, slices.Replace(ids, i, i+2, m.joined))
			}
		}
	}
	return ids
}

func TestMergingEqualsBruteForce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		tokens := []string{"a", "b", "c"}
		var merges []merge
		for range rapid.IntRange(0, 30).Draw(t, "merges") {
			anyID := rapid.Int32Range(0, int32(len(tokens)-1))
			m := merge{left: anyID.Draw(t, "left"), right: anyID.Draw(t, "right")}
			joined := tokens[m.left] + tokens[m.right]
			if !slices.Contains(tokens, joined) {
				tokens = append(tokens, joined)
			}
			if m.joined = int32(slices.Index(tokens, joined)); !slices.Contains(merges, m) {
				merges = append(merges, m)
			}
		}
		// In Llama 3 a merge can come before those that make its parts.
		merges = rapid.Permutation(merges).Draw(t, "order")
		var v vocabulary
		for id, token := range tokens {
			v.add(token, int32(id))
		}
		if err := v.index(); err != nil {
			t.Fatal(err)
		}
		rules := newBPE(&v, merges, false)
		m := merger{bpe: &rules}
		for _, size := range []int{1, 2, 9, maxScannedBytes, maxScannedBytes + 1, 150} {
			piece := randomLetters(rapid.Uint64().Draw(t, "seed"), size, "aaabbc")
			var ids []int32
			for _, r := range piece {
				ids = append(ids, r-'a')
			}
			if got, want := must(m.appendIDs(nil, piece)), bruteForceBPE(merges, ids); !slices.Equal(got, want) {
				t.Fatalf("%s: got %v, want %v", piece, got, want)
			}
		}
	})
}

func TestAnyBytesRoundTrip(t *testing.T) {
	g := readGolden(t)
	for _, tok := range []*Tokenizer{
		g.open("gpt2"), g.open("llama3"), g.open("smollm2"), g.open("general"), g.open("chained"), g.open("unsplit"),
		trained(t, 257), trained(t, 900, mixedText(3, 20_000, "\xff", "\xc3")),
	} {
		rapid.Check(t, func(t *rapid.T) {
			text := anyBytes.Draw(t, "text")
			if got := must(tok.Decode(must(tok.Encode(text)))); got != text {
				t.Fatalf("got %+q", got)
			}
		})
	}
}

func TestNormalisingKeepsInvalidBytes(t *testing.T) {
	for text, want := range map[string]string{
		"e\u0301\xffe\u0301\xcc": "é\xffé\xcc",
		"e\xff\u0301":            "e\xff\u0301",
		"\xe2\x80":               "\xe2\x80",
		"\xf0\x9fe\u0301":        "\xf0\x9fé",
	} {
		if got := toNFC(text); got != want {
			t.Errorf("%+q: got %+q, want %+q", text, got, want)
		}
	}
}

func TestMissingByteIsAnError(t *testing.T) {
	g := readGolden(t)
	g.Vocab["unused"] = g.Vocab["Ą"] // the spelling of 0x04
	delete(g.Vocab, "Ą")
	tok := g.open("gpt2")
	for _, text := range []string{"a\x04", "a\x04<s>b", strings.Repeat("the ", parallelPartBytes/2+9) + "\x04"} {
		_, err := tok.Encode(text)
		checkError(t, err, "byte 0x04")
	}
	_, _, err := tok.SplitPrompt("a\x04<s>b")
	checkError(t, err, "byte 0x04")
}

func TestIDsWithoutTokens(t *testing.T) {
	tok := must(parse(`{"pre_tokenizer": {"type": "ByteLevel"}, "model": {"vocab": {"a": 0, "b": 2}, "merges": []}}`))
	if tok.Size() != 3 {
		t.Errorf("the size is %d, want 3", tok.Size())
	}
	for _, id := range []int32{-1, 1, 3} {
		if _, ok := tok.Token(id); ok || tok.IsAdded(id) {
			t.Errorf("id %d has a token", id)
		}
		_, err := tok.Decode([]int32{0, id})
		checkError(t, err, fmt.Sprintf("id %d at position 1", id))
	}
}

func TestAddedTokensMatchLeftmostThenLongest(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		contents := rapid.SliceOfNDistinct(rapid.StringMatching(`[abc]{1,4}`), 1, 8, rapid.ID).Draw(t, "tokens")
		var tokens []AddedToken
		for _, content := range contents {
			tokens = append(tokens, AddedToken{Content: content})
		}
		set := newAddedSet(tokens)
		text := rapid.StringMatching(`[abcd]{0,8}`).Draw(t, "text")
		wantAt, want := len(text), ""
		for _, content := range contents {
			if at := strings.Index(text, content); at >= 0 && (at < wantAt || at == wantAt && len(content) > len(want)) {
				wantAt, want = at, content
			}
		}
		if at, got := set.find(text, 0); (got == nil) != (want == "") || got != nil && (at != wantAt || got.Content != want) {
			t.Fatalf("got %v at %d, want %q at %d", got, at, want, wantAt)
		}
	})
}

// uncachedIDs is Encode with no cache and no goroutines, for text without added tokens.
func uncachedIDs(tok *Tokenizer, text string) (ids []int32) {
	m := merger{bpe: &tok.bpe}
	for _, piece := range splitBy(text, tok.splitters...) {
		ids = must(m.appendIDs(ids, piece))
	}
	return ids
}

func TestConcurrentAndParallelEncoding(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(3))
	tok := readGolden(t).open("smollm2")
	var callers sync.WaitGroup
	for seed, size := range []int{2*parallelPartBytes + 9999, 100, 5000, 50_000} {
		callers.Go(func() {
			text := mixedText(uint64(seed), size)
			want := append(must(tok.Encode("<s>")), uncachedIDs(tok, text)...)
			for range 2 {
				checkIDs(t, tok, must(tok.Encode("<s>"+text)), want)
			}
		})
	}
	callers.Wait()
}

func TestCacheStaysRightAndBoundedWhenItOverflows(t *testing.T) {
	for _, c := range []struct{ count, width, ids int }{{maxCacheEntries, 7, 1}, {30_000, 200, 2}, {30_000, 100, 100}} {
		cache := newCache()
		pieceOf := func(i int) string { return fmt.Sprintf("%*d", c.width, i) }
		for i := range c.count {
			piece := pieceOf(i)
			cache.put(cache.keyOf(piece), piece, slices.Repeat([]int32{int32(i)}, c.ids))
		}
		hits := 0
		for i := 0; i < c.count; i += 7 {
			if ids := cache.get(cache.keyOf(pieceOf(i)), pieceOf(i)); ids != nil {
				if hits++; len(ids) != c.ids || ids[c.ids-1] != int32(i) {
					t.Fatalf("%+v: entry %d holds %v", c, i, ids)
				}
			}
		}
		if hits == 0 || hits >= c.count/7 || len(cache.entries) > maxCacheEntries ||
			len(cache.spilledIDs) > maxSpilledIDs || len(cache.spilledText) > maxSpilledBytes {
			t.Errorf("%+v: %d hits, %d entries, %d ids, %d bytes", c, hits, len(cache.entries), len(cache.spilledIDs), len(cache.spilledText))
		}
	}
}

func TestEncodingDoesNotAllocateForEachPreToken(t *testing.T) {
	g := readGolden(t)
	text := mixedText(4, 50_000, "<s>")
	for _, variant := range []string{"gpt2", "llama3", "smollm2"} {
		tok := g.open(variant)
		if n := testing.AllocsPerRun(2, func() { must(tok.Encode(text)) }); n > 30 { // the result, as it grows
			t.Errorf("%s: %v allocations", variant, n)
		}
	}
}

// Quadratic work on any of these would take many minutes.
func TestUnbrokenMegabyteIsQuick(t *testing.T) {
	g := readGolden(t)
	for _, c := range []struct{ variant, unit string }{
		{"gpt2", "a"}, {"gpt2", "the"}, {"llama3", " "}, {"llama3", "\n "}, {"smollm2", "7"},
		{"qwen2", "\u0301\u0323"}, {"qwen2", "\u1161"}, {"flags", "<"}, {"flags", "<r> "},
	} {
		tok, start := g.open(c.variant), time.Now()
		ids := must(tok.Encode(strings.Repeat(c.unit, 1<<20/len(c.unit))))
		if elapsed := time.Since(start); elapsed > 30*time.Second || len(ids) == 0 {
			t.Errorf("%+q: %d ids in %v", c, len(ids), elapsed)
		}
	}
}
