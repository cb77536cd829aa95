package training

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestPresets(t *testing.T) {
	if got := strings.Join(Presets(), " "); got != "base chat finetune gpt2-124m lora nanogpt-cpu nanogpt-gpu quick small tiny" {
		t.Errorf("the presets are %s", got)
	}
	for _, name := range Presets() {
		if _, err := LoadConfig(name); (err != nil) != (isShapeless(name)) {
			t.Errorf("%s: %v", name, err)
		}
	}
	// GPT-2's 124,439,808, with 47 more rows of embeddings.
	if got := must(LoadConfig("gpt2-124m")).modelConfig().Parameters(); got != 124_439_808+47*768 {
		t.Errorf("gpt2-124m has %d parameters", got)
	}
	if must(LoadConfig("")) != must(LoadConfig("quick")) {
		t.Error("quick is not the default")
	}
}

func TestFileOverridesPresetAndSettingsOverrideBoth(t *testing.T) {
	want := must(LoadConfig("small"))
	want.Layers, want.Seed = 2, math.MaxUint64
	path := writeFile(t, "c.yaml", "layers: 2\nseed: 5\npreset: small\n")
	if got, err := LoadConfig(path, "seed=6", "seed = 18446744073709551615"); err != nil || got != want {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestMessyConfigFiles(t *testing.T) {
	const plain = "learning_rate: 0.001\nsteps: 9000\ntied_embeddings: false\n"
	want := must(LoadConfig("tiny"))
	want.LearningRate, want.Steps, want.TiedEmbeddings = 0.001, 9000, false
	for name, content := range map[string]string{
		"plain":     plain,
		"BOM, CRLF": "\ufeff" + strings.ReplaceAll(plain, "\n", "\r\n"),
		"UTF-16":    asciiToUTF16(plain),
		"spellings": "preset: Tiny\nlearning_rate: 1e-3\nsteps: 9_000\ntied_embeddings: No",
		"quoted":    "---\n# mine\n'learning_rate': \"1E-3\" # low\n\nsteps: 9e3\ntied_embeddings: FALSE\n---\n",
		"pasted":    strings.ReplaceAll(plain, " ", "\u00a0"),
		"JSON":      `{"learning_rate": 0.001, "steps": 9000.0, "tied_embeddings": false}`,
	} {
		if got, err := LoadConfig(writeFile(t, "c.yaml", content)); err != nil || got != want {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
	for _, content := range []string{"", "\ufeff\r\n", "# nothing\n", "---\n"} {
		if got, err := LoadConfig(writeFile(t, "c.yaml", content)); err != nil || got != must(LoadConfig("tiny")) {
			t.Errorf("%q: got %+v, %v", content, got, err)
		}
	}
}

func TestBadConfigFiles(t *testing.T) {
	for content, want := range map[string]string{
		"steps: 9\nlayer: 2":       `line 2: unknown config key "layer"; did you mean layers?`,
		"Learning-Rate: 1":         "did you mean learning_rate?",
		"n_embd: 64":               "did you mean width?",
		"steps: 9\nsteps: 8":       `line 2: "steps" was already set on line 1`,
		"model:\n  layers: 2":      "keys are flat",
		"- steps":                  `"key: value" lines`,
		"steps=9":                  `"key: value" lines`,
		"steps: 9\n---\nlayers: 2": "one YAML document",
		"steps: 9\n\tlayers: 2":    `write one "key: value" a line`,
		"steps:":                   "steps must be a whole number",
		"learning_rate: 0,001":     "learning_rate must be a number",
		"preset: huge":             `"huge" is not a preset`,
		"# caf\xe9":                "save it as UTF-8",
		strings.Repeat("#", 2<<20): "at most a megabyte",
	} {
		_, err := LoadConfig(writeFile(t, "c.yaml", content))
		wantError(t, err, "c.yaml: ", want)
	}
	_, err := LoadConfig("smal")
	wantError(t, err, "neither a file nor a preset", "small")
}

func TestEveryValueIsChecked(t *testing.T) {
	bad := []string{
		"vocabulary_size=256", "steps=0", "steps=1.5", "steps=1e30", "batch_size=0", "batch_size=1e9", "accumulation=5",
		"accumulation=0", "dropout=1", "learning_rate=0", "learning_rate=1e39", "beta2=0.999999999", "decay_to=2",
		"warmup_steps=2001", "heads=3", "kv_heads=3", "width=0", "context_length=0", "layers",
		"muon_rate_factor=0", "muon_momentum=0", "muon_momentum=1", "adam_epsilon=1e-60", "decay_share=0", "decay_share=1.1",
	}
	for _, key := range configKeys() {
		bad = append(bad, key+"=-1", key+"=nan", key+"=inf", key+"=", key+"=x")
	}
	for _, setting := range bad {
		key, _, _ := strings.Cut(setting, "=")
		if _, err := LoadConfig("small", setting); !errors.Is(err, ErrBadOption) || !strings.Contains(err.Error(), key) {
			t.Errorf("%s: got %v", setting, err)
		}
	}
}

func TestFewerStepsShortenTheWarmUp(t *testing.T) {
	for settings, want := range map[string]int{
		"steps=5000": 100, "steps=1500": 100, "steps=200": 20, "steps=1": 0, "steps=200 warmup_steps=150": 150,
	} {
		if got := must(LoadConfig("small", strings.Fields(settings)...)).WarmupSteps; got != want {
			t.Errorf("%s: a warm-up of %d, want %d", settings, got, want)
		}
	}
}

func TestSchedule(t *testing.T) {
	c := Config{LearningRate: 2, DecayTo: 0.1, WarmupSteps: 100, Steps: 400}
	for step, want := range map[int]float64{1: 0.02, 50: 1, 100: 2, 200: 1.55, 250: 1.1, 400: 0.2} {
		if got := c.learningRateAt(step); math.Abs(got-want) > 1e-12 {
			t.Errorf("step %d: %v, want %v", step, got, want)
		}
	}
}

func TestEveryKeyIsDocumented(t *testing.T) {
	page := string(must(os.ReadFile(filepath.Join("..", "docs", "configuration.md"))))
	for _, word := range append(configKeys(), Presets()...) {
		if !strings.Contains(page, "`"+word+"`") {
			t.Errorf("docs/configuration.md lacks %s", word)
		}
	}
}
