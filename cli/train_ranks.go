package cli

import (
	"io"
	"runtime"

	"github.com/minigpt-go/minigpt/internal/compute/ranks"
	"github.com/minigpt-go/minigpt/kernels"
)

// asRank does work as one of the processes that a launcher started, if any did. Rank 0
// alone prints, and reports the others' errors too.
func asRank(s *streams, command string, work func(*ranks.Job, *streams) error) error {
	job, err := ranks.Join()
	own := s
	if !job.Leads() {
		own = &streams{in: s.in, out: io.Discard, err: io.Discard}
	}
	if err == nil {
		err = work(job, own)
	}
	if err = job.Leave(err, func(err error) { printFailure(s, err, command) }); err != nil {
		return printedError{err}
	}
	return nil
}

// openForRank leaves other ranks on this host their share of the cores.
func (f *deviceFlags) openForRank(job *ranks.Job) (*kernels.Device, error) {
	if job.Size() == 1 {
		return f.open()
	}
	cores := runtime.GOMAXPROCS(0)
	if f.Threads == 0 {
		f.Threads = job.Threads(cores)
	}
	// One rank prepares the text while the others wait, and gradients are sent beside the work.
	defer runtime.GOMAXPROCS(max(cores, f.Threads+1))
	return f.open()
}
