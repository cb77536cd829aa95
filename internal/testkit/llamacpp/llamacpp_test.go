// Package llamacpp has only tests, which hold GGUF files against llama.cpp's own programs.
package llamacpp

import (
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/engine"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/internal/testkit/testenv"
	"github.com/minigpt-go/minigpt/internal/text/bpe"
	"github.com/minigpt-go/minigpt/kernels"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/tokenizer"
	"github.com/minigpt-go/minigpt/training"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func run(t *testing.T, program string, args ...string) (stdout, stderr string) {
	t.Helper()
	var out, log strings.Builder
	command := exec.CommandContext(t.Context(), program, args...)
	command.Stdout, command.Stderr = &out, &log
	if err := command.Run(); err != nil {
		t.Fatalf("%s: %v\n%s", program, err, log.String())
	}
	return out.String(), log.String()
}

func cpu(t *testing.T) *kernels.Device {
	device := must(kernels.Open(kernels.Options{Name: "cpu"}))
	t.Cleanup(func() { _ = device.Close() })
	return device
}

func greedy(t *testing.T, m *model.Model, tok *tokenizer.Tokenizer, prompt []int32) inference.Result {
	sampler := must(inference.NewSampler(m, tok, cpu(t)))
	defer sampler.Close()
	options := inference.ModelOptions(m)
	options.Temperature, options.MaxTokens = 0, 24
	return must(sampler.Generate(t.Context(), [][]int32{prompt}, options))[0]
}

// perplexity scores the second half of each chunk, as llama-perplexity does.
func perplexity(t *testing.T, m *model.Model, ids []int32, chunks, length int) float64 {
	scorer := must(engine.NewScorer(backend.Of(cpu(t)), graph.NetworkOf(m), engine.BatchShape{Sequences: 1, Length: length - 1}))
	defer scorer.Close()
	nats := 0.0
	for chunk := range slices.Chunk(ids[:chunks*length], length) {
		targets := append(slices.Repeat([]int32{-1}, length/2), chunk[length/2+1:]...)
		nats += must(scorer.Loss(engine.Batch{Tokens: chunk[:length-1], Targets: targets, LossScale: 1}))
	}
	return math.Exp(nats / float64(chunks*(length/2-1)))
}

func TestQuantisedFilesScoreAsInLlamaCPP(t *testing.T) {
	const chunks, length = 6, 128
	dir, folder := t.TempDir(), filepath.Join(testenv.Models(t), "smollm2")
	whole, textFile := filepath.Join(dir, "f16.gguf"), filepath.Join(dir, "text.txt")
	text := must(os.ReadFile(filepath.Join(testenv.Data(t), "tinyshakespeare.txt")))[:8*chunks*length]
	if err := os.WriteFile(textFile, text, 0o666); err != nil {
		t.Fatal(err)
	}
	quantize := testenv.LlamaProgram(t, "llama-quantize")
	run(t, testenv.Python(t), filepath.Join(testenv.LlamaCPP(t), "convert_hf_to_gguf.py"), folder, "--outtype", "f16", "--outfile", whole)
	for _, typ := range []string{"Q8_0", "Q4_0", "Q4_K_M"} {
		path := filepath.Join(dir, typ+".gguf")
		run(t, quantize, whole, path, typ)
		out, log := run(t, testenv.LlamaProgram(t, "llama-perplexity"), "-m", path, "-f", textFile, "-c", fmt.Sprint(length), "--chunks", fmt.Sprint(chunks), "--no-warmup")
		want := must(strconv.ParseFloat(regexp.MustCompile(`PPL = ([\d.]+)`).FindStringSubmatch(out + log)[1], 64))

		m, tok := must(model.Open(path, model.Options{})), must(tokenizer.Open(path))
		got := perplexity(t, m, must(tok.Encode(string(text))), chunks, length)
		if t.Logf("%s: perplexity %.3f, and %.3f in llama.cpp", typ, got, want); math.Abs(got/want-1) > 0.01 {
			t.Errorf("%s is over 1%% apart", typ)
		}
		prompt := must(must(inference.NewChatTemplate(tok)).Prompt([]inference.Message{{Role: "user", Content: "What is the capital of France?"}}))
		if reply := greedy(t, m, tok, prompt); !strings.Contains(reply.Text, "Paris") {
			t.Errorf("%s answers %q", typ, reply.Text)
		}
		_ = m.Close()
	}
}

func TestARunsExportWritesTheSameTextInLlamaCPP(t *testing.T) {
	const prompt = "func (b *Buffer) Len() int {  // it's 12345 café\n\treturn"
	tokenize, complete := testenv.LlamaProgram(t, "llama-tokenize"), testenv.LlamaProgram(t, "llama-simple")
	for _, architecture := range []string{"llama", "gpt2", "qwen3", "gemma3"} {
		dir := t.TempDir()
		config := must(training.LoadConfig("", "architecture="+architecture, "width=32", "heads=1", "layers=6", "context_length=128", "batch_size=2", "steps=150", "eval_every=0"))
		must(training.Train(t.Context(), cpu(t), training.Options{Config: config, Dir: dir}))
		m, tok := must(model.Open(dir, model.Options{})), must(tokenizer.Open(dir))
		path := filepath.Join(dir, "a.gguf")
		file := must(os.Create(path))
		if err := errors.Join(m.WriteGGUF(t.Context(), file, "f32", must((*bpe.Tokenizer)(tok).GGUF(tok.Size()))), file.Close()); err != nil {
			t.Fatal(err)
		}
		ids := must(tok.EncodePrompt(prompt))
		if got, _ := run(t, tokenize, "-m", path, "-p", prompt, "--ids"); strings.ReplaceAll(strings.TrimSpace(got), ",", "") != fmt.Sprint(ids) {
			t.Errorf("%s: llama.cpp has the ids %s, and we %v", architecture, got, ids)
		}
		got, _ := run(t, complete, "-m", path, "-n", "24", prompt) // which is greedy
		if want := greedy(t, m, tok, ids).Text; want == "" || !strings.HasPrefix(got, prompt+want) {
			t.Errorf("%s: llama.cpp writes %q, and we %q", architecture, got, want)
		}
		_ = m.Close()
	}
}
