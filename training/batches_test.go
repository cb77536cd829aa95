package training

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/minigpt-go/minigpt/training/internal/tokencache"
)

func counting(n int) tokencache.IDs {
	tokens := make([]int32, n)
	for i := range tokens {
		tokens[i] = int32(i)
	}
	return tokencache.Pack(tokens)
}

func fill(w windows, inputs, targets []int32, first uint64) {
	for at := 0; at < len(inputs); first++ {
		at += w.read(inputs[at:], targets[at:], first)
	}
}

func TestAnEpochVisitsEachWindowOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		length := rapid.IntRange(1, 9).Draw(t, "length")
		w := windows{counting(rapid.IntRange(length+1, 400).Draw(t, "tokens")), length, rapid.Uint64().Draw(t, "seed")}
		count := max(1, w.tokens.Len()/length-1)
		inputs, targets := make([]int32, count*length), make([]int32, count*length)
		fill(w, inputs, targets, uint64(count*rapid.IntRange(0, 1000).Draw(t, "epoch")))
		for i := range inputs {
			if targets[i] != inputs[i]+1 || i%length > 0 && inputs[i] != inputs[i-1]+1 {
				t.Fatalf("%v and %v are not windows and their successors", inputs, targets)
			}
		}
		slices.Sort(inputs)
		if len(slices.Compact(slices.Clone(inputs))) != len(inputs) || int(inputs[len(inputs)-1]-inputs[0]) != len(inputs)-1 {
			t.Fatalf("an epoch has gaps or repeats: %v", inputs)
		}
	})
}

func TestEveryStartOccurs(t *testing.T) {
	w, seen := windows{counting(43), 4, 1}, map[int]bool{}
	for n := range uint64(2000) {
		seen[w.start(n)] = true
	}
	if len(seen) != 43-4 {
		t.Errorf("%d starts occur, want 39", len(seen))
	}
}

func TestRowsDependOnlyOnSeedAndNumber(t *testing.T) {
	draw := func(seed, first uint64, rows int) []int32 {
		inputs := make([]int32, rows*4)
		fill(windows{counting(1000), 4, seed}, inputs, make([]int32, len(inputs)), first)
		return inputs
	}
	whole := draw(1, 16, 8)
	if !slices.Equal(whole[3*4:], draw(1, 19, 5)) {
		t.Error("a share of the batch differs from the same rows of the whole")
	}
	if slices.Equal(whole, draw(2, 16, 8)) || slices.IsSorted(whole) {
		t.Errorf("the rows are not shuffled by the seed: %v", whole)
	}
}
