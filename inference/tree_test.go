package inference

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/internal/compute/engine"
	"github.com/minigpt-go/minigpt/internal/testkit/testmodel"
	"github.com/minigpt-go/minigpt/model"
)

func growTree(t *testing.T, s *Sampler, prompt []int32, o TreeOptions) *Tree {
	t.Helper()
	tree, err := s.Tree(t.Context(), prompt, o)
	if err != nil {
		t.Fatal(err)
	}
	return tree
}

// naiveTree follows the rule with no cache, no batch and no node limit.
func naiveTree(t *testing.T, s *Sampler, tokens []int32, depth int, n *TreeNode, o TreeOptions) *TreeNode {
	switch {
	case depth > 0 && slices.Contains(s.vocabulary.eos, n.TokenID):
		n.FinishReason = FinishEOS
	case depth == o.MaxTokens:
		n.FinishReason = FinishLength
	case len(tokens) > s.context:
		n.FinishReason = FinishContext
	}
	if len(tokens) > s.context {
		n.Entropy = math.NaN()
		return n
	}
	logits := coldLogits(t, s, tokens)
	var next []*TreeNode
	var total float64
	for id, logit := range logits {
		next = append(next, &TreeNode{TokenID: int32(id), Probability: math.Exp(float64(logit) / o.Temperature)})
		total += next[id].Probability
	}
	slices.SortStableFunc(next, func(a, b *TreeNode) int { return cmp.Compare(b.Probability, a.Probability) })
	for i, child := range next {
		if child.Probability /= total; child.Probability > 0 {
			n.Entropy -= child.Probability * math.Log(child.Probability)
		}
		if n.FinishReason == "" && (i == 0 || child.Probability > o.Threshold) {
			child.LogProb = n.LogProb + math.Log(child.Probability)
			n.Children = append(n.Children, naiveTree(t, s, append(slices.Clip(tokens), child.TokenID), depth+1, child, o))
		}
	}
	return n
}

func naiveRoot(t *testing.T, s *Sampler, prompt []int32, o TreeOptions) *TreeNode {
	return naiveTree(t, s, prompt, 0, &TreeNode{TokenID: prompt[len(prompt)-1], Probability: 1}, o)
}

func sameSubtree(a, b *TreeNode) bool {
	near := func(x, y float64) bool { return math.Abs(x-y) < 1e-3 || math.IsNaN(x) && math.IsNaN(y) }
	return a.TokenID == b.TokenID && a.FinishReason == b.FinishReason && a.Omitted == b.Omitted &&
		near(a.Probability, b.Probability) && near(a.LogProb, b.LogProb) && near(a.Entropy, b.Entropy) &&
		slices.EqualFunc(a.Children, b.Children, sameSubtree)
}

// treeLevels lists the nodes below the root by depth.
func treeLevels(root *TreeNode) (levels [][]*TreeNode) {
	for level := root.Children; len(level) > 0; {
		levels = append(levels, level)
		level = nil
		for _, n := range levels[len(levels)-1] {
			level = append(level, n.Children...)
		}
	}
	return levels
}

func TestTreeEqualsANaiveSearch(t *testing.T) {
	eachArchitecture(t, 40, func(t *testing.T, m *model.Model) {
		s := newSampler(t, m, newTokenizer(t))
		// The paths cross a page's edge after the second prompt, and the context's after the third.
		for length, last := range map[int]FinishReason{3: FinishLength, 29: FinishLength, 36: FinishContext} {
			prompt, o := randomPrompt(length), TreeOptions{Threshold: 0.1, Temperature: 0.6, MaxTokens: 6, MaxNodes: 5000}
			tree := growTree(t, s, prompt, o)
			if !sameSubtree(tree.Root, naiveRoot(t, s, prompt, o)) || tree.Truncated {
				t.Errorf("after %d tokens the trees differ", length)
			}
			if leaves := tree.Leaves(); len(leaves) < 4 || !slices.ContainsFunc(leaves, func(l TreeLeaf) bool { return l.FinishReason == last }) {
				t.Errorf("after %d tokens the leaves prove little: %v", length, leaves)
			}
		}
	})
}

func TestTreeSpendsItsNodesOnTheLikeliestPaths(t *testing.T) {
	s := newSampler(t, seededModel(64), nil)
	prompt, o := randomPrompt(5), TreeOptions{Threshold: 0.06, Temperature: 0.6, MaxTokens: 5}
	want := naiveRoot(t, s, prompt, o)
	nodes := slices.Concat(treeLevels(want)...)
	slices.SortFunc(nodes, func(a, b *TreeNode) int { return cmp.Compare(b.LogProb, a.LogProb) })
	for _, o.MaxNodes = range []int{len(nodes), len(nodes) - 1, 100, 17, 2, 1} {
		for _, n := range append(nodes[:o.MaxNodes:o.MaxNodes], want) {
			before := len(n.Children)
			n.Children = slices.DeleteFunc(n.Children, func(c *TreeNode) bool { return c.LogProb < nodes[o.MaxNodes-1].LogProb })
			if n.Omitted += before - len(n.Children); n.Omitted > 0 && len(n.Children) == 0 {
				n.FinishReason = FinishNodes
			}
		}
		tree := growTree(t, s, prompt, o)
		if !sameSubtree(tree.Root, want) || tree.Nodes != o.MaxNodes || tree.Truncated != (o.MaxNodes < len(nodes)) {
			t.Errorf("a limit of %d of %d gives %d nodes, truncated %v, or the wrong ones", o.MaxNodes, len(nodes), tree.Nodes, tree.Truncated)
		}
	}
}

func TestTreeEvaluatesEachNodeOnceInFewCalls(t *testing.T) {
	for threshold, wide := range map[float64]bool{0.1: false, 0.06: true} {
		s := newSampler(t, seededModel(64), nil)
		prompt := randomPrompt(30)
		tree := growTree(t, s, prompt, TreeOptions{Threshold: threshold, Temperature: 0.6, MaxTokens: 6, MaxNodes: 5000})
		// Only a call that is full adds to the one for each level.
		most := 1 + 6 + tree.Nodes/engine.MaxLogitRows
		if !wide {
			most = 1 + 6
		}
		stats := s.cache.Stats()
		if stats.Tokens != len(prompt)+tree.Nodes || stats.Runs > most || tree.Nodes < 2*most {
			t.Errorf("%d nodes took %+v; want at most %d runs", tree.Nodes, stats, most)
		}
		if usage := s.Usage(); usage.PrefillTokens != len(prompt) || usage.DecodeTokens != tree.Nodes {
			t.Errorf("%d nodes, but %+v", tree.Nodes, usage)
		}
	}
}

func TestTreeSharesTheSamplersCache(t *testing.T) {
	s := newSampler(t, seededModel(64), nil)
	prompt, o := randomPrompt(40), DefaultTreeOptions()
	o.MaxTokens = 5
	before := generate(t, s, seeded(5), prompt)
	var tree *Tree
	if got := evaluatedBy(s, func() { tree = growTree(t, s, prompt, o) }); got != 1+tree.Nodes {
		t.Errorf("%d nodes after a cached prompt took %d tokens", tree.Nodes, got)
	}
	if after := generate(t, s, seeded(5), prompt); !sameTokens(before, after) || s.Usage().PrefillTokens != 1 {
		t.Errorf("after a tree got %v with %+v, want %v from the cache", after, s.Usage(), before)
	}
}

func TestTreeWithATinyThresholdStaysWithinItsBudgets(t *testing.T) {
	prompt, o := randomPrompt(30), TreeOptions{Threshold: 0.0001, Temperature: 0.5, MaxTokens: 100, MaxNodes: 600}
	free, tight := newSampler(t, seededModel(256), nil), newSampler(t, seededModel(256), nil)
	const pages = 20
	tight.scheduler.CacheBytes = pages * tight.cache.Bytes(1)
	want, got := growTree(t, free, prompt, o), growTree(t, tight, prompt, o)
	if !sameSubtree(got.Root, want.Root) || got.Nodes != o.MaxNodes || !got.Truncated {
		t.Errorf("short of memory, the tree differs or has %d nodes", got.Nodes)
	}
	if stats := free.cache.Stats(); stats.Tokens > 2*o.MaxNodes || stats.ReservedPages <= pages+1 || stats.Pages != 1 {
		t.Errorf("with memory to spare: %+v", stats)
	}
	if stats := tight.cache.Stats(); stats.ReservedPages > pages+1 || stats.Pages != 1 {
		t.Errorf("with %d pages and the prompt's: %+v", pages, stats)
	}
}

func TestTreeKeepsEOSAndEveryEndedPath(t *testing.T) {
	const eos = testmodel.EOS
	s := newSampler(t, scriptedModel([]int32{'a', 'b', eos, 'q'}, []int32{'a', 'z', 'z'}), newTokenizer(t))
	o := DefaultTreeOptions()
	o.MaxTokens = 3
	check := func(prompt []int32, want ...TreeLeaf) {
		t.Helper()
		got := growTree(t, s, prompt, o).Leaves()
		if !slices.EqualFunc(got, want, func(a, b TreeLeaf) bool {
			return slices.Equal(a.TokenIDs, b.TokenIDs) && a.Text == b.Text && math.Abs(a.LogProb-b.LogProb) < 1e-6 &&
				a.BranchPoints == b.BranchPoints && a.FinishReason == b.FinishReason
		}) {
			t.Errorf("%+v: got %+v, want %+v", o, got, want)
		}
	}
	ended := TreeLeaf{[]int32{'b', eos}, "b<|endoftext|>", -math.Ln2, 1, FinishEOS}
	check([]int32{'a'}, ended, TreeLeaf{[]int32{'z', 'z', 'z'}, "zzz", -math.Ln2, 1, FinishLength})
	// Neither half is strictly above a half, so the lower id goes on alone.
	o.Threshold, ended.BranchPoints = 0.5, 0
	check([]int32{'a'}, ended)
	o.Threshold, o.Temperature, ended.LogProb = 0, 0, 0
	check([]int32{'a'}, ended)
	o.MaxTokens = 1
	check(nil, TreeLeaf{[]int32{'q'}, "q", 0, 0, FinishLength})
	o.MaxTokens = 0
	check([]int32{'a'}, TreeLeaf{FinishReason: FinishLength})
}

func TestTreeMasksIDsWithoutAToken(t *testing.T) {
	s := newSampler(t, scriptedModel([]int32{'a', testVocabulary - 1}), newTokenizer(t))
	root := growTree(t, s, []int32{'a'}, TreeOptions{Temperature: 1, MaxTokens: 1, MaxNodes: 1000}).Root
	const tokens = testmodel.EOS + 1
	if len(root.Children) != tokens || math.Abs(root.Entropy-math.Log(tokens)) > 1e-6 {
		t.Errorf("got %d children and entropy %v, want %d equal ones", len(root.Children), root.Entropy, tokens)
	}
}

// expiring is a context that is cancelled once it has been asked often enough.
type expiring struct {
	context.Context
	checks int
}

func (e *expiring) Err() error {
	if e.checks--; e.checks < 0 {
		return context.Canceled
	}
	return nil
}

func TestTreeFailsCleanly(t *testing.T) {
	s := newSampler(t, seededModel(16), nil)
	good := TreeOptions{Threshold: 0.05, Temperature: 0.6, MaxTokens: 5, MaxNodes: 50}
	for _, bad := range []TreeOptions{
		{-0.1, 1, 5, 50}, {1.1, 1, 5, 50}, {math.NaN(), 1, 5, 50}, {0.2, -1, 5, 50}, {0.2, math.NaN(), 5, 50},
		{0.2, 1, -1, 50}, {0.2, 1, 5, 0}, {0.2, 1, 5, maxTreeNodes + 1},
	} {
		if _, err := s.Tree(t.Context(), []int32{1}, bad); !errors.Is(err, ErrBadOption) {
			t.Errorf("%+v: got %v", bad, err)
		}
	}
	for _, prompt := range [][]int32{randomPrompt(17), {testVocabulary}} {
		if _, err := s.Tree(t.Context(), prompt, good); err == nil {
			t.Errorf("%v was accepted", prompt)
		}
	}
	prompt := randomPrompt(3)
	want := growTree(t, s, prompt, good)
	for checks := range 4 {
		if _, err := s.Tree(&expiring{t.Context(), checks}, prompt, good); !errors.Is(err, context.Canceled) || s.cache.Stats().Pages != 1 {
			t.Errorf("cancelled after %d calls: got %v and %+v", checks, err, s.cache.Stats())
		}
	}
	if !sameSubtree(growTree(t, s, prompt, good).Root, want.Root) {
		t.Error("the tree changed after a cancelled one")
	}
	nan, inf := float32(math.NaN()), float32(math.Inf(1))
	for _, logits := range [][]float32{{nan, 1}, {1, nan, 2}, {1, inf}, {-inf, -inf}} {
		if new(softmax).read(logits, 1) == nil {
			t.Errorf("%v was accepted", logits)
		}
	}
}

func TestDecayHasEightDigits(t *testing.T) {
	for gap := 0.0; gap < negligibleGap; gap += 0.00137 {
		if got, want := expNeg(gap), math.Exp(-gap); math.Abs(got/want-1) > 1e-8 {
			t.Fatalf("expNeg(%v) = %v, want %v", gap, got, want)
		}
	}
}
