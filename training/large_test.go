package training

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestALargeRunResumesWithoutItsCache(t *testing.T) {
	options := toyRun(t, "steps=2", "eval_every=0", "batch_size=64")
	folder := filepath.Dir(options.Data.Paths[0])
	cache := filepath.Join(folder, "cache") // where it must not become data
	t.Setenv("MINIGPT_CACHE", cache)
	// The text is held out in long tokens, so that validating is quick.
	record := `{"body": "` + strings.Repeat("a", 1<<14) + ` cat"}` + "\n"
	check(t, os.WriteFile(filepath.Join(folder, "z.jsonl"), []byte(strings.Repeat(record, 260)), 0o666))
	options.Data = Data{Paths: []string{folder}, TextField: "body"}
	want := unbroken(t, options)

	options.OnStart = func(s Start) {
		if s.Files != 2 || s.SkippedFiles != 0 {
			t.Errorf("the cache was read as data: %+v", s)
		}
	}
	options.OnPrepare = func(stage string, _, total int64) {
		if total > 0 {
			t.Errorf("a second run is %s", stage)
		}
	}
	stopAt(t, 1, Train, options)
	check(t, os.RemoveAll(cache))
	must(Resume(t.Context(), cpu(t, 2), Options{Dir: options.Dir}))
	wantSameFiles(t, snapshot(options.Dir), want)
}
