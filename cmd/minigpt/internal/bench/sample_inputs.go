package bench

import (
	"math"
	"math/rand/v2"
	"runtime"

	"golang.org/x/sync/errgroup"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/sampling"
)

const (
	// calls are timed together, each on the next of the input buffers.
	calls = 64
	// rotationBytes of input are enough that no cache holds a buffer until its next turn.
	rotationBytes = 200e6
)

// rotationRows is how many rows of input a batch of this size rotates through.
func rotationRows(batch, vocabulary int) int {
	buffers := int(math.Ceil(rotationBytes / (4 * float64(batch) * float64(vocabulary))))
	return batch * min(max(buffers, 2), calls)
}

// noiseRows returns rows of softmax(scale × normal noise): as they are for
// probabilities, and before the softmax for logits.
func noiseRows(rows, vocabulary int, scale float64, logits bool) []float32 {
	values := make([]float32, rows*vocabulary)
	inParallel(rows, func(i int) {
		row := values[i*vocabulary:][:vocabulary]
		fillNormal(row, scale, rand.NewPCG(uint64(i), 1))
		if logits {
			return
		}
		total := sampling.LogSumExp(row)
		for j, logit := range row {
			row[j] = float32(math.Exp(float64(logit) - total))
		}
	})
	return values
}

// SampleInputs are rows on a device, with their sorted form to check tokens against.
type SampleInputs struct {
	backend backend.Backend
	logits  bool
	host    []float32
	device  backend.Tensor
	sorted  []*sampling.Sorted
}

// newSampleInputs uploads whole rows of values. The caller must close the result.
func newSampleInputs(b backend.Backend, values []float32, vocabulary int, logits bool) (*SampleInputs, error) {
	in := &SampleInputs{backend: b, logits: logits, host: values, sorted: make([]*sampling.Sorted, len(values)/vocabulary)}
	in.device = backend.Tensor{Rows: len(in.sorted), Cols: vocabulary}
	inParallel(len(in.sorted), func(i int) {
		weight := func(p float32) float64 { return float64(p) }
		if logits {
			total := sampling.LogSumExp(in.row(i))
			weight = func(logit float32) float64 { return math.Exp(float64(logit) - total) }
		}
		in.sorted[i] = sampling.Sort(in.row(i), weight)
	})
	var err error
	in.device.Buffer, err = upload(b, values)
	return in, err
}

// Close frees the device's copy.
func (in *SampleInputs) Close() { in.device.Buffer.Free() }

func (in *SampleInputs) row(i int) []float32 { return in.host[i*in.device.Cols:][:in.device.Cols] }

func inParallel(count int, do func(int)) {
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i := range count {
		group.Go(func() error { do(i); return nil })
	}
	_ = group.Wait() // nothing fails
}
