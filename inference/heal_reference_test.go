package inference

import (
	"bytes"
	"encoding/json"
	"errors"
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

type healCase struct {
	Stable   []int32 `json:"stable"`
	Unstable string  `json:"unstable"`
	Beams    int     `json:"beams"`
}

type healRequest struct {
	Folder string     `json:"folder"`
	Cases  []healCase `json:"cases"`
}

type healAnswer struct {
	TokenIDs []int32 `json:"token_ids"`
	LogProb  float64 `json:"logprob"`
}

func healWithTransformers(t *testing.T, requests []healRequest) (answers [][]healAnswer) {
	command := exec.CommandContext(t.Context(), testenv.Python(t), "../scripts/reference/heal_reference.py")
	var messages bytes.Buffer
	command.Stdin, command.Stderr = bytes.NewReader(must(json.Marshal(requests))), &messages
	output, err := command.Output()
	if err == nil {
		err = json.Unmarshal(output, &answers)
	}
	if err != nil {
		t.Fatalf("%v\n%s", err, &messages)
	}
	return answers
}

func openHealer(t *testing.T, folder string) *Sampler {
	m := must(model.Open(folder, model.Options{}))
	t.Cleanup(func() { _ = m.Close() })
	return newSampler(t, m, must(tokenizer.Open(folder)))
}

func TestHealEqualsTheNaiveRuleInTransformers(t *testing.T) {
	toy := healRequest{Folder: t.TempDir()}
	folder := filepath.Join(testenv.Models(t), "gpt2")
	tok := must(tokenizer.Open(folder))
	ids := func(text string) []int32 { return must(tok.Encode(text)) }
	gpt2 := healRequest{folder, []healCase{
		{ids("Deep"), " Recurre", 8}, {ids("Deep"), " Recurre", 1}, {ids("Once upon a"), " ", 8},
		{nil, "Hel", 8}, {ids("A"), " 🦙", 8}, {ids("so we"), "'l", 3},
	}}
	if err := errors.Join(seededModel(64).Save(toy.Folder), testmodel.WriteTokenizer(toy.Folder, healPieces...)); err != nil {
		t.Fatal(err)
	}
	for _, unstable := range []string{"a", "abab", "baabbaabab", "aaaaaaab", "abé"} {
		for _, beams := range []int{1, 2, 8} {
			toy.Cases = append(toy.Cases, healCase{randomPrompt(5), unstable, beams}, healCase{nil, unstable, beams})
		}
	}
	requests := []healRequest{toy, gpt2}
	answers := healWithTransformers(t, requests)
	for r, request := range requests {
		s := openHealer(t, request.Folder)
		for i, c := range request.Cases {
			got, want := healWith(t, s, c.Stable, c.Unstable, c.Beams), answers[r][i]
			if !slices.Equal(got.TokenIDs, want.TokenIDs) || math.Abs(got.LogProb-want.LogProb) > 2e-3 {
				t.Errorf("%s, %+v: got %+v, want %+v", filepath.Base(request.Folder), c, got, want)
			}
		}
	}
}

func TestPublishedModelsHealDeepRecurre(t *testing.T) {
	for _, name := range []string{"gpt2", "distilgpt2", "smollm2"} {
		s := openHealer(t, filepath.Join(testenv.Models(t), name))
		stable, unstable, err := s.vocabulary.tokenizer.SplitPrompt("Deep Recurre")
		if err != nil {
			t.Fatal(err)
		}
		if got := healWith(t, s, stable, unstable, 8); got.Text != " Recurrent" {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
