package backend

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
)

// checker keeps the first fault in a step. Kernels trust the shapes that pass it.
type checker struct {
	*Step
	rows int // the most that every activation holds
	err  error
}

// Check returns the most rows that the step can work on. pages is the shape of the
// program's store, if it has one. sizeOf gives the bytes in one of the backend's own
// buffers, and false for any other. Activations must be of the given type.
func (s *Step) Check(activations dtype.Type, pages PageShape, sizeOf func(Buffer) (int, bool)) (int, error) {
	c := checker{Step: s, rows: math.MaxInt}
	c.memory(sizeOf)
	c.types(activations)
	c.require(s.Rate >= 0 && s.Rate < 1, "the dropout rate must be at least 0 and below 1")
	c.shapes(pages)
	if s.Residual.Present() {
		c.require(s.Kind.TakesResidual(), "this kind takes no residual")
		c.activations([]Tensor{s.Residual}, Optional(s.Out, 0).Cols)
	}
	return c.rows, c.err
}

func (c *checker) require(ok bool, fault string) {
	if !ok && c.err == nil {
		c.err = errors.New(fault)
	}
}

func (c *checker) memory(sizeOf func(Buffer) (int, bool)) {
	for _, t := range slices.Concat(c.Weights, c.Biases, c.In, c.Out, c.WeightGrads, c.BiasGrads, []Tensor{c.Residual}) {
		if !t.Present() {
			continue
		}
		size, ok := sizeOf(t.Buffer)
		c.require(ok, "an operand is in another device's memory")
		c.require(t.Rows > 0 && t.Cols > 0, "an operand is empty")
		c.require(t.Offset >= 0 && t.Offset+t.Size() <= size, "an operand lies outside its buffer")
	}
}

func (c *checker) types(activations dtype.Type) {
	for _, t := range slices.Concat(c.WeightGrads, c.BiasGrads) {
		c.require(t.Type == dtype.F32, "gradients must be f32")
	}
	takesInt8 := c.Kind == Embedding || (c.Kind == Linear && !c.Transposed) || (c.Kind == CrossEntropy && len(c.WeightGrads) == 0)
	for _, t := range c.Weights {
		c.require(t.Type != dtype.Int8 || takesInt8, "this step takes no int8 weights")
		c.require(c.Kind != Linear || (t.Type == dtype.Int8) == (c.Weights[0].Type == dtype.Int8), "only some of the weights are int8")
	}
	for _, t := range c.Biases {
		c.require(t.Type != dtype.Int8, "a bias cannot be int8")
	}
	tensors := slices.Concat(c.In, c.Out, []Tensor{c.Residual})
	for i, t := range tensors {
		want, out := activations, i-len(c.In)
		switch {
		case c.Kind == AdamW && out == 5:
			want = dtype.BF16
		case c.Kind == AdamW, c.Kind == Attention && out == 1, c.Kind == AttentionBackward && i == 3,
			c.Kind == CrossEntropy && out == 0, c.Kind == Linear && c.OnLogitRows && out >= 0:
			want = dtype.F32
		}
		if t.Present() && t.Type != want && c.err == nil {
			c.err = fmt.Errorf("an operand is %v where it must be %v", t.Type, want)
		}
	}
}

func (c *checker) activations(tensors []Tensor, cols ...int) {
	for i, want := range cols {
		t := Optional(tensors, i)
		c.require(t.Present(), "an operand is missing")
		if t.Cols != want && c.err == nil {
			c.err = fmt.Errorf("an operand has %d columns where %d are needed", t.Cols, want)
		}
		c.rows = min(c.rows, t.Rows)
	}
}

// parameter checks the width of an entry, which must be there if needed is true.
func (c *checker) parameter(tensors []Tensor, index, cols int, needed bool) {
	t := Optional(tensors, index)
	c.require(t.Present() || !needed, "a parameter is missing")
	c.require(!t.Present() || t.Cols == cols, "a parameter has the wrong width")
}

// linear returns the widths of the input and output of a Linear with these weights.
func (c *checker) linear(weights, biases []Tensor) (in, out int) {
	c.require(len(weights) > 0, "a parameter is missing")
	for i, w := range weights {
		k, n := c.LinearShape(w)
		c.require(w.Present() && (i == 0 || k == in), "the weights differ in their input width")
		c.parameter(biases, i, n, false)
		in, out = k, out+n
	}
	return in, out
}

func (c *checker) heads() (qkv, y int) {
	c.require(c.KVHeads > 0 && c.Heads > 0 && c.HeadDim > 0 && c.Heads%c.KVHeads == 0,
		"the query heads must be a positive multiple of the key heads")
	return (c.Heads + 2*c.KVHeads) * c.HeadDim, c.Heads * c.HeadDim
}

func (c *checker) flow(in []int, out ...int) {
	c.activations(c.In, in...)
	c.activations(c.Out, out...)
}

func (c *checker) shapes(pages PageShape) {
	width := Optional(c.In, 0).Cols
	switch c.Kind {
	case Embedding:
		width = Optional(c.Out, 0).Cols
		c.flow(nil, width)
		c.parameter(c.Weights, 0, width, true)
		c.parameter(c.Weights, 1, width, false)
	case EmbeddingBackward:
		c.flow([]int{width})
		c.parameter(c.WeightGrads, 0, width, true)
		c.parameter(c.WeightGrads, 1, width, false)
	case Linear:
		in, out := c.linear(c.Weights, c.Biases)
		c.flow([]int{in}, out)
	case LinearBackwardInput:
		in, out := c.linear(c.Weights, nil)
		c.flow([]int{out}, in)
	case LinearBackwardWeights:
		in, out := c.linear(c.WeightGrads, c.BiasGrads)
		c.flow([]int{out, in})
	case LayerNorm, RMSNorm:
		c.flow([]int{width}, width)
		c.parameter(c.Weights, 0, width, true)
		c.parameter(c.Biases, 0, width, false)
	case LayerNormBackward, RMSNormBackward:
		c.flow([]int{width, width}, width)
		c.parameter(c.Weights, 0, width, true)
		c.parameter(c.WeightGrads, 0, width, true)
		c.parameter(c.BiasGrads, 0, width, false)
	case RoPE, RoPEBackward:
		qkv, _ := c.heads()
		c.flow([]int{qkv}, qkv)
		c.require(2*len(c.Frequencies) == c.HeadDim, "there must be a frequency for each pair of a head's elements")
	case Attention:
		qkv, y := c.heads()
		c.flow([]int{qkv}, y, c.Heads)
		c.require(c.SequenceLength > 0, "the sequence length must be positive")
	case AttentionBackward:
		qkv, y := c.heads()
		c.flow([]int{y, qkv, y, c.Heads}, qkv)
		c.require(c.SequenceLength > 0, "the sequence length must be positive")
	case CachedAttention:
		qkv, y := c.heads()
		c.flow([]int{qkv}, y)
		c.require(pages.KVHeads == c.KVHeads && pages.HeadDim == c.HeadDim && c.Layer >= 0 && c.Layer < pages.Layers,
			"the program has no page store of this shape")
	case GELU, Dropout:
		c.flow([]int{width}, width)
	case GELUBackward, Add:
		c.flow([]int{width, width}, width)
	case SwiGLU:
		c.flow([]int{width - width%2}, width/2)
	case SwiGLUBackward:
		c.flow([]int{width, 2 * width}, 2*width)
	case GatherRows:
		c.require(Optional(c.In, 0).Present(), "an operand is missing")
		c.flow(nil, width)
	case CrossEntropy:
		c.flow([]int{width})
		c.parameter(c.Weights, 0, width, true)
		c.require(Optional(c.Out, 0).Present(), "an operand is missing")
		if grad := Optional(c.WeightGrads, 0); grad.Present() {
			c.require(grad.Cols == width && grad.Rows == Optional(c.Weights, 0).Rows, "the head and its gradient differ in shape")
			c.activations([]Tensor{Optional(c.Out, 1)}, width)
		}
	case AdamW:
		for i := range 4 {
			c.parameter(c.Out, i, Optional(c.Out, 0).Cols, true)
		}
		c.parameter(c.Out, 4, 1, true)
		c.parameter(c.Out, 5, Optional(c.Out, 0).Cols, false)
	default:
		c.require(false, "there is no such kind")
	}
}
