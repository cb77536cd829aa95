// Package simd holds the CPU's inner loops. The central type is [Set], a table
// of them for one instruction set. Each has a reference in plain Go, which it matches
// up to rounding. None needs aligned memory or touches any beyond its operands.
package simd

//go:generate go run -C ../_gen . simd

// Set is the primitives of one instruction set.
type Set struct {
	// Name is how users choose the set, and Description how it is shown to them.
	Name, Description string
	// TileRows and TileCols are the size of the block of a product that is held in registers.
	TileRows, TileCols int

	Vector
	matrix matrixKernels
	// Pairs is nil unless the processor multiplies bfloat16 faster than float32.
	Pairs *Pairs
	// Thirds is nil unless the set may come with a matrix unit.
	Thirds *Thirds
}

// Pairs multiplies matrices whose every float32 is really two bfloat16, neighbours along the sum.
// Of its Set only packing, and Multiply with an A that is not transposed, know that.
type Pairs struct {
	*Set
	// Round narrows twice as much of x into dst, whose length is a multiple of PairUnit.
	Round   func(dst, x []float32)
	request func() bool // nil unless the system must agree
}

// Usable must be true before p is used. p may be nil.
func (p *Pairs) Usable() bool { return p != nil && (p.request == nil || p.request()) }

// PairUnit is how many pairs fill a vector.
const PairUnit = 16

// Vector is the primitives over vectors. The first slice gives the length and
// the others must be at least as long: the assembly does not check. An output
// may be an input itself.
type Vector struct {
	// Add sets dst = a+b.
	Add func(dst, a, b []float32)
	// Scale sets dst = x·factor.
	Scale func(dst, x []float32, factor float32)
	// Sum returns Σx.
	Sum func(x []float32) float32
	// Dot returns Σa·b.
	Dot func(a, b []float32) float32
	// SquaredDistance returns Σ(x-centre)².
	SquaredDistance func(x []float32, centre float32) float32
	// Max returns the largest element. It may pass over a NaN, which Exp does not.
	Max func(x []float32) float32

	// Exp sets dst = exp((x-shift)·scale) and returns Σdst. The exponent must be
	// below 80; below ExpFloor the result is 0.
	Exp func(dst, x []float32, shift, scale float32) float32
	// SoftmaxGrad sets dst = p·(dp-mean)·scale.
	SoftmaxGrad func(dst, p, dp []float32, mean, scale float32)

	// GELU is the tanh form and ExactGELU the one by the error function.
	GELU, ExactGELU         func(dst, x []float32)
	GELUGrad, ExactGELUGrad func(dx, dy, x []float32)
	// The gradients of these take their result y.
	ReLU, Sigmoid         func(dst, x []float32)
	ReLUGrad, SigmoidGrad func(dx, dy, y []float32)
	// SwiGLU sets dst = silu(gate)·up.
	SwiGLU     func(dst, gate, up []float32)
	SwiGLUGrad func(dGate, dUp, dy, gate, up []float32)

	// Normalize sets dst = n·gain, where n = (x-mean)·scale.
	Normalize func(dst, x, gain []float32, mean, scale float32)
	// NormGradSums adds dy·n to dGain, and returns Σdy·gain and Σdy·gain·n.
	NormGradSums func(dGain, dy, x, gain []float32, mean, scale float32) (float32, float32)
	// NormGrad sets dx = (dy·gain - offset - n·slope)·scale.
	NormGrad func(dx, dy, x, gain []float32, mean, scale, offset, slope float32)

	// Rotate turns each point (x, y) by its angle, times sign, into (dstX, dstY).
	Rotate func(dstX, dstY, x, y, cos, sin []float32, sign float32)
	// Dropout sets dst = x·scale where backend.DropoutKeeps, and x·0 elsewhere.
	Dropout func(dst, x []float32, key, threshold uint32, scale float32)
	// AdamW updates the weights and moments, and zeroes the gradients.
	AdamW func(weights, grads, first, second []float32, step AdamStep)
}

// AdamStep is one AdamW update, with g = grad·GradScale:
// weight = weight·Decay - StepSize·first/(√second·SecondScale + Epsilon).
type AdamStep struct {
	GradScale, Beta1, Beta2, Decay, StepSize, SecondScale, Epsilon float32
}

// Denormal numbers are a hundred times slower on some processors, so values on
// their way there become 0 while they are still far too small to matter.
const (
	// ExpFloor is the least exponent that Exp does not flush.
	ExpFloor    = -55
	momentFloor = 1e-35
	leastNormal = 0x1p-126
)

// Available lists the sets that this machine and build can run, fastest first.
func Available() []*Set { return append(assemblySets(), plainSet(4, 16)) }
