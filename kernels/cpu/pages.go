package cpu

import (
	"fmt"
	"slices"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/base/hugepage"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// pageStore keeps, for each layer and head of a page, keys as [HeadDim,PageTokens]
// and values as [PageTokens,HeadDim], so that both are right operands as they lie.
type pageStore struct {
	backend.PageShape
	device *device
	pages  [][]float32 // under the device's mutex
}

// slabBytes is the most that a store allocates beyond what is asked of it, to get huge pages.
const slabBytes = 8 << 20

func (d *device) NewPageStore(shape backend.PageShape) (backend.PageStore, error) {
	if shape.Layers < 1 || shape.KVHeads < 1 || shape.HeadDim < 1 {
		return nil, fmt.Errorf("a cache page cannot have the shape %+v", shape)
	}
	shape.Type = dtype.F32
	return &pageStore{PageShape: shape, device: d}, nil
}

func (s *pageStore) Shape() backend.PageShape { return s.PageShape }

func (s *pageStore) Reserve(count int) error {
	if err := s.device.checkFits(int64(count) * int64(s.PageBytes())); err != nil {
		return err
	}
	s.device.mutex.Lock()
	defer s.device.mutex.Unlock()
	if missing := count - len(s.pages); missing > 0 {
		// The last row of values is read up to a whole panel.
		floats := s.PageBytes()/4 + s.device.set.TileCols
		slab := hugepage.Alloc(4 * floats * max(missing, min(len(s.pages), slabBytes/s.PageBytes())))
		s.pages = slices.AppendSeq(s.pages, slices.Chunk(dtype.View[float32](slab), floats))
	}
	return nil
}

func (s *pageStore) Copy(dst, src int32) error {
	s.device.mutex.Lock()
	defer s.device.mutex.Unlock()
	if min(dst, src) < 0 || int(max(dst, src)) >= len(s.pages) {
		return fmt.Errorf("cannot copy page %d to page %d of %d", src, dst, len(s.pages))
	}
	copy(s.pages[dst], s.pages[src])
	return nil
}

func (s *pageStore) Free() {
	s.device.mutex.Lock()
	defer s.device.mutex.Unlock()
	s.pages = nil
}

func (s *pageStore) head(page int32, layer, kvHead int) (keys, values []float32) {
	size := s.HeadDim * backend.PageTokens
	keys = s.pages[page][(layer*s.KVHeads+kvHead)*2*size:]
	return keys[:size], keys[size:]
}
