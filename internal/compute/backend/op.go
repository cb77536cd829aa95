package backend

import (
	"cmp"
	"slices"
)

// Kind is an operation. In the descriptions R is the number of rows in use, D
// the model's width, and a trailing ? marks an operand that may be absent.
//
// On a Host, activations are float32. On an Accelerator, activations and weights are
// both float32 or both bfloat16, which quantised weights need too. Logits are always float32.
type Kind uint8

// The operations.
const (
	// Embedding: Weights tokens[V,D], positions[P,D]? → Out [R,D], the sum of
	// the rows that Call.Tokens and Call.Positions name, times Multiplier.
	Embedding Kind = iota
	// EmbeddingBackward: In dy → WeightGrads tokens, positions?.
	EmbeddingBackward

	// Linear: In x[R,K]; Weights w1…wn, each [Ni,K], or [K,Ni] when Transposed;
	// Biases? → Out [R,ΣNi], the products side by side. When Grouped, x is
	// [R,n·K], and each weight takes its own K columns.
	Linear
	// LinearBackwardInput: In dy[R,ΣNi]; Weights → Out dx[R,K].
	LinearBackwardInput
	// LinearBackwardWeights: In dy, x → WeightGrads, BiasGrads?.
	LinearBackwardWeights

	// LayerNorm: In x; Weights gain[1,D]; Biases? → Out y.
	LayerNorm
	// LayerNormBackward: In dy, x; Weights gain → Out dx; WeightGrads, BiasGrads?.
	LayerNormBackward
	// RMSNorm: In x; Weights gain[1,D] → Out y.
	RMSNorm
	// RMSNormBackward: In dy, x; Weights gain → Out dx; WeightGrads.
	RMSNormBackward

	// RoPE: In qkv[R,(Heads+2·KVHeads)·HeadDim] → Out, the same with elements i
	// and i+len(Frequencies) of each query and key head turned by the angle
	// float32(position)·Frequencies[i], a float32 product, and times Multiplier.
	RoPE
	// RoPEBackward is RoPE with the angles negated.
	RoPEBackward
	// NormedRoPE: In qkv; Weights the queries' gain and the keys', each [1,HeadDim] → Out,
	// RoPE after an RMSNorm of each query and key head.
	NormedRoPE
	// NormedRoPEBackward: In dy, qkv; Weights → Out dqkv; WeightGrads.
	NormedRoPEBackward

	// Attention follows its AttentionSpec, over consecutive sequences of
	// SequenceLength rows or those of Call.Packing, with dropout on its probabilities. In qkv → Out
	// y[R,Heads·HeadDim] and float32 logSumExp[R,Heads], in units of the backend's
	// choosing, for the backward pass.
	Attention
	// AttentionBackward: In dy, qkv, y, logSumExp → Out dqkv.
	AttentionBackward
	// CachedAttention stores the keys and values of In qkv under Layer in the
	// pages of Call.Segments, and attends to what they hold → Out y.
	CachedAttention

	// GELU: In x → Out y; the tanh form unless Exact.
	GELU
	// GELUBackward: In dy, x → Out dx.
	GELUBackward
	// SwiGLU: In [R,2H], gate beside up → Out [R,H], silu(gate)·up.
	SwiGLU
	// SwiGLUBackward: In dy[R,H], x[R,2H] → Out dx[R,2H].
	SwiGLUBackward
	// GeGLU is SwiGLU with the tanh form of GELU in place of silu.
	GeGLU
	// GeGLUBackward has the operands of SwiGLUBackward.
	GeGLUBackward

	// Dropout: In x → Out y, masked as DropoutKey says and scaled by 1/(1-Rate).
	// It is its own backward pass.
	Dropout
	// Add: In a, b → Out a+b.
	Add
	// Scale: In x → Out x·Multiplier. It is its own backward pass.
	Scale
	// Mul: In a, b → Out a·b.
	Mul
	// Activation: In x → Out Function(x).
	Activation
	// ActivationBackward: In dy, y → Out dx.
	ActivationBackward
	// Slice: In x → Out, of any width, whose column j is column FirstCol+j of x, or 0 where x has none.
	// Its backward pass is a Slice from -FirstCol.
	Slice

	// GatherRows: In x → Out, the rows of x that Call.LogitRows names.
	GatherRows
	// CrossEntropy is the output head and the loss, a chunk of rows at a time so
	// that the logits are never all held. In x; Weights head[V,D] → Out float32
	// loss[1,1], LossScale·Σ -log p(target). With a second Out, also dx and WeightGrads.
	CrossEntropy

	// AdamW clips the gradients, applies Call.Update, and zeroes the gradients.
	// Its operands are float32 [1,N], changed in place: Out weights, gradients,
	// first moments, second moments; and Out norm[1,1], the gradients' norm before
	// clipping. All gradients count in that, but only the Groups are changed. An Accelerator
	// also takes Out rounded?, which gets the new weights as bfloat16.
	AdamW
	// Muon follows AdamW and has its operands, but reads the norm and needs no second moments.
	// It updates the Matrices as torch.optim.Muon does, with Nesterov's Momentum, at the rate
	// times Multiplier. It orthogonalises in bfloat16 if rounded is there, or else in float32.
	Muon

	kindCount
)

// Function is what an Activation applies.
type Function uint8

// The functions.
const (
	ReLU Function = iota
	Sigmoid
)

// Definition is all that the planner and every device know of a kind.
type Definition struct {
	Name string
	// shapes checks a step's operands.
	shapes func(*checker)
	// Gradient lists the steps of the backward pass. That which is ByInputs comes last.
	Gradient []Backward
	// TakesResidual lets a following Add be folded in, and InPlace lets Out[0] be In[0].
	TakesResidual, InPlace bool
}

// Backward is a step that takes dy, the gradient of the forward step's first output.
type Backward struct {
	Kind Kind
	// These say what else it reads of the forward step, in this order, and what it differentiates by.
	Inputs, Outputs, Weights bool
	ByInputs, ByParams       bool
}

// Add and CrossEntropy need no further step for their gradients, and the planner knows those of Mul.
var definitions = [kindCount]Definition{
	Embedding: {Name: "Embedding", Gradient: []Backward{{Kind: EmbeddingBackward, ByParams: true}}, shapes: func(c *checker) {
		c.flow(nil, c.outputWidth())
		c.tables(c.Weights, c.outputWidth())
	}},
	EmbeddingBackward: {Name: "EmbeddingBackward", shapes: func(c *checker) {
		c.flow([]int{c.width()})
		c.tables(c.WeightGrads, c.width())
	}},
	Linear: {Name: "Linear", TakesResidual: true, Gradient: []Backward{
		{Kind: LinearBackwardWeights, Inputs: true, ByParams: true}, {Kind: LinearBackwardInput, Weights: true, ByInputs: true},
	}, shapes: func(c *checker) {
		in, out := c.linear(c.Weights, c.Biases)
		c.flow([]int{in}, out)
	}},
	LinearBackwardInput: {Name: "LinearBackwardInput", TakesResidual: true, shapes: func(c *checker) {
		in, out := c.linear(c.Weights, nil)
		c.flow([]int{out}, in)
	}},
	LinearBackwardWeights: {Name: "LinearBackwardWeights", shapes: func(c *checker) {
		in, out := c.linear(c.WeightGrads, c.BiasGrads)
		c.flow([]int{out, in})
	}},
	LayerNorm:          {Name: "LayerNorm", Gradient: normGradient(LayerNormBackward), shapes: norm(1)},
	LayerNormBackward:  {Name: "LayerNormBackward", TakesResidual: true, shapes: norm(2)},
	RMSNorm:            {Name: "RMSNorm", TakesResidual: true, Gradient: normGradient(RMSNormBackward), shapes: norm(1)},
	RMSNormBackward:    {Name: "RMSNormBackward", TakesResidual: true, shapes: norm(2)},
	RoPE:               {Name: "RoPE", InPlace: true, Gradient: []Backward{{Kind: RoPEBackward, ByInputs: true}}, shapes: rope},
	RoPEBackward:       {Name: "RoPEBackward", InPlace: true, shapes: rope},
	NormedRoPE:         {Name: "NormedRoPE", InPlace: true, Gradient: normGradient(NormedRoPEBackward), shapes: normedRoPE(1)},
	NormedRoPEBackward: {Name: "NormedRoPEBackward", InPlace: true, shapes: normedRoPE(2)},
	Attention: {Name: "Attention", Gradient: []Backward{{Kind: AttentionBackward, Inputs: true, Outputs: true, ByInputs: true}}, shapes: func(c *checker) {
		qkv, y := c.attention()
		c.flow([]int{qkv}, y, c.Heads)
	}},
	AttentionBackward: {Name: "AttentionBackward", shapes: func(c *checker) {
		qkv, y := c.attention()
		c.flow([]int{y, qkv, y, c.Heads}, qkv)
	}},
	CachedAttention: {Name: "CachedAttention", shapes: func(c *checker) {
		qkv, y := c.attention()
		c.flow([]int{qkv}, y)
		c.require(c.Pages.KVHeads == c.KVHeads && c.Pages.HeadDim == c.HeadDim && c.Layer >= 0 && c.Layer < c.Pages.Layers,
			"the program has no page store of this shape")
	}},
	GELU:               {Name: "GELU", Gradient: []Backward{{Kind: GELUBackward, Inputs: true, ByInputs: true}}, shapes: elementwise(1)},
	GELUBackward:       {Name: "GELUBackward", shapes: elementwise(2)},
	SwiGLU:             {Name: "SwiGLU", Gradient: []Backward{{Kind: SwiGLUBackward, Inputs: true, ByInputs: true}}, shapes: gated},
	SwiGLUBackward:     {Name: "SwiGLUBackward", shapes: gatedBackward},
	GeGLU:              {Name: "GeGLU", Gradient: []Backward{{Kind: GeGLUBackward, Inputs: true, ByInputs: true}}, shapes: gated},
	GeGLUBackward:      {Name: "GeGLUBackward", shapes: gatedBackward},
	Dropout:            {Name: "Dropout", TakesResidual: true, Gradient: []Backward{{Kind: Dropout, ByInputs: true}}, shapes: elementwise(1)},
	Add:                {Name: "Add", shapes: elementwise(2)},
	Scale:              {Name: "Scale", InPlace: true, Gradient: []Backward{{Kind: Scale, ByInputs: true}}, shapes: elementwise(1)},
	Mul:                {Name: "Mul", shapes: elementwise(2)},
	Activation:         {Name: "Activation", Gradient: []Backward{{Kind: ActivationBackward, Outputs: true, ByInputs: true}}, shapes: elementwise(1)},
	ActivationBackward: {Name: "ActivationBackward", shapes: elementwise(2)},
	Slice: {Name: "Slice", Gradient: []Backward{{Kind: Slice, ByInputs: true}}, shapes: func(c *checker) {
		c.flow([]int{c.width()}, c.outputWidth())
		c.require(c.FirstCol < c.width() && c.FirstCol+c.outputWidth() > 0, "the slice misses its input")
	}},
	GatherRows: {Name: "GatherRows", shapes: func(c *checker) {
		c.require(Optional(c.In, 0).Present(), "an operand is missing")
		c.flow(nil, c.width())
	}},
	CrossEntropy: {Name: "CrossEntropy", shapes: func(c *checker) {
		c.flow([]int{c.width()})
		c.parameter(c.Weights, 0, c.width(), true)
		c.require(Optional(c.Out, 0).Present(), "an operand is missing")
		if grad := Optional(c.WeightGrads, 0); len(c.Out) > 1 || grad.Present() {
			c.require(grad.Cols == c.width() && grad.Rows == Optional(c.Weights, 0).Rows, "the head and its gradient differ in shape")
			c.activations([]Tensor{Optional(c.Out, 1)}, c.width())
		}
	}},
	AdamW: {Name: "AdamW", shapes: optimizer},
	Muon:  {Name: "Muon", shapes: optimizer},
}

func elementwise(inputs int) func(*checker) {
	return func(c *checker) { c.flow(slices.Repeat([]int{c.width()}, inputs), c.width()) }
}

func norm(inputs int) func(*checker) {
	return func(c *checker) {
		elementwise(inputs)(c)
		c.parameter(c.Weights, 0, c.width(), true)
		c.parameter(c.Biases, 0, c.width(), false)
		c.parameter(c.WeightGrads, 0, c.width(), inputs > 1)
		c.parameter(c.BiasGrads, 0, c.width(), false)
	}
}

func normGradient(kind Kind) []Backward {
	return []Backward{{Kind: kind, Inputs: true, Weights: true, ByInputs: true, ByParams: true}}
}

func rope(c *checker) {
	qkv, _ := c.heads()
	c.flow([]int{qkv}, qkv)
	c.require(len(c.Frequencies) > 0 && 2*len(c.Frequencies) <= c.HeadDim, "the frequencies must cover some or all of a head's pairs of elements")
}

func normedRoPE(inputs int) func(*checker) {
	return func(c *checker) {
		rope(c)
		elementwise(inputs)(c)
		for i := range 2 {
			c.parameter(c.Weights, i, c.HeadDim, true)
			c.parameter(c.WeightGrads, i, c.HeadDim, inputs > 1)
		}
	}
}

func gated(c *checker) { c.flow([]int{2 * c.outputWidth()}, c.outputWidth()) }

func gatedBackward(c *checker) { c.flow([]int{c.width(), 2 * c.width()}, 2*c.width()) }

// Definition returns the kind's entry in the table.
func (k Kind) Definition() *Definition { return &definitions[k] }

func (k Kind) String() string { return definitions[k].Name }

// Kinds lists every operation.
func Kinds() []Kind {
	kinds := make([]Kind, kindCount)
	for i := range kinds {
		kinds[i] = Kind(i)
	}
	return kinds
}

// Op is a kind with its attributes. Each kind reads only those that it needs.
type Op struct {
	Kind Kind

	Transposed bool     // Linear and its backward kinds
	Grouped    bool     // Linear and its backward kinds
	MayRound   bool     // Linear, unless Grouped, and CrossEntropy: x may be rounded to the type of the weights
	Epsilon    float32  // the norms
	GainOffset float32  // the norms: added to each stored gain
	Multiplier float32  // Embedding, RoPE, Scale and Muon; 0 means 1
	Exact      bool     // GELU by the error function
	Function   Function // Activation
	FirstCol   int      // Slice

	AttentionSpec            // RoPE and attention
	Frequencies    []float32 // RoPE: at most HeadDim/2; the rest of a head is not turned
	SequenceLength int       // Attention
	Layer          int       // CachedAttention

	Rate   float32 // Dropout and Attention: the share that is dropped
	Stream uint32  // tells one dropout op's masks from another's

	Groups   []Group      // AdamW, in ascending order
	Matrices []FlatMatrix // Muon, likewise
	Momentum float32      // Muon
}

// Backward is the op of one step of the backward pass.
func (op Op) Backward(kind Kind) Op {
	op.Kind, op.FirstCol = kind, -op.FirstCol
	return op
}

// Factor is Multiplier with its default filled in.
func (op *Op) Factor() float32 { return cmp.Or(op.Multiplier, 1) }

// LinearShape is the width of the input and of the output of one of a Linear's weights.
func (op *Op) LinearShape(weight Tensor) (inputs, outputs int) {
	if op.Transposed {
		return weight.Rows, weight.Cols
	}
	return weight.Cols, weight.Rows
}

// FirstInput is the column of a Linear's input at which the weight with this index starts to read.
func (op *Op) FirstInput(index, inputs int) int {
	if op.Grouped {
		return index * inputs
	}
	return 0
}
