package inference

import (
	"runtime"
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/internal/compute/sampling"
)

// The reference penalises from the whole sequence, which a callback is given.
func TestPenaltyCountsWhatHasLeftTheContext(t *testing.T) {
	s := newSampler(t, seededModel(16), nil)
	prompts := [][]int32{randomPrompt(40), randomPrompt(3)}
	o := seeded(60)
	o.Samples, o.RepetitionPenalty = 3, 1.7
	got := generate(t, s, o, prompts...)

	var scratch sampling.Scratch
	o.RepetitionPenalty, o.Adjust = 1, func(step Step) error {
		scratch.Penalize(step.Logits.Float32s(), step.TokenIDs, 1.7)
		return nil
	}
	for i, want := range generate(t, newSampler(t, seededModel(16), nil), o, prompts...) {
		if !slices.Equal(got[i].TokenIDs, want.TokenIDs) {
			t.Errorf("sample %d is %v, want %v", i, got[i].TokenIDs, want.TokenIDs)
		}
	}
}

func TestPenalisedIDsAreListedOnce(t *testing.T) {
	d := newDistinctIDs([]int32{2, 1, 2}, 4)
	fork := d.clone()
	d.add(1)
	d.add(3)
	if fork.add(3); !slices.Equal(d.ids, []int32{2, 1, 3}) || !slices.Equal(fork.ids, d.ids) {
		t.Errorf("the lists are %v and %v", d.ids, fork.ids)
	}
}

func TestSamplesShareALongPrompt(t *testing.T) {
	s, prompt := newSampler(t, seededModel(16), nil), make([]int32, 1<<20)
	if s.scheduler.Chooser != nil {
		t.Skip("a device's draw takes each whole sequence")
	}
	o := seeded(2)
	o.Samples, o.RepetitionPenalty = 64, 1.1
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	generate(t, s, o, prompt)
	runtime.ReadMemStats(&after)
	if copies := (after.TotalAlloc - before.TotalAlloc) / uint64(4*len(prompt)); copies > 3 {
		t.Errorf("the samples allocated %d times the prompt", copies)
	}
}
