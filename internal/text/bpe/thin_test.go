package bpe

import (
	"fmt"
	"slices"
	"testing"
)

func TestThinningCountsOnlyDistinctText(t *testing.T) {
	if got := Thin(slices.Repeat([]string{"the cat"}, 1000), 100); len(got) != 1000 {
		t.Errorf("%d of 1000 repeats are kept", len(got))
	}
	var distinct []string
	for i := range 1000 {
		distinct = append(distinct, fmt.Sprintf("%04d", i))
	}
	if got := Thin(distinct, 100); len(got) != 26 || slices.Max(got) < "0900" {
		t.Errorf("got %q", got)
	}
}
