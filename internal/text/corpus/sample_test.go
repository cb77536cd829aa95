package corpus

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func sampleOf(end int64, pieceBytes int, documents ...string) (sampled []string, held int) {
	s := &Sample{blockBytes: 16, wanted: 10, stride: 1}
	for _, document := range documents {
		for at := 0; at < len(document); at += pieceBytes {
			_ = s.Add(Piece{Text: document[at:min(at+pieceBytes, len(document))], First: at == 0})
		}
	}
	return s.Documents(end), len(s.blocks)
}

func TestASmallSampleIsTheTrainingPart(t *testing.T) {
	long := strings.Repeat("日", 20)
	for end, want := range map[int64][]string{0: nil, 2: {"ab"}, 4: {"ab"}, 61: {"ab", long[:57]}, 63: {"ab", long, "c"}, 64: {"ab", long, "cd"}} {
		if got, _ := sampleOf(end, 6, "ab", long, "cd"); !slices.Equal(got, want) {
			t.Errorf("up to %d: got %q", end, got)
		}
	}
}

func TestALargeSampleIsBoundedSpreadAndNotHeldOut(t *testing.T) {
	for _, blocks := range []int{12, 20, 21, 333, 5000} {
		var text strings.Builder
		for i := range blocks {
			fmt.Fprintf(&text, "%016d", i)
		}
		training := blocks * 9 / 10
		got, held := sampleOf(int64(16*training), 7, text.String())
		if again, _ := sampleOf(int64(16*training), 1000, text.String()); !slices.Equal(got, again) || held > 20 {
			t.Errorf("%d blocks: the pieces matter, or %d blocks are held", blocks, held)
		}
		joined, last := strings.Join(got, ""), -1
		for at := 0; at < len(joined); at += 16 {
			number, _ := strconv.Atoi(joined[at : at+16])
			if number <= last || number >= training || number-last > blocks/4 {
				t.Errorf("%d blocks: %d follows %d", blocks, number, last)
			}
			last = number
		}
		if len(joined) > 160 || last < training*3/4 {
			t.Errorf("%d blocks: %d bytes, up to block %d", blocks, len(joined), last)
		}
	}
}
