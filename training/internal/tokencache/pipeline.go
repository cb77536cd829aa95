package tokencache

import (
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"
)

// One goroutine reads and writes, and cannot keep more workers busy.
const mostWorkers = 8

// A pipeline does jobs in parallel, and commits their results in order.
type pipeline struct {
	workers errgroup.Group
	queue   []*job
}

type job struct {
	done   chan struct{}
	err    error
	commit func() error
}

func newPipeline() *pipeline {
	p := &pipeline{}
	p.workers.SetLimit(min(runtime.GOMAXPROCS(0), mostWorkers))
	return p
}

// submit starts work on that many bytes, and commits old jobs until few enough are left.
func (p *pipeline) submit(bytes int, work, commit func() error) error {
	j := &job{done: make(chan struct{}), commit: commit}
	p.queue = append(p.queue, j)
	p.workers.Go(func() error {
		defer close(j.done)
		j.err = work()
		return j.err
	})
	if bytes > 64*batchBytes { // huge documents must not pile up
		return p.drain(0)
	}
	return p.drain(2 * mostWorkers)
}

func (p *pipeline) drain(keep int) error {
	for len(p.queue) > keep {
		j := p.queue[0]
		p.queue = slices.Delete(p.queue, 0, 1)
		if <-j.done; j.err != nil {
			return j.err
		}
		if err := j.commit(); err != nil {
			return err
		}
	}
	return nil
}

// stop waits for the workers. Their errors are drain's to report, in the order of the text.
func (p *pipeline) stop() { _ = p.workers.Wait() }
