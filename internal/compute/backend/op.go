package backend

// Kind is an operation. In the descriptions R is the number of rows in use, D
// the model's width, and a trailing ? marks an operand that may be absent.
//
// On a Host, activations are float32, and weights may be of any dtype.Type. On an
// Accelerator, both are float32 or both bfloat16. Logits are always float32.
type Kind uint8

// The operations.
const (
	// Embedding: Weights tokens[V,D], positions[P,D]? → Out [R,D], the sum of
	// the rows that Call.Tokens and Call.Positions name.
	Embedding Kind = iota
	// EmbeddingBackward: In dy → WeightGrads tokens, positions?.
	EmbeddingBackward

	// Linear: In x[R,K]; Weights w1…wn, each [Ni,K], or [K,Ni] when Transposed;
	// Biases? → Out [R,ΣNi], the products side by side.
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
	// and i+HeadDim/2 of each query and key head turned by the angle
	// float32(position)·Frequencies[i], a float32 product.
	RoPE
	// RoPEBackward is RoPE with the angles negated.
	RoPEBackward

	// Attention is causal, scaled by 1/√HeadDim, over consecutive sequences of
	// SequenceLength rows, with dropout on its probabilities. In qkv → Out
	// y[R,Heads·HeadDim] and float32 notes[R,Heads], in which the backend keeps
	// what it likes (a log-sum-exp) for the backward pass.
	Attention
	// AttentionBackward: In dy, qkv, y, notes → Out dqkv.
	AttentionBackward
	// CachedAttention stores the keys and values of In qkv under Layer in the
	// pages of Call.Segments, and attends to all that they hold → Out y.
	CachedAttention

	// GELU: In x → Out y; the tanh form unless Exact.
	GELU
	// GELUBackward: In dy, x → Out dx.
	GELUBackward
	// SwiGLU: In [R,2H], gate beside up → Out [R,H], silu(gate)·up.
	SwiGLU
	// SwiGLUBackward: In dy[R,H], x[R,2H] → Out dx[R,2H].
	SwiGLUBackward

	// Dropout: In x → Out y, masked as DropoutKey says and scaled by 1/(1-Rate).
	// It is its own backward pass.
	Dropout
	// Add: In a, b → Out a+b.
	Add

	// GatherRows: In x → Out, the rows of x that Call.LogitRows names.
	GatherRows
	// CrossEntropy is the output head and the loss, a chunk of rows at a time so
	// that the logits are never all held. In x; Weights head[V,D] → Out float32
	// loss[1,1], LossScale·Σ -log p(target). With WeightGrads, also Out dx.
	CrossEntropy

	// AdamW clips the gradients, applies Call.Update, and zeroes the gradients.
	// Its operands are float32 [1,N], changed in place: Out weights, gradients,
	// first moments, second moments; and Out norm[1,1], the gradients' norm before
	// clipping. Only the first Decayed elements get weight decay. An Accelerator also
	// takes Out rounded?, which gets the new weights as bfloat16.
	AdamW

	kindCount
)

var kindNames = [kindCount]string{
	"Embedding", "EmbeddingBackward", "Linear", "LinearBackwardInput", "LinearBackwardWeights",
	"LayerNorm", "LayerNormBackward", "RMSNorm", "RMSNormBackward", "RoPE", "RoPEBackward",
	"Attention", "AttentionBackward", "CachedAttention", "GELU", "GELUBackward", "SwiGLU", "SwiGLUBackward",
	"Dropout", "Add", "GatherRows", "CrossEntropy", "AdamW",
}

func (k Kind) String() string { return kindNames[k] }

// Kinds lists every operation.
func Kinds() []Kind {
	kinds := make([]Kind, kindCount)
	for i := range kinds {
		kinds[i] = Kind(i)
	}
	return kinds
}

// TakesResidual reports whether a following Add can be folded into this kind.
func (k Kind) TakesResidual() bool {
	return k == Linear || k == Dropout || k == LayerNormBackward || k == RMSNormBackward
}

// Op is a kind with its attributes. Each kind reads only those that it needs.
type Op struct {
	Kind Kind

	Transposed bool    // Linear and its backward kinds
	Epsilon    float32 // the norms
	Exact      bool    // GELU by the error function

	Heads, KVHeads, HeadDim int       // RoPE and attention
	Frequencies             []float32 // RoPE: HeadDim/2 of them
	SequenceLength          int       // Attention
	Layer                   int       // CachedAttention

	Rate   float32 // Dropout and Attention: the share that is dropped
	Stream uint32  // tells one dropout op's masks from another's

	Decayed int // AdamW
}

// LinearShape is the width of the input and of the output of one of a Linear's weights.
func (op *Op) LinearShape(weight Tensor) (inputs, outputs int) {
	if op.Transposed {
		return weight.Rows, weight.Cols
	}
	return weight.Cols, weight.Rows
}
