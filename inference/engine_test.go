package inference

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/minigpt-go/minigpt/inference/internal/scheduler"
	"github.com/minigpt-go/minigpt/internal/compute/sampling"
	"github.com/minigpt-go/minigpt/internal/testkit/testmodel"
	"github.com/minigpt-go/minigpt/model"
)

func newEngine(t *testing.T, m *model.Model, o EngineOptions) *Engine {
	e := must(NewEngine(m, nil, newDevice(t, 1), o))
	t.Cleanup(e.Close)
	return e
}

// The steps are taken by hand here, so that a seed decides all that happens.
func TestRandomTrafficUnderASmallCache(t *testing.T) {
	windowed := must(testmodel.Windowed(t.TempDir(), testmodel.Config(model.Gemma3, testVocabulary, 256), testWindow))
	for name, m := range map[string]*model.Model{"plain": seededModel(256), "windowed": must(testmodel.Seeded(windowed, 1))} {
		s, lone, random := newSampler(t, m, nil), newSampler(t, m, nil), rand.New(rand.NewPCG(1, 2))
		limit := s.cache.Bytes(256) * 3 / 2
		s.scheduler.Limits = scheduler.Limits{Parallel: 6, Chunk: 24, KeepBytes: limit, CacheBytes: limit}
		var calls []*call
		finished, cached := 0, 0
		for step := 0; step < 1500 || len(calls) > 0; step++ {
			if step < 1500 && len(calls) < 8 && random.IntN(6) == 0 {
				// Prompts share their starts, and part at any point.
				prompt := slices.Concat(randomPrompt(130 + random.IntN(3))[:random.IntN(130)], randomPrompt(1+random.IntN(40)))
				o := seeded(1 + random.IntN(80))
				o.Seeds, o.Samples, o.PromptLogProbs, o.FrequencyPenalty = []uint64{random.Uint64()}, 1+random.IntN(2), max(random.IntN(80)-60, 0), float64(random.IntN(2))
				calls = append(calls, must(s.newCall([][]int32{prompt}, &o)))
			}
			if len(calls) > 0 && random.IntN(40) == 0 {
				calls[random.IntN(len(calls))].fail(context.Canceled)
			}
			s.step(t.Context(), calls)
			calls = slices.DeleteFunc(calls, func(c *call) bool {
				if c.finished() && !errors.Is(c.err, context.Canceled) {
					lone.forget()
					want := generate(t, lone, *c.options, c.results[0].PromptTokenIDs)
					if c.err != nil || !sameTokens(c.results, want) || !slices.EqualFunc(c.results[0].PromptLogProbs, want[0].PromptLogProbs, func(a, b float64) bool { return math.Abs(a-b) < 1e-3 }) {
						t.Fatalf("%s, step %d: got %+v, %v; want %+v", name, step, c.results, c.err, want)
					}
					finished, cached = finished+1, cached+c.results[0].CachedTokens
				}
				return c.finished()
			})
		}
		if finished < 30 || cached < 300 || s.scheduler.Preemptions == 0 {
			t.Errorf("%s: %d finished, %d tokens came from the cache, and %d gave way", name, finished, cached, s.scheduler.Preemptions)
		}
		// Either pool of a windowed model may have filled the cap, and then the other has to hold one sequence.
		if most := limit + s.cache.Bytes(256)*int64(min(s.cache.Window(), 1)); s.cache.ReservedBytes() > most {
			t.Errorf("%s: the cache took %d bytes of %d", name, s.cache.ReservedBytes(), limit)
		}
		if s.forget(); s.cache.Stats().Pages != 0 {
			t.Errorf("%s: pages leaked: %+v", name, s.cache.Stats())
		}
	}
}

func TestAPrefixOutlastsOtherRequests(t *testing.T) {
	windowed := must(testmodel.Windowed(t.TempDir(), testmodel.Config(model.Gemma3, testVocabulary, 2200), testWindow))
	for _, m := range []*model.Model{seededModel(2200), must(testmodel.Seeded(windowed, 1))} {
		e, shared := newEngine(t, m, EngineOptions{}), randomPrompt(2000)
		ask := func(prompts ...[]int32) (evaluated int) {
			before := e.Stats().PromptTokens
			must(e.Generate(t.Context(), prompts, seeded(3)))
			return int(e.Stats().PromptTokens - before)
		}
		ask(slices.Concat(shared, randomPrompt(100)))
		if e.sampler.cache.Window() > 0 { // it learns where prompts part from the second
			ask(slices.Concat(shared, randomPrompt(101)))
		}
		ask(randomPrompt(300))
		if got := ask(slices.Concat(shared, randomPrompt(50))); got > 50 {
			t.Errorf("a later request evaluated %d tokens", got)
		}
		other := randomPrompt(200)
		if got := ask(slices.Concat(other, randomPrompt(70)), slices.Concat(other, randomPrompt(71)), slices.Concat(other, randomPrompt(72))); got > 200+70+71+72 {
			t.Errorf("three prompts that came together evaluated %d tokens", got)
		}
	}
}

func TestALongPromptDelaysOthersByAChunk(t *testing.T) {
	s := newSampler(t, seededModel(4100), nil)
	s.scheduler.Chunk = hostChunk
	options := []Options{seeded(200), seeded(1), seeded(1)}
	running := must(s.newCall([][]int32{randomPrompt(5)}, &options[0]))
	s.step(t.Context(), []*call{running})
	long, short := must(s.newCall([][]int32{randomPrompt(4000)}, &options[1])), must(s.newCall([][]int32{randomPrompt(30)}, &options[2]))
	for !long.finished() {
		before := len(running.results[0].TokenIDs)
		evaluated := evaluatedBy(s, func() { s.step(t.Context(), []*call{running, long, short}) })
		if len(running.results[0].TokenIDs) != before+1 || evaluated > 1+hostChunk || !short.finished() {
			t.Fatalf("a step of %d tokens gave the stream %d", evaluated, len(running.results[0].TokenIDs)-before)
		}
	}
}

func TestAStalledOrFailingCallLeavesOthersAlone(t *testing.T) {
	m := seededModel(64)
	e, want := newEngine(t, m, EngineOptions{}), generate(t, newSampler(t, m, nil), seeded(20), randomPrompt(9))
	stalled, release, errMine := make(chan struct{}), make(chan struct{}), errors.New("the caller's")
	var group sync.WaitGroup
	group.Go(func() {
		o := seeded(20)
		o.Stream = func(Chunk) error { close(stalled); <-release; return errMine }
		if _, err := e.Generate(t.Context(), [][]int32{{1}}, o); !errors.Is(err, errMine) {
			t.Errorf("the stalled call gave %v", err)
		}
	})
	<-stalled
	var others sync.WaitGroup
	for i := range 12 {
		others.Go(func() {
			o, streamed := seeded(20), 0
			o.Stream = func(c Chunk) error { streamed = len(c.Result.TokenIDs); return nil }
			if i%3 == 0 {
				o.Adjust = func(Step) error { return errMine }
			}
			got, err := e.Generate(t.Context(), [][]int32{randomPrompt(9)}, o)
			if i%3 == 0 && !errors.Is(err, errMine) || i%3 != 0 && (err != nil || !sameTokens(got, want) || streamed != 20) {
				t.Errorf("call %d gave %v, %v", i, got, err)
			}
		})
	}
	others.Wait()
	close(release)
	group.Wait()
	if stats := e.Stats(); stats.Running+stats.Waiting != 0 || stats.ActiveCacheBytes != 0 {
		t.Errorf("at rest: %+v", stats)
	}
}

func TestAFullEngineRefusesAndAClosedOneFails(t *testing.T) {
	e := newEngine(t, seededModel(64), EngineOptions{Parallel: 1, MaxWaiting: 1})
	errs := make(chan error)
	for range 3 {
		go func() {
			_, err := e.Generate(t.Context(), [][]int32{{1}}, seeded(math.MaxInt))
			errs <- err
		}()
	}
	if err := <-errs; !errors.Is(err, ErrBusy) {
		t.Errorf("got %v", err)
	}
	e.Close()
	_, late := new(Engine).Generate(t.Context(), nil, seeded(1))
	for _, err := range []error{<-errs, <-errs, late} {
		if !errors.Is(err, errEngineClosed) {
			t.Errorf("got %v", err)
		}
	}
}

func TestPenaltiesBiasAndScores(t *testing.T) {
	s, cold, prompt := newSampler(t, seededModel(64), nil), newSampler(t, seededModel(64), nil), randomPrompt(9)
	o := seeded(30)
	o.Temperature, o.PresencePenalty, o.FrequencyPenalty, o.LogitBias = 0, 0.7, 0.3, map[int32]float64{5: 9, 6: -100}
	o.LogProbs, o.TopLogProbs, o.PromptLogProbs = true, 3, 100
	got := generate(t, s, o, prompt)[0]
	all := slices.Concat(prompt, got.TokenIDs)
	scores, tops := slices.Concat(got.PromptLogProbs, got.LogProbs), slices.Concat(got.PromptTopLogProbs, got.TopLogProbs)
	for i := 1; i < len(all); i++ {
		logits := coldLogits(t, cold, all[:i])
		total, sorted := sampling.LogSumExp(logits), slices.Sorted(slices.Values(logits))
		if math.Abs(scores[i-1]-(float64(logits[all[i]])-total)) > 1e-3 || math.Abs(tops[i-1][2].LogProb-(float64(sorted[len(sorted)-3])-total)) > 1e-3 {
			t.Errorf("token %d has %v among %v", i, scores[i-1], tops[i-1])
		}
		if i < len(prompt) {
			continue
		}
		logits[5], logits[6] = logits[5]+9, logits[6]-100
		for at, id := range all[len(prompt):i] {
			if logits[id] -= 0.3; !slices.Contains(all[len(prompt):][:at], id) {
				logits[id] -= 0.7
			}
		}
		if want := slices.Index(logits, slices.Max(logits)); int(all[i]) != want {
			t.Errorf("token %d is %d, want %d", i, all[i], want)
		}
	}
	o.MaxTokens = 0
	if scored := generate(t, s, o, prompt)[0]; len(scored.TokenIDs) != 0 || len(scored.PromptLogProbs) != 8 || scored.FinishReason != FinishLength {
		t.Errorf("with no new tokens: %+v", scored)
	}
	o.LogitBias = map[int32]float64{testVocabulary: 1}
	if _, err := s.Generate(t.Context(), [][]int32{prompt}, o); !errors.Is(err, ErrBadOption) {
		t.Errorf("a bias outside the vocabulary: %v", err)
	}
}

func TestManySamplesOfALongPromptLeaveRoomForOthers(t *testing.T) {
	s, o := newSampler(t, seededModel(1024), nil), seeded(8)
	o.Samples = 40
	for _, c := range []struct{ cacheTokens, running int }{{3000, 41}, {900, 0}} {
		s.scheduler.CacheBytes = s.cache.Bytes(c.cacheTokens)
		large, small := must(s.newCall([][]int32{randomPrompt(650)}, &o)), must(s.newCall([][]int32{{1}}, new(seeded(2))))
		s.step(t.Context(), []*call{large})
		s.step(t.Context(), []*call{large, small})
		if running, _ := s.scheduler.Counts(); c.running > 0 && running != c.running {
			t.Errorf("%d sequences run in a cache that holds %d", running, c.running)
		}
		for !small.finished() {
			s.step(t.Context(), []*call{large, small})
		}
		if c.running == 0 && large.next > o.Samples/2 {
			t.Errorf("a small call waited for %d samples to start", large.next)
		}
		large.fail(nil)
	}
}

func TestACallbacksPanicReachesItsCaller(t *testing.T) {
	e, o := newEngine(t, seededModel(16), EngineOptions{}), seeded(2)
	defer func() {
		if p := recover(); p != "mine" || len(must(e.Generate(t.Context(), [][]int32{{1}}, seeded(2)))[0].TokenIDs) != 2 {
			t.Errorf("recovered %v, or the Engine no longer works", p)
		}
	}()
	o.Adjust = func(Step) error { panic("mine") }
	_, _ = e.Generate(t.Context(), [][]int32{{1}}, o)
}
