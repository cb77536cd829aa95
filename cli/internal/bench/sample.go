package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/sampling"
)

// SampleWork is one call's shape. The rows take their settings from TopK and TopP in turn.
type SampleWork struct {
	Batch int
	TopK  []int32
	TopP  []float32
}

func (w SampleWork) filter(row int) sampling.Filter {
	return sampling.Filter{TopK: int(w.TopK[row%len(w.TopK)]), TopP: w.TopP[row%len(w.TopP)]}
}

// SampleResult is the median time of a call, and of only reading its input.
type SampleResult struct {
	Microseconds float64 `json:"microseconds"`
	Floor        float64 `json:"floor_microseconds"`
	Batch        int     `json:"batch"`
	// Checked counts the tokens drawn, all of which a float64 sort agreed could be.
	Checked int `json:"tokens_checked"`
}

// sampleRun is a SampleWork with its buffers.
type sampleRun struct {
	*SampleInputs
	SampleWork
	requests []backend.Sampling
}

// firstRow is where a call's input starts.
func (r *sampleRun) firstRow(call int) int {
	buffers := min(rotationRows(r.Batch, r.device.Cols), r.device.Rows) / r.Batch
	return call % buffers * r.Batch
}

// Measure times the work. Positions advance with each call, so each draws anew.
func (in *SampleInputs) Measure(ctx context.Context, work SampleWork) (SampleResult, error) {
	if work.Batch > in.device.Rows {
		return SampleResult{}, fmt.Errorf("the input has %d rows, too few for a batch of %d", in.device.Rows, work.Batch)
	}
	r := &sampleRun{SampleInputs: in, SampleWork: work}
	stage := backend.Staging{Backend: in.backend}
	defer stage.Free()
	k, p, seeds := make([]int32, work.Batch), make([]float32, work.Batch), make([]uint64, work.Batch)
	for row := range work.Batch {
		k[row], p[row], seeds[row] = int32(work.filter(row).TopK), work.filter(row).TopP, uint64(row)
	}
	request := backend.Sampling{
		Values: in.device, Logits: in.logits, Advance: 1,
		TopK: stage.Put(dtype.Bytes(k)), TopP: stage.Put(dtype.Bytes(p)),
		Seeds: stage.Put(dtype.Bytes(seeds)), Positions: stage.Put(dtype.Bytes(make([]uint64, work.Batch))),
	}
	request.Values.Rows = work.Batch
	for call := range calls {
		request.Values.Offset, request.IDs = 4*r.firstRow(call)*in.device.Cols, stage.Put(dtype.Bytes(make([]int64, work.Batch)))
		r.requests = append(r.requests, request)
	}
	if stage.Err != nil {
		return SampleResult{}, stage.Err
	}

	result := SampleResult{Batch: work.Batch}
	var err error
	result.Microseconds, err = r.median(ctx, in.backend.Sample, func(round int) error {
		result.Checked += calls * work.Batch
		return r.check(round)
	})
	if err == nil {
		touch := func(request *backend.Sampling) error { return r.backend.Touch(request.Values) }
		result.Floor, err = r.median(ctx, touch, func(int) error { return nil })
	}
	return result, err
}

// median times rounds of calls, on an accelerator as replays of one recording.
// The first round only warms up.
func (r *sampleRun) median(ctx context.Context, call func(*backend.Sampling) error, after func(round int) error) (float64, error) {
	const mostRounds, enough = 21, time.Second
	all := func() error {
		for i := range r.requests {
			if err := errors.Join(ctx.Err(), call(&r.requests[i])); err != nil {
				return err
			}
		}
		return nil
	}
	round := func() (time.Duration, error) { return timed(all) }
	if accelerator, ok := r.backend.(backend.Accelerator); ok {
		recording, err := accelerator.Record(all)
		if err != nil {
			return 0, err
		}
		defer recording.Close()
		round = recording.Replay
	}
	var times []time.Duration
	for total := time.Duration(0); len(times) < 2 || len(times) < mostRounds && total < enough; {
		elapsed, err := round()
		if err == nil {
			err = after(len(times))
		}
		if err != nil {
			return 0, err
		}
		times, total = append(times, elapsed), total+elapsed
	}
	times = slices.Sorted(slices.Values(times[1:]))
	return times[len(times)/2].Seconds() * 1e6 / calls, nil
}

// check compares every token of a round with the sorted rows. For one of them it
// also repeats the draw, which shows that the round had random numbers of its own.
func (r *sampleRun) check(round int) error {
	const slack = 1e-5
	ids := make([]int64, r.Batch)
	for call, request := range r.requests {
		if err := request.IDs.Read(0, dtype.Bytes(ids)); err != nil {
			return err
		}
		for row, id := range ids {
			if !r.sorted[r.firstRow(call)+row].Keeps(id, r.filter(row), slack) {
				return fmt.Errorf("row %d of the input drew %d, which its filter does not keep", r.firstRow(call)+row, id)
			}
		}
		if row := round % r.Batch; call == round && !r.logits { // exp's rounding differs by device
			random := sampling.Random(uint64(row), uint64(round*calls+call))
			want, err := new(sampling.Scratch).FromProbabilities(r.row(r.firstRow(call)+row), r.filter(row), random)
			if err != nil || ids[row] != int64(want) {
				return errors.Join(err, fmt.Errorf("row %d of the input drew %d, not %d", r.firstRow(call)+row, ids[row], want))
			}
		}
	}
	return nil
}
