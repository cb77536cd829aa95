package sampling

import "math"

const expSteps = 256

// expTable holds 2^(i/expSteps).
var expTable = func() (table [expSteps]float64) {
	for i := range table {
		table[i] = math.Exp2(float64(i) / expSteps)
	}
	return table
}()

// exp is e^x for x ≤ 0, to 13 digits, and 0 below e^-110. An unfiltered row needs
// one for each token, and math.Exp is several times slower.
func exp(x float64) float64 {
	if x < -110 {
		return 0
	}
	// Adding this leaves the nearest whole number of steps in the low bits.
	const rounder = 0x1.8p52
	steps := x*(expSteps/math.Ln2) + rounder
	k := math.Float64bits(steps)
	r := x - (steps-rounder)*(math.Ln2/expSteps)
	power := math.Float64frombits(math.Float64bits(expTable[k%expSteps]) + k/expSteps<<52)
	return power * (1 + r + r*r*(1./2+r*(1./6+r*(1./24))))
}
