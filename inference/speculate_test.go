package inference

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/minigpt-go/minigpt/internal/testkit/testmodel"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/tokenizer"
)

// repetitive is a prompt in which a seeded model's replies find matches.
func repetitive(r *rand.Rand) []int32 {
	prompt := make([]int32, 1+r.IntN(40))
	for i := range prompt {
		prompt[i] = r.Int32N(4)
	}
	return prompt
}

// cheapGuesses makes any guess seem worth its cost.
func cheapGuesses(s *Sampler) {
	if s.cost.perRow = 0; s.draft != nil {
		s.draft.sampler.cost = stepCost{}
	}
}

func TestSpeculationChangesNoToken(t *testing.T) {
	tok := newTokenizer(t)
	windowed := must(testmodel.Windowed(t.TempDir(), testmodel.Config(model.Mistral, testVocabulary, 200), 8))
	for name, m := range map[string]*model.Model{"short": seededModel(48), "windowed": must(testmodel.Seeded(windowed, 1))} {
		for way, draft := range map[string]*model.Model{"lookup": nil, "itself": m, "another": must(testmodel.Seeded(testmodel.Config(model.GPT2, testVocabulary+3, 32), 2))} {
			t.Run(name+"/"+way, func(t *testing.T) {
				plain, s, r := newSampler(t, m, tok), newSampler(t, m, tok), rand.New(rand.NewPCG(1, 2))
				speculate := SpeculateLookup
				if draft != nil {
					if speculate = ""; s.UseDraft(draft, tok) != nil {
						t.Fatal("the draft was refused")
					}
				}
				cheapGuesses(s)
				s.scheduler.CacheBytes = s.cache.Bytes(200) // so that rows give way with their guesses
				guesses, taken := 0, 0
				for trial := range 24 {
					o := seeded(1 + r.IntN(110))
					// Top-k leaves few places at which rounding could tip a draw.
					o.Temperature, o.TopK, o.Samples, o.LogProbs = []float64{0, 0.3, 1.5}[trial%3], 1+r.IntN(5), 1+r.IntN(2), true
					o.Overflow = []Overflow{OverflowShift, OverflowStop, OverflowSlide}[r.IntN(3)]
					switch trial % 4 {
					case 1:
						o.RepetitionPenalty = 1.1
					case 2:
						o.LogitBias, o.FrequencyPenalty, o.PresencePenalty = map[int32]float64{0: 9, 1: 9, 2: 9}, 0.1, 0.5
						o.Stop = []string{strings.Repeat(must(tok.Decode([]int32{0, 1})), 2)}
					}
					prompts := [][]int32{repetitive(r), repetitive(r), repetitive(r)}[:1+r.IntN(3)]
					want, streamed := generate(t, plain, o, prompts...), map[int]int{}
					o.Speculate, o.Stream = speculate, func(c Chunk) error {
						if len(c.Result.TokenIDs) > streamed[c.Index]+1 {
							t.Error("a chunk brought several tokens")
						}
						streamed[c.Index] = len(c.Result.TokenIDs)
						return nil
					}
					for i, got := range generate(t, s, o, prompts...) {
						if w := want[i]; !slices.Equal(got.TokenIDs, w.TokenIDs) || got.Text != w.Text || got.FinishReason != w.FinishReason ||
							!slices.EqualFunc(got.LogProbs, w.LogProbs, func(a, b float64) bool { return math.Abs(a-b) < 1e-3 }) {
							t.Fatalf("trial %d: got %+v, want %+v", trial, got, w)
						}
					}
					if s.Usage().DecodeTokens != plain.Usage().DecodeTokens {
						t.Fatalf("trial %d: usage %+v, want %+v", trial, s.Usage(), plain.Usage())
					}
					guesses, taken = guesses+s.Usage().Guesses, taken+s.Usage().GuessesTaken
				}
				if taken == 0 || taken == guesses && way != "itself" || taken < guesses*2/3 && way == "itself" {
					t.Errorf("%d of %d guesses were taken", taken, guesses)
				}
				if s.forget(); s.cache.Stats().Pages != 0 {
					t.Error("pages leaked")
				}
				if draft != nil {
					if s.draft.sampler.forget(); s.draft.sampler.cache.Stats().Pages != 0 {
						t.Error("the draft's pages leaked")
					}
				}
			})
		}
	}
}

func TestLookupCopiesInFewSteps(t *testing.T) {
	chain := make([]int32, 28)
	for i := range chain {
		chain[i] = int32(10 + i)
	}
	s, o := newSampler(t, scriptedModel(chain), nil), seeded(25)
	o.Temperature, o.Speculate = 0, SpeculateLookup
	got := generate(t, s, o, slices.Concat(chain, chain[:3]))[0].TokenIDs
	if steps := s.cache.Stats().Calls; !slices.Equal(got, chain[3:]) || steps > 9 || s.Usage().GuessesTaken != 25-steps {
		t.Errorf("got %v in %d steps, with %+v", got, steps, s.Usage())
	}
}

func TestGuessingBacksOffWhenItFails(t *testing.T) {
	tok := newTokenizer(t)
	s, o := newSampler(t, seededModel(512), tok), seeded(400)
	if err := s.UseDraft(must(testmodel.Seeded(testmodel.Config(model.GPT2, testVocabulary, 512), 2)), tok); err != nil {
		t.Fatal(err)
	}
	s.draft.sampler.cost = stepCost{first: s.cost.first / 3}
	o.TopK, o.IgnoreEOS = 20, true
	if generate(t, s, o, randomPrompt(5)); s.Usage().Guesses < 10 || s.Usage().Guesses > 100 {
		t.Errorf("a useless draft should be tried now and then, but %+v", s.Usage())
	}
}

func TestADraftMustHaveTheSameTokens(t *testing.T) {
	m := seededModel(16)
	s, o := newSampler(t, m, newTokenizer(t, "ab")), seeded(2)
	for _, tok := range []*tokenizer.Tokenizer{newTokenizer(t, "ba"), newTokenizer(t, "ab", "cd"), newTokenizer(t)} {
		if err := s.UseDraft(m, tok); err == nil || !strings.Contains(err.Error(), "another vocabulary") {
			t.Errorf("got %v", err)
		}
	}
	o.Speculate = SpeculateDraft
	if _, err := s.Generate(t.Context(), [][]int32{{1}}, o); !errors.Is(err, ErrBadOption) {
		t.Errorf("speculating with no draft gave %v", err)
	}
}

func TestTheDraftReadsASharedPromptOnce(t *testing.T) {
	m, tok, o := seededModel(1024), newTokenizer(t), seeded(40)
	s := newSampler(t, m, tok)
	must(0, s.UseDraft(m, tok))
	cheapGuesses(s)
	o.Samples, o.IgnoreEOS = 4, true
	generate(t, s, o, randomPrompt(900))
	if read := s.draft.sampler.cache.Stats().Tokens; read > 900+4*80 || s.Usage().GuessesTaken < 100 {
		t.Errorf("the draft evaluated %d tokens, with %+v", read, s.Usage())
	}
}
