package main

import (
	"reflect"
	"strings"
	"testing"
)

func TestCutsAreSeededAndFallInsideWords(t *testing.T) {
	words := strings.Fields(strings.Repeat("a healed word, 42 ", 100))
	passages, err := chooseCuts(words, 50, 1)
	if err != nil {
		t.Fatal(err)
	}
	seen := 0
	for _, cuts := range passages {
		for _, c := range cuts {
			start := c.prompt[strings.LastIndexByte(c.prompt, ' ')+1:]
			if word := start + c.missing; start == "" || c.missing == "" || word != "healed" && word != "word" {
				t.Errorf("got %+v", c)
			}
			seen++
		}
	}
	same, _ := chooseCuts(words, 50, 1)
	other, _ := chooseCuts(words, 50, 2)
	if seen != 50 || !reflect.DeepEqual(passages, same) || reflect.DeepEqual(passages, other) {
		t.Errorf("got %d cuts, want 50 that the seed decides", seen)
	}
	if _, err := chooseCuts(words, 500, 1); err == nil {
		t.Error("a text with too few words was accepted")
	}
}
