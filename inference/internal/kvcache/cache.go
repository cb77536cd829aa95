// Package kvcache keeps the keys and values of many sequences in pages that are
// shared by reference count and copied on write. The central type is [Cache],
// which one goroutine uses at a time. Its memory is that of the most pages ever
// in use at once.
package kvcache

import (
	"slices"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// Decoder runs the model, as *engine.Decoder does.
type Decoder interface {
	// Either store may be nil.
	Pages() backend.PageStore
	WindowPages() backend.PageStore
	Rows() int
	Run(*backend.Call) error
	Logits(rows int) ([]float32, error)
	LogitRow(row int) ([]float32, error)
}

// Stats counts a cache's work so far.
type Stats struct {
	// Calls counts Forward calls, and Runs the chunks that they were cut into.
	Calls, Runs int
	// Tokens were evaluated, and LogitRows of them got logits.
	Tokens, LogitRows int
	// Pages are in use now, out of ReservedPages.
	Pages, ReservedPages int
}

// Cache owns every page of a decoder's stores.
type Cache struct {
	decoder             Decoder
	vocabulary, context int

	full, windowed pool
	stats          Stats

	// The chunk that Forward is building, kept so that a call allocates nothing.
	call     backend.Call
	rows     []Row
	extended []*Sequence
}

// New returns an empty cache for a model with the given vocabulary size and
// context length.
func New(decoder Decoder, vocabulary, context int) *Cache {
	return &Cache{
		decoder: decoder, vocabulary: vocabulary, context: context,
		full: newPool(decoder.Pages()), windowed: newPool(decoder.WindowPages()),
	}
}

// Stats returns the counts so far.
func (c *Cache) Stats() Stats {
	stats := c.stats
	stats.Pages, stats.ReservedPages = c.full.inUse()+c.windowed.inUse(), len(c.full.references)+len(c.windowed.references)
	return stats
}

// Bytes is the memory of a sequence of that length which shares nothing.
func (c *Cache) Bytes(tokens int) int64 {
	return c.full.shape.Bytes(tokens) + c.windowed.shape.Bytes(tokens)
}

// BytesInUse is the memory of the pages that sequences hold.
func (c *Cache) BytesInUse() int64 {
	return c.full.bytes(c.full.inUse()) + c.windowed.bytes(c.windowed.inUse())
}

// ReservedBytes is the memory of all pages, in use or free.
func (c *Cache) ReservedBytes() int64 {
	return c.full.bytes(len(c.full.references)) + c.windowed.bytes(len(c.windowed.references))
}

// Growth is the most that evaluating these inputs adds to ReservedBytes.
func (c *Cache) Growth(inputs []Input) int64 {
	full, windowed := -len(c.full.free), -len(c.windowed.free)
	for _, in := range inputs {
		s := in.Sequence
		full += c.full.needed(s.pages, s.Len(), len(in.Tokens))
		windowed += c.windowed.needed(s.windowPages, s.Len(), len(in.Tokens))
	}
	return c.full.bytes(max(full, 0)) + c.windowed.bytes(max(windowed, 0))
}

// Window is that of the layers that slide, or 0.
func (c *Cache) Window() int { return c.windowed.shape.Window }

// Sequence is a run of evaluated tokens from position 0. [Cache.Forward] extends
// it. It holds its pages until it is rewound or released.
type Sequence struct {
	cache  *Cache
	tokens []int32
	// pages and windowPages are in the cache's two pools.
	pages, windowPages []int32
	// lastCall catches a sequence that is given twice in one Forward call, and
	// lengthBefore is where a failure of that call rewinds to.
	lastCall, lengthBefore int
}

// NewSequence returns an empty sequence.
func (c *Cache) NewSequence() *Sequence { return &Sequence{cache: c} }

// Len is the number of tokens.
func (s *Sequence) Len() int { return len(s.tokens) }

// Tokens must not be changed.
func (s *Sequence) Tokens() []int32 { return s.tokens }

// CommonPrefix is the number of leading tokens that s shares with tokens, or 0 if it
// could not be rewound to there.
func (s *Sequence) CommonPrefix(tokens []int32) int { return s.reachable(Shared(s.tokens, tokens)) }

// Shared is the number of leading tokens that a and b have in common.
func Shared(a, b []int32) int {
	n := 0
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}

// reachable is length, unless the window of the token after that many has lost a page.
// Each layer's keys depend on earlier ones in the layer below, so the way back is then from the start.
func (s *Sequence) reachable(length int) int {
	first := backend.AttentionSpec{Window: s.cache.windowed.shape.Window}.FirstKey(length) / backend.PageTokens
	if first < min(len(s.windowPages), backend.PagesFor(length)) && s.windowPages[first] == backend.NoPage {
		return 0
	}
	return length
}

// Fork returns an independent sequence with the same tokens. It copies no page.
func (s *Sequence) Fork() *Sequence {
	c := s.cache
	return &Sequence{cache: c, tokens: slices.Clone(s.tokens), pages: c.full.share(s.pages), windowPages: c.windowed.share(s.windowPages)}
}

// Rewind keeps the first length tokens, at most. It keeps none if a sliding window has
// moved too far past that point, which a page's worth of tokens from the furthest never is.
func (s *Sequence) Rewind(length int) {
	s.tokens = s.tokens[:s.reachable(min(length, s.Len()))]
	s.pages, s.windowPages = s.cache.full.cut(s.pages, s.Len()), s.cache.windowed.cut(s.windowPages, s.Len())
}

// Release gives up every page and leaves s empty.
func (s *Sequence) Release() { s.Rewind(0) }

// makeRoom gives s pages of its own for count more tokens.
func (s *Sequence) makeRoom(count int) (err error) {
	if s.pages, err = s.cache.full.extend(s.pages, s.Len(), count); err == nil {
		s.windowPages, err = s.cache.windowed.extend(s.windowPages, s.Len(), count)
	}
	return err
}

// slide gives up the pages that the window has left behind.
func (s *Sequence) slide() {
	windowed := &s.cache.windowed
	for i := windowed.shape.FirstPage(s.Len()) - 1; i >= 0 && s.windowPages[i] != backend.NoPage; i-- {
		windowed.drop(s.windowPages[i])
		s.windowPages[i] = backend.NoPage
	}
}
