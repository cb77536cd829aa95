//go:build !purego

package simd

import "github.com/minigpt-go/minigpt/kernels/cpu/internal/amx"

// amxPairs multiplies on Intel's matrix unit. It needs B as it is packed, and a depth that is a multiple of PairUnit.
func amxPairs() *Pairs {
	s := avx512Set()
	s.TileRows, s.matrix.tiles = 2*amx.Rows, nil
	for rows := 1; rows <= s.TileRows; rows++ {
		of := func(rows int) amx.Shape { return amx.Shape{Rows: rows, RowBytes: amx.RowBytes} }
		upper, lower, whole := of(min(rows, amx.Rows)), of(rows-amx.Rows), of(amx.Rows)
		config := amx.Config([8]amx.Shape{upper, upper, lower, lower, upper, lower, whole, whole})
		s.matrix.tiles = append(s.matrix.tiles, func(t *Tile) { s.amxPairTile(t, config) })
	}
	return &Pairs{Set: s, Round: roundPairs, request: amx.Granted}
}

// amxPairTile starts the sums from the bias and the addend, as the unit cannot add them afterwards.
func (s *Set) amxPairTile(t *Tile, config *[64]byte) {
	start, stride := t.Addend, t.AddendStride
	if t.Bias != nil && start == nil {
		start, stride = t.Bias, 0
	} else if t.Bias != nil {
		for row := range t.Rows {
			s.Add(t.C[row*t.CStride:][:t.Panels*s.TileCols], start[row*stride:], t.Bias)
		}
		start, stride = t.C, t.CStride
	}
	if t.Rows > amx.Rows {
		amxPairTile32(config, t.A, t.B, t.C, start, t.AStride, t.CStride, stride, t.Depth, t.Panels)
	} else {
		amxPairTile16(config, t.A, t.B, t.C, start, t.AStride, t.CStride, stride, t.Depth, t.Panels)
	}
}

func amxThirds() *Thirds {
	whole := amx.Shape{Rows: amx.Rows, RowBytes: amx.RowBytes}
	config := amx.Config([8]amx.Shape{whole, whole, whole, whole, whole, whole, whole, whole})
	return &Thirds{
		Usable: amx.Granted, split: splitSquare, splitTransposed: splitSquareTransposed,
		Multiply: func(sums []float32, stride int, left, right []Square, spans []Span) {
			_, _ = sums[(ThirdsSide-1)*stride+len(right)/len(left)*ThirdsSide-1], spans[0]
			multiplyThirds(config, sums, stride, left, right, spans)
		},
	}
}
