package simd

import (
	"math"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

func plainSet(tileRows, tileCols int) *Set {
	return &Set{Name: "plain", Description: "plain Go", TileRows: tileRows, TileCols: tileCols, Vector: Vector{
		Add: add, Scale: scale, Sum: sum, Dot: dot, SquaredDistance: squaredDistance, Max: largest,
		Exp: exp, SoftmaxGrad: softmaxGrad,
		GELU: gelu, GELUGrad: geluGrad, ExactGELU: exactGELU, ExactGELUGrad: exactGELUGrad,
		ReLU: relu, ReLUGrad: reluGrad, Sigmoid: sigmoids, SigmoidGrad: sigmoidGrad,
		SwiGLU: swiGLU, SwiGLUGrad: swiGLUGrad,
		Normalize: normalize, NormGradSums: normGradSums, NormGrad: normGrad,
		Rotate: rotate, Dropout: dropout, AdamW: adamW,
	}}
}

func add(dst, a, b []float32) {
	for i := range dst {
		dst[i] = a[i] + b[i]
	}
}

func scale(dst, x []float32, factor float32) {
	for i := range dst {
		dst[i] = x[i] * factor
	}
}

func sum(x []float32) float32 {
	total := 0.0
	for _, v := range x {
		total += float64(v)
	}
	return float32(total)
}

func dot(a, b []float32) float32 {
	var s0, s1, s2, s3 float32
	for ; len(a) >= 4 && len(b) >= 4; a, b = a[4:], b[4:] {
		s0 += a[0] * b[0]
		s1 += a[1] * b[1]
		s2 += a[2] * b[2]
		s3 += a[3] * b[3]
	}
	for i, v := range a {
		s0 += v * b[i]
	}
	return (s0 + s1) + (s2 + s3)
}

func squaredDistance(x []float32, centre float32) float32 {
	total := 0.0
	for _, v := range x {
		total += float64(v-centre) * float64(v-centre)
	}
	return float32(total)
}

func largest(x []float32) float32 {
	best := float32(math.Inf(-1))
	for _, v := range x {
		if v > best {
			best = v
		}
	}
	return best
}

func flushedExp(x float32) float32 {
	if x < ExpFloor {
		return 0
	}
	return float32(math.Exp(float64(x)))
}

func exp(dst, x []float32, shift, scale float32) float32 {
	for i := range dst {
		dst[i] = flushedExp((x[i] - shift) * scale)
	}
	return sum(dst)
}

func softmaxGrad(dst, p, dp []float32, mean, scale float32) {
	for i := range dst {
		dst[i] = p[i] * (dp[i] - mean) * scale
	}
}

func sigmoid(x float32) float32 {
	if x < 0 {
		e := flushedExp(x)
		return e / (1 + e)
	}
	return 1 / (1 + flushedExp(-x))
}

// The tanh form of GELU is x·sigmoid(geluLinear·x + geluCubic·x³).
const (
	geluLinear = 2 * math.Sqrt2 / math.SqrtPi
	geluCubic  = geluLinear * 0.044715
)

func gelu(dst, x []float32) {
	for i, v := range x[:len(dst)] {
		dst[i] = v * sigmoid(v*(geluLinear+geluCubic*v*v))
	}
}

func geluGrad(dx, dy, x []float32) {
	for i, v := range x[:len(dx)] {
		s := sigmoid(v * (geluLinear + geluCubic*v*v))
		dx[i] = dy[i] * (s + s*(1-s)*v*(geluLinear+3*geluCubic*v*v))
	}
}

func normalCDF(x float32) float32 {
	if -x*x/2 < ExpFloor && x < 0 {
		return 0
	}
	return float32(math.Erfc(-float64(x)/math.Sqrt2) / 2)
}

func exactGELU(dst, x []float32) {
	for i, v := range x[:len(dst)] {
		dst[i] = v * normalCDF(v)
	}
}

func exactGELUGrad(dx, dy, x []float32) {
	for i, v := range x[:len(dx)] {
		dx[i] = dy[i] * (normalCDF(v) + v*flushedExp(-v*v/2)/(math.Sqrt2*math.SqrtPi))
	}
}

func relu(dst, x []float32) {
	for i := range dst {
		dst[i] = max(x[i], 0)
	}
}

func reluGrad(dx, dy, y []float32) {
	for i := range dx {
		if dx[i] = dy[i]; y[i] < leastNormal {
			dx[i] = 0
		}
	}
}

func sigmoids(dst, x []float32) {
	for i := range dst {
		dst[i] = sigmoid(x[i])
	}
}

func sigmoidGrad(dx, dy, y []float32) {
	for i := range dx {
		dx[i] = dy[i] * y[i] * (1 - y[i])
	}
}

func swiGLU(dst, gate, up []float32) {
	for i := range dst {
		dst[i] = gate[i] * sigmoid(gate[i]) * up[i]
	}
}

func swiGLUGrad(dGate, dUp, dy, gate, up []float32) {
	for i, g := range gate[:len(dGate)] {
		s := sigmoid(g)
		dGate[i], dUp[i] = dy[i]*up[i]*(s+g*s*(1-s)), dy[i]*g*s
	}
}

func normalize(dst, x, gain []float32, mean, scale float32) {
	for i := range dst {
		dst[i] = (x[i] - mean) * scale * gain[i]
	}
}

func normGradSums(dGain, dy, x, gain []float32, mean, scale float32) (plain, weighted float32) {
	for i := range dGain {
		n := (x[i] - mean) * scale
		dGain[i] += dy[i] * n
		plain += dy[i] * gain[i]
		weighted += dy[i] * gain[i] * n
	}
	return plain, weighted
}

func normGrad(dx, dy, x, gain []float32, mean, scale, offset, slope float32) {
	for i := range dx {
		dx[i] = (dy[i]*gain[i] - offset - (x[i]-mean)*scale*slope) * scale
	}
}

func rotate(dstX, dstY, x, y, cos, sin []float32, sign float32) {
	for i := range dstX {
		c, s := cos[i], sin[i]*sign
		dstX[i], dstY[i] = x[i]*c-y[i]*s, y[i]*c+x[i]*s
	}
}

func dropout(dst, x []float32, key, threshold uint32, scale float32) {
	for i := range dst {
		factor := float32(0)
		if backend.DropoutKeeps(key, uint32(i), threshold) {
			factor = scale
		}
		dst[i] = x[i] * factor
	}
}

func flushMoment(v float32) float32 {
	if math.Abs(float64(v)) < momentFloor {
		return 0
	}
	return v
}

func adamW(weights, grads, first, second []float32, step AdamStep) {
	for i := range weights {
		g := grads[i] * step.GradScale
		m := flushMoment(first[i]*step.Beta1 + g*(1-step.Beta1))
		v := flushMoment(second[i]*step.Beta2 + g*g*(1-step.Beta2))
		spread := float32(math.Sqrt(float64(v)))*step.SecondScale + step.Epsilon
		weights[i] = weights[i]*step.Decay - step.StepSize*(m/spread)
		grads[i], first[i], second[i] = 0, m, v
	}
}
