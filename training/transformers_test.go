package training

import (
	"math"
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/testkit/testenv"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/tokenizer"
)

func TestTransformersContinuesARunsFolderAsWeDo(t *testing.T) {
	testenv.Python(t)
	request := testenv.GreedyRequest{
		Prompts:   []string{"the cat", "a dog likes me.<|endoftext|>a", "  it's 12 cafe\u0301 🦙\n\nthe"},
		MaxTokens: 16, RepetitionPenalty: 1.3,
	}
	architectures := []string{"gpt2", "llama", "qwen3", "gemma3", "gpt_neox"}
	for _, architecture := range architectures {
		run := toyRun(t, "architecture="+architecture, "context_length=48", "steps=60", "eval_every=30")
		must(Train(t.Context(), cpu(t, 1), run))
		request.Folders = append(request.Folders, run.Dir)
	}
	options := inference.DefaultOptions()
	options.MaxTokens, options.Temperature, options.LogProbs = request.MaxTokens, 0, true
	options.RepetitionPenalty = request.RepetitionPenalty
	for n, wants := range testenv.Greedy(t, request) {
		m, tok := must(model.Open(request.Folders[n], model.Options{})), must(tokenizer.Open(request.Folders[n]))
		for i, got := range must(inference.Generate(t.Context(), m, tok, cpu(t, 1), request.Prompts, options)) {
			want, logProb := wants[i], 0.0
			for _, term := range got.LogProbs {
				logProb += term
			}
			if want.Text == "" || got.Text != want.Text || math.Abs(logProb-want.LogProb) > 1e-3 ||
				!slices.Equal(got.PromptTokenIDs, want.PromptIDs) || !slices.Equal(got.TokenIDs, want.IDs) {
				t.Errorf("%s, %q: got %+v, want %+v", architectures[n], request.Prompts[i], got, want)
			}
		}
		check(t, m.Close())
	}
}
