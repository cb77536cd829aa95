package cpu

import (
	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/sampling"
)

// sampler is the working memory and the current request of Sample.
type sampler struct {
	request *backend.Sampling
	scratch []sampling.Scratch // by worker
	task    func(worker, row int)
}

func (d *device) Sample(request *backend.Sampling) error {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if d.closed {
		return errClosed
	}
	if d.sampler.task == nil {
		d.sampler = sampler{scratch: make([]sampling.Scratch, d.pool.Size()), task: d.sampleRow}
	}
	if request.Values.Type != dtype.F32 {
		d.reservePrivate(request.Values.Cols)
	}
	d.sampler.request = request
	d.pool.Run(request.Values.Rows, d.sampler.task)
	d.sampler.request = nil
	return nil
}

func elements[T dtype.Element](buffer backend.Buffer) []T {
	return dtype.View[T](buffer.(backend.HostBuffer).Bytes())
}

func settingOr(buffer backend.Buffer, row int, off float32) float32 {
	if buffer == nil {
		return off
	}
	return elements[float32](buffer)[row]
}

func (d *device) sampleRow(worker, row int) {
	r, scratch := d.sampler.request, &d.sampler.scratch[worker]
	rowBytes := r.Values.Cols * r.Values.Type.Size()
	stored := r.Values.Buffer.(backend.HostBuffer).Bytes()[r.Values.Offset+row*rowBytes:][:rowBytes]
	var values []float32
	if r.Values.Type == dtype.F32 {
		values = dtype.View[float32](stored)
	} else {
		values = d.private[worker][:r.Values.Cols]
		r.Values.Type.Decode(values, stored)
	}

	filter := sampling.Filter{TopK: int(elements[int32](r.TopK)[row]), TopP: settingOr(r.TopP, row, 1), MinP: settingOr(r.MinP, row, 0)}
	temperature := settingOr(r.Temperatures, row, 1)
	position := &elements[uint64](r.Positions)[row]
	random := sampling.Random(elements[uint64](r.Seeds)[row], *position)
	*position += r.Advance

	var token int32
	var err error
	if r.Logits {
		token, err = scratch.FromLogits(values, temperature, filter, random)
	} else {
		token, err = scratch.FromProbabilities(values, filter, random)
	}
	switch id := &elements[int64](r.IDs)[row]; {
	case err == nil:
		*id = int64(token)
	case sampling.CheckSettings(temperature, filter) != nil:
		*id = backend.BadSettings
	default:
		*id = backend.BadValues
	}
}
