package inference

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/sampling"
	"github.com/minigpt-go/minigpt/internal/testkit/testmodel"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/tokenizer"
)

const testWindow = 40

// eachWindowed gives a sampler whose windowed layers drop pages, and one on the same model
// that is only ever asked for cold logits.
func eachWindowed(t *testing.T, tok *tokenizer.Tokenizer, test func(t *testing.T, warm, cold *Sampler)) {
	for _, architecture := range []model.Architecture{model.Gemma3, model.Mistral} {
		t.Run(string(architecture), func(t *testing.T) {
			config := must(testmodel.Windowed(t.TempDir(), testmodel.Config(architecture, testVocabulary, 2000), testWindow))
			m := must(testmodel.Seeded(config, 1))
			warm := newSampler(t, m, tok)
			test(t, warm, newSampler(t, m, nil))
			if warm.forget(); warm.cache.Stats().Pages != 0 {
				t.Errorf("pages leaked: %+v", warm.cache.Stats())
			}
		})
	}
}

func TestAWindowsCacheStopsGrowing(t *testing.T) {
	eachWindowed(t, nil, func(t *testing.T, s, cold *Sampler) {
		prompt, o := randomPrompt(5), seeded(600)
		o.IgnoreEOS = true
		tokens := slices.Concat(prompt, generate(t, s, o, prompt)[0].TokenIDs)
		want := backend.PagesFor(testWindow) + 2
		if s.decoder.Pages() != nil {
			want += backend.PagesFor(len(tokens))
		}
		if got := s.cache.Stats().ReservedPages; got > want || s.cache.BytesInUse() > s.cache.Bytes(len(tokens)) {
			t.Errorf("%d tokens took %d pages, want at most %d", len(tokens), got, want)
		}
		if !sameLogits(must(s.Logits(t.Context(), [][]int32{tokens})).Float32s(), coldLogits(t, cold, tokens)) || s.Usage().PrefillTokens != 1 {
			t.Errorf("decoding left another cache than a prefill does, or it was not used: %+v", s.Usage())
		}
	})
}

func TestPrefixesAreReusedOnlyWhileTheirWindowIsThere(t *testing.T) {
	eachWindowed(t, nil, func(t *testing.T, s, cold *Sampler) {
		text := randomPrompt(1500)
		for _, step := range []struct{ length, evaluated int }{
			{700, 700}, {700, 1}, {669, 1}, {1500, 800}, {1469, 1}, {900, 200}, {60, 60}, {3, 1},
		} {
			got := must(s.Logits(t.Context(), [][]int32{text[:step.length]})).Float32s()
			if same := sameLogits(got, coldLogits(t, cold, text[:step.length])); !same || s.Usage().PrefillTokens != step.evaluated {
				t.Errorf("%+v: same logits %v, %d tokens evaluated", step, same, s.Usage().PrefillTokens)
			}
		}
	})
}

// coldLogProb is that of tokens after a prompt, with no help from a cache.
func coldLogProb(t *testing.T, cold *Sampler, prompt, tokens []int32) (sum float64) {
	for i, token := range tokens {
		logits := coldLogits(t, cold, slices.Concat(prompt, tokens[:i]))
		sum += float64(logits[token]) - sampling.LogSumExp(logits)
	}
	return sum
}

func TestTreesGrowPastTheWindow(t *testing.T) {
	eachWindowed(t, nil, func(t *testing.T, s, cold *Sampler) {
		prompt, o := randomPrompt(130), DefaultTreeOptions()
		o.MaxTokens, o.MaxNodes, o.Threshold, o.Temperature = 120, 500, 0.3, 0.02
		for _, s.scheduler.CacheBytes = range []int64{1 << 30, s.cache.Bytes(1)} {
			deepest := 0
			var visit func(node *TreeNode, tokens []int32)
			visit = func(node *TreeNode, tokens []int32) {
				deepest = max(deepest, len(tokens)-len(prompt))
				for _, child := range node.Children {
					if len(child.Children) == 0 {
						var want softmax
						if err := want.read(coldLogits(t, cold, tokens), o.Temperature); err != nil || math.Abs(want.entropy-node.Entropy) > 1e-2 ||
							!slices.ContainsFunc(want.above(o.Threshold/2), func(l likelyToken) bool { return l.id == child.TokenID }) {
							t.Errorf("after %d tokens the tree has %d, which a cold run does not", len(tokens), child.TokenID)
						}
					}
					visit(child, append(slices.Clip(tokens), child.TokenID))
				}
			}
			if visit(must(s.Tree(t.Context(), prompt, o)).Root, prompt); deepest < testWindow+2*backend.PageTokens {
				t.Errorf("the tree is only %d deep", deepest)
			}
		}
	})
}

func TestHealingPastTheWindow(t *testing.T) {
	eachWindowed(t, newTokenizer(t, "ab", "abc", "bc"), func(t *testing.T, s, cold *Sampler) {
		text := randomPrompt(400)
		s.healIndex = newPrefixIndex(s.vocabulary)
		for _, length := range []int{400, 390, 200} {
			search := healSearch{sampler: s, prompt: text[:length], width: 3}
			best := must(search.run(t.Context(), strings.Repeat("abc", 12)))
			if want := coldLogProb(t, cold, text[:length], best.tokens); math.Abs(best.logProb-want) > 1e-3 {
				t.Errorf("after %d tokens, %v has the log probability %v, want %v", length, best.tokens, best.logProb, want)
			}
		}
	})
}
