package testenv

import (
	"bytes"
	"encoding/json"
	"os/exec"
	"testing"
)

// GreedyRequest asks for every prompt to be continued by the model in every folder.
type GreedyRequest struct {
	Folders           []string `json:"folders"`
	Prompts           []string `json:"prompts"`
	MaxTokens         int      `json:"max_tokens"`
	RepetitionPenalty float64  `json:"repetition_penalty"`
}

// Continuation is what transformers made of a prompt, without a final EOS.
type Continuation struct {
	PromptIDs []int32 `json:"prompt_ids"`
	IDs       []int32 `json:"ids"`
	Text      string  `json:"text"`
	LogProb   float64 `json:"log_prob"`
}

// Greedy returns transformers' continuations, by folder and then by prompt. It
// serves the tests of packages at the top of the repository.
func Greedy(t testing.TB, request GreedyRequest) [][]Continuation {
	t.Helper()
	command := exec.CommandContext(t.Context(), Python(t), "../scripts/reference/generate_reference.py")
	input, err := json.Marshal(request)
	if err != nil {
		t.Fatal(err)
	}
	var messages bytes.Buffer
	command.Stdin, command.Stderr = bytes.NewReader(input), &messages
	output, err := command.Output()
	var results [][]Continuation
	if err == nil {
		err = json.Unmarshal(output, &results)
	}
	if err != nil {
		t.Fatalf("%v\n%s", err, &messages)
	}
	return results
}
