package tokencache

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/minigpt-go/minigpt/internal/base/atomicfile"
	"github.com/minigpt-go/minigpt/internal/testkit/testmodel"
	"github.com/minigpt-go/minigpt/internal/text/corpus"
	"github.com/minigpt-go/minigpt/tokenizer"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func prose(seed uint64, size int) string {
	random, words := rand.New(rand.NewPCG(seed, 0)), []string{"the", " the", " cat", "'ll", "  ", "\n", "日本語", "。", "12", "é"}
	var text strings.Builder
	for text.Len() < size {
		text.WriteString(words[random.IntN(len(words))])
	}
	return text.String()
}

var (
	toy       = must(tokenizer.Train(context.Background(), []string{prose(1, 9000)}, tokenizer.TrainOptions{VocabularySize: 400}))
	largeText = prose(2, leastKept)
)

// newCache returns an empty cache's folder, and the path of a file with text.
func newCache(t *testing.T, name, text string) (root, path string) {
	t.Setenv(variable, t.TempDir())
	path = filepath.Join(t.TempDir(), name)
	check(t, os.WriteFile(path, []byte(text), 0o666))
	return must(cacheDir()), path
}

func read(t *testing.T, path string, progress Progress) *Text {
	return must(Read(t.Context(), must(corpus.Open(t.Context(), []string{path}, corpus.Options{})), Options{Sampled: true, Progress: progress}))
}

// prepare returns the tokens' hash, and the first letters of the stages that it took.
func prepare(t *testing.T, path string, size int) (hash, stages string) {
	var heard []byte
	text := read(t, path, func(stage string, _, _ int64) {
		if stage[0] != 'C' && stage[0] != 'W' {
			heard = append(heard, stage[0])
		}
	})
	defer text.Close()
	tokens := must(text.Tokens(t.Context(), must(text.Tokenizer(t.Context(), size, 1000)), nil, 1000))
	defer tokens.Close()
	return tokens.Hash, string(slices.Compact(heard))
}

// splitWhole and encodeWhole are the rules, applied to documents in memory.
func splitWhole(documents []string, limit int) (parts [2][]string) {
	total := len(strings.Join(documents, ""))
	left := total - min((total+9)/10, limit)
	for _, document := range documents {
		cut := max(0, min(left, len(document)))
		for left -= len(document); cut < len(document) && !utf8.RuneStart(document[cut]); {
			cut--
		}
		for i, side := range []string{document[:cut], document[cut:]} {
			if side != "" {
				parts[i] = append(parts[i], side)
			}
		}
	}
	return parts
}

func encodeWhole(documents []string, separator int32) (ids []int32, predicted int64) {
	for i, document := range documents {
		if i > 0 {
			ids = append(ids, separator)
		}
		ids, predicted = append(ids, must(toy.EncodePlain(document))...), predicted+int64(len(document))
	}
	if len(ids) > 0 {
		predicted -= int64(len(must(toy.Decode(ids[:1]))))
	}
	return ids, predicted
}

func TestTokensAreThoseOfWholeDocuments(t *testing.T) {
	var many []string
	for i := range 9000 {
		many = append(many, prose(uint64(i), 1+i%40))
	}
	for name, c := range map[string]struct {
		documents []string
		separator int32
		limit     int
	}{
		"one, mapped":           {[]string{largeText}, 399, 1 << 20},
		"many, with a wide id":  {many, 1 << 16, 1 << 20},
		"long, and uncuttable":  {[]string{"a", prose(3, 700_000), strings.Repeat("é", 300_000) + " cat", "b"}, 399, 9},
		"cut between documents": {[]string{"the cat's", "."}, 399, 9},
		"cut in a character":    {[]string{"the cat", "日"}, 399, 9},
		"nothing held out":      {[]string{"the", "cat"}, 399, 0},
	} {
		var records strings.Builder
		for _, document := range c.documents {
			check(t, json.NewEncoder(&records).Encode(map[string]string{"text": document}))
		}
		root, path := newCache(t, "a.jsonl", records.String())
		tokens := must(read(t, path, nil).Tokens(t.Context(), toy, []int32{c.separator}, int64(c.limit)))
		hash, count, highest := sha256.New(), 0, int32(0)
		for i, part := range splitWhole(c.documents, c.limit) {
			want, predicted := encodeWhole(part, c.separator)
			stream := []Stream{tokens.Training, tokens.HeldOut}[i]
			got := make([]int32, stream.Len())
			if stream.Read(got, 0); !slices.Equal(got, want) || stream.PredictedBytes != predicted {
				t.Errorf("%s, part %d: %d ids predict %d bytes; want %d and %d", name, i, len(got), stream.PredictedBytes, len(want), predicted)
			}
			check(t, binary.Write(hash, binary.LittleEndian, want))
			count, highest = count+len(want), slices.Max(append(want, highest))
		}
		if tokens.Hash != fmt.Sprintf("%x", hash.Sum(nil)) || tokens.Highest != highest {
			t.Errorf("%s: the hash or the highest id, %d, is wrong", name, tokens.Highest)
		}
		if size := int(totalSize(root)); size > 2*count+1000 || (size > 0) != (name == "one, mapped") {
			t.Errorf("%s: %d bytes are kept for %d ids", name, size, count)
		}
		tokens.Close()
	}
}

func TestOnlyWhatChangedIsPreparedAgain(t *testing.T) {
	root, path := newCache(t, "a.txt", largeText)
	first, _ := prepare(t, path, 300)
	expect := func(after string, size int, wantStages string, same bool) {
		t.Helper()
		if hash, stages := prepare(t, path, size); stages != wantStages || (hash == first) != same {
			t.Errorf("after %s: the stages are %q, want %q; the same tokens: %t", after, stages, wantStages, hash == first)
		}
	}
	expect("nothing", 300, "", true)
	check(t, os.Rename(path, path+".md"))
	path += ".md"
	expect("a move", 300, "r", true)

	entry := must(filepath.Glob(filepath.Join(root, "tokens-*", entryFile)))[0]
	check(t, os.Truncate(entry, must(os.Stat(entry)).Size()-2))
	expect("a truncation", 300, "Tt", true) // T for the sentence that blames the cache
	damaged := must(os.ReadFile(entry))
	damaged[len(damaged)/2] ^= 1
	check(t, os.WriteFile(entry, damaged, 0o666))
	expect("a changed bit", 300, "Tt", true)
	expect("a new vocabulary size", 301, "rLt", false)

	modified := must(os.Stat(path)).ModTime()
	check(t, os.WriteFile(path, []byte(strings.Replace(largeText, "cat", "rat", 1)), 0o666))
	if runtime.GOOS == "linux" {
		check(t, os.Chtimes(path, modified, modified))
	}
	expect("an edit that keeps the size", 300, "rLt", false)
}

func TestTheTokenizerNeverSeesHeldOutText(t *testing.T) {
	_, path := newCache(t, "a.txt", largeText+strings.Repeat("QZ", 200_000))
	for limit, want := range map[int64]int{400_000: 2, 200_000: 1} {
		tok := must(read(t, path, nil).Tokenizer(t.Context(), 300, limit))
		if got := must(tok.Encode("QZ")); len(got) != want {
			t.Errorf("with %d bytes held out, QZ is %v", limit, got)
		}
	}
}

func TestOneOfSeveralPrepares(t *testing.T) {
	_, path := newCache(t, "a.txt", largeText)
	var group sync.WaitGroup
	var hashes, stages [3]string
	for i := range hashes {
		group.Go(func() { hashes[i], stages[i] = prepare(t, path, 300) })
	}
	group.Wait()
	all := strings.Join(stages[:], "")
	if len(slices.Compact(hashes[:])) != 1 || strings.Count(all, "L") != 1 || strings.Count(all, "t") != 1 {
		t.Errorf("the stages were %q", stages)
	}
}

func TestWaitingCanBeCancelled(t *testing.T) {
	newCache(t, "a.txt", "")
	k := newKey("tokens")
	defer must(new(Text).lock(t.Context(), k))()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var built atomic.Bool
	err := (&Text{Options: Options{Progress: func(string, int64, int64) { cancel() }}}).ensure(ctx, k, built.Load, func(io.Writer) (any, error) { built.Store(true); return 0, nil })
	if !errors.Is(err, context.Canceled) || built.Load() {
		t.Errorf("got %v", err)
	}
}

func TestAnUnfinishedPreparationLeavesNothing(t *testing.T) {
	root, path := newCache(t, "a.txt", largeText)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	text := read(t, path, func(stage string, done, total int64) {
		if stage == "tokenizing" && done > total/2 {
			cancel()
		}
	})
	if _, err := text.Tokens(ctx, toy, nil, 0); !errors.Is(err, context.Canceled) {
		t.Errorf("cancelled: %v", err)
	}
	check(t, os.WriteFile(path, []byte("another text"), 0o666))
	if _, err := text.Tokens(t.Context(), toy, nil, 0); err == nil || !strings.Contains(err.Error(), "while it was being read (a.txt has changed)") {
		t.Errorf("changed between the passes: %v", err)
	}
	if left := must(filepath.Glob(filepath.Join(root, "tokens-*", "*"))); len(left) != 1 || filepath.Base(left[0]) != lockFile {
		t.Errorf("left %q", left)
	}
	t.Setenv(variable, path)
	if _, err := text.Tokens(t.Context(), toy, nil, 0); err == nil || !strings.Contains(err.Error(), variable) {
		t.Errorf("with a file for a cache: %v", err)
	}
}

func TestBuildingSweeps(t *testing.T) {
	root, _ := newCache(t, "a.txt", "")
	long := time.Now().Add(-keptFor - time.Hour)
	ensure := func(k key) {
		check(t, new(Text).ensure(t.Context(), k, func() bool { return k.load(new(int)) }, func(io.Writer) (any, error) { return 1, nil }))
	}
	killed, busy, old, used := newKey("tokens", 1), newKey("tokens", 2), newKey("tokens", 3), newKey("tokens", 4)
	foreign := key{root: root, name: "notes"}
	for _, k := range []key{killed, busy, old, used, foreign} {
		ensure(k)
	}
	defer must(new(Text).lock(t.Context(), busy))()
	partial := func(k key) string { return filepath.Join(k.dir(), ".x.minigpt-partial") }
	check(t, errors.Join(os.WriteFile(partial(killed), nil, 0o666), os.WriteFile(partial(busy), nil, 0o666)))
	for _, k := range []key{old, used, foreign} {
		check(t, os.Chtimes(k.dir(), long, long))
	}
	ensure(used)
	ensure(newKey("tokens", 5))
	for path, want := range map[string]bool{partial(killed): false, partial(busy): true, old.dir(): false, used.file(): true, foreign.file(): true} {
		if _, err := os.Stat(path); (err == nil) != want {
			t.Errorf("%s is there: %t", path, !want)
		}
	}
}

func TestAnEntryThatIsDeletedWhileBeingBuiltIsBuiltAgain(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("an open file cannot be deleted")
	}
	t.Setenv(variable, t.TempDir())
	describe := func(io.Writer) (any, error) { return "whole", nil }
	for name, c := range map[string]struct {
		meddle        func(key) error
		times, builds int
		fails         bool
	}{
		"swept":           {func(k key) error { return atomicfile.RemoveLeftovers(k.dir()) }, 2, 3, false},
		"cache deleted":   {func(k key) error { return os.RemoveAll(k.root) }, 1, 2, false},
		"built elsewhere": {func(k key) error { return errors.Join(atomicfile.RemoveLeftovers(k.dir()), k.store(describe)) }, 1, 1, false},
		"always swept":    {func(k key) error { return atomicfile.RemoveLeftovers(k.dir()) }, 99, 3, true},
	} {
		k, builds, got := newKey("tokens", name), 0, ""
		err := new(Text).ensure(t.Context(), k, func() bool { return k.load(&got) }, func(w io.Writer) (any, error) {
			if builds++; builds <= c.times {
				check(t, c.meddle(k))
			}
			return describe(w)
		})
		if (err != nil) != c.fails || (got == "") != c.fails || builds != c.builds {
			t.Errorf("%s: got %q after %d builds, %v", name, got, builds, err)
		}
	}
}

func TestSentencePieceStartsOnlyADocumentWithASpace(t *testing.T) {
	dir := t.TempDir()
	check(t, testmodel.WriteSentencePiece(dir))
	tok, text := must(tokenizer.Open(dir)), prose(4, 3_000_000)
	_, path := newCache(t, "a.txt", text)
	tokens := must(read(t, path, nil).Tokens(t.Context(), tok, nil, 0))
	defer tokens.Close()
	got := make([]int32, tokens.Training.Len())
	// The first token, which nothing predicts, is that space and so no byte of the text.
	if tokens.Training.Read(got, 0); !slices.Equal(got, must(tok.EncodePlain(text))) || tokens.Training.PredictedBytes != int64(len(text)) {
		t.Errorf("%d ids predict %d bytes of %d", len(got), tokens.Training.PredictedBytes, len(text))
	}
}
