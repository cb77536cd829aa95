package model

import (
	"slices"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
)

const headName = "lm_head.weight"

// declarations collects a model's parameters, as yet without data.
type declarations struct {
	config     Config
	transposed bool
	gainOffset float32
	params     []*graph.Param
	// biases wait for the end of their sub-layer, so that the weights of one
	// product (q, k and v; gate and up) are neighbours, and so are their biases.
	biases []*graph.Param
}

// define lays out the model that c describes. c has its defaults filled in.
func define(c Config) *graph.Network {
	d := &declarations{config: c, transposed: c.family().transposed, gainOffset: c.family().gainOffset}
	forward := c.family().define(c, d)
	pages := backend.PageShape{KVHeads: c.KVHeads, HeadDim: c.HeadDim}
	n := &graph.Network{
		Params: d.params, Forward: forward, Family: c.modelType, Vocabulary: c.VocabularySize, Context: c.ContextLength,
		Pages: pages, WindowPages: pages,
	}
	for layer := range c.Layers {
		window := c.attention(layer).Window
		group := backend.ByWindow(window, &n.Pages, &n.WindowPages)
		group.Layers, group.Window = group.Layers+1, window
	}
	return n
}

func (d *declarations) add(name string, role graph.Role, shape ...int) *graph.Param {
	p := &graph.Param{Name: name, Role: role, Shape: shape}
	d.params = append(d.params, p)
	return p
}

func (d *declarations) flushBiases() {
	d.params, d.biases = append(d.params, d.biases...), nil
}

func (d *declarations) embedding(name string, rows int) *graph.Param {
	return d.add(name+".weight", graph.Embedding, rows, d.config.Width)
}

func (d *declarations) head(name string, tokens *graph.Param) *graph.Param {
	if d.config.TiedEmbeddings {
		return tokens
	}
	return d.add(name, graph.Head, tokens.Shape...)
}

func (d *declarations) norm(name string, bias bool) graph.Norm {
	norm := d.normOfWidth(name, d.config.Width)
	if bias {
		norm.Bias = d.add(name+".bias", graph.Bias, d.config.Width)
	}
	return norm
}

func (d *declarations) normOfWidth(name string, width int) graph.Norm {
	return graph.Norm{
		Gain: d.add(name+".weight", graph.Gain, width), Epsilon: float32(d.config.normEpsilon), GainOffset: d.gainOffset,
	}
}

// residualDense ends a sub-layer.
func (d *declarations) residualDense(name string, inputs int, bias bool) graph.Dense {
	d.flushBiases()
	dense := d.dense(name, inputs, d.config.Width, bias)
	dense.Weight.EndsSublayer = true
	d.flushBiases()
	return dense
}

func (d *declarations) dense(name string, inputs, outputs int, bias bool) graph.Dense {
	dense := graph.Dense{Weight: d.add(name+".weight", graph.Hidden, outputs, inputs)}
	if d.transposed {
		dense.Weight.Transposed = true
		slices.Reverse(dense.Weight.Shape)
	}
	if bias {
		dense.Bias = &graph.Param{Name: name + ".bias", Role: graph.Bias, Shape: []int{outputs}}
		d.biases = append(d.biases, dense.Bias)
	}
	return dense
}
