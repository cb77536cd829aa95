// Package testenv finds what some tests need from outside the repository, and
// skips them when it is not there.
package testenv

import (
	"os"
	"path/filepath"
	"testing"
)

// Data is the folder of public test data: Tiny Shakespeare, tokenizer vectors
// and the Llama and Qwen vocabularies.
func Data(t testing.TB) string {
	t.Helper()
	return lookUp(t, "MINIGPT_TEST_DATA", "the folder of public test data")
}

// Models is the folder that scripts/fetch_models.py fills, with the subfolders
// gpt2, distilgpt2 and smollm2.
func Models(t testing.TB) string {
	t.Helper()
	return lookUp(t, "MINIGPT_TEST_MODELS", "the folder that scripts/fetch_models.py filled")
}

// Python is an interpreter that has the packages of scripts/requirements.txt.
func Python(t testing.TB) string {
	t.Helper()
	return lookUp(t, "MINIGPT_TEST_PYTHON", "a Python with scripts/requirements.txt installed")
}

func lookUp(t testing.TB, variable, meaning string) string {
	t.Helper()
	value := os.Getenv(variable)
	if value == "" {
		t.Skipf("set %s to %s", variable, meaning)
	}
	return value
}

// LlamaCPP is a folder with llama.cpp's source.
func LlamaCPP(t testing.TB) string {
	t.Helper()
	return lookUp(t, "MINIGPT_TEST_LLAMA_CPP", "a folder with llama.cpp's source")
}

// LlamaProgram is the path of one of llama.cpp's programs.
func LlamaProgram(t testing.TB, name string) string {
	t.Helper()
	return filepath.Join(lookUp(t, "MINIGPT_TEST_LLAMA_BIN", "a folder with llama.cpp's programs"), name)
}
