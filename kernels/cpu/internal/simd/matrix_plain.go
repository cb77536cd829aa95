package simd

import "github.com/minigpt-go/minigpt/internal/base/dtype"

// run is a stretch of a stored row, widened on the stack.
type run [64]float32

func (r *run) widen(s Stored, row, col, end int) []float32 {
	count := min(len(r), end-col)
	data := s.From(row, col).Data
	if s.Type == dtype.F32 {
		return dtype.View[float32](data)[:count]
	}
	s.Type.Decode(r[:count], data)
	return r[:count]
}

func multiply(t *Tile, tileCols int) {
	rowStride, step := t.AStride, 1
	if t.ATransposed {
		rowStride, step = 1, t.AStride
	}
	for col := 0; col < t.Panels*tileCols; col += 8 {
		b := t.B[col/tileCols*t.PanelStride+col%tileCols:]
		for row := range t.Rows {
			sums := multiplyEight(t.A[row*rowStride:], b, step, t.BStride, t.Depth)
			if t.Bias != nil {
				add(sums[:], sums[:], t.Bias[col:])
			}
			if t.Addend != nil {
				add(sums[:], sums[:], t.Addend[row*t.AddendStride+col:])
			}
			*(*[8]float32)(t.C[row*t.CStride+col:]) = sums
		}
	}
}

// multiplyEight keeps its sums in variables, which unlike an array get registers.
func multiplyEight(a, b []float32, aStep, bStep, depth int) [8]float32 {
	var s0, s1, s2, s3, s4, s5, s6, s7 float32
	for i, j := 0, 0; depth > 0; i, j, depth = i+aStep, j+bStep, depth-1 {
		x, row := a[i], b[j:j+8:j+8]
		s0 += x * row[0]
		s1 += x * row[1]
		s2 += x * row[2]
		s3 += x * row[3]
		s4 += x * row[4]
		s5 += x * row[5]
		s6 += x * row[6]
		s7 += x * row[7]
	}
	return [8]float32{s0, s1, s2, s3, s4, s5, s6, s7}
}

func transpose(dst []float32, dstStride int, src Stored, rows, cols int) {
	var buffer run
	for row := range rows {
		for col := 0; col < cols; col += len(buffer) {
			for i, v := range buffer.widen(src, row, col, cols) {
				dst[(col+i)*dstStride+row] = v
			}
		}
	}
}

func addDots(dst []float32, dstStride int, x []float32, xStride int, w Stored, rows, cols, depth int) {
	var buffer run
	for col := range cols {
		for k := 0; k < depth; k += len(buffer) {
			weights := buffer.widen(w, col, k, depth)
			for row := range rows {
				dst[row*dstStride+col] += dot(weights, x[row*xStride+k:])
			}
		}
	}
}

func combine(dst, x []float32, w Stored) {
	var buffer run
	for k, factor := range x {
		for col := 0; col < len(dst); col += len(buffer) {
			weights := buffer.widen(w, k, col, len(dst))
			sums := dst[col:][:len(weights)]
			for i, v := range weights {
				sums[i] += factor * v
			}
		}
	}
}
