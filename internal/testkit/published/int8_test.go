package published

import (
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/minigpt-go/minigpt/internal/testkit/testenv"
	"github.com/minigpt-go/minigpt/kernels"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/tokenizer"
	"github.com/minigpt-go/minigpt/training"
)

func TestInt8ChangesPerplexityByLessThanOnePercent(t *testing.T) {
	root, path := testenv.Models(t), filepath.Join(t.TempDir(), "text.txt")
	if err := os.WriteFile(path, []byte(diary(70)), 0o666); err != nil {
		t.Fatal(err)
	}
	device := must(kernels.Open(kernels.Options{}))
	defer device.Close()
	for _, name := range []string{"gpt2", "smollm2"} {
		folder := filepath.Join(root, name)
		perplexity := func(weights string) float64 {
			m := must(model.Open(folder, model.Options{Weights: weights}))
			defer m.Close()
			options := training.EvalOptions{Data: training.Data{Paths: []string{path}}, ContextLength: 256}
			return math.Exp(must(training.Evaluate(t.Context(), m, must(tokenizer.Open(folder)), device, options)).Loss)
		}
		got, want := perplexity("int8"), perplexity("auto")
		t.Logf("%s: %.4f with int8 and %.4f as stored", name, got, want)
		if !(math.Abs(got/want-1) < 0.01) {
			t.Errorf("%s: the perplexities must be within 1%%", name)
		}
	}
}
