package inference

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/internal/compute/sampling"
	"github.com/minigpt-go/minigpt/internal/testkit/testmodel"
	"github.com/minigpt-go/minigpt/model"
)

func TestSampleReturnsPromptsWithFiftyNewTokens(t *testing.T) {
	prompts := [][]int32{{1, 2, 3, 99}, {4}}
	// The model says EOS at once, which means nothing without a tokenizer.
	s := newSampler(t, scriptedModel([]int32{3, testmodel.EOS}), nil)
	rows := must(s.Sample(t.Context(), [][]int32{prompts[0][:3], prompts[1]}, DefaultOptions()))
	if len(rows[0]) != 53 || !slices.Equal(rows[0][:4], []int32{1, 2, 3, testmodel.EOS}) || len(rows[1]) != 51 || rows[1][0] != 4 {
		t.Errorf("got %v", rows)
	}
	if prompts[0][3] != 99 {
		t.Error("the caller's slice was written to")
	}
	if rows, err := s.Sample(t.Context(), nil, DefaultOptions()); err != nil || len(rows) != 0 {
		t.Errorf("no prompts gave %v, %v", rows, err)
	}
	if r := generate(t, s, seeded(0), prompts[0])[0]; len(r.TokenIDs) != 0 || r.FinishReason != FinishLength {
		t.Errorf("a limit of 0 gave %+v", r)
	}
}

func TestTheSeedStreamAdvancesAndRestarts(t *testing.T) {
	s := newSampler(t, seededModel(64), nil)
	prompt := randomPrompt(3)
	s.Seed(1)
	first, second := generate(t, s, DefaultOptions(), prompt), generate(t, s, DefaultOptions(), prompt)
	if sameTokens(first, second) {
		t.Error("two calls drew the same tokens")
	}
	s.Seed(1)
	if both := generate(t, s, DefaultOptions(), prompt, prompt); !sameTokens(both, slices.Concat(first, second)) {
		t.Error("the stream did not restart")
	}
	o := DefaultOptions()
	o.Seeds = []uint64{second[0].Seed, first[0].Seed}
	if !sameTokens(generate(t, s, o, prompt, prompt), slices.Concat(second, first)) {
		t.Error("the reported seeds do not draw the same tokens")
	}
}

func TestDrawsDoNotDependOnBatchThreadsOrCalls(t *testing.T) {
	m := seededModel(32)
	o := seeded(40)
	o.Overflow = OverflowShift
	s := newSampler(t, m, nil)
	want := generate(t, s, o, randomPrompt(5))
	threaded := must(NewSampler(m, nil, newDevice(t, 3)))
	defer threaded.Close()
	if got := generate(t, threaded, o, randomPrompt(9), randomPrompt(5), randomPrompt(2)); !sameTokens(got[1:2], want) {
		t.Errorf("batched: %v, alone: %v", got[1], want)
	}
	o.MaxTokens = 10
	rest := generate(t, s, o, slices.Concat(randomPrompt(5), want[0].TokenIDs[:30]))
	if !slices.Equal(rest[0].TokenIDs, want[0].TokenIDs[30:]) {
		t.Errorf("resumed: %v, in one call: %v", rest, want)
	}
}

func TestEachRowStopsAtAnyEOS(t *testing.T) {
	config := testmodel.Config(model.Llama, testVocabulary, 64)
	config.EOS = []int32{'!', '?'}
	m := must(testmodel.Scripted(config, []int32{'a', '!', 'x'}, []int32{'b', 'c', '?'}, []int32{'d', 'e', 'f', testmodel.EOS}, []int32{'x', 'x'}))
	s := newSampler(t, m, newTokenizer(t))
	results := generate(t, s, seeded(5), []int32{'a'}, []int32{'x'}, []int32{'b'}, []int32{'d'})
	for i, want := range []Result{
		{FinishReason: FinishEOS}, {Text: "xxxxx", FinishReason: FinishLength}, {Text: "c", FinishReason: FinishEOS}, {Text: "ef", FinishReason: FinishEOS},
	} {
		if r := results[i]; r.Text != want.Text || len(r.TokenIDs) != len(want.Text) || r.FinishReason != want.FinishReason {
			t.Errorf("row %d is %+v, want %+v", i, r, want)
		}
	}
	o := seeded(3)
	o.IgnoreEOS = true
	if r := generate(t, s, o, []int32{'a'}, []int32{'d'}); r[0].Text != "!xx" || r[1].Text != "ef<|endoftext|>" {
		t.Errorf("ignoring EOS gave %+v", r)
	}
}

func TestEmptyPrompt(t *testing.T) {
	start := func(bos, eos []int32, withTokenizer bool) ([]Result, error) {
		config := testmodel.Config(model.GPT2, testVocabulary, 8)
		config.BOS, config.EOS = bos, eos
		m := must(testmodel.Seeded(config, 1))
		if withTokenizer {
			return Generate(t.Context(), m, newTokenizer(t), newDevice(t, 1), []string{""}, seeded(1))
		}
		return newSampler(t, m, nil).Generate(t.Context(), [][]int32{nil}, seeded(1))
	}
	for want, results := range map[int32][]Result{
		7:             must(start([]int32{7}, []int32{8}, true)),
		8:             must(start(nil, []int32{8}, false)),
		testmodel.EOS: must(start(nil, nil, true)),
	} {
		if !slices.Equal(results[0].PromptTokenIDs, []int32{want}) {
			t.Errorf("started from %v, want %d", results[0].PromptTokenIDs, want)
		}
	}
	if _, err := start(nil, nil, false); err == nil {
		t.Error("an empty prompt started from nothing")
	}
}

func TestIDsWithoutATokenAreNeverDrawn(t *testing.T) {
	const padding = testVocabulary - 1
	s := newSampler(t, scriptedModel([]int32{'a', padding}), newTokenizer(t))
	plain := seeded(1)
	plain.Samples, plain.LogProbs = 100, true
	unmasking := plain
	unmasking.Adjust = func(step Step) error { return step.Logits.SetAt(float32(1000), padding) }
	for _, o := range []Options{plain, unmasking} {
		for _, r := range generate(t, s, o, []int32{'a'}) {
			// The model's own distribution still gives the padding nearly everything.
			if r.FinishReason != FinishEOS && (r.TokenIDs[0] > testmodel.EOS || r.LogProbs[0] > -100) {
				t.Fatalf("got %+v", r)
			}
		}
	}
	plain.Choose = func(Step) (int32, error) { return padding, nil }
	if _, err := s.Generate(t.Context(), [][]int32{{'a'}}, plain); err == nil {
		t.Error("a strategy chose the padding")
	}
}

func TestOptionsReachTheRuleAndLogProbsIgnoreThem(t *testing.T) {
	m := seededModel(64)
	s, cold := newSampler(t, m, nil), newSampler(t, m, nil)
	o := seeded(40)
	o.Temperature, o.TopK, o.TopP, o.MinP, o.RepetitionPenalty, o.LogProbs = 1.3, 20, 0.9, 0.15, 1.2, true
	tokens := randomPrompt(5)
	r := generate(t, s, o, tokens)[0]
	var scratch sampling.Scratch
	for i, id := range r.TokenIDs {
		logits := coldLogits(t, cold, tokens)
		var sum float64
		for _, logit := range logits {
			sum += math.Exp(float64(logit))
		}
		if want := math.Log(math.Exp(float64(logits[id])) / sum); math.Abs(r.LogProbs[i]-want) > 1e-4 {
			t.Errorf("token %d has the log probability %v, want %v", i, r.LogProbs[i], want)
		}
		scratch.Penalize(logits, tokens, 1.2)
		filter := sampling.Filter{TopK: 20, TopP: 0.9, MinP: 0.15}
		if want := must(scratch.FromLogits(logits, 1.3, filter, sampling.Random(42, uint64(len(tokens))))); id != want {
			t.Fatalf("token %d is %d, want %d", i, id, want)
		}
		tokens = append(tokens, id)
	}
	o.LogProbs = false
	if plain := generate(t, s, o, randomPrompt(5))[0]; plain.LogProbs != nil || !slices.Equal(plain.TokenIDs, r.TokenIDs) {
		t.Errorf("without log probabilities: %+v", plain)
	}
}

func TestStrategies(t *testing.T) {
	s := newSampler(t, seededModel(64), nil)
	o := seeded(3)
	o.Adjust = func(step Step) error { return step.Logits.SetAt(float32(1000), len(step.TokenIDs)+10*step.Index) }
	if r := generate(t, s, o, []int32{0}, []int32{0}); !slices.Equal(r[0].TokenIDs, []int32{1, 2, 3}) || !slices.Equal(r[1].TokenIDs, []int32{11, 12, 13}) {
		t.Errorf("adjusting gave %v", r)
	}
	o.Choose = func(step Step) (int32, error) { return int32(slices.Index(step.Logits.Float32s(), 1000) + 100), nil }
	if r := generate(t, s, o, []int32{0}); !slices.Equal(r[0].TokenIDs, []int32{101, 102, 103}) {
		t.Errorf("choosing gave %v", r)
	}
	for _, id := range []int32{-1, testVocabulary} {
		o.Choose = func(Step) (int32, error) { return id, nil }
		if _, err := s.Generate(t.Context(), [][]int32{{0}}, o); err == nil {
			t.Errorf("a strategy chose %d", id)
		}
	}
	o.Choose, o.Adjust = nil, func(step Step) error { return step.Logits.SetAt(float32(math.NaN()), 5) }
	if _, err := s.Generate(t.Context(), [][]int32{{0}}, o); err == nil {
		t.Error("a NaN logit was accepted")
	}
}

func TestBadOptionsAreErrors(t *testing.T) {
	s := newSampler(t, seededModel(8), nil)
	for name, spoil := range map[string]func(*Options){
		"zero value":           func(o *Options) { *o = Options{} },
		"negative limit":       func(o *Options) { o.MaxTokens = -1 },
		"negative temperature": func(o *Options) { o.Temperature = -0.1 },
		"NaN temperature":      func(o *Options) { o.Temperature = math.NaN() },
		"huge temperature":     func(o *Options) { o.Temperature = 1e39 },
		"NaN top-p":            func(o *Options) { o.TopP = math.NaN() },
		"min-p above 1":        func(o *Options) { o.MinP = 1.01 },
		"NaN min-p":            func(o *Options) { o.MinP = math.NaN() },
		"no penalty":           func(o *Options) { o.RepetitionPenalty = 0 },
		"NaN penalty":          func(o *Options) { o.RepetitionPenalty = math.NaN() },
		"no samples":           func(o *Options) { o.Samples = 0 },
		"too many sequences":   func(o *Options) { o.Samples = sampling.MaxSequences },
		"three seeds":          func(o *Options) { o.Seeds = []uint64{1, 2, 3} },
		"stop without text":    func(o *Options) { o.Stop = []string{"x"} },
		"unknown overflow":     func(o *Options) { o.Overflow = "wrap" },
	} {
		o := DefaultOptions()
		spoil(&o)
		if _, err := s.Generate(t.Context(), [][]int32{{1}, {2}}, o); !errors.Is(err, ErrBadOption) {
			t.Errorf("%s gave %v", name, err)
		}
	}
	o := seeded(math.MaxInt)
	o.Overflow = OverflowStop
	if r := generate(t, s, o, []int32{1})[0]; len(r.TokenIDs) != 8 {
		t.Errorf("the largest limit gave %+v", r)
	}
}

func TestMisuseIsAnError(t *testing.T) {
	m := seededModel(8)
	s := newSampler(t, m, nil)
	one := [][]int32{{1}}
	nested := seeded(1)
	nested.Stream = func(Chunk) error { return errorOf(s.Generate(t.Context(), one, seeded(1))) }
	closed := newSampler(t, m, nil)
	closing := seeded(3)
	closing.Stream = func(Chunk) error {
		closed.Close()
		return nil
	}
	generate(t, closed, closing, one...)
	for name, err := range map[string]error{
		"negative id":     errorOf(s.Generate(t.Context(), [][]int32{{-1}}, seeded(1))),
		"large id":        errorOf(s.Generate(t.Context(), [][]int32{append([]int32{testVocabulary}, randomPrompt(20)...)}, seeded(1))),
		"nested call":     errorOf(s.Generate(t.Context(), one, nested)),
		"closed":          errorOf(closed.Generate(t.Context(), one, seeded(1))),
		"no logits":       errorOf(s.Logits(t.Context(), nil)),
		"logits too long": errorOf(s.Logits(t.Context(), [][]int32{randomPrompt(9)})),
		"no device":       errorOf(NewSampler(m, nil, nil)),
		"no tokenizer":    errorOf(Generate(t.Context(), m, nil, newDevice(t, 1), []string{"a"}, seeded(1))),
	} {
		if err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}

func errorOf[T any](_ T, err error) error { return err }
