package kernels

import (
	"errors"
	"fmt"

	"gorgonia.org/tensor"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// Batch is a sampling job that lies wholly on a device. Every buffer but Values is
// a vector with an element for each row, which means what it does in a [Draw].
type Batch struct {
	// Values are probabilities as for [TopKTopP], or Logits as for [SampleLogits].
	Values *Buffer
	Logits bool

	TopK *Buffer // int32
	// These are float32, and nil turns one off. Only logits take the last two.
	TopP, MinP, Temperatures *Buffer
	// These are uint64. Each run adds 1 to the positions, so that the next draws anew.
	Seeds, Positions *Buffer

	// IDs gets an int64 for each row: the token, -1 if the row's values are bad, or
	// -2 if its settings are.
	IDs *Buffer
}

// Enqueue starts the batch and, on a GPU, returns without waiting. It launches one
// kernel and neither copies nor allocates device memory, so it can be captured in a
// CUDA graph once an earlier call has loaded that kernel. stream is a CUstream of the
// GPU's primary context (CUDA's default stream is 1, CU_STREAM_LEGACY), or 0 for the
// device's own, which [Download] waits for.
func Enqueue(d *Device, batch Batch, stream uintptr) error {
	if err := d.check(); err != nil {
		return err
	}
	request, err := newRequest(batch.Values, batch.Logits)
	if err != nil {
		return err
	}
	if request.Values.Buffer, err = batch.Values.on(d); err != nil {
		return fmt.Errorf("the batch's Values: %w", err)
	}
	if !batch.Logits && (batch.MinP != nil || batch.Temperatures != nil) {
		return errors.New("min-p and temperatures apply only to logits")
	}
	for _, field := range []struct {
		name     string
		buffer   *Buffer
		dtype    tensor.Dtype
		optional bool
		into     *backend.Buffer
	}{
		{"TopK", batch.TopK, tensor.Int32, false, &request.TopK},
		{"TopP", batch.TopP, tensor.Float32, true, &request.TopP},
		{"MinP", batch.MinP, tensor.Float32, true, &request.MinP},
		{"Temperatures", batch.Temperatures, tensor.Float32, true, &request.Temperatures},
		{"Seeds", batch.Seeds, tensor.Uint64, false, &request.Seeds},
		{"Positions", batch.Positions, tensor.Uint64, false, &request.Positions},
		{"IDs", batch.IDs, tensor.Int64, false, &request.IDs},
	} {
		if field.buffer == nil && field.optional {
			continue
		}
		if *field.into, err = field.buffer.on(d); err != nil {
			return fmt.Errorf("the batch's %s: %w", field.name, err)
		}
		if shape := field.buffer.shape; field.buffer.dtype != field.dtype || len(shape) != 1 || shape[0] != request.Values.Rows {
			return fmt.Errorf("the batch's %s must hold %d of %v, not %v of %v",
				field.name, request.Values.Rows, field.dtype, []int(shape), field.buffer.dtype)
		}
	}
	request.Advance, request.Stream = 1, stream
	return backend.Of(d).Sample(request)
}
