//go:build gpu

package cuda

import (
	"cmp"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/cublaslt"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/launch"
)

func boxesOf(m cublaslt.Matrix, boxRows int) launch.Boxes {
	return launch.Boxes{Address: m.Address, Rows: m.Rows, Cols: m.Cols, Stride: m.Stride, BoxRows: boxRows}
}

// suitsWarpgroups reports whether Hopper's bulk copies and products can take the operands.
func (p *pass) suitsWarpgroups(m product) bool {
	return p.device.HasWarpgroups() && m.weight.Type == dtype.BF16 && !m.step.Grouped &&
		m.x.Aligned() && m.y.Aligned() && m.weight.Aligned() && (m.bias|m.residual)%16 == 0
}

// endingOf is the step that hopper_products.cu could end the product with, or nil.
func (p *pass) endingOf(m product) *backend.Step {
	next := p.fusedWith(backend.FusedAndKept)
	if next == nil || next.Exact || !m.whole || m.residual != 0 || !p.suitsWarpgroups(m) || (at(next.Out[0])|at(next.Residual)|optional(next.In, 1))%16 != 0 {
		return nil
	}
	return next
}

// productWithEnding runs a Linear and the GELU or dropout after it as one, if it can.
func (p *pass) productWithEnding(m product) bool {
	switch next := p.endingOf(m); {
	case next != nil && next.Kind == backend.GELU:
		var kept backend.Tensor
		if m.step.Fusion == backend.FusedAndKept {
			kept = m.step.Out[0]
		}
		p.skip()
		p.endedProduct("gelu", m, m.step.Transposed, next, kept, 0)
	case next != nil && next.Kind == backend.Dropout && m.step.Fusion == backend.Fused:
		p.skip()
		p.endedProduct("dropout", m, m.step.Transposed, next, next.Residual, 0)
	default:
		return false
	}
	return true
}

// productWithGELUBackward is the same for a LinearBackwardInput.
func (p *pass) productWithGELUBackward(s *backend.Step) bool {
	all := parts(s, s.Weights, nil)
	m := product{part: all[0], step: s, whole: len(all) == 1, x: p.inUse(s.In[0]), y: p.inUse(s.Out[0]), residual: at(s.Residual)}
	next := p.endingOf(m)
	if next == nil || s.Fusion != backend.Fused {
		return false
	}
	p.skip()
	const warps = 4
	bias, count := p.takeBiasGradient(next), warps*launch.ProductTiles(p.rows)
	var sums uint64
	if bias != 0 {
		sums = p.take(4 * count * m.y.Cols)
	}
	p.endedProduct("geluBackward", m, !s.Transposed, next, next.In[1], sums)
	p.addParts(count, m.y.Cols, sums, bias)
	return true
}

// endedProduct launches a kernel of hopper_products.cu, which says what side is. It may be absent.
func (p *pass) endedProduct(kernel string, m product, transposed bool, ending *backend.Step, side backend.Tensor, columnSums uint64) {
	if transposed {
		kernel += "Transposed"
	}
	y := p.inUse(ending.Out[0])
	p.launch("hopper_products", kernel, p.productsShape(m.x, m.weight, y, cmp.Or(at(side), y.Address)), integer(p.rows), integer(m.x.Cols), integer(y.Cols),
		m.bias, flag(side.Present()), columnSums, 0, p.block, uint64(ending.Stream), float(ending.Rate), p.ifPacked(p.PaddedRows))
}

// productsShape takes a side that is laid out as y is.
func (p *pass) productsShape(x, weight, y cublaslt.Matrix, side uint64) launch.Shape {
	const warpRows = 16
	shape := launch.Products(p.device.Card, y.Rows, y.Cols)
	shape.Boxes = []launch.Boxes{boxesOf(x, launch.ProductTile), boxesOf(weight, launch.ProductTile/2), boxesOf(y, warpRows), boxesOf(y, warpRows)}
	shape.Boxes[3].Address = side
	return shape
}
