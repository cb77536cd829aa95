package training

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/minigpt-go/minigpt/internal/compute/ranks"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/tokenizer"
)

func near(a, b float64) bool { return math.Abs(a-b) <= 1e-5*math.Abs(b) }

// scoreFolder scores the model in dir, as a user of the folder would.
func scoreFolder(t *testing.T, dir, text string) Score {
	t.Helper()
	m := must(model.Open(dir, model.Options{}))
	defer m.Close()
	data := Data{Paths: []string{writeFile(t, "text.txt", text)}}
	return must(Evaluate(t.Context(), m, must(tokenizer.Open(dir)), cpu(t, 1), EvalOptions{Data: data}))
}

func TestBothArchitecturesLearn(t *testing.T) {
	for _, architecture := range []string{"gpt2", "llama"} {
		options := toyRun(t, "architecture="+architecture, "steps=150", "eval_every=0", "warmup_steps=10")
		result := must(Train(t.Context(), cpu(t, 1), options))
		// The grammar itself has 0.26 bits a byte, and its letters alone about 4.
		if result.Step != 150 || result.BestStep != 150 || result.Best.BitsPerByte > 1 || result.Best.BitsPerByte < 0.2 {
			t.Errorf("%s: %+v", architecture, result)
		}
	}
}

func TestMessyCorporaGiveTheSameRun(t *testing.T) {
	text, options := sentences(100), toyRun(t)
	must(Train(t.Context(), cpu(t, 1), options))
	want := snapshot(options.Dir)
	delete(want, stateFile) // which names the file
	for name, content := range map[string]string{
		"notepad.txt": "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"),
		"utf16.txt":   asciiToUTF16(text),
		"one.jsonl":   fmt.Sprintf("\n{\"text\": %s}\r\n\r\n", must(json.Marshal(text))),
	} {
		options = elsewhere(t, options)
		options.Data.Paths = []string{writeFile(t, name, content)}
		must(Train(t.Context(), cpu(t, 1), options))
		got := snapshot(options.Dir)
		delete(got, stateFile)
		wantSameFiles(t, got, want)
	}
}

func TestOnlyDocumentsAreSeparatedByEOS(t *testing.T) {
	tok := must(tokenizer.Train(t.Context(), []string{"abc"}, tokenizer.TrainOptions{VocabularySize: 257}))
	eos, _ := tok.EOS()
	got, predicted := encoded(t, tok, endOfText(tok), "ab", "<|endoftext|>")
	if len(got) != 2+1+13 || got[2] != eos || slices.Contains(got[3:], eos) || predicted != 14 {
		t.Errorf("got %+v", got)
	}
}

// The held-out tenth is unlike the rest, so training makes its loss worse.
func TestHeldOutTextIsUnseenAndTheBestModelIsKept(t *testing.T) {
	heldOut := strings.Repeat("QZ", 100)
	for _, policy := range []*savePolicy{saveAlways, saveNever} {
		options := toyRun(t, "steps=24", "tied_embeddings=false")
		options.Data.Paths, options.saves = []string{writeFile(t, "text.txt", sentences(200)[:1800]+heldOut)}, policy
		var losses []float64
		options.OnProgress = func(p Progress) {
			if p.Validation != nil {
				losses = append(losses, p.Validation.Loss)
			}
		}
		result := must(Train(t.Context(), cpu(t, 1), options))
		if len(losses) != 6 || result.Best.Loss != slices.Min(losses) || result.BestStep == 24 || losses[result.BestStep/4-1] != result.Best.Loss {
			t.Fatalf("%+v after the losses %v", result, losses)
		}
		if result.Best.Tokens != len(heldOut)-1 {
			t.Errorf("%d tokens were scored: either not all, or the tokenizer saw them", result.Best.Tokens)
		}
		if got := scoreFolder(t, options.Dir, heldOut); !near(got.Loss, result.Best.Loss) || !near(got.BitsPerByte, result.Best.BitsPerByte) {
			t.Errorf("the folder's model scores %+v, want %+v", got, result.Best)
		}
	}
}

func firstSteps(t *testing.T, settings ...string) (losses, norms []float64) {
	options := toyRun(t, append(settings, "steps=3")...)
	options.OnProgress = func(p Progress) { losses, norms = append(losses, p.Loss), append(norms, p.GradNorm) }
	must(Train(t.Context(), cpu(t, 1), options))
	return losses, norms
}

func TestAccumulationChangesNothing(t *testing.T) {
	for _, dropout := range []string{"dropout=0", "dropout=0.3"} {
		for _, architecture := range []string{"architecture=gpt2", "architecture=llama"} {
			wantLosses, wantNorms := firstSteps(t, dropout, architecture)
			losses, norms := firstSteps(t, dropout, architecture, "accumulation=2")
			if !slices.EqualFunc(losses, wantLosses, near) || !slices.EqualFunc(norms, wantNorms, near) {
				t.Errorf("%s %s: 2×4 rows give %v and %v, but 8 give %v and %v", architecture, dropout, losses, norms, wantLosses, wantNorms)
			}
		}
	}
}

func TestEachPartOfTheRecipeTakesEffect(t *testing.T) {
	base, _ := firstSteps(t)
	for _, setting := range []string{
		"dropout=0.3", "seed=2", "learning_rate=0.02", "warmup_steps=3", "decay_to=1", "beta1=0.1", "beta2=0.1", "weight_decay=5", "clip_norm=1e-7",
	} {
		if losses, _ := firstSteps(t, setting); slices.EqualFunc(losses, base, near) {
			t.Errorf("%s changes nothing", setting)
		}
	}
}

func TestDropoutMasksDifferBetweenSteps(t *testing.T) {
	config := toyConfig("dropout=0.5", "learning_rate=1e-30")
	l := must(newLearner(&ranks.Job{}, cpu(t, 1), config, must(model.New(config.modelConfig(), config.Seed)), windows{counting(9), 8, config.Seed}, 8)) // a single window
	defer l.close()
	first, _, err1 := l.step(1)
	second, _, err2 := l.step(2)
	if check(t, errors.Join(err1, err2)); near(first, second) {
		t.Errorf("both steps have the loss %v", first)
	}
}

func TestValidatingAndSavingChangeNothing(t *testing.T) {
	quiet, busy := toyRun(t, "dropout=0.2", "eval_every=0"), toyRun(t, "dropout=0.2", "eval_every=1")
	busy.saves = saveAlways
	busy.OnProgress = func(Progress) { scoreFolder(t, busy.Dir, "the cat sees me.") }
	want, got := must(Train(t.Context(), cpu(t, 1), quiet)), must(Train(t.Context(), cpu(t, 1), busy))
	if got.Best != want.Best || !slices.Equal(snapshot(busy.Dir)[weightsFile], snapshot(quiet.Dir)[weightsFile]) {
		t.Errorf("got %+v, want %+v and the same weights", got, want)
	}
}

func TestMetrics(t *testing.T) {
	options := toyRun(t, "steps=401", "eval_every=133", "batch_size=1")
	var steps []Progress
	options.OnProgress = func(p Progress) { steps = append(steps, p) }
	must(Train(t.Context(), cpu(t, 1), options))
	last, validated := 0, []int{}
	for _, r := range must(readRecords(options.Dir)) {
		var mean float64
		for _, p := range steps[last:r.Step] {
			mean += p.Loss / float64(r.Step-last)
		}
		if p := steps[r.Step-1]; !near(r.Loss, mean) || r.LearningRate != p.LearningRate || r.GradNorm != p.GradNorm || r.Tokens != int64(8*r.Step) {
			t.Fatalf("the line %+v follows the step %+v", r, p)
		}
		if last = r.Step; r.ValLoss != nil {
			validated = append(validated, r.Step)
		}
	}
	if !slices.Equal(validated, []int{133, 266, 399, 401}) || !strings.Contains(string(snapshot(options.Dir)[plotFile]), "<polyline") {
		t.Errorf("validations at %v, or no curve in the plot", validated)
	}
}

func TestNonFiniteLossKeepsTheLastGoodCheckpoint(t *testing.T) {
	for _, policy := range []*savePolicy{saveAlways, saveNever} {
		// Decay multiplies the weights by about -1000 a step, until they overflow.
		options := toyRun(t, "weight_decay=1e5", "steps=100", "warmup_steps=0", "eval_every=1")
		options.saves = policy
		last := 0
		options.OnProgress = func(p Progress) { last = p.Step }
		result, err := Train(t.Context(), cpu(t, 1), options)
		wantError(t, err, fmt.Sprintf("is not finite at step %d,", last+1), "learning_rate")
		text := sentences(100)
		if got := scoreFolder(t, options.Dir, text[len(text)*9/10:]); !near(got.Loss, result.Best.Loss) {
			t.Errorf("the folder's model scores %+v, want %+v", got, result.Best)
		}
		if saved := must(readState(options.Dir)); policy == saveAlways && saved.Step != last {
			t.Errorf("the checkpoint is of step %d, want %d", saved.Step, last)
		}
	}
}

func TestDivergenceClaimsOnlyACheckpointThatExists(t *testing.T) {
	options := toyRun(t, "learning_rate=1e30", "eval_every=0")
	options.saves = saveNever
	_, err := Train(t.Context(), cpu(t, 1), options)
	wantError(t, err, "not finite at step", "before it had saved a model")

	options = elsewhere(t, options)
	options.saves = saveAlways
	_, err = Train(t.Context(), cpu(t, 1), options)
	wantError(t, err, "not finite at step", "kept its last good checkpoint")
}

func TestRefusalsComeBeforeAnyWriting(t *testing.T) {
	old := toyRun(t)
	must(Train(t.Context(), cpu(t, 1), old))
	before := snapshot(old.Dir)
	missing := toyRun(t)
	missing.Data.Paths = []string{"missing.txt"}
	for want, options := range map[string]Options{
		"the text is too short":     toyRun(t, "context_length=500"),
		"parameters needs at least": toyRun(t, "width=65536", "heads=64", "layers=1000"),
		"training needs":            toyRun(t, "width=2048", "mlp_width=1", "batch_size=8e6"),
		"cannot read missing.txt":   missing,
	} {
		var start, end runtime.MemStats
		runtime.ReadMemStats(&start)
		_, err := Train(t.Context(), cpu(t, 1), options)
		runtime.ReadMemStats(&end)
		wantError(t, err, want)
		if _, err := os.Stat(options.Dir); !errors.Is(err, fs.ErrNotExist) || end.TotalAlloc-start.TotalAlloc > 200e6 {
			t.Errorf("%s: the folder was made, or %d bytes were allocated", want, end.TotalAlloc-start.TotalAlloc)
		}
		options.Dir, options.Overwrite = old.Dir, true
		_, err = Train(t.Context(), cpu(t, 1), options)
		wantError(t, err, want)
		wantSameFiles(t, snapshot(old.Dir), before)
	}
}

func TestOverwrite(t *testing.T) {
	options, fresh := toyRun(t), toyRun(t, "steps=5")
	must(Train(t.Context(), cpu(t, 1), options))
	check(t, os.WriteFile(filepath.Join(options.Dir, "notes.txt"), []byte("mine"), 0o666))
	for _, stale := range []string{"chat_template.jinja", "special_tokens_map.json", "added_tokens.json", "vocab.json"} {
		check(t, os.WriteFile(filepath.Join(options.Dir, stale), []byte(`{"eos_token": "</s>"}`), 0o666))
	}
	before := snapshot(options.Dir)
	options.Config, options.Data = fresh.Config, fresh.Data
	_, err := Train(t.Context(), cpu(t, 1), options)
	wantError(t, err, "already holds a run", "--overwrite")
	wantSameFiles(t, snapshot(options.Dir), before)

	options.Overwrite = true
	must(Train(t.Context(), cpu(t, 1), options))
	must(Train(t.Context(), cpu(t, 1), fresh))
	want := snapshot(fresh.Dir)
	if len(want) != len(runFiles)-1 {
		t.Errorf("a run writes %d files, and runFiles lists %d, with an adapter's two and without the lock", len(want), len(runFiles))
	}
	want["notes.txt"] = []byte("mine")
	wantSameFiles(t, snapshot(options.Dir), want)

	for _, name := range []string{"config.json", "merges.txt"} {
		options.Dir = filepath.Dir(writeFile(t, name, "another program's"))
		_, err = Train(t.Context(), cpu(t, 1), options)
		wantError(t, err, "not a run's folder", name)
	}
}

func TestTwoRunsCannotShareAFolder(t *testing.T) {
	options := toyRun(t)
	second := options
	second.Overwrite = true
	options.OnStart = func(Start) {
		_, err := Train(t.Context(), cpu(t, 1), second)
		wantError(t, err, "another run is using")
		_, err = Resume(t.Context(), cpu(t, 1), second)
		wantError(t, err, "another run is using")
	}
	must(Train(t.Context(), cpu(t, 1), options))
}

func TestStepsAllocateNextToNothing(t *testing.T) {
	options := toyRun(t, "steps=1e6", "eval_every=0", "dropout=0.1", "batch_size=2", "accumulation=2")
	options.saves = saveNever
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var start, end runtime.MemStats
	options.OnProgress = func(p Progress) {
		switch p.Step {
		case 50:
			runtime.ReadMemStats(&start)
		case 350:
			runtime.ReadMemStats(&end)
			cancel()
		}
	}
	_, err := Train(ctx, cpu(t, 2), options)
	wantError(t, err, "canceled")
	if allocations := end.Mallocs - start.Mallocs; allocations > 150 {
		t.Errorf("300 steps made %d allocations", allocations)
	}
}

func TestBenchmark(t *testing.T) {
	speed := must(Benchmark(t.Context(), cpu(t, 1), toyConfig(), 20))
	if speed.Steps != 20 || !near(speed.TokensPerSecond*speed.StepTime.Seconds(), 64) {
		t.Errorf("got %+v", speed)
	}
}
