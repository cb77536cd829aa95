// Package portable is what the instruction sets of package simd share: every
// kernel's name and signature, and the formulas of the elementwise ones.
package portable

// Target describes an instruction set.
type Target struct {
	ISA
	// Name is the suffix of its kernels, and Description is shown to users.
	Name, Description string
	// Lanes is how many floats a matrix kernel takes at a time.
	Lanes, TileRows, TileCols int
	// Base2Sigmoid chooses between two sigmoids, which round differently.
	Base2Sigmoid bool
}

// ISA is a back end. Function starts a kernel, and one of the other methods emits its body.
type ISA interface {
	Function(name, signature string)
	// Elementwise may take unroll as the number of vectors to interleave, or work that out itself.
	Elementwise(unroll int) Loop

	Tile(rows int, transposed bool)
	PackStrip()
	PackPanels(weightType string)
	Transpose(weightType string)
	Combine(weightType string)
	Dots(weightType string, rows int)
}

type (
	// Value is a back end's handle on a vector of 32-bit lanes.
	Value any
	// Slice is its handle on a []float32 parameter.
	Slice any
)

// Loop emits an elementwise kernel.
type Loop interface {
	// These come before Run. The first slice gives the length.
	Slice(name string) Slice
	// Scalar broadcasts a 32-bit parameter, or a field of one.
	Scalar(name string, field ...string) Value
	// Accumulator is reduced by op, Add or MaxNum, to the kernel's next result.
	Accumulator(op Op, start Value) Value
	// Weyl is the integer start + index·WeylStep for each element.
	Weyl(start Value) Value
	// IntThreshold returns ZeroBelow for integers of up to 24 bits.
	IntThreshold(limit Value) func(v, x Value) Value

	// Run emits body for every element, and ends the kernel.
	Run(body func())

	Load(from Slice) Value
	Store(to Slice, v Value)
	Bits(word uint32) Value
	Zero() Value
	Apply(op Op, operands ...Value) Value
	// Accumulate sets total to op(a, b), or adds a·b to it if op is AddProduct.
	Accumulate(op Op, total, a, b Value)
	// ZeroBelow is 0 where x < limit, and v elsewhere, which includes where x is NaN.
	ZeroBelow(v, x, limit Value) Value
	// FillTail puts fill in any lanes beyond the slices' end, which load as 0.
	FillTail(v, fill Value) Value
}

// WeylStep is 2³² over the golden ratio.
const WeylStep = 0x9e3779b9

// Op is an operation on each lane.
type Op int

const (
	Add Op = iota
	Sub
	Mul
	Div
	Max    // NaN where the second operand is
	MaxNum // the second operand where the first is NaN
	Abs
	Sqrt
	Or
	Xor
	IntMul
	ShiftLeft  // by a count, which is a Go int
	ShiftRight // likewise, and logical
	Copy

	// The fused ops may overwrite their first operand: Copy one that is needed again, unless it is a constant.
	MulAdd     // a·b + c
	AddProduct // a + b·c
	SubProduct // a - b·c
)
