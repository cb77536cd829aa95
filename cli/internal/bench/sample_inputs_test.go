package bench

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
)

func sampleInput(t *testing.T, values []float32, logits bool) *SampleSource {
	t.Helper()
	path := filepath.Join(t.TempDir(), "rows")
	if err := os.WriteFile(path, dtype.Bytes(values), 0o600); err != nil {
		t.Fatal(err)
	}
	return &SampleSource{Vocabulary: 2, Batches: []int{1}, File: path, Logits: logits}
}

func TestSampleSourceNamesABadRow(t *testing.T) {
	nan, inf := float32(math.NaN()), float32(math.Inf(1))
	for _, c := range []struct {
		row                   []float32
		probabilities, logits bool // whether it is good as those
	}{
		{[]float32{0, 3}, true, true},
		{[]float32{1, -1}, false, true},
		{[]float32{0, 0}, false, true},
		{[]float32{1, -inf}, false, true},
		{[]float32{-inf, -inf}, false, false},
		{[]float32{1, inf}, false, false},
		{[]float32{1, nan}, false, false},
	} {
		for logits, good := range map[bool]bool{false: c.probabilities, true: c.logits} {
			o := sampleInput(t, append([]float32{1, 1}, c.row...), logits)
			if _, err := o.values(); (err == nil) != good || !good && !strings.HasPrefix(err.Error(), "row 1 of "+o.File) {
				t.Errorf("%v with logits %v got the error %v", c.row, logits, err)
			}
		}
	}
}

func TestSampleSourceReadsOnlyTheRowsThatItUses(t *testing.T) {
	o := sampleInput(t, slices.Repeat([]float32{1}, 1000), false)
	if values, err := o.values(); err != nil || len(values) != 2*o.rows() {
		t.Errorf("got %d values and the error %v", len(values), err)
	}
	for _, count := range []int{0, 1, 1001} {
		if _, err := sampleInput(t, slices.Repeat([]float32{1}, count), false).values(); err == nil {
			t.Errorf("%d values passed as whole rows of 2", count)
		}
	}
}

func TestSampleSourceRefusesWhatDoesNotFit(t *testing.T) {
	const memory = 4 << 30
	for _, c := range []struct {
		vocabulary, batch int
		fits              bool
	}{{151936, 256, true}, {151936, 1700, false}, {1, 1 << 24, false}, {MaxSampleValues, 1, false}} {
		o := SampleSource{Vocabulary: c.vocabulary, Batches: []int{1, c.batch}}
		if err := o.checkFits(memory); (err == nil) != c.fits || o.checkFits(0) != nil {
			t.Errorf("%d rows of %d got the error %v", c.batch, c.vocabulary, err)
		}
	}
}
