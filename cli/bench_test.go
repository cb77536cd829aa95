package cli

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"math"
	"regexp"
	"strings"
	"testing"

	"github.com/minigpt-go/minigpt/cli/internal/bench"
	"github.com/minigpt-go/minigpt/kernels"
)

// runSmallBench runs every part of the table at a small size, against known ceilings.
func runSmallBench(ctx context.Context, t *testing.T, asJSON bool) (string, error) {
	t.Helper()
	device, err := kernels.Open(kernels.Options{Name: "cpu", Threads: 1})
	if err != nil {
		t.Fatal(err)
	}
	defer device.Close()
	plan := bench.Plan{
		Bandwidth: 2e9, Arithmetic: 5e12,
		Presets: []bench.Preset{{Name: "nanogpt-cpu", Batch: 1}}, TrainSteps: 1,
		ModelName: "small",
		ModelConfig: `{"model_type": "llama", "vocab_size": 100, "max_position_embeddings": 64, "hidden_size": 32,
			"intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2, "tie_word_embeddings": true}`,
		PromptTokens: 20, NewTokens: 4, SampleVocabulary: 200, TextBytes: 2e4,
	}
	var out strings.Builder
	err = runBench(ctx, &streams{out: &out, err: io.Discard}, device, plan, asJSON)
	return out.String(), err
}

func TestBenchShares(t *testing.T) {
	out, err := runSmallBench(t.Context(), t, true)
	var report benchReport
	if err := errors.Join(err, json.Unmarshal([]byte(out), &report)); err != nil {
		t.Fatal(err)
	}
	rows := map[string]bench.Row{}
	for _, row := range report.Rows {
		rows[row.Name] = row
	}
	// Counted by hand: the weights outside the embeddings, and a sequence's cache at 18 tokens.
	const body, cacheBytes = 4*32*32 + 3*32*64 + 3*32, 18 * 2 * 32 * 4
	const weightBytes = 2 * (body + 100*32)
	const trained = 4*(12*128*128+2*128) + 128 + (257+64)*128
	for name, want := range map[string]float64{
		"train-nanogpt-cpu":   6 * (trained + 4*64*128) * 64 * 1000 / rows["train-nanogpt-cpu"].Value / 5e12,
		"prefill-bf16":        2 * (body + 20*32) * rows["prefill-bf16"].Value / 5e12,
		"decode-bf16-batch-1": (weightBytes + cacheBytes) * rows["decode-bf16-batch-1"].Value / 2e9,
		"decode-bf16-batch-8": (weightBytes + 8*cacheBytes) * rows["decode-bf16-batch-8"].Value / 8 / 2e9,
		"prefill-int8":        0,
		"sample":              800 * 1e6 / max(rows["sample"].Value, 1e-3) / 2e9,
	} {
		if got, ok := rows[name]; !ok || math.Abs(got.Share-want) > 1e-5*want {
			t.Errorf("%s is %+v, want the share %v", name, got, want)
		}
	}
}

func TestBenchTable(t *testing.T) {
	out, err := runSmallBench(t.Context(), t, false)
	want := `\ABandwidth.* 2\.0 GB/s\nArithmetic.* 5,000 GFLOP/s\nTrain .* ms/step +\d+% of arithmetic\n` +
		`(Prefill .* tokens/s.*\n(Decode .* tokens/s +\d+% of bandwidth\n){2}){2}Sample .* µs/call .*\nTokenize .* MB/s\n\z`
	if err != nil || !regexp.MustCompile(want).MatchString(out) {
		t.Errorf("got the error %v and the table\n%s", err, out)
	}
}

func TestBenchStopsWhenInterrupted(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if out, err := runSmallBench(ctx, t, false); !errors.Is(err, context.Canceled) || out != "" {
		t.Errorf("got %q and the error %v", out, err)
	}
}
