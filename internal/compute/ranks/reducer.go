package ranks

import (
	"sync"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// Reducer returns what sums gradients between the ranks' devices, or nil for a process
// on its own. The caller must close it.
func (j *Job) Reducer(device backend.Backend) (backend.Reducer, error) {
	if j.link == nil {
		return nil, nil //nolint:nilnil // there is nothing to sum
	}
	if gpu, ok := device.(backend.Accelerator); ok {
		return gpu.Join(j.rank, j.size, j.Broadcast)
	}
	const queued = 1024 // more than a model has buckets; beyond it, Start would only wait
	r := &hostReducer{buckets: make(chan []float32, queued)}
	go func() {
		for values := range r.buckets {
			j.link.sum(values)
			r.unfinished.Done()
		}
	}()
	return r, nil
}

// hostReducer sums on a goroutine of its own, as MPI moves data only while it is being called.
type hostReducer struct {
	buckets    chan []float32
	unfinished sync.WaitGroup
}

func (r *hostReducer) Start(t backend.Tensor) error {
	r.unfinished.Add(1)
	r.buckets <- dtype.View[float32](t.Buffer.(backend.HostBuffer).Bytes()[t.Offset:][:t.Size()])
	return nil
}

func (r *hostReducer) Wait() error {
	r.unfinished.Wait()
	return nil
}

func (r *hostReducer) Close() { close(r.buckets) }
