// Package kvcache keeps the keys and values of many sequences in pages that are
// shared by reference count and copied on write. The central type is [Cache],
// which one goroutine uses at a time. Its memory is that of the most pages ever
// in use at once.
package kvcache

import (
	"fmt"
	"slices"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// Decoder runs the model, as *engine.Decoder does.
type Decoder interface {
	Pages() backend.PageStore
	Run(*backend.Call) error
	Logits(rows int) ([]float32, error)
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

// Cache owns every page of a decoder's store.
type Cache struct {
	decoder             Decoder
	vocabulary, context int

	references []int32 // for each reserved page
	free       []int32
	stats      Stats

	// The chunk that Forward is building, kept so that a call allocates nothing.
	call backend.Call
	rows []Row
}

// New returns an empty cache for a model with the given vocabulary size and
// context length.
func New(decoder Decoder, vocabulary, context int) *Cache {
	return &Cache{decoder: decoder, vocabulary: vocabulary, context: context}
}

// Stats returns the counts so far.
func (c *Cache) Stats() Stats {
	stats := c.stats
	stats.Pages, stats.ReservedPages = len(c.references)-len(c.free), len(c.references)
	return stats
}

// Bytes is the memory of a sequence of that length which shares nothing.
func (c *Cache) Bytes(tokens int) int64 {
	return int64(pagesFor(tokens)) * int64(c.decoder.Pages().PageBytes())
}

func pagesFor(tokens int) int { return (tokens + backend.PageTokens - 1) / backend.PageTokens }

// reserve makes sure that count pages are free.
func (c *Cache) reserve(count int) error {
	missing := count - len(c.free)
	if missing <= 0 {
		return nil
	}
	total := len(c.references) + missing
	if err := c.decoder.Pages().Reserve(total); err != nil {
		return fmt.Errorf("growing the KV cache to %d MiB: %w", c.Bytes(total*backend.PageTokens)>>20, err)
	}
	for page := total - 1; page >= len(c.references); page-- {
		c.free = append(c.free, int32(page))
	}
	c.references = append(c.references, make([]int32, missing)...)
	return nil
}

func (c *Cache) take() int32 {
	page := c.free[len(c.free)-1]
	c.free = c.free[:len(c.free)-1]
	c.references[page] = 1
	return page
}

func (c *Cache) drop(page int32) {
	if c.references[page]--; c.references[page] == 0 {
		c.free = append(c.free, page)
	}
}

// Sequence is a run of evaluated tokens from position 0. [Cache.Forward] extends
// it. It holds its pages until it is rewound or released.
type Sequence struct {
	cache  *Cache
	tokens []int32
	pages  []int32
	// lastCall catches a sequence that is given twice in one Forward call, and
	// lengthBefore is where a failure of that call rewinds to.
	lastCall, lengthBefore int
}

// NewSequence returns an empty sequence.
func (c *Cache) NewSequence() *Sequence { return &Sequence{cache: c} }

// Len is the number of tokens.
func (s *Sequence) Len() int { return len(s.tokens) }

// CommonPrefix is the number of leading tokens that s shares with tokens.
func (s *Sequence) CommonPrefix(tokens []int32) int {
	n := 0
	for n < len(s.tokens) && n < len(tokens) && s.tokens[n] == tokens[n] {
		n++
	}
	return n
}

// Fork returns an independent sequence with the same tokens. It copies no page.
func (s *Sequence) Fork() *Sequence {
	for _, page := range s.pages {
		s.cache.references[page]++
	}
	return &Sequence{cache: s.cache, tokens: slices.Clone(s.tokens), pages: slices.Clone(s.pages)}
}

// Rewind keeps the first length tokens, at most.
func (s *Sequence) Rewind(length int) {
	s.tokens = s.tokens[:min(length, len(s.tokens))]
	keep := pagesFor(len(s.tokens))
	for _, page := range s.pages[keep:] {
		s.cache.drop(page)
	}
	s.pages = s.pages[:keep]
}

// Release gives up every page and leaves s empty.
func (s *Sequence) Release() { s.Rewind(0) }

// makeRoom gives s pages of its own for count more tokens.
func (s *Sequence) makeRoom(count int) error {
	c := s.cache
	last := len(s.pages) - 1
	shared := len(s.tokens)%backend.PageTokens != 0 && c.references[s.pages[last]] > 1
	needed := pagesFor(len(s.tokens)+count) - len(s.pages)
	if shared {
		needed++
	}
	if err := c.reserve(needed); err != nil {
		return err
	}
	if shared {
		own := c.take()
		if err := c.decoder.Pages().Copy(own, s.pages[last]); err != nil {
			c.drop(own)
			return err
		}
		c.drop(s.pages[last])
		s.pages[last] = own
	}
	for len(s.pages) < pagesFor(len(s.tokens)+count) {
		s.pages = append(s.pages, c.take())
	}
	return nil
}
