//go:build gpu

package cuda

import (
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/cublaslt"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/launch"
)

func whole(t backend.Tensor) cublaslt.Matrix {
	return cublaslt.Matrix{Address: at(t), Rows: t.Rows, Cols: t.Cols, Stride: t.Cols, Type: t.Type}
}

// inUse is the rows of an activation that this call has.
func (p *pass) inUse(t backend.Tensor) cublaslt.Matrix { return whole(t).Slice(0, p.rows) }

// multiply makes out = a·b + addend + bias; see cublaslt.Library.Multiply.
func (p *pass) multiply(out, a, b cublaslt.Matrix, addend, bias uint64) {
	if p.err == nil && p.device.matrices == nil {
		p.device.matrices, p.err = cublaslt.Open()
	}
	// Only the aligned kernels can add a bias themselves.
	fused := bias
	if !out.Aligned() || !a.Aligned() || !b.Aligned() || (addend|bias)%16 != 0 {
		fused = 0
	}
	if p.err == nil && !p.dryRun {
		p.err = p.device.matrices.Multiply(p.device.Stream, out, a, b, addend, fused)
	}
	if fused != bias {
		p.add(out, out.Address, bias, 0)
	}
}

// part is one or more of a Linear's weights that act as a single matrix.
type part struct {
	weight             cublaslt.Matrix // as stored
	bias               uint64
	first, width       int // its columns in the output
	firstInput, inputs int
}

// parts joins the weights that lie end to end, as those of q, k and v do.
func parts(s *backend.Step, weights, biases []backend.Tensor) (joined []part) {
	first := 0
	for i, weight := range weights {
		inputs, width := s.LinearShape(weight)
		follows := func(tensors []backend.Tensor) bool {
			return len(tensors) == 0 || continues(tensors[i-1], tensors[i])
		}
		if i > 0 && !s.Transposed && !s.Grouped && follows(weights) && follows(biases) {
			last := &joined[len(joined)-1]
			last.weight.Rows, last.width = last.weight.Rows+width, last.width+width
		} else {
			joined = append(joined, part{
				weight: whole(weight), bias: optional(biases, i), first: first, width: width, firstInput: s.FirstInput(i, inputs), inputs: inputs,
			})
		}
		first += width
	}
	return joined
}

// continues reports whether b lies where more of a would.
func continues(a, b backend.Tensor) bool {
	size := a.Size()
	if a.Type.Quantised() {
		if size = launch.TiledBytes(a.Type, a.Rows, a.Cols); a.Rows%launch.TileRows != 0 {
			return false
		}
	}
	return b.Type == a.Type && b.Buffer == a.Buffer && b.Offset == a.Offset+size
}

// inputsByOutputs is the weight as x is multiplied by it.
func (w part) inputsByOutputs(s *backend.Step) cublaslt.Matrix {
	if s.Transposed {
		return w.weight
	}
	return w.weight.T()
}

// product is one part's y = x·weight + bias + residual.
type product struct {
	part
	step     *backend.Step
	x, y     cublaslt.Matrix
	residual uint64
	whole    bool // the step has no other part
}

func (p *pass) products(s *backend.Step) (products []product) {
	all := parts(s, s.Weights, s.Biases)
	for _, w := range all {
		m := product{part: w, step: s, whole: len(all) == 1, x: p.inUse(s.In[0]).Columns(w.firstInput, w.inputs), y: p.inUse(s.Out[0]).Columns(w.first, w.width)}
		if s.Residual.Present() {
			m.residual = whole(s.Residual).Columns(w.first, w.width).Address
		}
		products = append(products, m)
	}
	return products
}

func (p *pass) linear(s *backend.Step) {
	for _, m := range p.products(s) {
		switch {
		case m.weight.Type.Quantised():
			p.multiplyTiles(m.y, m.x, m.weight, m.residual, m.bias)
		case m.suitsMatvec():
			p.matvec(m, nil)
		case p.suitsStrips(m):
			p.strips(m)
		case !p.productWithEnding(m):
			p.multiply(m.y, m.x, m.inputsByOutputs(s), m.residual, m.bias)
		}
	}
}

func (p *pass) linearBackwardInput(s *backend.Step) {
	if p.productWithGELUBackward(s) {
		return
	}
	for i, w := range parts(s, s.Weights, nil) {
		dx, dy := p.inUse(s.Out[0]).Columns(w.firstInput, w.inputs), p.inUse(s.In[0]).Columns(w.first, w.width)
		var addend uint64
		if i > 0 && !s.Grouped {
			addend = dx.Address
		} else if s.Residual.Present() {
			addend = whole(s.Residual).Columns(w.firstInput, w.inputs).Address
		}
		p.multiplyBack(dx, dy, w.inputsByOutputs(s).T(), addend)
	}
}

// takeBiasGradient is where the sums of the columns of s.Out[0] must be added, if the next
// step would do that, or else 0. The caller then does it in that step's place.
func (p *pass) takeBiasGradient(s *backend.Step) uint64 {
	next := p.next()
	if next == nil || next.Kind != backend.LinearBackwardWeights || next.In[0] != s.Out[0] || len(next.BiasGrads) != 1 {
		return 0
	}
	p.biasSummed = next
	return at(next.BiasGrads[0])
}

func (p *pass) linearBackwardWeights(s *backend.Step) {
	for _, w := range parts(s, s.WeightGrads, s.BiasGrads) {
		x, dy := p.inUse(s.In[1]).Columns(w.firstInput, w.inputs), p.inUse(s.In[0]).Columns(w.first, w.width)
		if w.bias != 0 && p.biasSummed != s {
			shape := launch.SumColumns(p.device.Card, p.rows, dy.Cols)
			count := shape.Grid[1]
			sums := p.take(4 * count * dy.Cols)
			p.launch("sums", "sumColumns", shape, integer(p.rows), integer(dy.Cols), integer(dy.Stride), dy.Address, sums)
			p.addParts(count, dy.Cols, sums, w.bias)
		}
		switch {
		case w.weight.Address == 0: // frozen
		case s.Transposed:
			p.multiply(w.weight, x.T(), dy, w.weight.Address, 0)
		default:
			p.multiply(w.weight, dy.T(), x, w.weight.Address, 0)
		}
	}
}
