// The column sums that gradients of vectors need.
#include "hopper.cuh"
#include "numbers.cuh"

// Sums every gridDim.y-th row of some columns of x into one row of parts.
template <class T>
__global__ void sumColumns(u32 rows, u32 cols, u32 stride, const T* x, float* parts) {
  takeTurn();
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

// Adds the rows of a matrix of parts to its total, unless that is null. A block of 1,024 threads takes eight
// columns, and the grid's y counts up to three matrices that lie end to end.
extern "C" __global__ void __launch_bounds__(1024) addParts(u32 rows, u32 cols, const float* parts, float* first, float* second, float* third) {
  takeTurn();
  float* total = blockIdx.y == 0 ? first : blockIdx.y == 1 ? second : third;
  if (!total) return;
  parts += u64(blockIdx.y) * rows * cols;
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
