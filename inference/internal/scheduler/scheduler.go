// Package scheduler is the one loop of generation. The central type is [Scheduler]: each step
// evaluates one ragged batch of every running sequence's next token and as much of the waiting
// prompts as its budget allows. One goroutine uses it at a time.
package scheduler

import (
	"cmp"
	"context"
	"slices"

	"github.com/minigpt-go/minigpt/inference/internal/kvcache"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/engine"
)

// A Sequence is tokens to evaluate. Its owner sets the exported fields before adding it,
// and again whenever a step has made it ready.
type Sequence struct {
	// Tokens are all that the model is to see, and Logits how many of the last need logits.
	Tokens []int32
	Logits int
	// Choices, if set, ask the device to draw from each of those.
	Choices []backend.Choice
	// NoReuse keeps it from the prefix cache.
	NoReuse bool
	Owner   Owner

	// Cached is how many of its first tokens the prefix cache had at first.
	Cached int
	// Err is set by a step that fails it, which also makes it ready.
	Err error

	evaluated *kvcache.Sequence // nil until it is attached to a prefix
	// answered says that it has been ready before.
	answered bool
	// planned is its number of tokens in this step. A copy is kept for others at branch.
	planned, branch int
	start           int // of the planned tokens
	// Its first borrowed tokens are also those of lender, which is older and pays for their pages.
	borrowed int
	lender   *Sequence
}

// An Owner takes the logits of a sequence.
type Owner interface {
	// Take is given those that follow Tokens[at], in order. A sequence that gives way to
	// others is given them again.
	Take(at int, row Row) error
}

// A Row is one row of logits, valid until Take returns.
type Row struct {
	// Chosen answers the row's Choice, if there was one.
	Chosen *backend.Chosen
	output kvcache.Output
	index  int
}

// Logits fetches the row from the device. The caller may change it.
func (r Row) Logits() ([]float32, error) { return r.output.Logits(r.index) }

// Evaluated is how many of the Tokens the cache holds.
func (q *Sequence) Evaluated() int {
	if q.evaluated == nil {
		return 0
	}
	return q.evaluated.Len()
}

func (q *Sequence) remaining() int { return len(q.Tokens) - q.Evaluated() }

// decodes reports whether all that it lacks is the tokens that its owner has just added.
func (q *Sequence) decodes() bool {
	return q.answered && q.evaluated != nil && q.remaining() <= q.Logits
}

// Rewind takes back the tokens past length, before the owner puts others there.
func (q *Sequence) Rewind(length int) {
	q.borrowed = min(q.borrowed, length)
	if q.evaluated != nil {
		q.evaluated.Rewind(length)
	}
}

func (q *Sequence) detach() {
	q.Rewind(0)
	q.evaluated = nil
}

// Limits bound a scheduler.
type Limits struct {
	// Parallel is the most sequences that run, and Chunk the most tokens of prompts in a step while any decodes.
	Parallel, Chunk int
	// The cache grows freely to KeepBytes. Beyond that it first forgets prefixes, and
	// beyond CacheBytes the newest sequence gives way, unless it is the only one.
	KeepBytes, CacheBytes int64
}

// Scheduler runs sequences over one cache.
type Scheduler struct {
	Limits
	// Chooser answers choices; nil if the device draws nothing.
	Chooser backend.Chooser
	// Preemptions counts the times that a sequence gave way.
	Preemptions int64

	cache            *kvcache.Cache
	running, waiting []*Sequence         // each the oldest first
	kept             []*kvcache.Sequence // the least recently used first

	// The step under way, kept so that it allocates nothing.
	batch, prompts, ready []*Sequence
	inputs                []kvcache.Input
	drawsOnDevice         bool
	receiver              func(kvcache.Output) error
}

// New returns a scheduler with no sequences.
func New(cache *kvcache.Cache, chooser backend.Chooser, limits Limits) *Scheduler {
	s := &Scheduler{Limits: limits, Chooser: chooser, cache: cache}
	s.receiver = s.receive
	return s
}

// Add starts a sequence, or queues it if there is no room.
func (s *Scheduler) Add(q *Sequence) {
	s.waiting = append(s.waiting, q)
	s.admit()
}

// Remove ends a sequence, finished or not. What it has evaluated stays in the prefix cache.
func (s *Scheduler) Remove(q *Sequence) {
	is := func(other *Sequence) bool { return other == q }
	s.running, s.waiting = slices.DeleteFunc(s.running, is), slices.DeleteFunc(s.waiting, is)
	for i, other := range s.running {
		if other.lender == q {
			s.borrow(other, s.running[:i], other.borrowed)
		}
	}
	if q.evaluated != nil && !q.NoReuse {
		s.Keep(q.evaluated)
		q.evaluated = nil
	}
	q.detach()
}

// Counts are the numbers of sequences.
func (s *Scheduler) Counts() (running, waiting int) { return len(s.running), len(s.waiting) }

// ActiveBytes is the cache that the running sequences need.
func (s *Scheduler) ActiveBytes() (bytes int64) {
	for _, q := range s.running {
		bytes += s.ownBytes(q)
	}
	return bytes
}

func (s *Scheduler) ownBytes(q *Sequence) int64 {
	return s.cache.Bytes(len(q.Tokens)) - s.cache.Bytes(min(q.borrowed, len(q.Tokens)))
}

// borrow finds the older sequence with which q shares the most whole pages, up to most tokens.
// Under a sliding window they soon part, so there each pays in full.
func (s *Scheduler) borrow(q *Sequence, older []*Sequence, most int) {
	q.borrowed, q.lender = 0, nil
	if q.NoReuse || s.cache.Window() > 0 {
		return
	}
	pages := q.Tokens[:min(most, len(q.Tokens))/backend.PageTokens*backend.PageTokens]
	for i := 0; i < len(older) && q.borrowed < len(pages); i++ {
		if n := kvcache.Shared(older[i].Tokens, pages) / backend.PageTokens * backend.PageTokens; n > q.borrowed && !older[i].NoReuse {
			q.borrowed, q.lender = n, older[i]
		}
	}
}

// A Step reports on one batch.
type Step struct {
	// Ready have had all their Tokens evaluated, or have failed. It is valid until the next step.
	Ready []*Sequence
	// Tokens were evaluated, PromptTokens of them for sequences that had not yet been ready.
	Tokens, PromptTokens int
}

// Step evaluates one batch. A fault of the device, or the end of ctx, fails all of that batch.
func (s *Scheduler) Step(ctx context.Context) (step Step) {
	s.admit()
	s.plan()
	s.makeRoom()
	err := s.cache.Forward(ctx, s.inputs, s.receiver)
	s.ready = s.ready[:0]
	for _, q := range s.batch {
		if q.Err = cmp.Or(q.Err, err); err == nil {
			step.Tokens += q.planned
			if !q.answered {
				step.PromptTokens += q.planned
			}
			s.keepBranch(q)
		}
		if q.Err != nil || q.remaining() == 0 {
			q.answered, s.ready = true, append(s.ready, q)
		}
	}
	step.Ready = s.ready
	return step
}

func (s *Scheduler) admit() {
	for len(s.waiting) > 0 && len(s.running) < s.Parallel {
		q := s.waiting[0]
		if s.borrow(q, s.running, len(q.Tokens)-q.Logits); len(s.running) > 0 && s.ActiveBytes()+s.ownBytes(q) > s.CacheBytes {
			return
		}
		s.running, s.waiting = append(s.running, q), slices.Delete(s.waiting, 0, 1)
	}
}

// plan gives each running sequence its share of the step.
func (s *Scheduler) plan() {
	budget, decoding := engine.MaxRows, false
	s.prompts = s.prompts[:0]
	for _, q := range s.running {
		if q.planned = 0; q.decodes() {
			q.planned, budget, decoding = q.remaining(), budget-q.remaining(), true
		} else if q.evaluated != nil || s.attach(q) {
			s.prompts = append(s.prompts, q)
		}
	}
	if decoding {
		budget = min(max(budget, backend.PageTokens), s.Chunk)
	} else {
		budget = s.cache.Rows()
	}
	give := func(q *Sequence, most int) {
		if q.branch > q.Evaluated() {
			most = min(most, q.branch-q.Evaluated()-q.planned)
		}
		count := min(q.remaining()-q.planned, most)
		q.planned, budget = q.planned+count, budget-count
	}
	// The oldest prompt always advances, and a short one need not wait for its end.
	if len(s.prompts) > 0 {
		give(s.prompts[0], (budget+1)/2)
	}
	slices.SortStableFunc(s.prompts, func(a, b *Sequence) int { return a.remaining() - b.remaining() })
	for _, q := range s.prompts {
		give(q, budget)
	}
	s.gather()
}

// greedy stands in where the device draws for other rows, since it does so for all or none.
var greedy = slices.Repeat([]backend.Choice{{TopP: 1, Penalty: 1}}, engine.MaxAcceleratorRows)

func (s *Scheduler) gather() {
	s.batch, s.inputs, s.drawsOnDevice = s.batch[:0], s.inputs[:0], false
	for _, q := range s.running {
		if q.planned > 0 {
			logits := min(q.planned, max(q.Logits-(q.remaining()-q.planned), 0))
			s.batch, q.start = append(s.batch, q), q.Evaluated()
			s.inputs = append(s.inputs, kvcache.Input{Sequence: q.evaluated, Tokens: q.Tokens[q.Evaluated():][:q.planned], Logits: logits})
			s.drawsOnDevice = s.drawsOnDevice || logits > 0 && q.Choices != nil
		}
	}
	for i := 0; s.drawsOnDevice && i < len(s.batch); i++ {
		q, in := s.batch[i], &s.inputs[i]
		if in.Choices = greedy; q.Choices != nil && in.Logits > 0 {
			in.Choices = q.Choices[q.Logits-in.Logits-(q.remaining()-q.planned):]
		}
	}
}

// makeRoom keeps the step within the cache's limits.
func (s *Scheduler) makeRoom() {
	for growth := s.cache.Growth(s.inputs); growth > 0; growth = s.cache.Growth(s.inputs) {
		switch wanted := s.cache.ReservedBytes() + growth; {
		case wanted > min(s.KeepBytes, s.CacheBytes) && len(s.kept) > 0:
			s.forgetOldest()
		case wanted > s.CacheBytes && len(s.running) > 1:
			newest := s.running[len(s.running)-1]
			newest.detach()
			s.running, s.waiting = s.running[:len(s.running)-1], slices.Insert(s.waiting, 0, newest)
			s.Preemptions++
			s.gather()
		default:
			return
		}
	}
}

func (s *Scheduler) receive(output kvcache.Output) (err error) {
	var chosen []backend.Chosen
	if s.drawsOnDevice {
		if chosen, err = s.Chooser.Chosen(); err != nil {
			return err
		}
	}
	for i, place := range output.Rows {
		q, row := s.batch[place.Input], Row{output: output, index: i}
		if q.Choices != nil {
			row.Chosen = &chosen[i]
		}
		if q.Err == nil {
			q.Err = q.Owner.Take(q.start+place.Token, row)
		}
	}
	return nil
}
