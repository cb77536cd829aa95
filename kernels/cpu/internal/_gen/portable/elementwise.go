package portable

import "math"

func (s set) reductions() {
	k := s.elementwise("Sum", "sum", "(x []float32) float32", 4)
	x, total := k.Slice("x"), k.newSum()
	k.Run(func() { k.Accumulate(Add, total, total, k.Load(x)) })

	k = s.elementwise("Dot", "dot", "(a, b []float32) float32", 4)
	a, b, total := k.Slice("a"), k.Slice("b"), k.newSum()
	k.Run(func() { k.Accumulate(AddProduct, total, k.Load(a), k.Load(b)) })

	k = s.elementwise("SquaredDistance", "squaredDistance", "(x []float32, centre float32) float32", 4)
	x, centre, total := k.Slice("x"), k.Scalar("centre"), k.newSum()
	k.Run(func() {
		distance := k.sub(k.FillTail(k.Load(x), centre), centre)
		k.Accumulate(AddProduct, total, distance, distance)
	})

	k = s.elementwise("Max", "largest", "(x []float32) float32", 4)
	x, best := k.Slice("x"), k.Accumulator(MaxNum, k.number(math.Inf(-1)))
	k.Run(func() { k.Accumulate(MaxNum, best, k.FillTail(k.Load(x), best), best) })
}

func (s set) arithmetic() {
	k := s.elementwise("Add", "add", "(dst, a, b []float32)", 4)
	dst, a, b := k.Slice("dst"), k.Slice("a"), k.Slice("b")
	k.Run(func() { k.Store(dst, k.add(k.Load(a), k.Load(b))) })

	k = s.elementwise("Scale", "scale", "(dst, x []float32, factor float32)", 4)
	dst, x, factor := k.Slice("dst"), k.Slice("x"), k.Scalar("factor")
	k.Run(func() { k.Store(dst, k.mul(k.Load(x), factor)) })

	k = s.elementwise("Exp", "exp", "(dst, x []float32, shift, scale float32) float32", 2)
	dst, x, shift, scale, total := k.Slice("dst"), k.Slice("x"), k.Scalar("shift"), k.Scalar("scale"), k.newSum()
	k.Run(func() {
		e := k.exp(k.mul(k.sub(k.Load(x), shift), scale))
		k.Store(dst, e)
		k.Accumulate(Add, total, total, k.FillTail(e, k.Zero()))
	})

	k = s.elementwise("SoftmaxGrad", "softmaxGrad", "(dst, p, dp []float32, mean, scale float32)", 2)
	dst, p, dp, mean, scale := k.Slice("dst"), k.Slice("p"), k.Slice("dp"), k.Scalar("mean"), k.Scalar("scale")
	k.Run(func() { k.Store(dst, k.mul(k.mul(k.Load(p), k.sub(k.Load(dp), mean)), scale)) })

	k = s.elementwise("Rotate", "rotate", "(dstX, dstY, x, y, cos, sin []float32, sign float32)", 1)
	dstX, dstY, x, y := k.Slice("dstX"), k.Slice("dstY"), k.Slice("x"), k.Slice("y")
	cos, sin, sign := k.Slice("cos"), k.Slice("sin"), k.Scalar("sign")
	k.Run(func() {
		x, y, cos, sin := k.Load(x), k.Load(y), k.Load(cos), k.mul(k.Load(sin), sign)
		k.Store(dstX, k.subProduct(k.mul(x, cos), y, sin))
		k.Store(dstY, k.addProduct(k.mul(y, cos), x, sin))
	})
}

// Some of these load x twice, which frees its registers in between.
func (s set) activations() {
	k := s.elementwise("GELU", "gelu", "(dst, x []float32)", 3)
	dst, x := k.Slice("dst"), k.Slice("x")
	k.Run(func() { k.Store(dst, k.mul(k.geluGate(k.Load(x)), k.Load(x))) })

	k = s.elementwise("GELUGrad", "geluGrad", "(dx, dy, x []float32)", 3)
	dx, dy, x := k.Slice("dx"), k.Slice("dy"), k.Slice("x")
	k.Run(func() {
		gate, x := k.geluGate(k.Load(x)), k.Load(x)
		derivative := k.mulAdd(k.mul(k.sigmoidGrad(gate), x), k.polynomial(k.mul(x, x), 3*geluCubic, geluLinear), gate)
		k.Store(dx, k.mul(derivative, k.Load(dy)))
	})

	k = s.elementwise("ExactGELU", "exactGELU", "(dst, x []float32)", 2)
	dst, x = k.Slice("dst"), k.Slice("x")
	k.Run(func() {
		cdf, _ := k.normal(k.Load(x))
		k.Store(dst, k.mul(cdf, k.Load(x)))
	})

	k = s.elementwise("ExactGELUGrad", "exactGELUGrad", "(dx, dy, x []float32)", 2)
	dx, dy, x = k.Slice("dx"), k.Slice("dy"), k.Slice("x")
	k.Run(func() {
		x := k.Load(x)
		cdf, gaussian := k.normal(x)
		derivative := k.mulAdd(k.mul(x, gaussian), k.number(1/(math.Sqrt2*math.SqrtPi)), cdf)
		k.Store(dx, k.mul(derivative, k.Load(dy)))
	})

	k = s.elementwise("ReLU", "relu", "(dst, x []float32)", 4)
	dst, x = k.Slice("dst"), k.Slice("x")
	k.Run(func() { k.Store(dst, k.Apply(Max, k.number(0), k.Load(x))) })

	k = s.elementwise("ReLUGrad", "reluGrad", "(dx, dy, y []float32)", 2)
	dx, dy, y := k.Slice("dx"), k.Slice("dy"), k.Slice("y")
	k.Run(func() { k.Store(dx, k.ZeroBelow(k.Load(dy), k.Load(y), k.number(leastNormal))) })

	k = s.elementwise("Sigmoid", "sigmoids", "(dst, x []float32)", 2)
	dst, x = k.Slice("dst"), k.Slice("x")
	k.Run(func() { k.Store(dst, k.sigmoid(k.Load(x))) })

	k = s.elementwise("SigmoidGrad", "sigmoidGrad", "(dx, dy, y []float32)", 2)
	dx, dy, y = k.Slice("dx"), k.Slice("dy"), k.Slice("y")
	k.Run(func() { k.Store(dx, k.mul(k.sigmoidGrad(k.Load(y)), k.Load(dy))) })

	k = s.elementwise("SwiGLU", "swiGLU", "(dst, gate, up []float32)", 2)
	dst, gate, up := k.Slice("dst"), k.Slice("gate"), k.Slice("up")
	k.Run(func() { k.Store(dst, k.mul(k.silu(k.Load(gate)), k.Load(up))) })

	k = s.elementwise("SwiGLUGrad", "swiGLUGrad", "(dGate, dUp, dy, gate, up []float32)", 2)
	dGate, dUp, dy, gate, up := k.Slice("dGate"), k.Slice("dUp"), k.Slice("dy"), k.Slice("gate"), k.Slice("up")
	k.Run(func() {
		gate := k.Load(gate)
		sigmoid, dy := k.sigmoid(gate), k.Load(dy)
		k.Store(dGate, k.mul(k.mul(dy, k.Load(up)), k.mulAdd(k.sigmoidGrad(sigmoid), gate, sigmoid)))
		k.Store(dUp, k.mul(k.mul(dy, gate), sigmoid))
	})
}

// normalized returns what loads x and normalises it.
func (k kernel) normalized() (load func() Value, scale Value) {
	x, mean, scale := k.Slice("x"), k.Scalar("mean"), k.Scalar("scale")
	return func() Value { return k.mul(k.sub(k.Load(x), mean), scale) }, scale
}

func (s set) norms() {
	k := s.elementwise("Normalize", "normalize", "(dst, x, gain []float32, mean, scale float32)", 2)
	dst, gain := k.Slice("dst"), k.Slice("gain")
	loadNormalized, _ := k.normalized()
	k.Run(func() { k.Store(dst, k.mul(loadNormalized(), k.Load(gain))) })

	k = s.elementwise("NormGradSums", "normGradSums", "(dGain, dy, x, gain []float32, mean, scale float32) (plain, weighted float32)", 2)
	dGain, dy, gain := k.Slice("dGain"), k.Slice("dy"), k.Slice("gain")
	loadNormalized, _ = k.normalized()
	plain, weighted := k.newSum(), k.newSum()
	k.Run(func() {
		n, dy := loadNormalized(), k.Load(dy)
		k.Store(dGain, k.addProduct(k.Load(dGain), dy, n))
		scaled := k.mul(dy, k.Load(gain))
		k.Accumulate(Add, plain, plain, scaled)
		k.Accumulate(AddProduct, weighted, scaled, n)
	})

	k = s.elementwise("NormGrad", "normGrad", "(dx, dy, x, gain []float32, mean, scale, offset, slope float32)", 2)
	dx, dy, gain := k.Slice("dx"), k.Slice("dy"), k.Slice("gain")
	loadNormalized, scale := k.normalized()
	offset, slope := k.Scalar("offset"), k.Scalar("slope")
	k.Run(func() {
		centred := k.sub(k.mul(k.Load(dy), k.Load(gain)), offset)
		k.Store(dx, k.mul(k.subProduct(centred, loadNormalized(), slope), scale))
	})
}

// dropout is backend.DropoutKeeps.
func (s set) dropout() {
	k := s.elementwise("Dropout", "dropout", "(dst, x []float32, key, threshold uint32, scale float32)", 1)
	dst, x, scale := k.Slice("dst"), k.Slice("x"), k.Scalar("scale")
	zeroBelowThreshold, counter := k.IntThreshold(k.Scalar("threshold")), k.Weyl(k.Scalar("key"))
	mix := func(h Value, shift int, factor uint32) Value {
		return k.Apply(IntMul, k.Apply(Xor, h, k.Apply(ShiftRight, h, shift)), k.Bits(factor))
	}
	k.Run(func() {
		hash := mix(mix(counter, 16, 0x85ebca6b), 13, 0xc2b2ae35)
		k.Store(dst, k.mul(k.Load(x), zeroBelowThreshold(scale, k.Apply(ShiftRight, hash, 8))))
	})
}

func (s set) adamW() {
	k := s.elementwise("AdamW", "adamW", "(weights, grads, first, second []float32, step AdamStep)", 1)
	weights, grads, first, second := k.Slice("weights"), k.Slice("grads"), k.Slice("first"), k.Slice("second")
	field := func(name string) Value { return k.Scalar("step", name) }
	gradScale, beta1, beta2, decay := field("GradScale"), field("Beta1"), field("Beta2"), field("Decay")
	stepSize, secondScale, epsilon := field("StepSize"), field("SecondScale"), field("Epsilon")
	oneMinusBeta1, oneMinusBeta2 := k.sub(k.number(1), beta1), k.sub(k.number(1), beta2)
	movingAverage := func(moment Slice, beta, term Value) Value {
		m := k.mulAdd(k.Load(moment), beta, term)
		m = k.ZeroBelow(m, k.Apply(Abs, m), k.number(momentFloor))
		k.Store(moment, m)
		return m
	}
	k.Run(func() {
		grad := k.mul(k.Load(grads), gradScale)
		m := movingAverage(first, beta1, k.mul(grad, oneMinusBeta1))
		v := movingAverage(second, beta2, k.mul(k.mul(grad, grad), oneMinusBeta2))
		update := k.div(m, k.mulAdd(k.Apply(Sqrt, v), secondScale, epsilon))
		k.Store(weights, k.subProduct(k.mul(k.Load(weights), decay), update, stepSize))
		k.Store(grads, k.Zero())
	})
}
