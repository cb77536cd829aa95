package inference

import (
	"bytes"
	"encoding/json"
	"math"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/internal/testkit/testenv"
	"github.com/minigpt-go/minigpt/internal/testkit/testmodel"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/tokenizer"
)

type referenceTreeLeaf struct {
	TokenIDs     []int32      `json:"token_ids"`
	LogProb      float64      `json:"logprob"`
	BranchPoints int          `json:"branch_points"`
	FinishReason FinishReason `json:"finish_reason"`
}

func TestTreeHasTheLeavesThatTransformersFinds(t *testing.T) {
	python, gpt2Folder := testenv.Python(t), filepath.Join(testenv.Models(t), "gpt2")
	gpt2, tok := must(model.Open(gpt2Folder, model.Options{})), must(tokenizer.Open(gpt2Folder))
	t.Cleanup(func() { _ = gpt2.Close() })
	toy, toyFolder := seededModel(16), t.TempDir()
	if err := toy.Save(toyFolder); err != nil {
		t.Fatal(err)
	}
	// With a token for every id, as transformers assumes.
	var pieces []string
	for id := testmodel.FirstPiece; id < testVocabulary; id++ {
		pieces = append(pieces, string(rune(id)))
	}
	toySampler := newSampler(t, toy, newTokenizer(t, pieces...))
	cases := []struct {
		sampler *Sampler
		folder  string
		prompt  []int32
		options TreeOptions
	}{
		{toySampler, toyFolder, randomPrompt(4), TreeOptions{0.1, 0.6, 6, 5000}},
		{toySampler, toyFolder, randomPrompt(13), TreeOptions{0.04, 1, 6, 5000}},
		{newSampler(t, gpt2, tok), gpt2Folder, must(tok.Encode("The capital of France is")), TreeOptions{0.1, 0.7, 4, 5000}},
	}
	var requests []map[string]any
	for _, c := range cases {
		requests = append(requests, map[string]any{
			"folder": c.folder, "prompt_ids": c.prompt,
			"threshold": c.options.Threshold, "temperature": c.options.Temperature, "max_tokens": c.options.MaxTokens,
		})
	}
	var messages bytes.Buffer
	command := exec.CommandContext(t.Context(), python, "../scripts/reference/tree_reference.py")
	command.Stdin, command.Stderr = bytes.NewReader(must(json.Marshal(requests))), &messages
	output, err := command.Output()
	var wants [][]referenceTreeLeaf
	if err == nil {
		err = json.Unmarshal(output, &wants)
	}
	if err != nil {
		t.Fatalf("%v\n%s", err, &messages)
	}
	for i, c := range cases {
		got := growTree(t, c.sampler, c.prompt, c.options).Leaves()
		if len(got) < 4 || !slices.EqualFunc(got, wants[i], func(a TreeLeaf, b referenceTreeLeaf) bool {
			return slices.Equal(a.TokenIDs, b.TokenIDs) && math.Abs(a.LogProb-b.LogProb) < 2e-3 &&
				a.BranchPoints == b.BranchPoints && a.FinishReason == b.FinishReason
		}) {
			t.Errorf("case %d: got %v, want %v", i, got, wants[i])
		}
	}
}
