package backend

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
)

// Target is what a backend can run a step with.
type Target struct {
	// Activations is the type that it computes in, and Weights those that it multiplies.
	Activations dtype.Type
	Weights     []dtype.Type
	// Pages is the shape of the program's store for this step, if it has one.
	Pages PageShape
	// SizeOf gives the bytes in one of the backend's own buffers, and false for any other.
	SizeOf func(Buffer) (int, bool)
}

// checker keeps the first fault in a step. Kernels trust the shapes that pass it.
type checker struct {
	*Step
	Pages PageShape
	rows  int // the most that every activation holds
	err   error
}

// Check returns the most rows that the step can work on.
func (s *Step) Check(target Target) (int, error) {
	c := checker{Step: s, Pages: target.Pages, rows: math.MaxInt}
	c.memory(target.SizeOf)
	c.weightTypes(target.Weights)
	c.activationTypes(target.Activations)
	c.require(s.Rate >= 0 && s.Rate < 1, "the dropout rate must be at least 0 and below 1")
	s.Kind.Definition().shapes(&c)
	if s.Residual.Present() {
		c.require(s.Kind.Definition().TakesResidual, "this kind takes no residual")
		c.activations([]Tensor{s.Residual}, c.outputWidth())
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

func (c *checker) weightTypes(supported []dtype.Type) {
	for _, t := range slices.Concat(c.WeightGrads, c.BiasGrads) {
		c.require(t.Type == dtype.F32, "gradients must be f32")
	}
	takesQuantised := c.Kind == Embedding || c.Kind == CrossEntropy || (c.Kind == Linear || c.Kind == LinearBackwardInput) && !c.Transposed && !c.Grouped
	for i, t := range slices.Concat(c.Weights, c.Biases) {
		c.require(slices.Contains(supported, t.Type), "this device has no kernels for "+t.Type.String()+" weights")
		c.require(!t.Type.Quantised() || takesQuantised && i < len(c.Weights), "this parameter cannot be quantised")
	}
}

func (c *checker) activationTypes(activations dtype.Type) {
	tensors := slices.Concat(c.In, c.Out, []Tensor{c.Residual})
	for i, t := range tensors {
		want, out := activations, i-len(c.In)
		switch {
		case c.Kind.IsOptimizer() && out == 5:
			want = dtype.BF16
		case c.Kind.IsOptimizer(), c.Kind == Attention && out == 1, c.Kind == AttentionBackward && i == 3,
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

func (c *checker) width() int { return Optional(c.In, 0).Cols }

func (c *checker) outputWidth() int { return Optional(c.Out, 0).Cols }

// given reports whether an entry is there, or is the gradient of a frozen parameter.
func (c *checker) given(tensors []Tensor, index int) bool {
	isGradient := len(c.WeightGrads) > 0 && len(tensors) > 0 && &tensors[0] == &c.WeightGrads[0]
	return Optional(tensors, index).Present() || isGradient && Optional(tensors, index).Len() > 0
}

// parameter checks the width of an entry, which must be given if needed is true.
func (c *checker) parameter(tensors []Tensor, index, cols int, needed bool) {
	t := Optional(tensors, index)
	c.require(c.given(tensors, index) || !needed, "a parameter is missing")
	c.require(!t.Present() || t.Cols == cols, "a parameter has the wrong width")
}

func (c *checker) tables(tensors []Tensor, cols int) {
	c.parameter(tensors, 0, cols, true)
	c.parameter(tensors, 1, cols, false)
}

// linear returns the widths of the input and output of a Linear with these weights.
func (c *checker) linear(weights, biases []Tensor) (in, out int) {
	c.require(len(weights) > 0, "a parameter is missing")
	for i, w := range weights {
		k, n := c.LinearShape(w)
		c.require(c.given(weights, i) && (i == 0 || k == in), "the weights differ in their input width")
		c.parameter(biases, i, n, false)
		c.require(!c.Grouped || w.Type == weights[0].Type, "grouped weights differ in type")
		in, out = k, out+n
	}
	return c.FirstInput(len(weights)-1, in) + in, out
}

func (c *checker) heads() (qkv, y int) {
	c.require(c.KVHeads > 0 && c.Heads > 0 && c.HeadDim > 0 && c.Heads%c.KVHeads == 0,
		"the query heads must be a positive multiple of the key heads")
	return (c.Heads + 2*c.KVHeads) * c.HeadDim, c.Heads * c.HeadDim
}

func (c *checker) attention() (qkv, y int) {
	c.require(c.Kind == CachedAttention || c.SequenceLength > 0, "the sequence length must be positive")
	c.require(c.Scale >= 0 && c.Window >= 0, "the scale and the window cannot be negative")
	return c.heads()
}

func (c *checker) flow(in []int, out ...int) {
	c.activations(c.In, in...)
	c.activations(c.Out, out...)
}
