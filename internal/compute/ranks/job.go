// Package ranks joins the processes that a launcher such as mpirun started, so that they
// can train one model. The central type is [Job]. The build tag mpi gives it its link.
package ranks

import (
	"errors"
	"fmt"
	"time"
)

// A link carries a job's messages. A fault in it ends every process, so it returns no errors.
type link interface {
	// meet reports whether every rank called it within patience, where 0 is for ever. It
	// spends next to no processor time on waiting.
	meet(patience time.Duration) bool
	// gather fills all with each rank's bytes in turn. It follows meet.
	gather(mine, all []byte)
	// sum adds up the ranks' values in place. It may run beside the other methods.
	sum(values []float32)
	finish()
	abort()
}

// Job is this process's place among the ranks. The zero value is a process on its own.
// Every rank must call the same methods in the same order, or else Leave.
type Job struct {
	link       link
	rank, size int
	neighbours int   // other ranks that may run on the same cores
	failure    error // once set, the ranks exchange nothing more
	headers    []header
}

// Join connects this process to the other ranks, if a launcher started any. The caller must Leave.
func Join() (*Job, error) {
	launch := firstSet(sizeVariables)
	if launch.variable == "" {
		return &Job{}, nil
	}
	link, rank, size, err := connect(launch)
	if link == nil {
		return &Job{}, err
	}
	job := newJob(link, rank, size)
	return job, job.countNeighbours(cpuAffinity())
}

func newJob(link link, rank, size int) *Job {
	return &Job{link: link, rank: rank, size: size, headers: make([]header, size)}
}

// Size is the number of ranks.
func (j *Job) Size() int { return max(j.size, 1) }

// Leads reports whether this is the rank that logs and saves.
func (j *Job) Leads() bool { return j.rank == 0 }

// Part is this rank's range of count things that the ranks divide between them.
func (j *Job) Part(count int) (from, to int) {
	return j.rank * count / j.Size(), (j.rank + 1) * count / j.Size()
}

// Threads is this rank's share of the cores that it may run on.
func (j *Job) Threads(cores int) int { return max(1, cores/(1+j.neighbours)) }

func (j *Job) countNeighbours(place string) error {
	places, err := j.Share([]byte(place))
	for rank, other := range places {
		if rank != j.rank && string(other) == place {
			j.neighbours++
		}
	}
	return err
}

// patience is how long a failed rank waits to tell the others, who may be busy or stuck.
const patience = 5 * time.Second

// Leave ends this rank's part in the job, and returns what ended it: err, or another
// rank's failure. Rank 0 passes that to report before a launcher can kill it. If the others
// do not hear of err in time, this rank reports it and ends every process.
func (j *Job) Leave(err error, report func(error)) error {
	switch {
	case j.link == nil:
		j.failure = err
	case j.failure != nil:
	case err == nil:
		j.link.meet(0)
		_, _ = j.exchange(header{outcome: finished}, nil)
	case j.link.meet(patience):
		_, _ = j.exchange(header{outcome: outcomeOf(err)}, []byte(err.Error()))
		if failure, ok := errors.AsType[*rankFailure](j.failure); ok && failure.rank == j.rank {
			failure.cause = err
		}
	default:
		j.failure = &rankFailure{rank: j.rank, cause: err}
		report(j.failure)
		j.link.abort()
		return j.failure
	}
	if j.failure != nil && j.Leads() {
		report(j.failure)
	}
	if j.link != nil {
		j.link.finish()
	}
	return j.failure
}

// A rankFailure is the error of the lowest rank that failed.
type rankFailure struct {
	rank       int
	cause      error
	everywhere bool // every rank had the same error
}

func (f *rankFailure) Error() string {
	if f.everywhere {
		return f.cause.Error()
	}
	return fmt.Sprintf("rank %d: %v", f.rank, f.cause)
}

func (f *rankFailure) Unwrap() error { return f.cause }
