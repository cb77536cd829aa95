package training

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/minigpt-go/minigpt/internal/testkit/testenv"
	"github.com/minigpt-go/minigpt/internal/testkit/testmodel"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/tokenizer"
)

const toyTemplate = "{% for m in messages %}{{ m['role'] }}:{{ m['content'] }}<|endoftext|>{% endfor %}" +
	"{% if add_generation_prompt %}assistant:{% endif %}"

// toyOriginal is a bf16 chat model whose tokens are the bytes and EOS.
func toyOriginal(t *testing.T, architecture model.Architecture) string {
	dir, length := t.TempDir(), 256
	if architecture == model.Llama {
		length = 131072
	}
	check(t, must(testmodel.Seeded(testmodel.Config(architecture, 264, length), 1)).Save(dir))
	narrow := must(model.Open(dir, model.Options{Weights: "bf16"}))
	check(t, errors.Join(narrow.Save(dir), narrow.Close()))
	check(t, must(tokenizer.Train(t.Context(), []string{"x"}, tokenizer.TrainOptions{VocabularySize: 257})).Save(dir))
	check(t, os.WriteFile(filepath.Join(dir, "chat_template.jinja"), []byte(toyTemplate), 0o666))
	check(t, os.WriteFile(filepath.Join(dir, "generation_config.json"), []byte(`{"do_sample": true, "temperature": 0.25}`), 0o666))
	return dir
}

// toyChats differ in their lengths and their numbers of turns, the user's first.
func toyChats(count int) (chats [][]string) {
	for i := range count {
		turns := []string{fmt.Sprint("say ", i*i), strings.Repeat("arr", 1+i%4), "more?", "no"}
		chats = append(chats, turns[:2+2*(i%2)])
	}
	return chats
}

func chatData(t *testing.T, chats [][]string) Data {
	var lines []byte
	for _, turns := range chats {
		var messages []map[string]string
		for i, content := range turns {
			messages = append(messages, map[string]string{"role": []string{"user", "assistant"}[i%2], "content": content})
		}
		lines = append(append(lines, must(json.Marshal(map[string]any{"messages": messages}))...), '\n')
	}
	return Data{Paths: []string{writeFile(t, "chats.jsonl", string(lines))}}
}

func toyFineTune(t *testing.T, architecture model.Architecture, settings ...string) Options {
	original := toyOriginal(t, architecture)
	config := must(LoadFineTuneConfig(original, "", append([]string{"steps=6", "eval_every=3", "learning_rate=0.01"}, settings...)...))
	return Options{Config: config, Init: original, Data: chatData(t, toyChats(20)), Dir: filepath.Join(t.TempDir(), "run")}
}

func evaluateFolder(t *testing.T, dir string, options EvalOptions) (Score, error) {
	m := must(model.Open(dir, model.Options{}))
	defer m.Close()
	return Evaluate(t.Context(), m, must(tokenizer.Open(dir)), cpu(t, 1), options)
}

// answersByDecoding scores the answers through the KV cache, with no template or mask.
func answersByDecoding(t *testing.T, dir string, chats [][]string) (loss float64, tokens int) {
	m, tok := must(model.Open(dir, model.Options{})), must(tokenizer.Open(dir))
	defer m.Close()
	nats := func(text string) float64 { return natsByDecoding(t, m, tok, must(tok.Encode(text)), 256) }
	for _, turns := range chats {
		history := ""
		for pair := range slices.Chunk(turns, 2) {
			prompt := history + "user:" + pair[0] + "<|endoftext|>assistant:"
			history = prompt + pair[1] + "<|endoftext|>"
			loss, tokens = loss+nats(history)-nats(prompt), tokens+len(pair[1])+1
		}
	}
	return loss / float64(tokens), tokens
}

func TestOnlyTheAnswersCount(t *testing.T) {
	chats := toyChats(9) // eight to train on, in one batch
	options := toyFineTune(t, model.Llama, "batch_size=8", "steps=2")
	options.Data = chatData(t, chats)
	trainingLoss, trainingTokens := answersByDecoding(t, options.Init, chats[:8])
	heldOutLoss, heldOutTokens := answersByDecoding(t, options.Init, chats[8:])
	var norms []float64
	for _, options.Config.Accumulation = range []int{1, 4} {
		var steps []Progress
		options.OnProgress = func(p Progress) { steps = append(steps, p) }
		result := must(Train(t.Context(), cpu(t, 1), elsewhere(t, options)))
		if got := result.Initial; got != *steps[0].Validation || got.Tokens != heldOutTokens || !near(got.Loss, heldOutLoss) {
			t.Errorf("before the first step: %+v, want %v over %d tokens", got, heldOutLoss, heldOutTokens)
		}
		if !near(steps[1].Loss, trainingLoss) {
			t.Errorf("%d passes: a loss of %v, want %v", options.Config.Accumulation, steps[1].Loss, trainingLoss)
		}
		norms = append(norms, steps[1].GradNorm)
	}
	if !near(norms[0], norms[1]) {
		t.Errorf("accumulation changes the gradient's norm: %v", norms)
	}
	if got := must(evaluateFolder(t, options.Init, EvalOptions{Data: chatData(t, chats[:8])})); got.Tokens != trainingTokens || !near(got.Loss, trainingLoss) {
		t.Errorf("Evaluate gives %+v, want %v over %d tokens", got, trainingLoss, trainingTokens)
	}
}

func TestFineTuneResumesWithoutItsOriginal(t *testing.T) {
	for _, architecture := range []model.Architecture{model.GPT2, model.Llama} {
		options := toyFineTune(t, architecture, "dropout=0.1", "context_length=80")
		if architecture == model.GPT2 {
			options.Data.Paths = []string{writeFile(t, "text.txt", sentences(100))}
		}
		want := unbroken(t, options)
		original := must(model.Open(options.Init, model.Options{}))
		originalContext := original.Config().ContextLength
		check(t, original.Close())

		ctx, cancel := context.WithCancel(t.Context())
		options.OnStart = func(Start) { cancel() }
		if _, err := Train(ctx, cpu(t, 1), options); !errors.Is(err, context.Canceled) {
			t.Fatal(err)
		}
		check(t, os.RemoveAll(options.Init))
		stopAt(t, 0, Resume, Options{Dir: options.Dir})
		// As when a run is killed between writing its model and its state.
		check(t, os.WriteFile(filepath.Join(options.Dir, weightsFile), want[weightsFile], 0o666))
		stopAt(t, 4, Resume, Options{Dir: options.Dir})
		result := must(Resume(t.Context(), cpu(t, 3), Options{Dir: options.Dir}))
		wantSameFiles(t, snapshot(options.Dir), want)

		tuned := must(model.Open(options.Dir, model.Options{}))
		if result.Best.Loss >= result.Initial.Loss || tuned.Config().ContextLength != originalContext {
			t.Errorf("%s: %+v, with a context of %d", architecture, result, tuned.Config().ContextLength)
		}
		check(t, tuned.Close())
	}
}

func TestFineTuneNeverReplacesItsOriginal(t *testing.T) {
	options := toyFineTune(t, model.Llama)
	options.Overwrite = true
	original, before := options.Init, snapshot(options.Init)
	refused := func(source, dir, want string) {
		t.Helper()
		options.Init, options.Dir = source, dir
		_, err := Train(t.Context(), cpu(t, 1), options)
		wantError(t, err, want)
		wantSameFiles(t, snapshot(original), before)
	}
	refused(original, original, "never replaces")
	refused(original, original+"/absent/..", "never replaces")
	snapshots := filepath.Join(t.TempDir(), "models--a--b", "snapshots")
	check(t, os.MkdirAll(snapshots, 0o777))
	refused(original, filepath.Join(snapshots, "new", "run"), "cache of downloaded models")

	links, cacheLink := t.TempDir(), filepath.Join(t.TempDir(), "link")
	if err := os.Symlink(snapshots, cacheLink); err != nil {
		t.Skipf("the rest needs links: %v", err)
	}
	refused(original, filepath.Join(cacheLink, "run"), "cache of downloaded models")
	for name := range before {
		check(t, os.Symlink(filepath.Join(original, name), filepath.Join(links, name)))
	}
	refused(links, original, "never replaces")
}

func TestFineTuneKeepsTheModelsShape(t *testing.T) {
	dir := toyOriginal(t, model.GPT2)
	want := must(LoadFineTuneConfig(dir, "finetune", "seed=7"))
	if got := must(LoadFineTuneConfig(dir, writeFile(t, "c.yaml", "seed: 7\nlayers: 2"))); got != want || got.ContextLength != 256 {
		t.Errorf("got %+v, want %+v with the model's context", got, want)
	}
	for _, setting := range []string{
		"architecture=llama", "vocabulary_size=300", "context_length=257", "width=64", "layers=3", "heads=2", "kv_heads=2",
		"mlp_width=8", "bias=false", "tied_embeddings=false",
	} {
		key, _, _ := strings.Cut(setting, "=")
		if _, err := LoadFineTuneConfig(dir, "", setting); !errors.Is(err, ErrBadOption) || !strings.Contains(err.Error(), key) {
			t.Errorf("%s: got %v", setting, err)
		}
	}
	options := toyRun(t)
	options.Init = dir
	_, err := Train(t.Context(), cpu(t, 1), options)
	wantError(t, err, "architecture gpt2, not llama")
}

func TestConversationsThatDoNotFit(t *testing.T) {
	dir, long := toyOriginal(t, model.Llama), strings.Repeat("x", 50)
	var warnings []string
	options := EvalOptions{
		Data:          chatData(t, [][]string{{"a", "b", long}, {"a"}, {long, "b"}, {"a", long}}),
		ContextLength: 30, OnWarning: func(message string) { warnings = append(warnings, message) },
	}
	// The first answer is whole, and the last starts at the 18th token.
	if got := must(evaluateFolder(t, dir, options)); got.Tokens != 2+14 || len(warnings) != 3 {
		t.Fatalf("got %+v and %q", got, warnings)
	}
	for i, want := range []string{"line 2) have no assistant", "line 3) have no answer within", "line 4) are longer"} {
		if !strings.HasPrefix(warnings[i], "1 of 4") || !strings.Contains(warnings[i], want) {
			t.Errorf("got %q, want %q", warnings[i], want)
		}
	}
	options.ContextLength = 5
	_, err := evaluateFolder(t, dir, options)
	wantError(t, err, "no conversation has an assistant's turn")
	check(t, os.Remove(filepath.Join(dir, "chat_template.jinja")))
	_, err = evaluateFolder(t, dir, options)
	wantError(t, err, "no chat template")
}

// editedTokenizer is a byte tokenizer with one change to its tokenizer.json.
func editedTokenizer(t *testing.T, edit func(file map[string]any)) *tokenizer.Tokenizer {
	dir, file := t.TempDir(), map[string]any{}
	check(t, must(tokenizer.Train(t.Context(), []string{"x"}, tokenizer.TrainOptions{VocabularySize: 257})).Save(dir))
	check(t, json.Unmarshal(must(os.ReadFile(filepath.Join(dir, tokenizerFile))), &file))
	edit(file)
	check(t, os.WriteFile(filepath.Join(dir, tokenizerFile), must(json.Marshal(file)), 0o666))
	return must(tokenizer.Open(dir))
}

func TestDocumentsStartWithTheTokenizersBOS(t *testing.T) {
	tok := editedTokenizer(t, func(file map[string]any) {
		file["post_processor"] = json.RawMessage(`{"type": "TemplateProcessing",
			"single": [{"SpecialToken": {"id": "<|endoftext|>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
			"special_tokens": {"<|endoftext|>": {"id": "<|endoftext|>", "ids": [256], "tokens": ["<|endoftext|>"]}}}`)
	})
	for separator, want := range map[int32][]int32{0: {256, 'a', 0, 256, 'b'}, 256: {256, 'a', 256, 'b'}} {
		got, predicted := encoded(t, tok, []int32{separator}, "a", "b")
		if !slices.Equal(got, want) || predicted != 2 {
			t.Errorf("got %+v, want %v", got, want)
		}
	}
}

func TestAMissingByteNamesItsFile(t *testing.T) {
	tok := editedTokenizer(t, func(file map[string]any) {
		vocabulary := file["model"].(map[string]any)["vocab"].(map[string]any)
		vocabulary["qq"] = vocabulary["Q"]
		delete(vocabulary, "Q")
	})
	clean, faulty := writeFile(t, "clean.txt", sentences(50)), writeFile(t, "faulty.jsonl", "\n"+`{"text": "Q"}`)
	for _, paths := range [][]string{{faulty, clean}, {clean, faulty}} {
		_, err := newDataset(t.Context(), tok, model.Config{}, must(Options{Data: Data{Paths: paths}}.read(t.Context(), false)), Options{Config: toyConfig()})
		wantError(t, err, "faulty.jsonl, line 2", "0x51")
	}
}

func TestTransformersScoresAFineTuneAsWeDo(t *testing.T) {
	python := testenv.Python(t)
	options := toyFineTune(t, model.Llama)
	result := must(Train(t.Context(), cpu(t, 1), options))
	command := exec.CommandContext(t.Context(), python, "../scripts/reference/finetune_reference.py", options.Dir, chatData(t, toyChats(20)[18:]).Paths[0])
	command.Stderr = t.Output()
	var want struct {
		Score
		Temperature float64 `json:"temperature"`
	}
	check(t, json.Unmarshal(must(command.Output()), &want))
	if result.Best.Tokens != want.Tokens || !near(result.Best.Loss, want.Loss) || want.Temperature != 0.25 {
		t.Errorf("we have %+v, and transformers %+v", result.Best, want)
	}
}

func TestResumeOutlivesATemplatesDate(t *testing.T) {
	options := toyFineTune(t, model.Llama)
	check(t, os.WriteFile(filepath.Join(options.Init, "chat_template.jinja"), []byte("{{ strftime_now('%Y') }}"+toyTemplate), 0o666))
	today := unbroken(t, options)
	options.saved.Date = "1999-12-31"
	want := unbroken(t, options)
	if bytes.Equal(today[weightsFile], want[weightsFile]) {
		t.Fatal("the date has no effect")
	}
	stopAt(t, 2, Train, options)
	must(Resume(t.Context(), cpu(t, 1), Options{Dir: options.Dir}))
	wantSameFiles(t, snapshot(options.Dir), want)
}

func TestAFineTunesMemoryCountsItsOwnHeads(t *testing.T) {
	for _, architecture := range []model.Architecture{model.Qwen3, model.Gemma3} {
		shape, dir := testmodel.Config(architecture, 264, 16), t.TempDir()
		shape.HeadDim = 4 * shape.Width / shape.Heads
		check(t, must(model.New(shape, 1)).Save(dir))
		options := Options{Init: dir, Config: must(LoadFineTuneConfig(dir, ""))}
		if got := plannedShape(options).Parameters(); got != shape.Parameters() {
			t.Errorf("%s: got %d parameters, want %d", architecture, got, shape.Parameters())
		}
	}
}
