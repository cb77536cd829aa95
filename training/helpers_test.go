package training

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/minigpt-go/minigpt/kernels"
	"github.com/minigpt-go/minigpt/tokenizer"
)

var (
	saveAlways = &savePolicy{}
	saveNever  = &savePolicy{patience: time.Hour / time.Microsecond}
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got the error %v, want one with %q", err, part)
		}
	}
}

func writeFile(t testing.TB, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	check(t, os.WriteFile(path, []byte(content), 0o666))
	return path
}

// encoded is the ids of some records' texts, and the bytes that they predict.
func encoded(t *testing.T, tok *tokenizer.Tokenizer, separator []int32, texts ...string) ([]int32, int64) {
	path := writeFile(t, "a.jsonl", `{"text": "`+strings.Join(texts, `"} {"text": "`)+`"}`)
	text := must(Options{Data: Data{Paths: []string{path}}}.read(t.Context(), false))
	all := must(text.training.Tokens(t.Context(), tok, separator, 0)).Training
	ids := make([]int32, all.Len())
	all.Read(ids, 0)
	return ids, all.PredictedBytes
}

func asciiToUTF16(text string) string {
	return "\xff\xfe" + strings.Join(strings.Split(text, ""), "\x00") + "\x00"
}

func cpu(t testing.TB, threads int) *kernels.Device {
	device := must(kernels.Open(kernels.Options{Name: "cpu", Threads: threads}))
	t.Cleanup(func() { _ = device.Close() })
	return device
}

// sentences is text with a grammar that a few steps can learn.
func sentences(count int) string {
	random := rand.New(rand.NewPCG(1, 2))
	var text strings.Builder
	for range count {
		for _, words := range [][]string{{"the ", "a "}, {"cat ", "dog ", "bird "}, {"sees ", "likes "}, {"fish.\n", "seeds.\n", "me.\n"}} {
			text.WriteString(words[random.IntN(len(words))])
		}
	}
	return text.String()
}

func toyConfig(settings ...string) Config {
	return must(must(LoadConfig("small", "vocabulary_size=270", "context_length=8", "width=16", "layers=1", "heads=2",
		"mlp_width=24", "batch_size=8", "steps=12", "eval_every=4", "learning_rate=0.01")).With(settings...))
}

func toyRun(t *testing.T, settings ...string) Options {
	return Options{
		Config: toyConfig(settings...), Dir: filepath.Join(t.TempDir(), "run"),
		Data: Data{Paths: []string{writeFile(t, "text.txt", sentences(100))}},
	}
}

// elsewhere is the same run in a new folder.
func elsewhere(t *testing.T, options Options) Options {
	options.Dir = filepath.Join(t.TempDir(), "run")
	return options
}

// stopAt cancels a run once it has taken a step.
func stopAt(t *testing.T, step int, train func(context.Context, *kernels.Device, Options) (Result, error), options Options) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	options.OnProgress = func(p Progress) {
		if p.Step == step {
			cancel()
		}
	}
	if result, err := train(ctx, cpu(t, 1), options); !errors.Is(err, context.Canceled) || result.Step != step {
		t.Fatalf("stopping at step %d gave %+v, %v", step, result, err)
	}
}

func snapshot(dir string) map[string][]byte {
	files := map[string][]byte{}
	for _, entry := range must(os.ReadDir(dir)) {
		files[entry.Name()] = must(os.ReadFile(filepath.Join(dir, entry.Name())))
	}
	return files
}

func wantSameFiles(t *testing.T, got, want map[string][]byte) {
	t.Helper()
	if a, b := slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(want)); !slices.Equal(a, b) {
		t.Errorf("the files are %v, want %v", a, b)
	}
	for name := range want {
		if !bytes.Equal(got[name], want[name]) {
			t.Errorf("%s differs", name)
		}
	}
}
