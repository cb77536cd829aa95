package model

import (
	"cmp"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/minigpt-go/minigpt/internal/base/hostmemory"
	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/model/internal/hugepage"
)

// chunkElements is how much of a parameter one goroutine fills at a time.
const chunkElements = 1 << 16

// allocate gives each parameter zeroed Data of its Type, or refuses them all.
func allocate(params []*graph.Param) error {
	var needed int64
	for _, p := range params {
		needed += int64(aligned(sizeOf(p)))
	}
	if total := hostmemory.Limit(); total > 0 && needed > total {
		return fmt.Errorf("the weights need %s of memory and this machine has %s; use a smaller model or narrower weights",
			human.Bytes(needed), human.Bytes(total))
	}
	memory := hugepage.Alloc(int(needed))
	for _, p := range params {
		size := sizeOf(p)
		p.Data, memory = memory[:size:size], memory[aligned(size):]
	}
	return nil
}

func aligned(size int) int { return (size + hugepage.Alignment - 1) &^ (hugepage.Alignment - 1) }

// chunk is a run of a parameter's elements.
type chunk struct {
	*graph.Param
	start, end int
}

func (c chunk) bytes() []byte { return c.Data[c.start*c.Type.Size() : c.end*c.Type.Size()] }

// fillChunks covers params with chunks on every core. Each goroutine gets its
// own function from newFiller, which can so keep scratch memory.
func fillChunks(params []*graph.Param, newFiller func() func(chunk) error) error {
	var chunks []chunk
	for _, p := range params {
		for start, length := 0, chunkLength(p); start < p.Len(); start += length {
			chunks = append(chunks, chunk{p, start, min(start+length, p.Len())})
		}
	}
	var (
		workers sync.WaitGroup
		taken   atomic.Int64
	)
	failures := make([]error, min(runtime.GOMAXPROCS(0), len(chunks)))
	for worker := range failures {
		workers.Go(func() {
			fill := newFiller()
			for failures[worker] == nil {
				next := int(taken.Add(1)) - 1
				if next >= len(chunks) {
					return
				}
				failures[worker] = fill(chunks[next])
			}
		})
	}
	workers.Wait()
	return cmp.Or(failures...)
}
