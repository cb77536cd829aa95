// Package pool shares numbered tasks among a fixed set of goroutines. The
// central type is [Pool]; it runs one job at a time and allocates nothing for it.
package pool

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// pollsPerYield is how often a spinning worker polls before it lets other threads and goroutines run.
const pollsPerYield = 1 << 14

// Task does one piece of a job. No two tasks run at once with the same worker number.
type Task func(worker, index int)

// Pool is the goroutine that calls Run, as worker 0, and its helpers.
type Pool struct {
	// Posting a job writes only these two cache lines, as each that another core holds takes 0.1 µs.
	// At 256 bytes, a Pool is allocated at the start of one.
	job    atomic.Uint64
	task   Task
	count  int
	closed atomic.Bool
	_      [96]byte

	unfinished atomic.Int64 // parts of the job
	_          [80]byte

	workers []worker
	stopped sync.WaitGroup
}

// A job is its number<<32|parts. A part is one task, unless there are more than mostParts.
type job uint64

const mostParts = 1<<16 - 1

func (j job) parts() uint64 { return uint64(j & mostParts) }

type worker struct {
	// share is the job's number<<32 and the unclaimed range first<<16|end; with an earlier number, none is claimed yet.
	// A worker starts each job on the same part of the data, which its cache may still hold, and then robs the others.
	share  atomic.Uint64
	_      [64]byte
	parked atomic.Bool
	wake   chan struct{}
	spins  bool
	_      [64]byte
}

// New returns a pool of size workers, which the caller must close.
func New(size int) *Pool {
	p := &Pool{workers: make([]worker, size)}
	cores := min(runtime.GOMAXPROCS(0), runtime.NumCPU())
	for i := range p.workers {
		p.workers[i].wake = make(chan struct{}, 1)
		p.workers[i].spins = i < cores && cores > 1
	}
	for i := 1; i < size; i++ {
		p.stopped.Go(func() { p.serve(i) })
	}
	return p
}

// Size is the number of workers.
func (p *Pool) Size() int { return len(p.workers) }

// Run calls task for each index below count, and returns when all have finished.
func (p *Pool) Run(count int, task Task) {
	active := min(count, len(p.workers))
	if active <= 1 {
		for i := range count {
			task(0, i)
		}
		return
	}
	number := uint32(p.job.Load()>>32) + 1
	if number == 0 { // a share that has long been idle must not pass for a current one
		for i := range p.workers {
			p.workers[i].share.Store(0)
		}
		number++
	}
	j := job(number)<<32 | job(min(count, mostParts))
	p.unfinished.Store(int64(j.parts()))
	p.task, p.count = task, count
	p.job.Store(uint64(j))
	for i := 1; i < active; i++ {
		p.workers[i].rouse()
	}
	p.work(0, j)
	p.workers[0].await(func() bool { return p.unfinished.Load() == 0 })
}

// Close stops the helpers and waits for them.
func (p *Pool) Close() {
	p.closed.Store(true)
	p.job.Add(1 << 32)
	for i := range p.workers {
		p.workers[i].rouse()
	}
	p.stopped.Wait()
}

func (p *Pool) serve(id int) {
	for {
		seen := p.job.Load()
		if p.closed.Load() {
			return
		}
		p.work(id, job(seen))
		p.workers[id].await(func() bool { return p.job.Load() != seen })
	}
}

func (p *Pool) work(id int, j job) {
	active := min(int(j.parts()), len(p.workers))
	for offset := 0; id < active && offset < active; offset++ {
		done := int64(0)
		for ; ; done++ {
			part, ok := p.claim(j, (id+offset)%active, active, offset == 0)
			if !ok {
				break
			}
			// The claim keeps this job, and so p.task, current.
			for index := part; index < p.count; index += mostParts {
				p.task(id, index)
			}
		}
		if done > 0 && p.unfinished.Add(-done) == 0 {
			p.workers[0].rouse()
			return
		}
	}
}

// claim takes a part from the front of a worker's share or from its back.
func (p *Pool) claim(j job, owner, active int, front bool) (int, bool) {
	for {
		stored := p.workers[owner].share.Load()
		if p.job.Load() != uint64(j) {
			return 0, false
		}
		share := stored
		if share>>32 != uint64(j>>32) {
			share = uint64(j)&^mostParts | uint64(owner)*j.parts()/uint64(active)<<16 | uint64(owner+1)*j.parts()/uint64(active)
		}
		first, end := share>>16&mostParts, share&mostParts
		switch {
		case first == end:
			return 0, false
		case front && p.workers[owner].share.CompareAndSwap(stored, share+1<<16):
			return int(first), true
		case !front && p.workers[owner].share.CompareAndSwap(stored, share-1):
			return int(end - 1), true
		}
	}
}

// await returns once ready does. Whoever makes it true must then call rouse.
func (w *worker) await(ready func() bool) {
	if w.spins && spin(ready) {
		return
	}
	for !ready() {
		w.parked.Store(true)
		if ready() && w.parked.CompareAndSwap(true, false) {
			return
		}
		<-w.wake
	}
}

func (w *worker) rouse() {
	if w.parked.Load() && w.parked.CompareAndSwap(true, false) {
		w.wake <- struct{}{}
	}
}

func spin(ready func() bool) bool {
	for start := time.Now(); time.Since(start) < spinTime; runtime.Gosched() {
		for range pollsPerYield {
			if ready() {
				return true
			}
		}
		yieldCore()
	}
	return false
}
