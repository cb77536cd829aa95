package pool

import (
	"slices"
	"sync/atomic"
	"testing"
	"time"
)

func TestEveryTaskRunsOnceAndNoWorkerTwiceAtOnce(t *testing.T) {
	for _, size := range []int{1, 2, 3, 16} {
		p := New(size)
		runs, busy := make([]int, 70), make([]atomic.Bool, size)
		task := func(worker, index int) {
			if busy[worker].Swap(true) {
				t.Errorf("worker %d runs two tasks", worker)
			}
			runs[index]++
			busy[worker].Store(false)
		}
		for job := range 2000 {
			count := job % len(runs)
			clear(runs)
			p.Run(count, task)
			for index, got := range runs {
				if (got == 1) != (index < count) || got > 1 {
					t.Fatalf("%d workers ran task %d of %d %d times", size, index, count, got)
				}
			}
		}
		if allocations := testing.AllocsPerRun(100, func() { p.Run(len(runs), task) }); allocations != 0 {
			t.Errorf("a job on %d workers allocates %g times", size, allocations)
		}
		p.Close()
	}
}

func TestIdleWorkersParkAndWake(t *testing.T) {
	const size = 4
	p := New(size)
	defer p.Close()
	deadline := time.Now().Add(20 * time.Second)
	waitFor := func(what string, happened func() bool) {
		for !happened() {
			if time.Now().After(deadline) {
				t.Errorf("the workers did not %s", what)
				return
			}
			time.Sleep(time.Millisecond)
		}
	}
	for i := 1; i < size; i++ {
		waitFor("park", p.workers[i].parked.Load)
	}
	var started atomic.Int32
	p.Run(size, func(_, _ int) {
		started.Add(1)
		waitFor("all take part", func() bool { return started.Load() == size })
	})
}

func TestHugeJobsAndTheNumbersWrappingRound(t *testing.T) {
	p := New(3)
	defer p.Close()
	for _, count := range []int{3, 2, 2, 3, 2*mostParts + 5} {
		runs := make([]int, count)
		p.Run(count, func(_, index int) { runs[index]++ })
		if slices.Min(runs) != 1 || slices.Max(runs) != 1 {
			t.Fatalf("%d tasks ran from %d to %d times", count, slices.Min(runs), slices.Max(runs))
		}
		p.job.Store((1<<32 - 1) << 32) // an empty job, with the last number
	}
}
