package ranks

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// channelLink joins goroutines: mail[from][to] carries the messages.
type channelLink struct {
	link
	rank    int
	mail    [][]chan []byte
	aborted bool
}

func (l *channelLink) send(data []byte) {
	for _, to := range l.mail[l.rank] {
		to <- slices.Clone(data)
	}
}

func (l *channelLink) meet(patience time.Duration) bool {
	l.send(nil)
	var timeout <-chan time.Time
	if patience > 0 {
		timeout = time.After(patience)
	}
	for _, from := range l.mail {
		select {
		case <-from[l.rank]:
		case <-timeout:
			return false
		}
	}
	return true
}

func (l *channelLink) gather(mine, all []byte) {
	l.send(mine)
	for i, from := range l.mail {
		copy(all[i*len(mine):], <-from[l.rank])
	}
}

func (l *channelLink) finish() {}
func (l *channelLink) abort()  { l.aborted = true }

func linkedJobs(size int) (jobs []*Job) {
	mail := make([][]chan []byte, size)
	for rank := range size {
		for range size {
			mail[rank] = append(mail[rank], make(chan []byte, 2))
		}
		jobs = append(jobs, newJob(&channelLink{rank: rank, mail: mail}, rank, size))
	}
	return jobs
}

// outcomes runs work on three ranks, and returns what each leaves with.
func outcomes(t *testing.T, work func(*Job) error) []error {
	results := make([]error, 3)
	synctest.Test(t, func(t *testing.T) { // which fails if a rank is left waiting
		var ranks sync.WaitGroup
		for _, job := range linkedJobs(len(results)) {
			ranks.Go(func() {
				reported := false
				err := job.Leave(work(job), func(error) { reported = true })
				if results[job.rank] = err; reported != (err != nil && job.Leads()) {
					t.Errorf("rank %d left with %v, and reported it: %v", job.rank, err, reported)
				}
			})
		}
		ranks.Wait()
	})
	return results
}

func TestExchanges(t *testing.T) {
	err := errors.Join(outcomes(t, func(j *Job) error {
		shared, err := j.Share([]byte(strings.Repeat("x", j.rank)))
		sum, _ := j.Sum(float64(j.rank + 1))
		first := []byte{byte(7 + j.rank)}
		_, _ = j.Broadcast(first), j.countNeighbours([]string{"here", "there", "here"}[j.rank])
		from, to := j.Part(8)
		got := fmt.Sprintf("%q %v %v %d %d-%d", shared, sum, first, j.Threads(8), from, to)
		if want := `["" "x" "xx"] 6 [7] ` + []string{"4 0-2", "8 2-5", "4 5-8"}[j.rank]; got != want {
			return fmt.Errorf("got %s, want %s", got, want)
		}
		return err
	})...)
	if err != nil {
		t.Error(err)
	}
}

func TestEveryRankHearsOfAFailure(t *testing.T) {
	for want, early := range map[string]map[int]error{
		"rank 1: " + os.ErrNotExist.Error(): {1: os.ErrNotExist},
		"rank 2: " + os.ErrClosed.Error():   {0: context.Canceled, 2: os.ErrClosed},
		os.ErrExist.Error():                 {0: os.ErrExist, 1: os.ErrExist, 2: os.ErrExist},
		context.Canceled.Error():            {2: context.Canceled},
		"rank 0: it finished before":        {0: nil},
	} {
		results := outcomes(t, func(j *Job) error {
			if err, leaves := early[j.rank]; leaves {
				return err
			}
			_, _ = j.Sum(1)
			_, err := j.Share([]byte("after"))
			return err
		})
		for rank, err := range results {
			if err == nil || !strings.HasPrefix(err.Error(), want) {
				t.Errorf("rank %d left with %v, want %s", rank, err, want)
			}
		}
	}
}

func TestAnUnheardFailureIsReportedAndEndsTheJob(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		job := linkedJobs(2)[1]
		var reported error
		_ = job.Leave(os.ErrClosed, func(err error) { reported = err })
		if !errors.Is(reported, os.ErrClosed) || !job.link.(*channelLink).aborted {
			t.Errorf("reported %v, and aborted: %v", reported, job.link.(*channelLink).aborted)
		}
	})
}
