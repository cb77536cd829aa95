package engine

import (
	"maps"
	"slices"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// A bucket is large enough to hide a message's latency, and small enough that little is
// left to send when the backward pass ends.
const (
	bucketsWanted                   = 8
	leastBucketSize, mostBucketSize = 256 << 10, 32 << 20 // bytes, unless one matrix is larger
)

// buckets cuts the gradients into runs of whole parameters, in about the order in which
// the backward pass finishes them. They depend on the layout alone, so every rank agrees.
func (l layout) buckets(gradients backend.Tensor) []backend.Tensor {
	var buckets []backend.Tensor
	add := func(start, end int) {
		if start < end {
			buckets = append(buckets, backend.Tensor{Buffer: gradients.Buffer, Offset: 4 * start, Rows: 1, Cols: end - start})
		}
	}
	size, end := min(max(gradients.Size()/bucketsWanted, leastBucketSize), mostBucketSize), l.matrices
	for _, start := range slices.Backward(slices.Sorted(maps.Values(l.starts))) {
		if 4*(end-start) >= size || start == 0 {
			add(start, end)
			end = start
		}
	}
	add(l.matrices, l.total) // the first layer's gains are among the last to finish
	return buckets
}

// addsTo reports whether a step adds to the gradients in a bucket.
func addsTo(s backend.Step, bucket backend.Tensor) bool {
	return slices.ContainsFunc(slices.Concat(s.WeightGrads, s.BiasGrads), func(t backend.Tensor) bool {
		return t.Present() && t.Offset >= bucket.Offset && t.Offset < bucket.Offset+bucket.Size()
	})
}

// reducingProgram is a backward pass in stages. Each finishes a bucket, which is then
// summed over the ranks while the later stages run. The update waits for every sum.
type reducingProgram struct {
	stages  []stage
	reducer backend.Reducer
	update  backend.Executable
}

type stage struct {
	work   backend.Executable // nil if an earlier stage finished this bucket too
	bucket backend.Tensor
}

func (r *resources) compileReducing(steps []backend.Step, buckets []backend.Tensor, reducer backend.Reducer, update backend.Executable) backend.Executable {
	p := &reducingProgram{reducer: reducer, update: update}
	for i, bucket := range buckets {
		end := len(steps)
		for i+1 < len(buckets) && end > 0 && !addsTo(steps[end-1], bucket) {
			end--
		}
		s := stage{bucket: bucket}
		if end > 0 {
			s.work, steps = r.compile(&backend.Program{Steps: steps[:end]}), steps[end:]
		}
		p.stages = append(p.stages, s)
	}
	return p
}

func (p *reducingProgram) Run(call *backend.Call) error {
	for _, s := range p.stages {
		if s.work != nil {
			if err := s.work.Run(call); err != nil {
				return err
			}
		}
		if err := p.reducer.Start(s.bucket); err != nil {
			return err
		}
	}
	if err := p.reducer.Wait(); err != nil {
		return err
	}
	return p.update.Run(call)
}

// Close leaves the stages to the resources that compiled them.
func (p *reducingProgram) Close() {}
