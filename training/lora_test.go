package training

import (
	"encoding/json"
	"errors"
	"maps"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/minigpt-go/minigpt/internal/format/peft"
	"github.com/minigpt-go/minigpt/internal/testkit/testenv"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/tokenizer"
)

func toyLoRA(t *testing.T, base string, settings ...string) Options {
	config := must(LoadLoRAConfig(base, "", append([]string{"steps=6", "eval_every=3", "learning_rate=0.01", "lora_rank=4"}, settings...)...))
	return Options{Config: config, Init: base, Data: chatData(t, toyChats(20)), Dir: filepath.Join(t.TempDir(), "run")}
}

func TestLoRAStartsAsTheOriginalAndResumesToTheSameBytes(t *testing.T) {
	for _, architecture := range []model.Architecture{model.GPT2, model.Llama, model.Qwen3, model.Gemma3, model.GPTNeoX} {
		base := toyOriginal(t, architecture)
		if architecture == model.Llama || architecture == model.GPTNeoX { // these gain ChatML
			check(t, os.Remove(filepath.Join(base, "chat_template.jinja")))
		}
		options, before := toyLoRA(t, base, "dropout=0.1", "context_length=160"), snapshot(base)
		options.ValidationPaths = options.Data.Paths
		want := unbroken(t, options)
		if want[peft.WeightsFile] == nil || want[weightsFile] != nil || want["config.json"] != nil {
			t.Errorf("%s: the folder holds %v", architecture, slices.Sorted(maps.Keys(want)))
		}
		stopAt(t, 0, Train, options)
		stopAt(t, 4, Resume, Options{Dir: options.Dir})
		result := must(Resume(t.Context(), cpu(t, 3), Options{Dir: options.Dir}))
		wantSameFiles(t, snapshot(options.Dir), want)
		wantSameFiles(t, snapshot(base), before)

		full := elsewhere(t, options)
		full.Config.LoRARank = 0
		original := must(Train(t.Context(), cpu(t, 1), full)).Initial
		reopened := must(evaluateFolder(t, options.Dir, EvalOptions{Data: options.Data}))
		if math.Abs(result.Initial.Loss-original.Loss) > 1e-5 || math.Abs(reopened.Loss-result.Best.Loss) > 1e-5 || result.Best.Loss > original.Loss-0.01 {
			t.Errorf("%s: %+v, where the original scores %v and the folder %v", architecture, result, original.Loss, reopened.Loss)
		}
	}
}

func TestAnAdapterThatGainsChatMLStopsAndOpensInPEFT(t *testing.T) {
	for _, tied := range []string{"true", "false"} {
		base := toyRun(t, "tied_embeddings="+tied, "context_length=100", "steps=2")
		must(Train(t.Context(), cpu(t, 1), base))
		options := toyLoRA(t, base.Dir)
		must(Train(t.Context(), cpu(t, 1), options))
		m := must(model.Open(options.Dir, model.Options{}))
		end := must(must(tokenizer.Open(options.Dir)).Encode(chatMLTokens[1]))
		if a, _ := m.Adapter(); len(a.Tokens) != 2 || !slices.Contains(m.Config().EOS, end[0]) || len(m.Warnings()) > 0 {
			t.Errorf("the adapter is %v, with the EOS ids %v and the warnings %q", a, m.Config().EOS, m.Warnings())
		}
		check(t, m.Close())

		got := must(evaluateFolder(t, options.Dir, EvalOptions{Data: options.Data}))
		command := exec.CommandContext(t.Context(), testenv.Python(t), "../scripts/reference/finetune_reference.py", options.Dir, options.Data.Paths[0])
		command.Stderr = t.Output()
		var want struct{ Loss float64 }
		check(t, json.Unmarshal(must(command.Output()), &want))
		if math.Abs(got.Loss-want.Loss) > 1e-4 {
			t.Errorf("the loss is %v here, and %v in PEFT", got.Loss, want.Loss)
		}
	}
}

func TestARunCanStartFromAnAdapter(t *testing.T) {
	first := toyLoRA(t, toyOriginal(t, model.Llama), "lora_alpha=6")
	reached := must(Train(t.Context(), cpu(t, 1), first)).Best
	for _, load := range []func(string, string, ...string) (Config, error){LoadLoRAConfig, LoadFineTuneConfig} {
		next := elsewhere(t, first)
		next.Init, next.Config = first.Dir, must(load(first.Dir, "", "steps=1"))
		if got := must(Train(t.Context(), cpu(t, 1), next)).Initial; math.Abs(got.Loss-reached.Loss) > 1e-5 || peft.Is(next.Dir) != next.Config.adapts() {
			t.Errorf("with the rank %d it starts at %v, not %v", next.Config.LoRARank, got.Loss, reached.Loss)
		}
		next.Dir, next.Overwrite = first.Init, true
		_, err := Train(t.Context(), cpu(t, 1), next)
		wantError(t, err, "never replaces")
	}
	next := toyLoRA(t, first.Dir, "lora_rank=5")
	_, err := Train(t.Context(), cpu(t, 1), next)
	wantError(t, err, "rank 4 and alpha 6")
}

func TestAChangedOrMissingBaseIsNoticed(t *testing.T) {
	base := toyRun(t, "context_length=100", "steps=2")
	must(Train(t.Context(), cpu(t, 1), base))
	options := toyLoRA(t, base.Dir)
	stopAt(t, 2, Train, options)

	must(Resume(t.Context(), cpu(t, 1), Options{Dir: base.Dir, Steps: 12}))
	_, err := Resume(t.Context(), cpu(t, 1), Options{Dir: options.Dir})
	wantError(t, err, "base model", "has changed")
	m := must(model.Open(options.Dir, model.Options{}))
	if warnings := strings.Join(m.Warnings(), ""); !strings.Contains(warnings, "trained on other weights") {
		t.Errorf("the warnings are %q", warnings)
	}
	check(t, errors.Join(m.Close(), os.RemoveAll(base.Dir)))
	_, err = Resume(t.Context(), cpu(t, 1), Options{Dir: options.Dir})
	wantError(t, err, "needs its base model", base.Dir)
}
