// Package published holds only tests, which compare GPT-2, DistilGPT-2, SmolLM2 and Pythia
// with transformers from the text inwards. Run them with -v for the differences.
package published

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/format/safetensors"
	"github.com/minigpt-go/minigpt/internal/testkit/testenv"
	"github.com/minigpt-go/minigpt/kernels"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/tokenizer"
	"github.com/minigpt-go/minigpt/training"
)

const (
	newTokens           = 64
	window              = 1024 // all of GPT-2's positions
	logProbTolerance    = 2e-3
	perplexityTolerance = 1e-4 // relative
)

var shortPrompts = []string{
	"The",
	"The capital of France is",
	"def fibonacci(n):\n    if n < 2:\n\t\treturn",
	"It was late when the ferry reached the island, and nobody had told the keeper's daughter that",
	"Q: What is 1,234 + 5,678?\nA:",
	"Übermorgen fährt der Zug nach Zürich; après ça,",
	"東京は日本の首都です。Москва —",
	`{"name": "llama 🦙", "legs": 4, "tags": [`,
	"<|im_start|>user\nName three rivers.<|im_end|>\n<|im_start|>assistant\n",
}

// diary is text of any length, about 16 tokens a day.
func diary(days int) string {
	weather := []string{"rain", "a dry wind", "fog until noon", "hail", "clear skies"}
	var text strings.Builder
	for day := 1; day <= days; day++ {
		fmt.Fprintf(&text, "Day %d brought %s, and we walked %d miles before making camp.\n", day, weather[day*day%11%5], day*7%23+2)
	}
	return text.String()
}

// reference is what scripts/reference/published_reference.py reports for one model.
type reference struct {
	Continuations []testenv.Continuation `json:"continuations"`
	Loss          float64                `json:"loss"`
	Tokens        int                    `json:"tokens"`
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func runTransformers(t *testing.T, request map[string]any) (references []reference) {
	t.Helper()
	command := exec.CommandContext(t.Context(), testenv.Python(t), "../../../scripts/reference/published_reference.py")
	// PyTorch's threads would otherwise spin while other packages' tests need the cores.
	command.Env = append(os.Environ(), "OMP_WAIT_POLICY=PASSIVE")
	var messages bytes.Buffer
	command.Stdin, command.Stderr = bytes.NewReader(must(json.Marshal(request))), &messages
	output, err := command.Output()
	if err == nil {
		err = json.Unmarshal(output, &references)
	}
	if err != nil {
		t.Fatalf("%v\n%s", err, &messages)
	}
	return references
}

func TestModelsMatchTransformers(t *testing.T) {
	root, output := testenv.Models(t), t.TempDir()
	var folders []string
	for _, name := range []string{"gpt2", "distilgpt2", "smollm2", "pythia"} {
		folders = append(folders, filepath.Join(root, name))
	}
	// The long prompt has a batch of its own, to spare transformers the padding.
	batches, text := [][]string{shortPrompts, {diary(17)}}, diary(70)
	references := runTransformers(t, map[string]any{
		"folders": folders, "batches": batches, "max_tokens": newTokens, "text": text, "window": window, "output": output,
	})
	device := must(kernels.Open(kernels.Options{}))
	defer device.Close()
	for n, folder := range folders {
		t.Run(filepath.Base(folder), func(t *testing.T) {
			m, tok := must(model.Open(folder, model.Options{})), must(tokenizer.Open(folder))
			defer m.Close()
			logProbs := must(safetensors.Open(filepath.Join(output, fmt.Sprint(n, ".safetensors"))))
			defer logProbs.Close()
			compareGreedy(t, m, tok, device, slices.Concat(batches...), references[n], logProbs)
			comparePerplexity(t, m, tok, device, text, references[n])
		})
	}
}

// compareGreedy checks the ids, and the log probability of every token of the vocabulary at every step.
func compareGreedy(t *testing.T, m *model.Model, tok *tokenizer.Tokenizer, device *kernels.Device,
	prompts []string, want reference, logProbs *safetensors.File,
) {
	t.Helper()
	var worst, worstChosen float64
	steps := make([]int, len(prompts))
	options := inference.DefaultOptions()
	options.MaxTokens, options.Temperature, options.IgnoreEOS = newTokens, 0, true
	options.Adjust = func(step inference.Step) error {
		logits := step.Logits.Float32s()
		wanted := dtype.View[float32](must(logProbs.Tensor(strconv.Itoa(step.Index))).Data)
		all, chosen := logProbErrors(logits[:tok.Size()], wanted[steps[step.Index]*len(logits):][:tok.Size()])
		worst, worstChosen = max(worst, all), max(worstChosen, chosen)
		steps[step.Index]++
		return nil
	}
	for i, got := range must(inference.Generate(t.Context(), m, tok, device, prompts, options)) {
		wanted := want.Continuations[i]
		if steps[i] != newTokens || !slices.Equal(got.PromptTokenIDs, wanted.PromptIDs) || !slices.Equal(got.TokenIDs, wanted.IDs) {
			t.Errorf("%.40q: got %v then %v in %d steps, want %v then %v",
				prompts[i], got.PromptTokenIDs, got.TokenIDs, steps[i], wanted.PromptIDs, wanted.IDs)
		}
	}
	t.Logf("log probabilities differ by up to %.2g, the chosen tokens' by %.2g", worst, worstChosen)
	if !(worst <= logProbTolerance) {
		t.Errorf("log probabilities must be within %g", logProbTolerance)
	}
}

func logSumExp(logits []float32) float64 {
	top, sum := float64(slices.Max(logits)), 0.0
	for _, logit := range logits {
		sum += math.Exp(float64(logit) - top)
	}
	return top + math.Log(sum)
}

// logProbErrors are those of all tokens and of the likeliest.
// It normalises want again, since Pythia has ids without a token, which the Sampler masks.
func logProbErrors(logits, want []float32) (worst, likeliest float64) {
	shift := logSumExp(logits) - logSumExp(want)
	for id, logit := range logits {
		worst = max(worst, math.Abs(float64(logit)-shift-float64(want[id])))
	}
	return worst, math.Abs(float64(slices.Max(logits)) - shift - float64(slices.Max(want)))
}

func comparePerplexity(t *testing.T, m *model.Model, tok *tokenizer.Tokenizer, device *kernels.Device, text string, want reference) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "text.txt")
	if err := os.WriteFile(path, []byte(text), 0o666); err != nil {
		t.Fatal(err)
	}
	got := must(training.Evaluate(t.Context(), m, tok, device,
		training.EvalOptions{Data: training.Data{Paths: []string{path}}, ContextLength: window}))
	difference := math.Abs(math.Expm1(got.Loss - want.Loss))
	t.Logf("the perplexity of %d tokens is %.6f against %.6f, a relative %.2g apart", got.Tokens, math.Exp(got.Loss), math.Exp(want.Loss), difference)
	if got.Tokens != want.Tokens || got.Tokens <= window || !(difference <= perplexityTolerance) {
		t.Errorf("want %d tokens, more than a window, and a perplexity within %g", want.Tokens, perplexityTolerance)
	}
}
