package training

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/internal/compute/ranks"
	"github.com/minigpt-go/minigpt/internal/testkit/testmodel"
	"github.com/minigpt-go/minigpt/internal/text/chat"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/training/internal/tokencache"
)

// paddedRows are rows as they were before packing.
type paddedRows struct {
	rowSource
	length int
}

func (p paddedRows) read(inputs, targets []int32, n uint64) int {
	for i := p.rowSource.read(inputs, targets, n); i < p.length; i++ {
		inputs[i], targets[i] = 0, noTarget
	}
	return p.length
}

func TestPackedStepsEqualPaddedOnes(t *testing.T) {
	const length, count = 40, 12
	random, total := rand.New(rand.NewPCG(1, 2)), 0
	examples := make([]chat.Example, count)
	for i := range examples {
		for position := range 2 + i*i%length {
			examples[i].IDs, examples[i].Assistant = append(examples[i].IDs, random.Int32N(256)), append(examples[i].Assistant, position%4 > 0)
		}
		total += len(examples[i].IDs) - 1
	}
	rows := shuffledRows{tokencache.RowsOf(examples), count, 1}
	curve := func(rows rowSource, accumulation string) (values []float64) {
		m := must(testmodel.Seeded(testmodel.Config(model.GPT2, 300, length), 1))
		l := must(newLearner(&ranks.Job{}, cpu(t, 1), toyConfig("dropout=0.2", "accumulation="+accumulation), m, rows, length))
		defer l.close()
		for step := 1; step <= 3; step++ {
			loss, norm, err := l.step(step)
			check(t, err)
			values = append(values, loss, norm)
		}
		if got := l.loader.tokensThrough(3); got != int64(2*total) {
			t.Errorf("two epochs have %d tokens, want %d", got, 2*total)
		}
		return values
	}
	want := curve(paddedRows{rows, length}, "1")
	for _, accumulation := range []string{"1", "2", "8"} {
		if got := curve(rows, accumulation); !slices.EqualFunc(got, want, near) {
			t.Errorf("accumulation %s: got %v, want %v", accumulation, got, want)
		}
	}
}
