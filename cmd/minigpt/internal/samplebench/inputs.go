// Package samplebench times sampling on a device and checks every token that it
// times. The central type is [Inputs].
package samplebench

import (
	"math"
	"math/rand/v2"
	"runtime"
	"sync"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/sampling"
)

const (
	// calls are timed together, each on the next of the input buffers.
	calls = 64
	// rotationBytes of input are enough that no cache holds a buffer until its next turn.
	rotationBytes = 200e6
)

// Rows is how many rows of input a batch of this size rotates through.
func Rows(batch, vocabulary int) int {
	buffers := int(math.Ceil(rotationBytes / (4 * float64(batch) * float64(vocabulary))))
	return batch * min(max(buffers, 2), calls)
}

// Noise returns rows of softmax(scale × normal noise): as they are for
// probabilities, and before the softmax for logits.
func Noise(rows, vocabulary int, scale float64, logits bool) []float32 {
	values := make([]float32, rows*vocabulary)
	inParallel(rows, func(i int) {
		row, random := values[i*vocabulary:][:vocabulary], rand.New(rand.NewPCG(uint64(i), 1))
		for j := range row {
			row[j] = float32(scale * random.NormFloat64())
		}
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

// Inputs are rows on a device, with their sorted form to check tokens against.
type Inputs struct {
	backend backend.Backend
	logits  bool
	host    []float32
	device  backend.Tensor
	sorted  []*sampling.Sorted
}

// NewInputs uploads whole rows of values. The caller must close the result.
func NewInputs(b backend.Backend, values []float32, vocabulary int, logits bool) (*Inputs, error) {
	in := &Inputs{backend: b, logits: logits, host: values, sorted: make([]*sampling.Sorted, len(values)/vocabulary)}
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
func (in *Inputs) Close() { in.device.Buffer.Free() }

func (in *Inputs) row(i int) []float32 { return in.host[i*in.device.Cols:][:in.device.Cols] }

func inParallel(count int, do func(int)) {
	var group sync.WaitGroup
	workers := runtime.GOMAXPROCS(0)
	for worker := range workers {
		group.Go(func() {
			for i := worker; i < count; i += workers {
				do(i)
			}
		})
	}
	group.Wait()
}
