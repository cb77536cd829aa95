package kvcache

import (
	"fmt"
	"slices"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// pool counts the references to the pages of one store. Without a store it hands out none.
// Its methods take a sequence's list of pages, which may start with backend.NoPage.
type pool struct {
	store      backend.PageStore
	shape      backend.PageShape
	references []int32 // for each reserved page
	free       []int32
}

func newPool(store backend.PageStore) pool {
	if store == nil {
		return pool{}
	}
	return pool{store: store, shape: store.Shape()}
}

func (p *pool) inUse() int { return len(p.references) - len(p.free) }

func (p *pool) bytes(pages int) int64 { return int64(pages) * int64(p.shape.PageBytes()) }

// reserve makes sure that count pages are free.
func (p *pool) reserve(count int) error {
	missing := count - len(p.free)
	if missing <= 0 {
		return nil
	}
	total := len(p.references) + missing
	if err := p.store.Reserve(total); err != nil {
		return fmt.Errorf("growing the KV cache to %d MiB: %w", p.bytes(total)>>20, err)
	}
	for page := total - 1; page >= len(p.references); page-- {
		p.free = append(p.free, int32(page))
	}
	p.references = append(p.references, make([]int32, missing)...)
	return nil
}

func (p *pool) take() int32 {
	page := p.free[len(p.free)-1]
	p.free = p.free[:len(p.free)-1]
	p.references[page] = 1
	return page
}

func (p *pool) drop(page int32) {
	if page == backend.NoPage {
		return
	}
	if p.references[page]--; p.references[page] == 0 {
		p.free = append(p.free, page)
	}
}

// share returns a second list of the same pages.
func (p *pool) share(pages []int32) []int32 {
	for _, page := range pages {
		if page != backend.NoPage {
			p.references[page]++
		}
	}
	return slices.Clone(pages)
}

// cut keeps the pages of the first length tokens.
func (p *pool) cut(pages []int32, length int) []int32 {
	keep := min(backend.PagesFor(length), len(pages))
	for _, page := range pages[keep:] {
		p.drop(page)
	}
	return pages[:keep]
}

// sharesLast reports whether the page that the next token goes in is another sequence's too.
func (p *pool) sharesLast(pages []int32, length int) bool {
	return length%backend.PageTokens != 0 && p.references[pages[len(pages)-1]] > 1
}

// needed is the number of free pages that extend takes.
func (p *pool) needed(pages []int32, length, count int) (needed int) {
	if p.store == nil {
		return 0
	}
	if needed = backend.PagesFor(length+count) - len(pages); p.sharesLast(pages, length) {
		needed++
	}
	return needed
}

// extend gives a sequence of that length pages of its own for count more tokens.
func (p *pool) extend(pages []int32, length, count int) ([]int32, error) {
	if p.store == nil {
		return pages, nil
	}
	if err := p.reserve(p.needed(pages, length, count)); err != nil {
		return pages, err
	}
	if last := len(pages) - 1; p.sharesLast(pages, length) {
		own := p.take()
		if err := p.store.Copy(own, pages[last]); err != nil {
			p.drop(own)
			return pages, err
		}
		p.drop(pages[last])
		pages[last] = own
	}
	for len(pages) < backend.PagesFor(length+count) {
		pages = append(pages, p.take())
	}
	return pages, nil
}
