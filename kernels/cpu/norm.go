package cpu

import (
	"math"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// normRows is how many rows go through each stage together. A row's stages wait
// on each other, while the processor overlaps one stage of several rows.
const normRows = 8

// moments is what normalises rows as (x-mean)·scale. RMSNorm is LayerNorm with a mean of 0.
type moments struct{ mean, scale [normRows]float32 }

func (e *executable) measure(m *moments, x matrix, first, count int, centred bool, epsilon float32) {
	width := float32(x.cols)
	if centred {
		for i := range count {
			m.mean[i] = e.set.Sum(x.row(first+i)) / width
		}
	}
	for i := range count {
		m.scale[i] = e.set.SquaredDistance(x.row(first+i), m.mean[i])
	}
	for i := range count {
		m.scale[i] = 1 / float32(math.Sqrt(float64(m.scale[i]/width+epsilon)))
	}
}

func (e *executable) norm(s *backend.Step) func() {
	x, y, residual := matrixOf(s.In[0]), matrixOf(s.Out[0]), matrixOf(s.Residual)
	gain, bias := gainOf(s, 0), vectorOf(backend.Optional(s.Biases, 0))
	run := e.overRows(x.cols, func(from, to int) {
		var m moments
		for first := from; first < to; first += normRows {
			count := min(normRows, to-first)
			e.measure(&m, x, first, count, s.Kind == backend.LayerNorm, s.Epsilon)
			for i := range count {
				out := y.row(first + i)
				e.set.Normalize(out, x.row(first+i), gain.values, m.mean[i], m.scale[i])
				if bias.values != nil {
					e.set.Add(out, out, bias.values)
				}
				e.addResidual(y, residual, first+i)
			}
		}
	})
	return func() {
		gain.refresh()
		bias.refresh()
		run()
	}
}

// A gain's gradient is summed over at most maxChunks chunks of rows.
const maxChunks, minChunkRows = 64, 32

// normBackward sums the parameters' gradients over fixed chunks of rows, and then the chunks in order.
func (e *executable) normBackward(s *backend.Step) func() {
	dy, x, dx, residual := matrixOf(s.In[0]), matrixOf(s.In[1]), matrixOf(s.Out[0]), matrixOf(s.Residual)
	gain, width, centred := gainOf(s, 0), x.cols, s.Kind == backend.LayerNormBackward
	gainGrad, biasGrad := matrixOf(s.WeightGrads[0]).data, matrixOf(backend.Optional(s.BiasGrads, 0)).data
	e.reserveShared(maxChunks * 2 * width)
	sums := func(chunk int) (dGain, dBias []float32) {
		both := matrix{e.shared, 2 * width}.row(chunk)
		return both[:width], both[width:]
	}
	var chunkRows int
	task := func(_, chunk int) {
		dGain, dBias := sums(chunk)
		clear(dGain)
		clear(dBias)
		var m moments
		var offset, slope [normRows]float32
		for first, end := chunk*chunkRows, min(e.rows, (chunk+1)*chunkRows); first < end; first += normRows {
			count := min(normRows, end-first)
			e.measure(&m, x, first, count, centred, s.Epsilon)
			for i := range count {
				offset[i], slope[i] = e.set.NormGradSums(dGain, dy.row(first+i), x.row(first+i), gain.values, m.mean[i], m.scale[i])
			}
			if !centred {
				clear(offset[:])
			}
			for i := range count {
				row, size := first+i, float32(width)
				e.set.NormGrad(dx.row(row), dy.row(row), x.row(row), gain.values, m.mean[i], m.scale[i], offset[i]/size, slope[i]/size)
				e.addResidual(dx, residual, row)
				if biasGrad != nil {
					e.set.Add(dBias, dBias, dy.row(row))
				}
			}
		}
	}
	return func() {
		gain.refresh()
		chunkRows = max(minChunkRows, ceilDiv(e.rows, maxChunks))
		chunks := ceilDiv(e.rows, chunkRows)
		e.pool.Run(chunks, task)
		for chunk := range chunks {
			dGain, dBias := sums(chunk)
			if gainGrad != nil {
				e.set.Add(gainGrad[:width], gainGrad, dGain)
			}
			if biasGrad != nil {
				e.set.Add(biasGrad[:width], biasGrad, dBias)
			}
		}
	}
}
