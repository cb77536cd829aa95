package training

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// lengthened resumes with a new length, and returns what was said of the rate and each step's rate.
func lengthened(t *testing.T, options Options, steps int) (said string, rates map[int]float64, result Result) {
	rates, options.Steps = map[int]float64{}, steps
	options.OnPrepare = func(stage string, _, _ int64) {
		if strings.Contains(stage, "learning rate") {
			said = stage
		}
	}
	options.OnProgress = func(p Progress) { rates[p.Step] = p.LearningRate }
	return said, rates, must(Resume(t.Context(), cpu(t, 1), options))
}

func TestLengtheningBeforeTheDecayEqualsStartingSo(t *testing.T) {
	base := toyRun(t)
	withSteps := func(steps int) Options {
		base.Config = must(LoadConfig("base", "vocabulary_size=270", "context_length=8", "width=16", "layers=1", "heads=2", "mlp_width=24",
			"batch_size=2", fmt.Sprint("steps=", steps)))
		return elsewhere(t, base)
	}
	for _, c := range []struct{ first, stop, then int }{{10, 3, 60}, {100, 40, 450}, {450, 30, 90}} {
		options := withSteps(c.first)
		stopAt(t, c.stop, Train, options)
		said, _, _ := lengthened(t, Options{Dir: options.Dir}, c.then)
		wantSameFiles(t, snapshot(options.Dir), unbroken(t, withSteps(c.then)))
		if want := fmt.Sprintf("stays there until step %d, then falls in a line", c.then*4/10); !strings.Contains(said, want) {
			t.Errorf("%+v: it said %q", c, said)
		}
	}
}

func TestLengtheningAFinishedRun(t *testing.T) {
	for _, settings := range [][]string{nil, muonRecipe} {
		options := toyRun(t, append(settings, "steps=20", "warmup_steps=4")...)
		first := must(Train(t.Context(), cpu(t, 1), options))
		twin := elsewhere(t, options)
		check(t, os.CopyFS(twin.Dir, os.DirFS(options.Dir)))

		said, rates, result := lengthened(t, options, 100)
		longer := options.Config
		longer.Steps = 100
		if last := options.Config.learningRateAt(20); !(last < rates[21] && rates[21] < rates[24]/2) || rates[24] != longer.learningRateAt(24) {
			t.Errorf("after %v the rates are %v", last, rates)
		}
		if want := fmt.Sprintf("100 steps, not 20. The learning rate rises from %.3g to %.3g by step 24", options.Config.learningRateAt(20), rates[24]); !strings.Contains(said, want) {
			t.Errorf("it said %q, want %q", said, want)
		}
		if result.Step != 100 || result.Best.Loss >= first.Best.Loss {
			t.Errorf("%+v became %+v", first, result)
		}

		stopAt(t, 22, Resume, Options{Dir: twin.Dir, Steps: 100}) // while the rate climbs
		must(Resume(t.Context(), cpu(t, 2), Options{Dir: twin.Dir}))
		wantSameFiles(t, snapshot(twin.Dir), snapshot(options.Dir))
	}
}

func TestLengtheningRunsOfVersion1(t *testing.T) {
	for fixture, data := range map[string]string{"state-v1": "text.txt", "state-v1-finetune": "chats.jsonl"} {
		for _, finished := range []bool{false, true} {
			dir := t.TempDir()
			check(t, os.CopyFS(dir, os.DirFS(filepath.Join("testdata", fixture))))
			options := Options{Dir: dir, Data: Data{Paths: []string{filepath.Join(dir, data)}}}
			if finished {
				must(Resume(t.Context(), cpu(t, 1), options))
			}
			options.Steps = 12
			stopAt(t, 8, Resume, options)
			if _, _, result := lengthened(t, options, 14); result.Step != 14 || result.BestStep <= 6 {
				t.Errorf("%s: got %+v", fixture, result)
			}
		}
	}
}

func TestARunIsNotShortenedBelowItsStep(t *testing.T) {
	options := toyRun(t)
	stopAt(t, 5, Train, options)
	before := snapshot(options.Dir)
	for _, steps := range []int{-1, 4, 5, maxSteps + 1} {
		if _, err := Resume(t.Context(), cpu(t, 1), Options{Dir: options.Dir, Steps: steps}); !errors.Is(err, ErrBadOption) {
			t.Errorf("%d steps: got %v", steps, err)
		}
	}
	_, err := Resume(t.Context(), cpu(t, 1), Options{Dir: options.Dir, Config: toyConfig("steps=30")})
	wantError(t, err, "steps 12, not 30", "--steps")
	wantSameFiles(t, snapshot(options.Dir), before)
	if _, _, result := lengthened(t, options, 6); result.Step != 6 || len(must(readRecords(options.Dir))) != 6 {
		t.Errorf("got %+v", result)
	}
}

func TestWSD(t *testing.T) {
	c := Config{Schedule: wsd, LearningRate: 2, DecayTo: 0.5, DecayShare: 0.25, WarmupSteps: 4, Steps: 36, EvalEvery: 100}
	for step, want := range map[int]float64{1: 0.5, 4: 2, 27: 2, 28: 1.9, 32: 1.5, 36: 1.1} {
		if got := c.learningRateAt(step); math.Abs(got-want) > 1e-12 {
			t.Errorf("step %d: %v, want %v", step, got, want)
		}
	}
	for step := 1; step <= c.Steps; step++ {
		if c.validatesAt(step) != (step == 30 || step == 36) {
			t.Errorf("step %d: validation is %t", step, c.validatesAt(step))
		}
	}
}

func TestAShortTextShortensOnlyTheDefaultLength(t *testing.T) {
	load := func(source string, settings ...string) Config {
		c, err := LoadConfig(source, settings...)
		if err != nil {
			t.Fatal(err)
		}
		return c
	}
	if wide, set := load("", "width=384"), load("", "mlp_width=160", "width=384"); wide.MLPWidth != 0 || set.MLPWidth != 160 {
		t.Errorf("a wider default has the MLP %d, and %d where it was set", wide.MLPWidth, set.MLPWidth)
	}
	assigned := load("")
	assigned.Steps = 3000
	for _, c := range []struct {
		config          Config
		sequences, want int
	}{
		{load(""), 1280, 800}, {load("quick", "width=48"), 3, 100}, {load(""), 5000, 2200},
		{load("", "steps=2200"), 640, 2200}, {assigned, 640, 3000}, {load("tiny"), 640, 2000},
	} {
		fitted, err := c.config.forData(c.sequences)
		if err != nil || fitted.Steps != c.want {
			t.Errorf("%d sequences give %d steps, want %d: %v", c.sequences, fitted.Steps, c.want, err)
		}
		if differs := (&state{Config: fitted}).departure(Options{Config: c.config}); differs != "" {
			t.Errorf("the same command would not resume, because of %s", differs)
		}
	}
}
