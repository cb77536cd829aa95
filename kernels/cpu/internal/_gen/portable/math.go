package portable

import "math"

// These match the constants of package simd, as its tests check.
const (
	expFloor    = -55
	momentFloor = 1e-35
	leastNormal = 0x1p-126
	geluLinear  = 2 * math.Sqrt2 / math.SqrtPi
	geluCubic   = geluLinear * 0.044715
)

// Adding roundingBias rounds to an integer n, and leaves the exponent field of 2ⁿ in the low bits.
const roundingBias = 3<<22 + 127

// kernel is a loop, with the functions that formulas are made of.
type kernel struct {
	Loop
	base2Sigmoid bool
}

func (k kernel) number(x float64) Value         { return k.Bits(math.Float32bits(float32(x))) }
func (k kernel) add(a, b Value) Value           { return k.Apply(Add, a, b) }
func (k kernel) sub(a, b Value) Value           { return k.Apply(Sub, a, b) }
func (k kernel) mul(a, b Value) Value           { return k.Apply(Mul, a, b) }
func (k kernel) div(a, b Value) Value           { return k.Apply(Div, a, b) }
func (k kernel) copy(a Value) Value             { return k.Apply(Copy, a) }
func (k kernel) mulAdd(a, b, c Value) Value     { return k.Apply(MulAdd, a, b, c) }
func (k kernel) addProduct(a, b, c Value) Value { return k.Apply(AddProduct, a, b, c) }
func (k kernel) subProduct(a, b, c Value) Value { return k.Apply(SubProduct, a, b, c) }
func (k kernel) newSum() Value                  { return k.Accumulator(Add, k.number(0)) }

// polynomial takes its coefficients from the highest power down.
func (k kernel) polynomial(x Value, coefficients ...float64) Value {
	sum := k.number(coefficients[0])
	for _, c := range coefficients[1:] {
		sum = k.mulAdd(sum, x, k.number(c))
	}
	return sum
}

// exp is 2ⁿ·exp(r), where x = n·ln 2 + r. Multiplying by 2ⁿ, rather than adding
// n to the exponent, keeps a NaN.
func (k kernel) exp(x Value) Value {
	const ln2High = 355.0 / 512 // short enough that n·ln2High is exact
	biased := k.addProduct(k.number(roundingBias), x, k.number(math.Log2E))
	n := k.sub(biased, k.number(roundingBias))
	r := k.subProduct(k.copy(x), n, k.number(ln2High))
	r = k.subProduct(r, n, k.number(math.Ln2-ln2High))
	series := k.polynomial(r, 1.0/720, 1.0/120, 1.0/24, 1.0/6, 1.0/2, 1, 1)
	return k.ZeroBelow(k.mul(series, k.Apply(ShiftLeft, biased, 23)), x, k.number(expFloor))
}

func (k kernel) sigmoid(x Value) Value {
	if k.base2Sigmoid {
		return k.sigmoid2(k.mul(x, k.number(-math.Log2E)))
	}
	// The exponential of -|x| cannot overflow.
	const signBit = 1 << 31
	e, one := k.exp(k.Apply(Or, x, k.Bits(signBit))), k.number(1)
	return k.div(k.Apply(Max, k.ZeroBelow(one, x, k.number(0)), e), k.add(e, one))
}

// sigmoid2 is 1/(1+2ᵗ), the sigmoid of -t·ln 2.
func (k kernel) sigmoid2(t Value) Value {
	t = k.Apply(Max, k.number(-64), t)
	biased := k.add(t, k.number(roundingBias))
	r := k.sub(t, k.sub(biased, k.number(roundingBias)))
	power := k.Apply(ShiftLeft, biased, 23)
	// The minimax polynomial of 2ʳ for |r| ≤ ½, to a relative error of 1e-7.
	series := k.polynomial(r, 0.00132647271, 0.00967151265, 0.0555073374, 0.240222421, 0.693146978, 1)
	denominator := k.mulAdd(series, power, k.number(1))
	return k.ZeroBelow(k.div(k.number(1), denominator), k.number(-expFloor*math.Log2E), t)
}

// silu is x·sigmoid(x). The order of the factors decides only the sign of a NaN.
func (k kernel) silu(x Value) Value {
	if k.base2Sigmoid {
		return k.mul(x, k.sigmoid(x))
	}
	return k.mul(k.sigmoid(x), x)
}

// sigmoidGrad is s·(1-s).
func (k kernel) sigmoidGrad(s Value) Value { return k.subProduct(k.copy(s), s, s) }

// geluGate is the tanh approximation of the normal distribution function.
func (k kernel) geluGate(x Value) Value {
	if k.base2Sigmoid { // the change of base folds into the coefficients
		return k.sigmoid2(k.mul(k.polynomial(k.mul(x, x), -math.Log2E*geluCubic, -math.Log2E*geluLinear), x))
	}
	return k.sigmoid(k.mul(k.polynomial(k.mul(x, x), geluCubic, geluLinear), x))
}

// normal returns the normal distribution function, by Abramowitz and Stegun's
// formula 7.1.26, and exp(-x²/2).
func (k kernel) normal(x Value) (cdf, gaussian Value) {
	gaussian = k.exp(k.mul(k.mul(x, x), k.number(-0.5)))
	t := k.div(k.copy(k.number(1)), k.polynomial(k.Apply(Abs, x), 0.3275911/math.Sqrt2, 1))
	series := k.polynomial(t, 1.061405429/2, -1.453152027/2, 1.421413741/2, -0.284496736/2, 0.254829592/2)
	tail := k.mul(k.mul(series, t), gaussian)
	return k.add(tail, k.ZeroBelow(k.polynomial(tail, -2, 1), x, k.number(0))), gaussian
}
