package inference

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/internal/compute/engine"
	"github.com/minigpt-go/minigpt/model"
)

func TestLogitsDoNotDependOnHowTokensAreFed(t *testing.T) {
	eachArchitecture(t, 600, func(t *testing.T, m *model.Model) {
		s := newSampler(t, m, nil)
		for _, lengths := range [][]int{{1, 2, 3, 4, 5, 6, 7}, {3, 7}, {31, 32, 33, 64, 70}, {100, 550}} {
			prompt := randomPrompt(lengths[len(lengths)-1])
			want := coldLogits(t, s, prompt)
			s.forget()
			var got []float32
			evaluated := evaluatedBy(s, func() {
				for _, length := range lengths {
					got = must(s.Logits(t.Context(), [][]int32{prompt[:length]})).Float32s()
				}
			})
			if !sameLogits(got, want) || evaluated != len(prompt) {
				t.Errorf("fed up to %v: same logits %v, %d tokens evaluated", lengths, sameLogits(got, want), evaluated)
			}
			prompt[0]++
			if sameLogits(coldLogits(t, s, prompt), want) {
				t.Errorf("the first of %d tokens makes no difference", len(prompt))
			}
		}
	})
}

func TestLogitsDoNotDependOnTheBatch(t *testing.T) {
	eachArchitecture(t, 600, func(t *testing.T, m *model.Model) {
		s := newSampler(t, m, nil)
		prompts := [][]int32{randomPrompt(2), randomPrompt(5), randomPrompt(520), randomPrompt(5), randomPrompt(5), randomPrompt(1)}
		batched := must(s.Logits(t.Context(), prompts))
		if shape := batched.Shape(); !slices.Equal(shape, []int{len(prompts), testVocabulary}) {
			t.Fatalf("the shape is %v", shape)
		}
		for i, prompt := range prompts {
			if !sameLogits(batched.Float32s()[i*testVocabulary:][:testVocabulary], coldLogits(t, s, prompt)) {
				t.Errorf("prompt %d differs when batched", i)
			}
		}
	})
}

func TestCachedEqualsUncached(t *testing.T) {
	eachArchitecture(t, 48, func(t *testing.T, m *model.Model) {
		s := newSampler(t, m, nil)
		for _, overflow := range []Overflow{OverflowSlide, OverflowShift, OverflowStop} {
			o := seeded(40)
			o.Overflow, o.Samples, o.RepetitionPenalty = overflow, 2, 1.2
			cached := generate(t, s, o, randomPrompt(7), randomPrompt(30))
			o.NoCache = true
			if uncached := generate(t, s, o, randomPrompt(7), randomPrompt(30)); !sameTokens(cached, uncached) {
				t.Errorf("%s: %v with the cache, %v without", overflow, cached, uncached)
			}
		}
		o := seeded(3)
		o.NoCache, o.Samples = true, 2
		if got := evaluatedBy(s, func() { generate(t, s, o, randomPrompt(7)) }); got != 2*(7+8+9) {
			t.Errorf("without the cache, %d tokens were evaluated", got)
		}
	})
}

func TestLaterCallsPayOnlyForNewTokens(t *testing.T) {
	eachArchitecture(t, 256, func(t *testing.T, m *model.Model) {
		warm := newSampler(t, m, nil)
		check := func(prompt []int32, wantPrefill int) []int32 {
			t.Helper()
			got := generate(t, warm, seeded(5), prompt)
			if want := generate(t, newSampler(t, m, nil), seeded(5), prompt); !sameTokens(got, want) {
				t.Errorf("after %v: %v, but a cold run gives %v", prompt, got, want)
			}
			if usage := warm.Usage(); usage.PrefillTokens != wantPrefill || usage.DecodeTokens != 4 {
				t.Errorf("after %v: %+v, want a prefill of %d", prompt, usage, wantPrefill)
			}
			return slices.Concat(prompt, got[0].TokenIDs)
		}
		check([]int32{'a', 'b', 'c', 'd'}, 4)
		check([]int32{'a', 'b'}, 1)
		check([]int32{'a', 'b'}, 1)
		history := check([]int32{'a', 'x', 'c'}, 2)
		for range 10 {
			// The last token of a reply is evaluated with the next turn.
			history = check(slices.Concat(history, randomPrompt(6)), 7)
		}
	})
}

func TestSamplesShareOnePrefill(t *testing.T) {
	s := newSampler(t, seededModel(128), nil)
	o := seeded(4)
	o.Samples, s.scheduler.KeepBytes = 150, 0
	var results []Result
	evaluated := evaluatedBy(s, func() { results = generate(t, s, o, randomPrompt(100)) })
	stats := s.cache.Stats()
	if evaluated != 99+150*4 || stats.LogitRows != 150*4 || stats.Runs != 1+3*4 || stats.ReservedPages > 4+engine.MaxLogitRows {
		t.Errorf("the work was %+v", stats)
	}
	for _, i := range []int{0, 1, 63, 64, 149} {
		alone := seeded(4)
		alone.Seeds[0] += uint64(i)
		s.forget()
		if want := generate(t, s, alone, randomPrompt(100)); !sameTokens(results[i:i+1], want) || results[i].Seed != alone.Seeds[0] {
			t.Errorf("sample %d is %v, but its seed alone gives %v", i, results[i], want)
		}
	}
}

func TestBatchesKeepToTheCacheBudget(t *testing.T) {
	m := seededModel(128)
	var prompts [][]int32
	for length := range 20 {
		prompts = append(prompts, randomPrompt(40+length))
	}
	want := generate(t, newSampler(t, m, nil), seeded(5), prompts...)
	for budget, wantPages := range map[int]int{0: 2, 3 * 64: 6} {
		s := newSampler(t, m, nil)
		s.scheduler.CacheBytes = s.cache.Bytes(budget)
		got := generate(t, s, seeded(5), prompts...)
		if pages := s.cache.Stats().ReservedPages; !sameTokens(got, want) || pages != wantPages {
			t.Errorf("a budget of %d tokens: same tokens %v, %d pages", budget, sameTokens(got, want), pages)
		}
	}
}

func TestOverflow(t *testing.T) {
	// How many tokens the model sees at each step, in a context of 8.
	windows := map[Overflow]map[int][]int{
		OverflowSlide: {6: {6, 7, 8, 8, 8, 8, 8, 8, 8, 8}, 8: {8, 8, 8, 8, 8, 8, 8, 8, 8, 8}, 9: {8, 8, 8, 8, 8, 8, 8, 8, 8, 8}},
		OverflowShift: {6: {6, 7, 8, 5, 6, 7, 8, 5, 6, 7}, 8: {8, 5, 6, 7, 8, 5, 6, 7, 8, 5}, 9: {5, 6, 7, 8, 5, 6, 7, 8, 5, 6}},
		OverflowStop:  {6: {6, 7, 8}, 8: {8}, 9: {}},
	}
	lengths := []int{6, 8, 9}
	eachArchitecture(t, 8, func(t *testing.T, m *model.Model) {
		s, cold := newSampler(t, m, nil), newSampler(t, m, nil)
		for overflow, window := range windows {
			o := seeded(10)
			o.Overflow = overflow
			o.Adjust = func(step Step) error {
				length := lengths[step.Index]
				seen := window[length][len(step.TokenIDs)-length]
				if !sameLogits(step.Logits.Float32s(), coldLogits(t, cold, step.TokenIDs[len(step.TokenIDs)-seen:])) {
					t.Errorf("%s: at length %d the model did not see the last %d tokens", overflow, len(step.TokenIDs), seen)
				}
				return nil
			}
			for i, r := range generate(t, s, o, randomPrompt(6), randomPrompt(8), randomPrompt(9)) {
				seen, reason, cut := window[lengths[i]], FinishContext, 0
				if overflow != OverflowStop {
					reason, cut = FinishLength, lengths[i]-seen[0]
				}
				if len(r.TokenIDs) != len(seen) || r.FinishReason != reason || r.PromptTokensCut != cut {
					t.Errorf("%s, prompt of %d: %+v", overflow, lengths[i], r)
				}
			}
		}
	})
}

func TestShiftingWindowsFitEveryContext(t *testing.T) {
	for context := 1; context < 10; context++ {
		previous := 0
		for length := 1; length < 50; length++ {
			want := previous + 1
			if previous == context {
				want = context/2 + 1
			}
			if previous = length - OverflowShift.windowStart(length, context); previous != want {
				t.Fatalf("context %d, length %d: the window has %d tokens, want %d", context, length, previous, want)
			}
		}
	}
}

func TestAnInterruptedCallKeepsItsResultsAndTheSampler(t *testing.T) {
	s := newSampler(t, seededModel(64), nil)
	prompts := [][]int32{randomPrompt(3), randomPrompt(40)}
	want := generate(t, s, seeded(10), prompts...)
	errCaller := errors.New("the caller's error")
	for _, wantErr := range []error{context.Canceled, errCaller} {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		o := seeded(10)
		o.Adjust = func(step Step) error {
			switch atFourth := len(step.TokenIDs) == 43; {
			case atFourth && errors.Is(wantErr, errCaller):
				return errCaller
			case atFourth:
				cancel()
			}
			return nil
		}
		got, err := s.Generate(ctx, prompts, o)
		if count := len(got[1].TokenIDs); !errors.Is(err, wantErr) || count < 3 || count > 4 ||
			!slices.Equal(got[1].TokenIDs, want[1].TokenIDs[:count]) || got[1].FinishReason != "" {
			t.Errorf("got %+v, %v", got[1], err)
		}
		if again := generate(t, s, seeded(10), prompts...); !sameTokens(again, want) {
			t.Errorf("after %v: %v, want %v", wantErr, again, want)
		}
	}
	if s.forget(); s.cache.Stats().Pages != 0 {
		t.Errorf("pages leaked: %+v", s.cache.Stats())
	}
}

func TestTokensCostNoAllocation(t *testing.T) {
	s := newSampler(t, seededModel(64), newTokenizer(t))
	allocations := func(tokens int) float64 {
		o := ModelOptions(nil)
		o.MaxTokens, o.IgnoreEOS, o.LogProbs, o.RepetitionPenalty, o.Stop = tokens, true, true, 1.1, []string{"never said"}
		o.Stream = func(Chunk) error { return nil }
		return testing.AllocsPerRun(2, func() { generate(t, s, o, randomPrompt(4)) })
	}
	// Only the results' slices grow, a few times each.
	if short, long := allocations(100), allocations(600); long-short > 25 {
		t.Errorf("%v allocations for 100 tokens and %v for 600", short, long)
	}
}
