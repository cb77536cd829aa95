package backend

// Group is the elements from From up to To of the flat parameters, which AdamW treats alike.
type Group struct {
	From, To int
	// RateFactor multiplies Update.LearningRate.
	RateFactor float32
	Decays     bool
}

// FlatMatrix is a matrix among the flat parameters, which Muon updates.
type FlatMatrix struct {
	Start, Rows, Cols int
	// Scale multiplies its update, but not its weight decay.
	Scale float32
}

// Len is the number of elements.
func (m FlatMatrix) Len() int { return m.Rows * m.Cols }

// Muon's Newton-Schulz iteration, as torch.optim.Muon has it: X is divided by its norm or by
// NewtonSchulzEpsilon, whichever is more, and then becomes aX + (bG + cG²)X, where G = XXᵀ.
const (
	NewtonSchulzSteps                           = 5
	NewtonSchulzA, NewtonSchulzB, NewtonSchulzC = 3.4445, -4.7750, 2.0315
	NewtonSchulzEpsilon                         = 1e-7
)

// ClipFactor is what the gradients are multiplied by, if this is their norm.
func (u Update) ClipFactor(norm float64) float32 {
	if u.ClipNorm > 0 {
		return float32(min(1, float64(u.ClipNorm)/(norm+1e-6)))
	}
	return 1
}

// optimizer checks the operands that AdamW and Muon share.
func optimizer(c *checker) {
	count := c.outputWidth()
	for i := range 4 {
		c.parameter(c.Out, i, count, i < 3 || c.Kind == AdamW)
	}
	c.parameter(c.Out, 4, 1, true)
	c.parameter(c.Out, 5, count, false)
	c.require(c.Kind == AdamW || len(c.Matrices) > 0, "a parameter is missing")
	end := 0
	follows := func(from, to int) {
		c.require(end <= from && from < to && to <= count, "the parameters overlap, are out of order or lie outside their array")
		end = to
	}
	for _, g := range c.Groups {
		follows(g.From, g.To)
	}
	for _, m := range c.Matrices {
		c.require(m.Rows > 0, "an operand is empty")
		follows(m.Start, m.Start+m.Len())
	}
}

// IsOptimizer reports whether the kind updates parameters, and so runs even in a call with no rows.
func (k Kind) IsOptimizer() bool { return k == AdamW || k == Muon }
