package graph

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
)

// maxSide keeps a parameter's size from overflowing, and is above the largest vocabulary.
const maxSide = 1 << 24

// Layout is what a model's config and family decide about its parameters.
type Layout struct {
	Vocabulary, Context, Width int
	TiedEmbeddings             bool
	Epsilon, GainOffset        float32
	// Transposed stores linear weights as [inputs, outputs].
	Transposed bool
}

// Declarations collects a model's parameters, as yet without data. It keeps the first mistake.
type Declarations struct {
	layout Layout
	params []*Param
	// biases wait for the end of their sub-layer, so that the weights of one
	// product (q, k and v; gate and up) are neighbours, and so are their biases.
	biases []*Param
	names  map[string]bool
	err    error
}

var plainName = regexp.MustCompile(`^[\w./-]{1,200}$`)

// NewDeclarations returns an empty list.
func NewDeclarations(layout Layout) *Declarations {
	return &Declarations{layout: layout, names: map[string]bool{}}
}

// Finish returns the parameters, of which the token embeddings are the first.
func (d *Declarations) Finish() ([]*Param, error) {
	d.flushBiases()
	d.require(len(d.params) > 0, "the model declares no layers")
	return d.params, d.err
}

func (d *Declarations) require(ok bool, format string, args ...any) {
	if !ok {
		d.err = cmp.Or(d.err, fmt.Errorf(format, args...))
	}
}

func (d *Declarations) param(name string, role Role, shape ...int) *Param {
	d.require(len(d.params) > 0 || role == Embedding, "%s comes before the embedding, which must be declared first", name)
	d.require(plainName.MatchString(name), "the name %.80q must be of up to 200 letters, digits and . _ - /", name)
	d.require(!d.names[name], "%s is declared twice; give each layer a name of its own", name)
	d.require(slices.Min(shape) > 0 && slices.Max(shape) <= maxSide, "%s cannot have the shape %v; each side must be from 1 to %d", name, shape, maxSide)
	d.names[name] = true
	return &Param{Name: name, Role: role, Shape: shape}
}

func (d *Declarations) add(name string, role Role, shape ...int) *Param {
	p := d.param(name, role, shape...)
	d.params = append(d.params, p)
	return p
}

func (d *Declarations) flushBiases() { d.params, d.biases = append(d.params, d.biases...), nil }

// Tokens declares the token embeddings.
func (d *Declarations) Tokens(name string) *Param {
	d.require(len(d.params) == 0, "%s is a second embedding, and a model has only one", name)
	return d.add(name+".weight", Embedding, d.layout.Vocabulary, d.layout.Width)
}

// Positions declares learnt embeddings of positions.
func (d *Declarations) Positions(name string) *Param {
	return d.add(name+".weight", Embedding, d.layout.Context, d.layout.Width)
}

// Head declares the output head, unless that is tied to the token embeddings.
func (d *Declarations) Head(name string) *Param {
	if d.layout.TiedEmbeddings && len(d.params) > 0 {
		return d.params[0]
	}
	return d.add(name+".weight", Head, d.layout.Vocabulary, d.layout.Width)
}

// Norm declares a gain, and perhaps a bias.
func (d *Declarations) Norm(name string, width int, bias bool) Norm {
	norm := Norm{Gain: d.add(name+".weight", Gain, width), Epsilon: d.layout.Epsilon, GainOffset: d.layout.GainOffset}
	if bias {
		norm.Bias = d.add(name+".bias", Bias, width)
	}
	return norm
}

// Dense declares a linear layer.
func (d *Declarations) Dense(name string, inputs, outputs int, bias bool) Dense {
	dense := Dense{Weight: d.add(name+".weight", Hidden, outputs, inputs)}
	if d.layout.Transposed {
		dense.Weight.Transposed = true
		slices.Reverse(dense.Weight.Shape)
	}
	if bias {
		dense.Bias = d.param(name+".bias", Bias, outputs)
		d.biases = append(d.biases, dense.Bias)
	}
	return dense
}

// Output declares the linear layer that ends a sub-layer.
func (d *Declarations) Output(name string, inputs int, bias bool) Dense {
	d.flushBiases()
	dense := d.Dense(name, inputs, d.layout.Width, bias)
	dense.Weight.EndsSublayer = true
	d.flushBiases()
	return dense
}
