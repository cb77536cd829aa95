//go:build gpu

package cuda

import (
	"gorgonia.org/cu"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// pageStore grows a slab at a time. Kernels are given addresses, so no page ever moves.
type pageStore struct {
	backend.PageShape
	device    *device
	slabs     []*buffer
	addresses []uint64
}

func (d *device) NewPageStore(shape backend.PageShape) (backend.PageStore, error) {
	return &pageStore{PageShape: shape, device: d}, nil
}

func (s *pageStore) Shape() backend.PageShape { return s.PageShape }

// locations is each page's address. A program that has no such store has none.
func (s *pageStore) locations() []uint64 {
	if s == nil {
		return nil
	}
	return s.addresses
}

// Reserve doubles the store, within bounds, since each allocation stalls the device.
func (s *pageStore) Reserve(count int) error {
	const leastSlab, mostSlab = 16 << 20, 512 << 20
	missing, size := count-len(s.addresses), s.PageBytes()
	if missing <= 0 {
		return nil
	}
	return s.device.Do(func() error {
		slab, err := s.device.alloc(max(missing, min(max(len(s.addresses), leastSlab/size), mostSlab/size)) * size)
		if err != nil {
			if slab, err = s.device.alloc(missing * size); err != nil {
				return err
			}
		}
		s.slabs = append(s.slabs, slab)
		for offset := 0; offset < slab.bytes; offset += size {
			s.addresses = append(s.addresses, uint64(slab.address)+uint64(offset))
		}
		return nil
	})
}

func (s *pageStore) Copy(dst, src int32) error {
	return s.device.Do(func() error {
		return cu.MemcpyDtoDAsync(cu.DevicePtr(s.addresses[dst]), cu.DevicePtr(s.addresses[src]), int64(s.PageBytes()), s.device.Stream)
	})
}

func (s *pageStore) Free() {
	for _, slab := range s.slabs {
		slab.Free()
	}
	s.slabs, s.addresses = nil, nil
}

// activationsOf is the storage type that a step computes in.
func activationsOf(s *backend.Step) dtype.Type {
	if len(s.In) > 0 {
		return s.In[0].Type
	}
	return backend.Optional(s.Out, 0).Type
}
