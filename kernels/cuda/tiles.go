//go:build gpu

package cuda

import (
	"errors"
	"fmt"
	"slices"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/cublaslt"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/launch"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/ptx"
)

// forType names a kernel's form for one type, where it is no template.
func forType(kernel string, typ dtype.Type) string { return kernel + "_" + typ.String() }

func (d *device) TiledBytes(m dtype.Matrix) int { return launch.TiledBytes(m.Type, m.Rows, m.Cols) }

func (d *device) WriteTiles(to backend.Buffer, offset int, m dtype.Matrix) (backend.Tensor, error) {
	t := backend.Tensor{Buffer: to, Offset: offset, Rows: m.Rows, Cols: m.Cols, Type: m.Type}
	if !slices.Contains(launch.TiledTypes, m.Type) || len(m.Data) < t.Size() || tilesMisplaced(t) {
		return backend.Tensor{}, fmt.Errorf("%d bytes of %v do not make a %d×%d quantised matrix at offset %d", len(m.Data), m.Type, m.Rows, m.Cols, offset)
	}
	blocks, err := backend.Upload(d, m.Data)
	if err != nil {
		return backend.Tensor{}, err
	}
	defer blocks.Free()
	return t, d.Do(func() error {
		kernel, err := d.Kernel(ptx.Name{Module: "tiles", Kernel: forType("makeTiles", m.Type)})
		if err != nil {
			return err
		}
		err = kernel.Launch(d.Stream, launch.WarpPerTile(m.Type, m.Rows, m.Cols), integer(m.Rows), integer(m.Cols), addressOf(blocks), at(t))
		return d.failed(errors.Join(err, d.Stream.Synchronize()))
	})
}

// tilesMisplaced reports whether t is quantised and cannot be tiles, which are aligned and may be larger than its Size.
func tilesMisplaced(t backend.Tensor) bool {
	if !t.Type.Quantised() {
		return false
	}
	own, ok := t.Buffer.(*buffer)
	return !ok || t.Offset < 0 || at(t)%16 != 0 || t.Offset+launch.TiledBytes(t.Type, t.Rows, t.Cols) > own.bytes
}

func (p *pass) embedding(s *backend.Step) {
	type table struct {
		backend.Tensor
		ids uint64
	}
	first, second := table{s.Weights[0], p.inCall(p.Tokens)}, table{backend.Optional(s.Weights, 1), p.inCall(p.Positions)}
	lookUp := func(t table, adds bool) {
		p.launch("tiles", forType("lookUp", t.Type), launch.QuadPerTile(p.rows, t.Cols),
			integer(t.Cols), float(s.Factor()), t.ids, at(t.Tensor), flag(adds), at(s.Out[0]))
	}
	// Only a quantised table can be added to what is there, so it goes last.
	if first.Type.Quantised() && second.Present() {
		first, second = second, first
	}
	switch {
	case first.Type.Quantised():
		lookUp(first, false)
	case second.Type.Quantised():
		p.elementwise(s, "embedding", float(s.Factor()), first.ids, first.ids, at(first.Tensor), 0)
	default:
		p.elementwise(s, "embedding", float(s.Factor()), first.ids, second.ids, at(first.Tensor), at(second.Tensor))
	}
	if second.Type.Quantised() {
		lookUp(second, true)
	}
}

// multiplyTiles makes y = x·weightᵀ + residual + bias. For many rows it widens the weights.
func (p *pass) multiplyTiles(y, x, weight cublaslt.Matrix, residual, bias uint64) {
	typ := weight.Type
	if shape, suits := launch.TileMatvec(p.device.Card, x.Rows, x.Cols, y.Cols); suits && x.Aligned() {
		p.launch("tile_matvec", forType("matvec", typ), shape, integer(x.Rows), integer(x.Cols), integer(y.Cols), integer(y.Stride),
			flag(y.Type == dtype.F32), x.Address, weight.Address, bias, residual, y.Address)
		return
	}
	p.widenTiles(weight, func(first int, band cublaslt.Matrix) {
		from := func(row uint64) uint64 {
			if row == 0 {
				return 0
			}
			return row + uint64(first*y.Type.Size())
		}
		p.multiply(y.Columns(first, band.Rows), x, band.T(), from(residual), from(bias))
	})
}

// multiplyBack makes dx = dy·weight + addend, for a weight of any type.
func (p *pass) multiplyBack(dx, dy, weight cublaslt.Matrix, addend uint64) {
	if !weight.Type.Quantised() {
		p.multiply(dx, dy, weight, addend, 0)
		return
	}
	p.widenTiles(weight, func(first int, band cublaslt.Matrix) {
		p.multiply(dx, dy.Columns(first, band.Rows), band, addend, 0)
		addend = dx.Address
	})
}

// widenTiles hands use the weight's rows as bfloat16, some at a time, in scratch memory that it then gives back.
func (p *pass) widenTiles(weight cublaslt.Matrix, use func(first int, band cublaslt.Matrix)) {
	defer func(used int) { p.scratchUsed = used }(p.scratchUsed)
	typ, cols := weight.Type, weight.Cols
	stride := launch.TiledCols(typ, cols)
	widened := p.scratchMatrix(min(launch.WidenedRows(stride), launch.RoundUp(weight.Rows, launch.TileRows)), stride, dtype.BF16).Columns(0, cols)
	for first := 0; first < weight.Rows; first += widened.Rows {
		count := min(widened.Rows, weight.Rows-first)
		p.launch("tiles", forType("widenTiles", typ), launch.WarpPerTile(typ, count, cols), integer(count), integer(cols),
			weight.Address+uint64(launch.TiledBytes(typ, first, cols)), widened.Address)
		use(first, widened.Slice(0, count))
	}
}
