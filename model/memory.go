package model

import (
	"fmt"
	"runtime"

	"golang.org/x/sync/errgroup"

	"github.com/minigpt-go/minigpt/internal/base/hostmemory"
	"github.com/minigpt-go/minigpt/internal/base/hugepage"
	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
)

// chunkElements is how much of a parameter one goroutine fills at a time.
const chunkElements, chunksPerTask = 1 << 16, 16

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

func (c chunk) bytes() []byte {
	return c.Data[c.Type.MatrixSize(1, c.start):c.Type.MatrixSize(1, c.end)]
}

// fillChunks covers params with chunks on every core.
func fillChunks(params []*graph.Param, fill func(chunk, *converter) error) error {
	converters := make(chan *converter, runtime.GOMAXPROCS(0))
	for range cap(converters) {
		converters <- new(converter)
	}
	var workers errgroup.Group
	workers.SetLimit(cap(converters))
	for _, p := range params {
		// A goroutine takes several chunks, as one is too little work to start it for.
		for first, length := 0, chunkLength(p); first < p.Len(); first += chunksPerTask * length {
			workers.Go(func() (err error) {
				scratch := <-converters
				defer func() { converters <- scratch }()
				for start := first; err == nil && start < min(first+chunksPerTask*length, p.Len()); start += length {
					err = fill(chunk{p, start, min(start+length, p.Len())}, scratch)
				}
				return err
			})
		}
	}
	return workers.Wait()
}
