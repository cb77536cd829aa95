package cpu

import (
	"math"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/gemm"
)

// The logits held at once: as many as maxLogits, within these numbers of rows.
const (
	maxLogits                = 8 << 20
	minLossRows, maxLossRows = 64, 1024
)

func (e *executable) crossEntropy(s *backend.Step) func() {
	x, loss := matrixOf(s.In[0]), matrixOf(s.Out[0])
	headGrad, dx := matrixOf(backend.Optional(s.WeightGrads, 0)).from(0, 0), matrixOf(backend.Optional(s.Out, 1))
	vocabulary, learns := s.Weights[0].Rows, dx.data != nil
	chunkRows := min(s.In[0].Rows, max(minLossRows, min(maxLossRows, maxLogits/vocabulary)))
	stride, taskRows := roundUp(vocabulary, 16), ceilDiv(taskFloats, vocabulary)
	e.reserveShared(chunkRows * stride)

	project := e.projection(s, chunkRows)
	var projectBack projection
	if learns {
		projectBack = e.backProjection(&s.Op, s.Weights[0])
	}
	var logits gemm.Matrix
	var first, rows int
	losses := make([]float64, chunkRows)
	task := func(_, index int) {
		for row := index * taskRows; row < min(rows, (index+1)*taskRows); row++ {
			losses[row] = e.rowLoss(logits.Row(row, vocabulary), e.call.Targets[first+row], learns)
		}
	}
	return func() {
		logits = gemm.Matrix{Data: e.shared, Stride: stride}
		total := 0.0
		for first = 0; first < e.rows && !e.cancelled(); first += chunkRows {
			rows = min(chunkRows, e.rows-first)
			project(logits, x.from(first, 0), gemm.Matrix{}, rows)
			e.pool.Run(ceilDiv(rows, taskRows), task)
			for _, rowLoss := range losses[:rows] {
				total += rowLoss
			}
			if learns {
				projectBack(dx.from(first, 0), logits, gemm.Matrix{}, rows)
			}
			if headGrad.Data != nil {
				e.multiplier.Multiply(gemm.Product{
					M: vocabulary, N: x.cols, K: rows, A: logits, ATransposed: true, B: x.from(first, 0).Stored(), C: headGrad, Addend: headGrad,
				})
			}
		}
		loss.data[0] = float32(total * float64(e.call.LossScale))
	}
}

// rowLoss returns -log p(target). If learns, it turns the logits into their gradient.
func (e *executable) rowLoss(logits []float32, target int32, learns bool) float64 {
	if target < 0 {
		clear(logits)
		return 0
	}
	// A float32 sum over a whole large vocabulary would drop its small terms.
	const sumLength = 2048
	chosen, largest, sum := logits[target], e.set.Max(logits), 0.0
	for from := 0; from < len(logits); from += sumLength {
		part := logits[from:min(len(logits), from+sumLength)]
		sum += float64(e.set.Exp(part, part, largest, 1))
	}
	if learns {
		e.set.Scale(logits, logits, e.call.LossScale/float32(sum))
		logits[target] -= e.call.LossScale
	}
	return math.Log(sum) + float64(largest) - float64(chosen)
}
