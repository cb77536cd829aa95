// Muon's work before and after the Newton-Schulz products, for a batch of matrices of one shape.
// blockIdx.y is the matrix. In x they lie stride elements apart.
#include "call.cuh"
#include "numbers.cuh"

// Where a matrix is among the flat parameters, and what multiplies its update.
struct Place {
  i64 start;
  float scale, unused;
};

__device__ inline i64 firstIndex() { return 8 * (i64(blockIdx.x) * blockDim.x + threadIdx.x); }
__device__ inline i64 indexStep() { return 8 * i64(gridDim.x) * blockDim.x; }

// Advances the momenta and zeroes the gradients. x gets Nesterov's update, and parts each block's sum of its squares.
template <class T>
__global__ void muonMomentum(i64 count, i64 stride, const Place* places, const Call* call, float beta, const float* norm, float* gradients,
                             float* momenta, T* x, float* parts) {
  const i64 start = places[blockIdx.y].start;
  const float share = (1 - beta) * call->clipFactor(*norm);
  float sum = 0;
  for (i64 index = firstIndex(); index < count; index += indexStep()) {
    const i64 left = count - index;
    const auto g = loadEight(gradients, start + index, left), old = loadEight(momenta, start + index, left);
    const auto m = Eight<float>::of([&](int i) { return beta * old[i] + share * g[i]; });
    const auto update = Eight<T>::of([&](int i) { return beta * m[i] + share * g[i]; });
    m.store(momenta + start + index, left), update.store(x + blockIdx.y * stride + index, left);
    Eight<float>{}.store(gradients + start + index, left);
#pragma unroll
    for (int i = 0; i < 8; i++) sum += update[i] * update[i];
  }
  sum = blockSum(sum);
  if (threadIdx.x == 0) parts[blockIdx.y * gridDim.x + blockIdx.x] = sum;
}
FOR_BOTH_TYPES(muonMomentum)

// It must have the grid that muonMomentum had.
template <class T>
__global__ void muonNormalize(i64 count, i64 stride, float leastNorm, const float* parts, T* x) {
  float squares = 0;
  for (u32 i = threadIdx.x; i < gridDim.x; i += blockDim.x) squares += parts[blockIdx.y * gridDim.x + i];
  const float scale = 1 / fmaxf(sqrtf(blockSum(squares)), leastNorm);
  for (i64 index = firstIndex(); index < count; index += indexStep()) {
    const auto update = loadEight(x, blockIdx.y * stride + index, count - index);
    storeEight(x, blockIdx.y * stride + index, count - index, [&](int i) { return update[i] * scale; });
  }
}
FOR_BOTH_TYPES(muonNormalize)

// rounded, a bfloat16 copy of the weights, may be null.
template <class T>
__global__ void muonApply(i64 count, i64 stride, const Place* places, const Call* call, float rateFactor, const T* x, float* weights,
                          bf16* rounded) {
  const Place place = places[blockIdx.y];
  const float rate = call->learningRate * rateFactor, decay = call->decayAt(rate);
  for (i64 index = firstIndex(); index < count; index += indexStep()) {
    const i64 left = count - index;
    const auto update = loadEight(x, blockIdx.y * stride + index, left);
    const auto old = loadEight(weights, place.start + index, left);
    const auto w = Eight<float>::of([&](int i) { return old[i] * decay - rate * place.scale * update[i]; });
    w.store(weights + place.start + index, left);
    if (rounded) storeEight(rounded, place.start + index, left, [&](int i) { return w[i]; });
  }
}
FOR_BOTH_TYPES(muonApply)
