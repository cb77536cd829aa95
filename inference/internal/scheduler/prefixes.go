package scheduler

import (
	"slices"

	"github.com/minigpt-go/minigpt/inference/internal/kvcache"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// The prefix cache is the sequences that have ended, and those that run. They share pages by
// reference count, so a common prefix is held once, and lasts as long as its last user.

const (
	// mostKept keeps the search for a prefix quick.
	mostKept = 1024
	// worthWaiting is how many shared tokens are worth a step's wait.
	worthWaiting = 16
)

// Resume returns a new sequence that holds as much of tokens as the prefix cache does.
func (s *Scheduler) Resume(tokens []int32) *kvcache.Sequence {
	best, length, _ := s.search(tokens)
	return s.fork(best, length)
}

// search also returns the length that it would have found had no window slid past it.
func (s *Scheduler) search(tokens []int32) (best *kvcache.Sequence, length, shared int) {
	try := func(other *kvcache.Sequence) {
		if n := kvcache.Shared(other.Tokens(), tokens); n > length {
			if shared = max(shared, n); s.cache.Window() == 0 || other.CommonPrefix(tokens) == n {
				best, length = other, n
			}
		}
	}
	for _, q := range s.running {
		if q.evaluated != nil {
			try(q.evaluated)
		}
	}
	for _, other := range slices.Backward(s.kept) {
		try(other)
	}
	return best, length, shared
}

func (s *Scheduler) fork(from *kvcache.Sequence, length int) *kvcache.Sequence {
	if from == nil {
		return s.cache.NewSequence()
	}
	// Sharing only its first words is no sign that the rest is wanted.
	if i := slices.Index(s.kept, from); i >= 0 && length >= min(from.Len()/2, backend.PageTokens) {
		s.kept = append(slices.Delete(s.kept, i, i+1), from)
	}
	fork := from.Fork()
	fork.Rewind(length)
	return fork
}

// attach starts q from the longest prefix at hand, unless another prompt is about to give it a longer one.
func (s *Scheduler) attach(q *Sequence) bool {
	if q.NoReuse {
		q.evaluated = s.cache.NewSequence()
		return true
	}
	reusable := q.Tokens[:len(q.Tokens)-q.Logits]
	best, length, shared := s.search(reusable)
	for _, other := range s.running {
		if other.evaluated == nil || other.remaining() == 0 || other.decodes() || other.NoReuse {
			continue
		}
		n := kvcache.Shared(other.Tokens, reusable)
		if n > other.Evaluated() && n > length && n-length >= min(worthWaiting, len(reusable)-length) {
			if other.branch <= other.Evaluated() && s.slidesPast(other, n) {
				other.branch = n
			}
			return false
		}
	}
	if q.evaluated, q.branch = s.fork(best, length), 0; !q.answered {
		q.Cached = length
	}
	if shared >= length+backend.PageTokens {
		q.branch = shared
	}
	return true
}

// slidesPast reports whether q's prompt will take a sliding window beyond recall of that length.
func (s *Scheduler) slidesPast(q *Sequence, length int) bool {
	return s.cache.Window() > 0 && len(q.Tokens) > max(s.cache.Window(), length+backend.PageTokens/2)
}

// keepBranch saves a sequence where a sliding window would otherwise leave a likely prefix behind:
// where others have parted from it, and at the end of its prompt.
func (s *Scheduler) keepBranch(q *Sequence) {
	window := s.cache.Window()
	if window > 0 && !q.NoReuse && (q.Evaluated() == q.branch || !q.answered && q.remaining() == 0 && len(q.Tokens) > window) {
		s.Keep(q.evaluated.Fork())
	}
}

// Keep takes over a sequence for the prefix cache.
func (s *Scheduler) Keep(sequence *kvcache.Sequence) {
	if sequence.Len() == 0 {
		return
	}
	covers := func(a, b *kvcache.Sequence) bool { return a.Len() >= b.Len() && a.CommonPrefix(b.Tokens()) == b.Len() }
	s.kept = slices.DeleteFunc(s.kept, func(old *kvcache.Sequence) bool {
		switch {
		case covers(old, sequence):
			old, sequence = sequence, old
		case !covers(sequence, old):
			return false
		}
		old.Release()
		return true
	})
	if s.kept = append(s.kept, sequence); len(s.kept) > mostKept {
		s.forgetOldest()
	}
}

func (s *Scheduler) forgetOldest() {
	s.kept[0].Release()
	s.kept = slices.Delete(s.kept, 0, 1)
}

// Trim forgets prefixes until the pages in use take at most that many bytes, or that many prefixes are left.
func (s *Scheduler) Trim(bytes int64, spared int) {
	for len(s.kept) > spared && s.cache.BytesInUse() > bytes {
		s.forgetOldest()
	}
}
