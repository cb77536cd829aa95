package model

import (
	"math"
	"slices"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
)

const (
	headName        = "lm_head.weight"
	weightDeviation = 0.02
)

// distribution is the normal distribution that a new parameter is drawn from.
type distribution struct{ mean, deviation float64 }

// param is a parameter with the way to initialise it.
type param struct {
	*graph.Param
	initial distribution
}

// declarations collects a model's parameters, as yet without data.
type declarations struct {
	config Config
	params []param
	// biases wait for the end of their sub-layer, so that the weights of one
	// product (q, k and v; gate and up) are neighbours, and so are their biases.
	biases []param
}

// define lays out the model that c describes. c has its defaults filled in.
func define(c Config) (*graph.Network, []param) {
	d := &declarations{config: c}
	network := &graph.Network{
		Vocabulary: c.VocabularySize,
		Context:    c.ContextLength,
		Pages:      backend.PageShape{Layers: c.Layers, KVHeads: c.KVHeads, HeadDim: c.HeadDim},
	}
	if c.Architecture == GPT2 {
		network.Forward = newGPT2(c, d).forward
	} else {
		network.Forward = newLlama(c, d).forward
	}
	for _, p := range d.params {
		network.Params = append(network.Params, p.Param)
	}
	return network, d.params
}

func (d *declarations) add(name string, initial distribution, shape ...int) *graph.Param {
	p := &graph.Param{Name: name, Shape: shape}
	d.params = append(d.params, param{p, initial})
	return p
}

func (d *declarations) flushBiases() {
	d.params, d.biases = append(d.params, d.biases...), nil
}

func (d *declarations) embedding(name string, rows int) *graph.Param {
	return d.add(name+".weight", distribution{deviation: weightDeviation}, rows, d.config.Width)
}

func (d *declarations) head(tokens *graph.Param) *graph.Param {
	if d.config.TiedEmbeddings {
		return tokens
	}
	return d.add(headName, distribution{deviation: weightDeviation}, tokens.Shape...)
}

func (d *declarations) norm(name string, bias bool) graph.Norm {
	norm := graph.Norm{
		Gain:    d.add(name+".weight", distribution{mean: 1}, d.config.Width),
		Epsilon: float32(d.config.variant.normEpsilon),
	}
	if bias {
		norm.Bias = d.add(name+".bias", distribution{}, d.config.Width)
	}
	return norm
}

func (d *declarations) dense(name string, inputs, outputs int, bias bool) graph.Dense {
	return d.linear(name, inputs, outputs, bias, weightDeviation)
}

// residualDense ends a sub-layer. It starts small, so that the residual stream's
// variance does not grow with depth.
func (d *declarations) residualDense(name string, inputs int, bias bool) graph.Dense {
	d.flushBiases()
	dense := d.linear(name, inputs, d.config.Width, bias, weightDeviation/math.Sqrt(float64(2*d.config.Layers)))
	d.flushBiases()
	return dense
}

func (d *declarations) linear(name string, inputs, outputs int, bias bool, deviation float64) graph.Dense {
	dense := graph.Dense{Weight: d.add(name+".weight", distribution{deviation: deviation}, outputs, inputs)}
	if d.config.Architecture == GPT2 {
		dense.Weight.Transposed = true
		slices.Reverse(dense.Weight.Shape)
	}
	if bias {
		dense.Bias = &graph.Param{Name: name + ".bias", Shape: []int{outputs}}
		d.biases = append(d.biases, param{Param: dense.Bias})
	}
	return dense
}
