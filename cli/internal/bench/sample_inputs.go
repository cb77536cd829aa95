package bench

import (
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/base/hostmemory"
	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/sampling"
)

const (
	// calls are timed together, each on the next of the input buffers.
	calls = 64
	// rotationBytes of input are enough that no cache holds a buffer until its next turn.
	rotationBytes = 200e6
)

// MaxSampleValues in a batch keep sizes from overflowing, even where the memory is unknown.
const MaxSampleValues = 1 << 28

// SampleSource says which rows to sample from: those of File, or else noise at Scale.
type SampleSource struct {
	Vocabulary int
	Batches    []int
	Scale      float64
	File       string
	Logits     bool
}

// Load puts the rows on a device. The caller must close the result.
func (o *SampleSource) Load(device backend.Backend) (*SampleInputs, error) {
	if err := o.checkFits(hostmemory.Limit()); err != nil {
		return nil, err
	}
	values, err := o.values()
	if err != nil {
		return nil, err
	}
	return newSampleInputs(device, values, o.Vocabulary, o.Logits)
}

// rows is how many rows of input the calls rotate through.
func (o *SampleSource) rows() (rows int) {
	for _, batch := range o.Batches {
		rows = max(rows, rotationRows(batch, o.Vocabulary))
	}
	return rows
}

// checkFits refuses work that would get the process killed. A memory of 0 is unknown.
func (o *SampleSource) checkFits(memory int64) error {
	// Each row has a sorted form, each of a batch has an id for every call, and each
	// thread has the candidates of the row that it draws from.
	const perValue, perRow, perBatchRow, perCandidate = 24, 128, 512, 32
	rows, batch, vocabulary := int64(o.rows()), int64(slices.Max(o.Batches)), int64(o.Vocabulary)
	threads := min(batch, int64(runtime.GOMAXPROCS(0)))
	needed := rows*(vocabulary*perValue+perRow) + batch*perBatchRow + threads*vocabulary*perCandidate
	if memory > 0 && needed > memory {
		return fmt.Errorf("the rows and their checks need %s of memory and this machine has %s; lower --batch or --vocab",
			human.Bytes(needed), human.Bytes(memory))
	}
	return nil
}

func (o *SampleSource) values() ([]float32, error) {
	if o.File == "" {
		return noiseRows(o.rows(), o.Vocabulary, o.Scale, o.Logits), nil
	}
	values, err := o.readFile()
	if err != nil {
		return nil, err
	}
	// Left to the timed calls, a bad row would look like a fault of the sampler.
	var scratch sampling.Scratch
	for i := range len(values) / o.Vocabulary {
		if row := values[i*o.Vocabulary:][:o.Vocabulary]; o.Logits {
			_, err = scratch.FromLogits(row, 1, sampling.Filter{}, 0)
		} else {
			_, err = scratch.FromProbabilities(row, sampling.Filter{}, 0)
		}
		if err != nil {
			return nil, fmt.Errorf("row %d of %s: %w", i, o.File, err)
		}
	}
	return values, nil
}

// readFile stops at the last row that the calls use, however long the file is.
func (o *SampleSource) readFile() ([]float32, error) {
	file, err := os.Open(o.File)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	values := make([]float32, o.rows()*o.Vocabulary)
	read, err := io.ReadFull(file, dtype.Bytes(values))
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, err
	}
	size := int64(read)
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
		size = max(size, info.Size())
	}
	if size == 0 || size%int64(4*o.Vocabulary) != 0 {
		return nil, fmt.Errorf("%s does not hold whole rows of %d float32 values; check --vocab", o.File, o.Vocabulary)
	}
	return values[:read/4], nil
}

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
	stage := backend.Staging{Backend: b}
	in.device.Buffer = stage.Put(dtype.Bytes(values))
	return in, stage.Err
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
