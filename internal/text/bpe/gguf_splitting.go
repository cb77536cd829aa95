package bpe

import (
	"fmt"
	"slices"
	"strings"
)

const (
	// eachDigit stands for the Digits pre-tokenizer among patterns.
	eachDigit     = "individual digits"
	tekkenPattern = `[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|` +
		`[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|` +
		`\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+`
)

// A splitting is what a value of tokenizer.ggml.pre means to llama.cpp.
type splitting struct {
	names    []string // the first is the one that we write
	patterns []string
	// wholeTokens is ignore_merges. These tokenizers also add BOS unless the file says otherwise.
	wholeTokens bool
}

var splittings = []splitting{
	{names: []string{"gpt-2", "olmo", "mpt", "phi-2"}, patterns: []string{gpt2Pattern}},
	{names: []string{"llama-bpe", "llama3", "llama-v3", "falcon3"}, patterns: []string{llama3Pattern}, wholeTokens: true},
	{names: []string{"smaug-bpe", "dbrx"}, patterns: []string{llama3Pattern}},
	{names: []string{"qwen2", "deepseek-r1-qwen", "stablelm2"}, patterns: []string{qwen2Pattern}},
	{names: []string{"smollm", "starcoder", "refact", "command-r"}, patterns: []string{eachDigit, gpt2Pattern}},
	{names: []string{"tekken"}, patterns: []string{tekkenPattern}, wholeTokens: true},
	{names: []string{"default"}, patterns: []string{`[\p{P}\$\+<=>\^~\|]+`, gpt2Pattern, `\p{N}+`, `[0-9][0-9][0-9]`}},
}

func splittingNamed(name string) (splitting, error) {
	var known []string
	for _, s := range splittings {
		if slices.Contains(s.names, name) {
			return s, nil
		}
		known = append(known, s.names[0])
	}
	if name == "" {
		return splitting{}, fmt.Errorf("the file does not say how its tokenizer splits text (%s): convert the model again with a newer llama.cpp", keySplitting)
	}
	return splitting{}, fmt.Errorf("the pre-tokenizer %.40q is not supported: use a model with one of %s", name, strings.Join(known, ", "))
}

// preTokenizer is the splitting as tokenizer.json has it.
func (s splitting) preTokenizer() string {
	var steps []string
	for _, pattern := range s.patterns {
		if pattern == eachDigit {
			steps = append(steps, `{"type": "Digits", "individual_digits": true}`)
		} else {
			steps = append(steps, fmt.Sprintf(`{"type": "Split", "pattern": {"Regex": %s}, "behavior": "Isolated", "invert": false}`, quote(pattern)))
		}
	}
	return fmt.Sprintf(`{"type": "Sequence", "pretokenizers": [%s, %s]}`, strings.Join(steps, ", "), byteLevelJSON)
}

// splittingName is the name under which llama.cpp splits text as t does.
func (t *Tokenizer) splittingName() (string, error) {
	var patterns []string
	for _, s := range t.splitters {
		patterns = append(patterns, s.source)
	}
	for _, s := range splittings {
		if slices.Equal(s.patterns, patterns) && s.wholeTokens == t.source.ignoreMerges {
			return s.names[0], nil
		}
	}
	return "", inexpressible("it splits text in a way for which we know no name in llama.cpp")
}
