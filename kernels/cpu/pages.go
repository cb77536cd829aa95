package cpu

import (
	"fmt"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/gemm"
)

// pageStore keeps, for each layer and head of a page, keys as [HeadDim,PageTokens]
// and values as [PageTokens,HeadDim], so that both are right operands as they lie.
type pageStore struct {
	backend.PageShape
	device *device
	pages  [][]float32 // under the device's mutex
}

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
	for len(s.pages) < count {
		// The last row of values is read up to a whole panel.
		s.pages = append(s.pages, gemm.Aligned(s.PageBytes()/4+s.device.set.TileCols))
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
