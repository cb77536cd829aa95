package training

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/engine"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/internal/testkit/testenv"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/tokenizer"
)

// pairForms are the same exchanges in each container and shape.
func pairForms(t *testing.T, count int) map[string]string {
	var messages, shareGPT, alpaca []any
	lines, table := "", "Question;Answer\r\n"
	for i := range count {
		a, b := fmt.Sprint("say \"", i, "\";"), strings.Repeat("arr\n", 1+i%3)
		messages = append(messages, map[string]any{"messages": []map[string]string{{"role": "user", "content": a}, {"role": "assistant", "content": b}}})
		shareGPT = append(shareGPT, map[string]any{"conversations": []map[string]string{{"from": "human", "value": a}, {"from": "gpt", "value": b}}})
		alpaca = append(alpaca, map[string]string{"instruction": a, "input": "", "output": b})
		lines += string(must(json.Marshal(messages[i]))) + "\n"
		table += `"` + strings.ReplaceAll(a, `"`, `""`) + `";"` + b + "\"\r\n"
	}
	return map[string]string{
		"messages": writeFile(t, "a.jsonl", lines), "array": writeFile(t, "a.json", string(must(json.MarshalIndent(messages, "", " ")))),
		"ShareGPT": writeFile(t, "a.json", string(must(json.Marshal(shareGPT)))), "Alpaca": writeFile(t, "a.json", string(must(json.Marshal(alpaca)))),
		"table": writeFile(t, "a.csv", table),
	}
}

func TestEveryFormTrainsTheSameWeights(t *testing.T) {
	options := toyFineTune(t, model.Llama)
	var want []byte
	for name, path := range pairForms(t, 40) {
		options.Data.Paths = []string{path}
		got := unbroken(t, options)[weightsFile]
		if want != nil && !bytes.Equal(got, want) {
			t.Errorf("%s differs", name)
		}
		want = got
	}
}

func withoutTemplate(t *testing.T, options Options) Options {
	check(t, os.Remove(filepath.Join(options.Init, "chat_template.jinja")))
	return options
}

func TestAModelWithNoTemplateLearnsToChatAndStop(t *testing.T) {
	base := toyRun(t, "context_length=48", "width=32")
	base.Data.Paths = []string{writeFile(t, "text.txt", sentences(400))}
	must(Train(t.Context(), cpu(t, 1), base))
	chats := slices.Repeat([][]string{{"hi", "the cat"}, {"who?", "a dog"}}, 10)
	options := Options{
		Config: must(LoadFineTuneConfig(base.Dir, "", "steps=80", "learning_rate=0.01")), Init: base.Dir,
		Data: chatData(t, chats), Dir: filepath.Join(t.TempDir(), "run"),
	}
	want := unbroken(t, options)
	stopAt(t, 3, Train, options)
	must(Resume(t.Context(), cpu(t, 1), options)) // with the config from before the vocabulary grew
	wantSameFiles(t, snapshot(options.Dir), want)

	m, tok := must(model.Open(options.Dir, model.Options{})), must(tokenizer.Open(options.Dir))
	defer m.Close()
	prompt := must(must(inference.NewChatTemplate(tok)).Prompt([]inference.Message{{Role: "user", Content: "who?"}}))
	sampler := must(inference.NewSampler(m, tok, cpu(t, 1)))
	defer sampler.Close()
	greedy := inference.ModelOptions(m)
	greedy.Temperature = 0
	if got := must(sampler.Generate(t.Context(), [][]int32{prompt}, greedy))[0]; got.Text != "a dog" || got.FinishReason == inference.FinishLength {
		t.Errorf("got %+v", got)
	}
	if got := must(tok.Decode(prompt)); got != "<|im_start|>user\nwho?<|im_end|>\n<|im_start|>assistant\n" || prompt[0] != 270 {
		t.Errorf("the prompt is %q, %v", got, prompt)
	}

	t.Run("transformers", func(t *testing.T) {
		command := exec.CommandContext(t.Context(), testenv.Python(t), "../scripts/reference/finetune_reference.py", options.Dir, options.Data.Paths[0])
		command.Stderr = t.Output()
		var want Score
		check(t, json.Unmarshal(must(command.Output()), &want))
		if got := must(evaluateFolder(t, options.Dir, EvalOptions{Data: options.Data})); got.Tokens != want.Tokens || math.Abs(got.Loss-want.Loss) > 1e-4 {
			t.Errorf("we have %+v, and transformers %+v", got, want)
		}
	})
}

func TestTheEndOfATurnBecomesAnEOS(t *testing.T) {
	options := withoutTemplate(t, toyFineTune(t, model.GPT2))
	tok, err := withChatML(must(tokenizer.Open(options.Init)))
	check(t, errors.Join(err, tok.Save(options.Init)))
	must(Train(t.Context(), cpu(t, 1), options))
	tuned := must(model.Open(options.Dir, model.Options{}))
	defer tuned.Close()
	if c := tuned.Config(); !slices.Contains(c.EOS, must(tok.Encode("<|im_end|>"))[0]) || c.VocabularySize != 264 {
		t.Errorf("got %+v", c)
	}
}

func TestPairsAreJoinedWhereThereIsNoTemplate(t *testing.T) {
	options := withoutTemplate(t, toyFineTune(t, model.Llama))
	options.Data.Paths = []string{writeFile(t, "a.csv", "prompt,completion\nab, c\nd,ef\n")}
	m, tok := must(model.Open(options.Init, model.Options{})), must(tokenizer.Open(options.Init))
	defer m.Close()
	nats := func(text string) float64 { return natsByDecoding(t, m, tok, must(tok.Encode(text)), 256) }
	want := (nats("de"+"f<|endoftext|>") + nats("ab c<|endoftext|>") - nats("ab")) / 6
	if got := must(evaluateFolder(t, options.Init, EvalOptions{Data: options.Data})); got.Tokens != 6 || !near(got.Loss, want) {
		t.Errorf("got %+v, want %v", got, want)
	}
	must(Train(t.Context(), cpu(t, 1), options))
	if _, err := inference.NewChatTemplate(must(tokenizer.Open(options.Dir))); !errors.Is(err, inference.ErrNoChatTemplate) {
		t.Errorf("got %v", err)
	}
}

func TestValidationFiles(t *testing.T) {
	text, chats := toyRun(t), toyFineTune(t, model.Llama)
	text.ValidationPaths = []string{writeFile(t, "a.txt", "the dog sees me")}
	chats.ValidationPaths = chatData(t, [][]string{{"a", strings.Repeat("longer than any other ", 4)}}).Paths
	for _, options := range []Options{text, chats} {
		var start Start
		options.OnStart = func(s Start) { start = s }
		want := unbroken(t, options)
		stopAt(t, 2, Train, options)
		result := must(Resume(t.Context(), cpu(t, 1), Options{Dir: options.Dir}))
		wantSameFiles(t, snapshot(options.Dir), want)
		if got := must(evaluateFolder(t, options.Dir, EvalOptions{Data: Data{Paths: options.ValidationPaths}})); !near(got.Loss, result.Best.Loss) {
			t.Errorf("the run gives %+v, and Evaluate %+v", result.Best, got)
		}
		all := must(evaluateFolder(t, options.Dir, EvalOptions{Data: options.Data})).Tokens
		if extra := start.TrainingTokens - all; extra != 0 && extra != 1 {
			t.Errorf("it trains on %d of %d tokens", start.TrainingTokens, all)
		}
	}
	chats.ValidationPaths = text.ValidationPaths
	_, err := Train(t.Context(), cpu(t, 1), elsewhere(t, chats))
	wantError(t, err, "the same kind")
}

func TestEpochs(t *testing.T) {
	options := toyFineTune(t, model.Llama) // 18 conversations to train on
	options.Config = must(LoadFineTuneConfig(options.Init, "", "batch_size=2", "epochs=2.5"))
	stopAt(t, 2, Train, options)
	result := must(Resume(t.Context(), cpu(t, 1), options))
	if c := must(Saved(options.Dir)).Config; result.Step != 23 || c.WarmupSteps != 2 || c.EvalEvery != 10 {
		t.Errorf("%d steps of %+v", result.Step, c)
	}
	options.Config = must(LoadFineTuneConfig(options.Init, "", "warmup_steps=200", "epochs=1"))
	_, err := Train(t.Context(), cpu(t, 1), elsewhere(t, options))
	wantError(t, err, "warmup_steps is 200", "only 5 steps")
	_, err = LoadConfig("", "steps=5", "epochs=1")
	wantError(t, err, "set one of them")
}

func TestAShortRunValidatesSeveralTimes(t *testing.T) {
	for want, config := range map[int]Config{
		50:  must(LoadConfig("tiny", "steps=200")),
		500: must(LoadConfig(writeFile(t, "a.yaml", "steps: 200"), "steps=5000")),
		400: must(LoadConfig(writeFile(t, "a.yaml", "eval_every: 400"), "steps=200")),
	} {
		if config.EvalEvery != want {
			t.Errorf("got %d, want %d", config.EvalEvery, want)
		}
	}
}

func TestSpecialTokensInAText(t *testing.T) {
	dir := toyOriginal(t, model.Llama)
	for how, want := range map[string]int{"text": 2 * (2 + 13), "parse": 2*(2+1) - 1} {
		var warnings []string
		data := Data{Paths: []string{writeFile(t, "a.jsonl", strings.Repeat(`{"text": "ab<|endoftext|>"}`, 2))}, SpecialTokens: how}
		got := must(evaluateFolder(t, dir, EvalOptions{Data: data, OnWarning: func(message string) { warnings = append(warnings, message) }}))
		if got.Tokens != want || strings.Contains(fmt.Sprint(warnings), "special token 2 times") != (how == "text") {
			t.Errorf("%s: got %+v and %q", how, got, warnings)
		}
	}
}

func TestParsingSurvivesTheCutsInALongText(t *testing.T) {
	tok := must(tokenizer.Train(t.Context(), []string{"x"}, tokenizer.TrainOptions{VocabularySize: 257}))
	text := strings.Repeat("A tale.<|endoftext|>", 40_000)
	read := must(Data{Paths: []string{writeFile(t, "a.txt", text)}, SpecialTokens: "parse"}.read(t.Context(), reading{}))
	defer read.Close()
	if got := must(read.Tokens(t.Context(), tok, nil, 0)).Training.Len(); got != 8*40_000 {
		t.Errorf("got %d tokens", got)
	}
}

func TestResumeNamesWhatHasChanged(t *testing.T) {
	options := toyRun(t)
	folder := filepath.Dir(options.Data.Paths[0])
	options.Data.Paths = []string{folder}
	stopAt(t, 2, Train, options)
	check(t, os.WriteFile(filepath.Join(folder, "train.log"), []byte("step 1"), 0o666))
	_, err := Resume(t.Context(), cpu(t, 1), options)
	wantError(t, err, "(train.log is new)")

	check(t, os.Remove(filepath.Join(folder, "train.log")))
	state := must(os.ReadFile(filepath.Join(options.Dir, stateFile)))
	clear(state[len(state)/2:])
	check(t, os.WriteFile(filepath.Join(options.Dir, stateFile), state, 0o666))
	_, err = Resume(t.Context(), cpu(t, 1), options)
	wantError(t, err, "checksum")
}

func TestEvaluateStopsWithinAPass(t *testing.T) {
	dir := toyOriginal(t, model.Llama)
	m := must(model.Open(dir, model.Options{}))
	defer m.Close()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	scorer := must(engine.NewScorer(backend.Of(cpu(t, 1)), graph.NetworkOf(m), engine.BatchShape{Sequences: 1, Length: 1}))
	defer scorer.Close()
	if _, err := scorer.Loss(engine.Batch{Tokens: []int32{1}, Targets: []int32{1}, Cancel: ctx.Done()}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
