package kernels

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"gorgonia.org/tensor"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/sampling"
)

// TopKTopP draws a token from each row of a float32 [batch, vocabulary] matrix of
// probabilities, which need not sum to 1. Row i keeps its k[i] likeliest tokens
// (all, unless 0 < k[i] < vocabulary), and of those the likeliest up to and
// including the one that crosses the share p[i] of their mass. Ties go to the
// lowest id.
//
// The token depends only on the row, its settings and seeds[i], so pass new seeds
// for a new draw. A row with a NaN, an infinity or a negative value, or with only
// zeros, gets -1 and is named in the error; the other rows still get their tokens.
//
// On a GPU, each call uploads the settings and waits for the ids, which takes far
// longer than the draw. A serving loop should use [Enqueue].
func TopKTopP(d *Device, probabilities Array, k []int32, p []float32, seeds []uint64) ([]int64, error) {
	if len(p) != len(k) || len(seeds) != len(k) {
		return nil, fmt.Errorf("each row needs a k, a p and a seed, but there are %d, %d and %d", len(k), len(p), len(seeds))
	}
	draws := make([]Draw, len(k))
	for i := range draws {
		draws[i] = Draw{TopK: k[i], TopP: p[i], Temperature: 1, Seed: seeds[i]}
	}
	return sample(d, probabilities, false, draws)
}

// TopK is [TopKTopP] without top-p.
func TopK(d *Device, probabilities Array, k []int32, seeds []uint64) ([]int64, error) {
	return TopKTopP(d, probabilities, k, slices.Repeat([]float32{1}, len(k)), seeds)
}

// Draw is how to choose one row's token. 0 is a value in every field: it turns
// TopK and MinP off, but a Temperature or a TopP of 0 takes the likeliest token.
type Draw struct {
	TopK                    int32
	TopP, MinP, Temperature float32
	// Seed and Position decide the random number. Generation uses one seed for a
	// sequence, and the count of its tokens so far.
	Seed, Position uint64
}

// SampleLogits is [TopKTopP] on the softmax of float32 or bfloat16 logits at each
// row's temperature, followed by min-p. A logit of -Inf masks its token.
func SampleLogits(d *Device, logits Array, draws []Draw) ([]int64, error) {
	return sample(d, logits, true, draws)
}

func sample(d *Device, values Array, logits bool, draws []Draw) ([]int64, error) {
	if err := d.check(); err != nil {
		return nil, err
	}
	request, err := newRequest(values, logits)
	if err != nil {
		return nil, err
	}
	if len(draws) != request.Values.Rows {
		return nil, fmt.Errorf("there are %d rows but settings for %d", request.Values.Rows, len(draws))
	}
	for i, draw := range draws {
		if err := sampling.CheckSettings(draw.Temperature, sampling.Filter{TopP: draw.TopP, MinP: draw.MinP}); err != nil {
			return nil, fmt.Errorf("row %d: %w", i, err)
		}
	}
	ids := make([]int64, len(draws))
	if len(ids) == 0 {
		return ids, nil
	}

	stage := backend.Staging{Backend: backend.Of(d)}
	defer stage.Free()
	switch values := values.(type) {
	case *Buffer:
		request.Values.Buffer, stage.Err = values.on(d)
	case *tensor.Dense:
		if values.Dtype() == tensor.Uint16 {
			request.Values.Buffer = stage.Put(dtype.Bytes(rowMajor(values, values.Uint16s())))
		} else {
			request.Values.Buffer = stage.Put(dtype.Bytes(rowMajor(values, values.Float32s())))
		}
	default:
		return nil, fmt.Errorf("the values must be a *tensor.Dense or a *kernels.Buffer, not a %T", values)
	}
	request.TopK = stage.Put(column(draws, func(d Draw) int32 { return d.TopK }))
	request.TopP = stage.Put(column(draws, func(d Draw) float32 { return d.TopP }))
	request.Seeds = stage.Put(column(draws, func(d Draw) uint64 { return d.Seed }))
	request.Positions = stage.Put(column(draws, func(d Draw) uint64 { return d.Position }))
	if logits {
		request.MinP = stage.Put(column(draws, func(d Draw) float32 { return d.MinP }))
		request.Temperatures = stage.Put(column(draws, func(d Draw) float32 { return d.Temperature }))
	}
	request.IDs = stage.Put(dtype.Bytes(ids))
	if stage.Err != nil {
		return nil, stage.Err
	}
	if err := backend.Of(d).Sample(request); err != nil {
		return nil, err
	}
	if err := request.IDs.Read(0, dtype.Bytes(ids)); err != nil {
		return nil, err
	}
	return ids, badRows(ids, logits)
}

func column[T Element](draws []Draw, field func(Draw) T) []byte {
	values := make([]T, len(draws))
	for i, draw := range draws {
		values[i] = field(draw)
	}
	return dtype.Bytes(values)
}

// newRequest checks the shape and the type of values.
func newRequest(values Array, logits bool) (*backend.Sampling, error) {
	if values == nil || values == (*Buffer)(nil) || values == (*tensor.Dense)(nil) {
		return nil, errors.New("there are no values to sample from")
	}
	shape := values.Shape()
	if len(shape) != 2 || shape[0] > math.MaxInt32 || shape[1] < 1 || shape[1] > math.MaxInt32 {
		return nil, fmt.Errorf("the values must be a [batch, vocabulary] matrix with 1 to %d columns, not of shape %v",
			math.MaxInt32, []int(shape))
	}
	request := &backend.Sampling{Values: backend.Tensor{Rows: shape[0], Cols: shape[1]}, Logits: logits}
	if logits && values.Dtype() == tensor.Uint16 {
		request.Values.Type = dtype.BF16
	} else if values.Dtype() != tensor.Float32 {
		return nil, fmt.Errorf("the values must be float32 (or, for logits, bfloat16 held as uint16), not %v", values.Dtype())
	}
	return request, nil
}

func badRows(ids []int64, logits bool) error {
	var rows []int
	for i, id := range ids {
		if id < 0 {
			rows = append(rows, i)
		}
	}
	rule := "probabilities must be finite, not negative and not all zero"
	if logits {
		rule = "logits must be finite or -Inf, and not all -Inf"
	}
	const named = 8
	switch {
	case len(rows) == 0:
		return nil
	case len(rows) == 1:
		return fmt.Errorf("row %d cannot be sampled: %s", rows[0], rule)
	case len(rows) <= named:
		return fmt.Errorf("rows %v cannot be sampled: %s", rows, rule)
	}
	return fmt.Errorf("rows %v and %d more cannot be sampled: %s", rows[:named], len(rows)-named, rule)
}

// rowMajor returns a matrix's elements in order. Only a sliced or transposed one
// is copied.
func rowMajor[T Element](matrix *tensor.Dense, data []T) []T {
	rows, cols, strides := matrix.Shape()[0], matrix.Shape()[1], matrix.Strides()
	if len(strides) < 2 { // a single row or column has one stride
		strides = []int{1, 1}
		if len(data) > rows*cols {
			strides = slices.Repeat(matrix.Strides(), 2)
		}
	}
	if (rows == 1 || strides[0] == cols) && (cols == 1 || strides[1] == 1) {
		return data[:rows*cols]
	}
	ordered := make([]T, 0, rows*cols)
	for row := range rows {
		for col := range cols {
			ordered = append(ordered, data[row*strides[0]+col*strides[1]])
		}
	}
	return ordered
}
