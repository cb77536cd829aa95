package training

import (
	"testing"

	"github.com/minigpt-go/minigpt/model"
)

func TestCallsCountAndResultsDoNot(t *testing.T) {
	const record = `{"tools": [{"name": "f"}], "messages": [{"role": "user", "content": "q"},
		{"role": "assistant", "reasoning_content": "r", "tool_calls": [{"function": {"name": "f", "arguments": "{\"z\":1}"}}]},
		{"role": "tool", "content": "a long result"}, {"role": "assistant", "content": "a"}]}`
	const call = "<think>\nr\n</think>\n\n<tool_call>\n" + `{"name": "f", "arguments": {"z": 1}}` + "\n</tool_call>"
	dir := toyOriginal(t, model.Llama)
	score := must(evaluateFolder(t, dir, EvalOptions{Data: Data{Paths: []string{writeFile(t, "calls.jsonl", record)}}}))
	if want := len(call) + len("a") + 2; score.Tokens != want { // each with its EOS
		t.Errorf("%d tokens count, want %d", score.Tokens, want)
	}
}
