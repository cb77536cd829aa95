package inference

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/minigpt-go/minigpt/inference/internal/kvcache"
	"github.com/minigpt-go/minigpt/internal/compute/engine"
)

const maxTreeCacheBytes = 1 << 30

// treePath is a node with what the search needs to go on from it.
type treePath struct {
	node          *TreeNode
	parent        *treePath
	depth, serial int
	// open says that the node has yet to be evaluated, and openChildren how many
	// of its children have.
	open         bool
	openChildren int
	// sequence ends in the node's token. It is held while a child is open, unless
	// memory runs short.
	sequence *kvcache.Sequence
}

// likelierPath puts a node after its parent and its elder siblings even when they
// tie, so that any leading part of the order is a tree.
func likelierPath(a, b *treePath) int {
	return cmp.Or(cmp.Compare(b.node.LogProb, a.node.LogProb), cmp.Compare(a.serial, b.serial))
}

// treeSearch keeps the MaxNodes likeliest nodes seen so far, and evaluates the
// likeliest open ones among them until none is open. No node is likelier than its
// parent, so that leaves exactly the likeliest nodes of the whole tree.
type treeSearch struct {
	sampler *Sampler
	options TreeOptions
	tree    *Tree

	root *treePath
	// paths are all nodes but the root, in order after each prune.
	paths   []*treePath
	created int
	// floor is the log probability that a new node must beat.
	floor float64
	// promptBytes were in use before any path had its own.
	promptBytes int64
	next        softmax
}

func (t *treeSearch) run(ctx context.Context) error {
	s, prompt := t.sampler, t.tree.PromptTokenIDs
	t.floor = math.Inf(-1)
	t.root = &treePath{node: t.tree.Root, sequence: s.resume(prompt[:len(prompt)-1])}
	t.root.node.FinishReason = t.limitReached(0)
	defer s.scheduler.Keep(t.root.sequence)
	defer func() {
		for _, p := range t.paths {
			t.release(p)
		}
	}()

	began := time.Now()
	unseen := prompt[t.root.sequence.Len():]
	if err := t.evaluate(ctx, []*treePath{t.root}, []kvcache.Input{{Sequence: t.root.sequence, Tokens: unseen, Logits: 1}}); err != nil {
		return err
	}
	s.usage.PrefillTokens, s.usage.PrefillTime = len(unseen), time.Since(began)
	t.promptBytes = s.cache.BytesInUse()

	began = time.Now()
	for batch := t.nextBatch(); len(batch) > 0; batch = t.nextBatch() {
		if err := t.evaluate(ctx, batch, t.attach(batch)); err != nil {
			return err
		}
		s.usage.DecodeTokens += len(batch)
		s.usage.DecodeTime = time.Since(began)
	}
	for _, p := range t.paths {
		if len(p.node.Children) == 0 && p.node.FinishReason == "" {
			p.node.FinishReason = FinishNodes
		}
	}
	t.tree.Nodes = len(t.paths)
	return nil
}

func (t *treeSearch) cacheBudget() int64 {
	return min(t.sampler.scheduler.CacheBytes, maxTreeCacheBytes)
}

// nextBatch is the likeliest open nodes: as many as the logit rows allow and as would
// fit in the cache's budget if they shared nothing but the prompt, and at least one.
func (t *treeSearch) nextBatch() (batch []*treePath) {
	cache := t.sampler.cache
	var bytes int64
	for _, p := range t.paths {
		if !p.open {
			continue
		}
		bytes += cache.Bytes(p.depth) + cache.Bytes(1)
		if len(batch) == engine.MaxLogitRows || len(batch) > 0 && bytes > t.cacheBudget() {
			break
		}
		batch = append(batch, p)
	}
	return batch
}

// attach forks a sequence for each node, and frees memory for them to grow in.
func (t *treeSearch) attach(batch []*treePath) []kvcache.Input {
	cache := t.sampler.cache
	inputs := make([]kvcache.Input, len(batch))
	var growth int64
	for i, p := range batch {
		var tokens []int32
		from := p
		for ; from.sequence == nil; from = from.parent {
			tokens = append(tokens, from.node.TokenID)
		}
		slices.Reverse(tokens)
		p.sequence = from.sequence.Fork()
		t.close(p)
		inputs[i] = kvcache.Input{Sequence: p.sequence, Tokens: tokens, Logits: 1}
		growth += cache.Bytes(1) + cache.Bytes(len(tokens)-1)
	}
	for _, p := range slices.Backward(t.paths) {
		if cache.BytesInUse()-t.promptBytes+growth <= t.cacheBudget() {
			break
		}
		if p.open {
			t.release(p.parent)
		}
	}
	return inputs
}

// evaluate gives each node its entropy and its children.
func (t *treeSearch) evaluate(ctx context.Context, batch []*treePath, inputs []kvcache.Input) error {
	vocabulary, nextSort := t.sampler.vocabulary, 2*t.options.MaxNodes
	err := t.sampler.cache.Forward(ctx, inputs, func(output kvcache.Output) error {
		return output.EachRow(func(i int, own []float32) error {
			p := batch[output.Rows[i].Input]
			vocabulary.maskUnused(own)
			if err := t.next.read(own, t.options.Temperature); err != nil {
				return fmt.Errorf("at token %d: %w", len(t.tree.PromptTokenIDs)+p.depth+1, err)
			}
			p.node.Entropy = t.next.entropy
			if p.node.FinishReason == "" {
				t.branch(p)
			}
			// Pruning must wait for the cache, but a tiny threshold would flood memory by then.
			if len(t.paths) > nextSort {
				t.sort()
				nextSort = len(t.paths) + t.options.MaxNodes
			}
			return nil
		})
	})
	t.prune()
	for _, p := range batch {
		if p.openChildren == 0 {
			t.release(p)
		}
	}
	return err
}

// branch adds p's children from the distribution that was just read.
func (t *treeSearch) branch(p *treePath) {
	vocabulary := t.sampler.vocabulary
	likely := t.next.above(t.options.Threshold)
	for i, token := range likely {
		logProb := p.node.LogProb + math.Log(token.probability)
		if logProb <= t.floor || i == t.options.MaxNodes {
			p.node.Omitted, t.tree.Truncated = len(likely)-i, true
			return
		}
		node := &TreeNode{TokenID: token.id, Probability: token.probability, LogProb: logProb, Entropy: math.NaN()}
		node.Text, _ = vocabulary.text(token.id)
		node.FinishReason = t.limitReached(p.depth + 1)
		if slices.Contains(vocabulary.eos, token.id) {
			node.FinishReason = FinishEOS
		}
		t.created++
		child := &treePath{node: node, parent: p, depth: p.depth + 1, serial: t.created}
		if child.open = len(t.tree.PromptTokenIDs)+child.depth <= t.sampler.context; child.open {
			p.openChildren++
		}
		p.node.Children = append(p.node.Children, node)
		t.paths = append(t.paths, child)
	}
}

func (t *treeSearch) limitReached(depth int) FinishReason {
	switch {
	case depth >= t.options.MaxTokens:
		return FinishLength
	case len(t.tree.PromptTokenIDs)+depth > t.sampler.context:
		return FinishContext
	}
	return ""
}

// sort orders the nodes, and raises the floor once the budget is spent.
func (t *treeSearch) sort() {
	slices.SortFunc(t.paths, likelierPath)
	if limit := t.options.MaxNodes; len(t.paths) >= limit {
		t.floor = t.paths[limit-1].node.LogProb
	}
}

// prune drops all but the MaxNodes likeliest nodes.
func (t *treeSearch) prune() {
	t.sort()
	limit := t.options.MaxNodes
	if len(t.paths) <= limit {
		return
	}
	// Going backwards, each is its parent's last child.
	for _, p := range slices.Backward(t.paths[limit:]) {
		t.close(p)
		t.release(p)
		parent := p.parent.node
		parent.Children = slices.Delete(parent.Children, len(parent.Children)-1, len(parent.Children))
		parent.Omitted++
	}
	t.paths = slices.Delete(t.paths, limit, len(t.paths))
	t.tree.Truncated = true
}

// close ends p's wait. A parent's last child inherits its pages, and so copies none.
func (t *treeSearch) close(p *treePath) {
	if !p.open {
		return
	}
	p.open = false
	if p.parent.openChildren--; p.parent.openChildren == 0 {
		t.release(p.parent)
	}
}

// release frees a node's sequence. The root's is the Sampler's to keep.
func (t *treeSearch) release(p *treePath) {
	if p != t.root && p.sequence != nil {
		p.sequence.Release()
		p.sequence = nil
	}
}
