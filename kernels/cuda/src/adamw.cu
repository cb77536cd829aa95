// Clipping and AdamW over one flat array of parameters.
#include "call.cuh"
#include "numbers.cuh"

__device__ inline i64 firstIndex() { return 8 * (i64(blockIdx.x) * blockDim.x + threadIdx.x); }
__device__ inline i64 indexStep() { return 8 * i64(gridDim.x) * blockDim.x; }

extern "C" __global__ void sumSquares(i64 count, const float* gradients, float* parts) {
  float sum = 0;
  for (i64 index = firstIndex(); index < count; index += indexStep()) {
    const auto g = loadEight(gradients, index, count - index);
#pragma unroll
    for (int i = 0; i < 8; i++) sum += g[i] * g[i];
  }
  sum = blockSum(sum);
  if (threadIdx.x == 0) parts[blockIdx.x] = sum;
}

extern "C" __global__ void rootOfSum(u32 count, const float* parts, float* norm) {
  float squares = 0;
  for (u32 i = threadIdx.x; i < count; i += blockDim.x) squares += parts[i];
  squares = blockSum(squares);
  if (threadIdx.x == 0) *norm = sqrtf(squares);
}

// Updates one group of the elements. rounded, a bfloat16 copy of the weights, may be null.
extern "C" __global__ void adamW(i64 from, i64 to, float rateFactor, u32 decays, const Call* call, float* weights, float* gradients, float* first,
                                 float* second, const float* norm, bf16* rounded) {
  const Call u = *call;
  const float clip = u.clipFactor(*norm), stepSize = u.stepSize * rateFactor, decay = decays ? u.decayAt(u.learningRate * rateFactor) : 1;
  for (i64 index = from + firstIndex(); index < to; index += indexStep()) {
    const i64 left = to - index;
    const auto g = loadEight(gradients, index, left), oldM = loadEight(first, index, left);
    const auto oldV = loadEight(second, index, left), oldW = loadEight(weights, index, left);
    const auto m = Eight<float>::of([&](int i) { return u.beta1 * oldM[i] + (1 - u.beta1) * (g[i] * clip); });
    const auto v = Eight<float>::of([&](int i) { return u.beta2 * oldV[i] + (1 - u.beta2) * (g[i] * clip) * (g[i] * clip); });
    const auto w = Eight<float>::of([&](int i) {
      return oldW[i] * decay - stepSize * m[i] / (sqrtf(v[i]) * u.secondCorrection + u.epsilon);
    });
    m.store(first + index, left), v.store(second + index, left), w.store(weights + index, left);
    Eight<float>{}.store(gradients + index, left);
    if (rounded) storeEight(rounded, index, left, [&](int i) { return w[i]; });
  }
}
