package training

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/minigpt-go/minigpt/internal/base/atomicfile"
	"github.com/minigpt-go/minigpt/internal/format/safetensors"
	"github.com/minigpt-go/minigpt/kernels"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/tokenizer"
)

func unbroken(t *testing.T, options Options) map[string][]byte {
	options = elsewhere(t, options)
	must(Train(t.Context(), cpu(t, 1), options))
	return snapshot(options.Dir)
}

func TestResumeGivesTheSameBytes(t *testing.T) {
	for _, settings := range [][]string{{"architecture=gpt2"}, {"architecture=llama"}, muonRecipe} {
		// Large enough for the work to be divided among threads.
		options := toyRun(t, append(settings, "dropout=0.2", "accumulation=2", "width=64", "context_length=32", "steps=7")...)
		want := unbroken(t, options)
		t.Chdir(filepath.Dir(options.Data.Paths[0]))
		options.Data.Paths = []string{"text.txt"}
		stopAt(t, 1, Train, options)
		scoreFolder(t, options.Dir, "there is a model before the first validation")

		t.Chdir(t.TempDir())
		stopAt(t, 4, Resume, Options{Dir: options.Dir})
		must(Resume(t.Context(), cpu(t, 3), Options{Dir: options.Dir}))
		wantSameFiles(t, snapshot(options.Dir), want)
	}
}

// countdown is cancelled once it has been consulted enough.
type countdown struct {
	context.Context
	left *int
}

func (c countdown) Err() error {
	if *c.left--; *c.left < 0 {
		return context.Canceled
	}
	return nil
}

func TestResumeFromEveryStoppingPoint(t *testing.T) {
	options := toyRun(t, "steps=3", "eval_every=2")
	want := unbroken(t, options)
	for consultations := 0; ; consultations++ {
		options, left := elsewhere(t, options), 1<<30
		options.OnStart = func(Start) { left = consultations }
		_, err := Train(countdown{t.Context(), &left}, cpu(t, 1), options)
		if err == nil {
			if consultations < 3+2 {
				t.Errorf("only %d stopping points: none is inside a validation", consultations)
			}
			return
		}
		must(Resume(t.Context(), cpu(t, 1), Options{Dir: options.Dir}))
		wantSameFiles(t, snapshot(options.Dir), want)
	}
}

func TestResumeMendsTheMetrics(t *testing.T) {
	options := toyRun(t, "steps=400", "batch_size=1", "eval_every=200") // a line for every two steps
	want := unbroken(t, options)
	stopAt(t, 201, Train, options)
	ahead := want[metricsFile][:len(want[metricsFile])-20] // as a killed run leaves it
	check(t, os.WriteFile(filepath.Join(options.Dir, metricsFile), ahead, 0o666))
	must(Resume(t.Context(), cpu(t, 1), Options{Dir: options.Dir}))
	wantSameFiles(t, snapshot(options.Dir), want)
}

func TestResumingAFinishedRunChangesNothing(t *testing.T) {
	options := toyRun(t)
	want := must(Train(t.Context(), cpu(t, 1), options))
	before := snapshot(options.Dir)
	check(t, os.Remove(options.Data.Paths[0]))
	want.TokensPerSecond = 0
	if got, err := Resume(t.Context(), cpu(t, 1), Options{Dir: options.Dir}); err != nil || got != want {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
	wantSameFiles(t, snapshot(options.Dir), before)
}

func TestResumeNoticesChanges(t *testing.T) {
	options := toyRun(t)
	stopAt(t, 5, Train, options)
	before := snapshot(options.Dir)
	refused := func(with Options, want ...string) {
		t.Helper()
		with.Dir = options.Dir
		_, err := Resume(t.Context(), cpu(t, 1), with)
		wantError(t, err, want...)
	}
	refused(Options{Config: toyConfig("layers=2")}, "layers 1, not 2")
	check(t, os.WriteFile(options.Data.Paths[0], []byte(strings.Replace(sentences(100), "cat", "rat", 1)), 0o666))
	refused(Options{}, "the data has changed")
	check(t, os.Remove(options.Data.Paths[0]))
	refused(Options{}, "text.txt", "--data")
	wantSameFiles(t, snapshot(options.Dir), before)

	moved := Options{Dir: options.Dir, Data: Data{Paths: []string{writeFile(t, "moved.txt", sentences(100))}}}
	stopAt(t, 6, Resume, moved)
	stopAt(t, 7, Resume, Options{Dir: options.Dir}) // the new place is remembered

	check(t, must(tokenizer.Train(t.Context(), []string{"x"}, tokenizer.TrainOptions{VocabularySize: 257})).Save(options.Dir))
	refused(Options{}, "tokenizer.json", "has changed")

	path := filepath.Join(options.Dir, stateFile)
	check(t, os.Truncate(path, int64(len(before[stateFile])/2)))
	refused(Options{}, "cannot be resumed", "--overwrite")
	check(t, atomicfile.Write(path, func(w io.Writer) error { return safetensors.Write(w, nil, map[string]string{"version": "99"}) }))
	refused(Options{}, `version "99"`)
	check(t, os.Remove(path))
	refused(Options{}, "no run to resume")
}

func TestRunsInsideTheDataAreNotData(t *testing.T) {
	options := toyRun(t)
	folder := filepath.Dir(options.Data.Paths[0])
	options.Data.Paths, options.Dir = []string{folder}, filepath.Join(folder, "runs", "a")
	stopAt(t, 5, Train, options)
	if result, err := Resume(t.Context(), cpu(t, 1), Options{Dir: options.Dir}); err != nil || result.Step != 12 {
		t.Errorf("got %+v, %v", result, err)
	}
}

// The fixture is a run stopped after step 3 of 6. The loss is its unbroken twin's.
func TestVersion1StateResumes(t *testing.T) {
	const wantLoss = 5.082685
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS("testdata/state-v1")))
	from := 0
	result := must(Resume(t.Context(), cpu(t, 1), Options{
		Dir: dir, Data: Data{Paths: []string{filepath.Join(dir, "text.txt")}}, OnStart: func(s Start) { from = s.Step },
	}))
	if from != 3 || result.BestStep != 6 || !near(result.Best.Loss, wantLoss) {
		t.Errorf("from step %d: %+v", from, result)
	}
}

const childRunVariable = "MINIGPT_TEST_CHILD_RUN"

// TestMain lets the test binary be a process that resumes a run, saving each step.
func TestMain(m *testing.M) {
	if dir := os.Getenv(childRunVariable); dir != "" {
		must(Resume(context.Background(), must(kernels.Open(kernels.Options{Name: "cpu", Threads: 1})), Options{Dir: dir, saves: saveAlways}))
		return
	}
	m.Run()
}

func partialFiles(dir string) []string { return must(filepath.Glob(filepath.Join(dir, "*partial"))) }

// killWhileSaving kills a child that has taken a step and has a file half written.
// It reports whether that file was left behind.
func killWhileSaving(t *testing.T, dir string, delay time.Duration) bool {
	from := must(readState(dir)).Step
	child := exec.Command(must(os.Executable()))
	child.Env, child.Stderr = append(os.Environ(), childRunVariable+"="+dir), os.Stderr
	check(t, child.Start())
	ended := make(chan error, 1)
	go func() { ended <- child.Wait() }()
	for len(must(readRecords(dir))) < from+2 && len(ended) == 0 {
		time.Sleep(200 * time.Microsecond)
	}
	time.Sleep(delay)
	for saving := false; !saving && len(ended) == 0; {
		saving = len(partialFiles(dir)) > 0
	}
	_ = child.Process.Kill()
	if exit, ok := errors.AsType[*exec.ExitError](<-ended); ok && exit.ExitCode() == 2 {
		t.Fatal("the child panicked")
	}
	return len(partialFiles(dir)) > 0
}

func TestKillDuringASave(t *testing.T) {
	settings := []string{"steps=150", "eval_every=2", "batch_size=2", "dropout=0.1"}
	t.Run("adamw", func(t *testing.T) { testKillDuringASave(t, toyRun(t, settings...)) })
	t.Run("muon", func(t *testing.T) { testKillDuringASave(t, toyRun(t, slices.Concat(muonRecipe, settings)...)) })
	t.Run("lora", func(t *testing.T) {
		options := toyLoRA(t, toyOriginal(t, model.Llama), append(settings, "context_length=8")...)
		options.Data = toyRun(t).Data
		testKillDuringASave(t, options)
	})
}

func testKillDuringASave(t *testing.T, options Options) {
	want := unbroken(t, options)
	stopAt(t, 1, Train, options)
	caught := 0
	for round := 0; caught < 4 && !must(readState(options.Dir)).isLate(); round++ {
		if killWhileSaving(t, options.Dir, time.Duration(round%5)*300*time.Microsecond) {
			caught++
		}
		scoreFolder(t, options.Dir, "the model opens")
	}
	must(Resume(t.Context(), cpu(t, 2), Options{Dir: options.Dir}))
	wantSameFiles(t, snapshot(options.Dir), want)
	if caught == 0 {
		t.Skip("saves are so quick here that every kill fell between two")
	}
}

func (s state) isLate() bool { return s.Step+2 >= s.Config.Steps }

// The fixture is a fine-tune stopped after step 3 of 6. The losses are its unbroken twin's.
func TestVersion1FineTuneResumes(t *testing.T) {
	const wantInitial, wantLoss = 5.498260, 5.307963
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS("testdata/state-v1-finetune")))
	stopAt(t, 5, Resume, Options{Dir: dir, Data: Data{Paths: []string{filepath.Join(dir, "chats.jsonl")}}})
	result := must(Resume(t.Context(), cpu(t, 1), Options{Dir: dir}))
	if result.BestStep != 6 || !near(result.Best.Loss, wantLoss) || !near(result.Initial.Loss, wantInitial) {
		t.Errorf("got %+v", result)
	}
}

// The release that wrote this fixture read its CSV, its JSON array and its like as plain text.
func TestVersion1StateKeepsItsReading(t *testing.T) {
	const wantLoss = 5.286164
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS("testdata/state-v1-records")))
	options := Options{Dir: dir, Data: Data{Paths: []string{filepath.Join(dir, "files")}}}
	stopAt(t, 4, Resume, options) // which writes the current version
	if result := must(Resume(t.Context(), cpu(t, 1), options)); result.BestStep != 6 || !near(result.Best.Loss, wantLoss) {
		t.Errorf("got %+v", result)
	}
}

// The fixture is a new model on conversations, with epochs and validation files, stopped after step 3 of 6.
func TestVersion2StateResumes(t *testing.T) {
	const wantLoss = 4.586684
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS("testdata/state-v2")))
	options := Options{Dir: dir, Data: Data{Paths: []string{filepath.Join(dir, "chats.csv")}}, ValidationPaths: []string{filepath.Join(dir, "validation.json")}}
	if result := must(Resume(t.Context(), cpu(t, 1), options)); result.Step != 6 || !near(result.Best.Loss, wantLoss) {
		t.Errorf("got %+v", result)
	}
}
