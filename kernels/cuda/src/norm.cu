// LayerNorm and RMSNorm, and the column sums that gradients of vectors need. A block
// works on one row at a time, with a thread for every eight columns.
#include "hopper.cuh"
#include "numbers.cuh"

// centred is 1 for LayerNorm. bias and residual may be null.
template <class T>
__global__ void __launch_bounds__(1024) norm(u32 cols, u32 centred, float epsilon, float gainOffset, const T* x, const T* gain, const T* bias,
                                             const T* residual, T* y) {
  const int col = 8 * threadIdx.x, count = int(cols) - col;
  const u64 index = u64(blockIdx.x) * cols + col;
  letNextKernelStart();
  const auto g = loadEight(gain, col, count), b = loadEight(bias, col, count);
  awaitEarlierKernels();
  const auto in = loadEight(x, index, count), addend = loadEight(residual, index, count);
  float mean = 0, squares = 0;
  if (centred) {
#pragma unroll
    for (int i = 0; i < 8; i++) mean += in[i];
    mean = blockSum(mean) / cols;
  }
#pragma unroll
  for (int i = 0; i < 8; i++) squares += i < count ? (in[i] - mean) * (in[i] - mean) : 0;
  const float scale = rsqrtf(blockSum(squares) / cols + epsilon);
  storeEight(y, index, count, [&](int i) { return (in[i] - mean) * scale * (g[i] + gainOffset) + b[i] + addend[i]; });
}
FOR_BOTH_TYPES(norm)

// Each block takes every gridDim-th row, and leaves its share of the gain's and the
// bias's gradients in one row of gainParts and of biasParts, which may be null.
template <class T>
__global__ void __launch_bounds__(1024) normBackward(u32 rows, u32 cols, u32 centred, float epsilon, float gainOffset, const T* dy, const T* x,
                                                     const T* gain, const T* residual, T* dx, float* gainParts, float* biasParts) {
  const int col = 8 * threadIdx.x, count = int(cols) - col;
  const auto g = loadEight(gain, col, count);
  const float perColumn = 1.0f / cols;
  float gainGrad[8] = {}, biasGrad[8] = {};
  for (u64 row = blockIdx.x; row < rows; row += gridDim.x) {
    const u64 index = row * cols + col;
    const auto in = loadEight(x, index, count), grad = loadEight(dy, index, count), addend = loadEight(residual, index, count);
    // Measuring from the row's first value lets one round of sums give the variance safely.
    const float origin = centred ? widen(x[row * cols]) : 0;
    float sums[4] = {};
#pragma unroll
    for (int i = 0; i < 8; i++) {
      const float v = i < count ? in[i] - origin : 0, pull = grad[i] * (g[i] + gainOffset);
      sums[0] += v, sums[1] += v * v, sums[2] += pull, sums[3] += pull * v;
    }
    blockSums(sums);
    const float offset = centred ? sums[0] * perColumn : 0, meanPull = centred ? sums[2] * perColumn : 0;
    const float scale = rsqrtf(fmaxf(sums[1] * perColumn - offset * offset, 0) + epsilon);
    const float alongRow = (sums[3] * perColumn - offset * meanPull) * scale;
    float out[8];
#pragma unroll
    for (int i = 0; i < 8; i++) {
      const float unit = (in[i] - origin - offset) * scale;
      gainGrad[i] += grad[i] * unit, biasGrad[i] += grad[i];
      out[i] = scale * (grad[i] * (g[i] + gainOffset) - meanPull - unit * alongRow) + addend[i];
    }
    storeEight(dx, index, count, [&](int i) { return out[i]; });
  }
  storeEight(gainParts, u64(blockIdx.x) * cols + col, count, [&](int i) { return gainGrad[i]; });
  if (biasParts) storeEight(biasParts, u64(blockIdx.x) * cols + col, count, [&](int i) { return biasGrad[i]; });
}
FOR_BOTH_TYPES(normBackward)

// Sums every gridDim.y-th row of some columns of x into one row of parts.
template <class T>
__global__ void sumColumns(u32 rows, u32 cols, u32 stride, const T* x, float* parts) {
  const int col = 8 * (blockIdx.x * blockDim.x + threadIdx.x), count = int(cols) - col;
  if (count <= 0) return;
  float sums[8] = {};
  for (u64 row = blockIdx.y; row < rows; row += 4 * gridDim.y) {
    Eight<T> in[4];
#pragma unroll
    for (int r = 0; r < 4; r++) in[r] = loadEight(row + r * gridDim.y < rows ? x : nullptr, (row + r * gridDim.y) * stride + col, count);
#pragma unroll
    for (int i = 0; i < 8; i++) sums[i] += in[0][i] + in[1][i] + in[2][i] + in[3][i];
  }
  storeEight(parts, u64(blockIdx.y) * cols + col, count, [&](int i) { return sums[i]; });
}
FOR_BOTH_TYPES(sumColumns)

// Adds the rows of parts to total. A block of 1,024 threads takes eight columns.
extern "C" __global__ void __launch_bounds__(1024) addParts(u32 rows, u32 cols, const float* parts, float* total) {
  __shared__ float byWarp[32][8];
  const u32 col = 8 * blockIdx.x + threadIdx.x % 8;
  float sum = 0;
#pragma unroll 4
  for (u64 row = threadIdx.x / 8; row < rows; row += 128) sum += col < cols ? parts[row * cols + col] : 0;
  sum += __shfl_xor_sync(kAllLanes, sum, 8);
  sum += __shfl_xor_sync(kAllLanes, sum, 16);
  if (laneIndex() < 8) byWarp[warpIndex()][laneIndex()] = sum;
  __syncthreads();
  if (threadIdx.x >= 8 || col >= cols) return;
  for (int warp = 1; warp < 32; warp++) sum += byWarp[warp][threadIdx.x];
  total[col] += sum;
}
