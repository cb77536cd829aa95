//go:build gpu

package cuda

import (
	"fmt"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/launch"
)

// These are Activation in activations.cuh.
const (
	noActivation = iota
	gelu
	exactGELU
	swiGLU
	geGLU
)

// takeActivation fuses the next step into a product of few rows if it can, and makes y its output.
func (p *pass) takeActivation(m *product) uint64 {
	next := p.fusedWith(backend.Fused)
	if next == nil || !m.whole {
		return noActivation
	}
	halves := !m.step.Transposed && m.residual == 0 && m.width%16 == 0
	var activation uint64
	switch {
	case next.Kind == backend.GELU:
		activation = gelu + flag(next.Exact)
	case next.Kind == backend.SwiGLU && halves:
		activation = swiGLU
	case next.Kind == backend.GeGLU && halves:
		activation = geGLU
	default:
		return noActivation
	}
	p.skip()
	m.y = p.inUse(next.Out[0])
	return activation
}

func (m product) suitsMatvec() bool {
	return m.weight.Type == m.x.Type && launch.MatvecRows(m.x.Rows, m.x.Cols, m.x.Type.Size()) > 0 && !m.step.Grouped &&
		(!m.step.Transposed || m.y.Type == m.x.Type) && m.x.Aligned() && m.weight.Aligned()
}

// normIntoLinear runs a norm and the Linear after it as one, if it can. Each block
// repeats the norm, which pays only for one row.
func (p *pass) normIntoLinear(norm *backend.Step) bool {
	next := p.fusedWith(backend.Fused)
	if next == nil || p.rows > 1 || norm.Residual.Present() || norm.In[0].Cols > launch.MostNormedInputs ||
		(at(norm.In[0])|at(norm.Weights[0])|optional(norm.Biases, 0))%16 != 0 {
		return false
	}
	m := p.products(next)[0]
	if !m.whole || !m.suitsMatvec() {
		return false
	}
	p.skip()
	p.matvec(m, norm)
	return true
}

// matvec takes x from the norm's input, unless that is nil.
func (p *pass) matvec(m product, norm *backend.Step) {
	kernel, rows, warps := "rows", launch.MatvecRows(p.rows, m.x.Cols, p.typ.Size()), 8
	switch isHead := m.y.Type != m.x.Type; {
	case m.step.Transposed:
		kernel = "transposed"
	case isHead && m.x.Cols <= launch.MostNormedInputs/2:
		kernel, warps = "narrowLogits", 4
	case isHead:
		kernel = "logits"
	}
	shape := launch.Matvec(m.width, warps)
	activation := p.takeActivation(&m)
	if norm == nil {
		norm = &backend.Step{}
	} else {
		m.x.Address = at(norm.In[0])
	}
	p.launch("matvec", forType(fmt.Sprint(kernel, rows), p.typ), shape, integer(p.rows), integer(m.x.Cols), integer(m.y.Cols), integer(m.y.Stride),
		m.x.Address, m.weight.Address, m.bias, m.residual, m.y.Address, activation,
		optional(norm.Weights, 0), optional(norm.Biases, 0), flag(norm.Kind == backend.LayerNorm), float(norm.Epsilon), float(norm.GainOffset))
}

func (p *pass) suitsStrips(m product) bool {
	return p.suitsWarpgroups(m) && p.rows <= launch.MostStripRows && !m.step.Transposed && m.width%8 == 0 && (m.y.Type == dtype.BF16 || m.residual == 0)
}

func (p *pass) strips(m product) {
	shape, padded := launch.Strips(p.device.Card, p.rows, m.x.Cols, m.width)
	shape.Boxes = []launch.Boxes{boxesOf(m.weight, 64), boxesOf(m.x, padded)}
	activation := p.takeActivation(&m)
	p.launch("hopper_strips", fmt.Sprint("strips", padded), shape, integer(p.rows), integer(m.x.Cols), integer(m.y.Cols), integer(m.y.Stride),
		flag(m.y.Type == dtype.F32), m.bias, m.residual, m.y.Address, activation)
}
