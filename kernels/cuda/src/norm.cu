// LayerNorm and RMSNorm. A team works on one row at a time, and each of its threads has kPieces eights.
// A team is a whole block or else, if that is 32 threads wide, each of its warps.
#include "call.cuh"
#include "hopper.cuh"
#include "numbers.cuh"

// Replaces each value by its sum over the team.
template <int kCount>
__device__ inline void teamSums(float (&values)[kCount]) {
  if (blockDim.x > 32) return blockSums(values);
#pragma unroll
  for (float& value : values) value = warpSum(value);
}

// A thread's part of a row. What lies past the row's end, or in a null array, reads as 0.
template <class T, int kPieces>
struct Part {
  static constexpr int kCount = 8 * kPieces;
  Eight<T> pieces[kPieces];

  __device__ static int colOf(int i) { return 8 * (i / 8 * blockDim.x + threadIdx.x) + i % 8; }

  __device__ Part(const T* array, u64 row, int cols) {
#pragma unroll
    for (int p = 0; p < kPieces; p++) pieces[p] = loadEight(colOf(8 * p) < cols ? array : nullptr, row * cols + colOf(8 * p), cols - colOf(8 * p));
  }
  __device__ float operator[](int i) const { return pieces[i / 8][i % 8]; }

  // Keeps the compiler from holding on to the widened values, which take twice the registers.
  __device__ void forgetWidened() {
#pragma unroll
    for (int i = 0; i < kPieces * Eight<T>::kWords; i++) asm volatile("" : "+r"(pieces[i / Eight<T>::kWords].words[i % Eight<T>::kWords]));
  }

  template <class U, class ValueAt>
  __device__ static void store(U* array, u64 row, int cols, ValueAt valueAt) {
#pragma unroll
    for (int p = 0; p < kPieces; p++) {
      if (colOf(8 * p) < cols) storeEight(array, row * cols + colOf(8 * p), cols - colOf(8 * p), [&](int i) { return valueAt(8 * p + i); });
    }
  }
};

// centred is 1 for LayerNorm. bias and residual may be null.
#define NORM_PARAMETERS(T) \
  u32 rows, int cols, u32 centred, float epsilon, float gainOffset, const T *x, const T *gain, const T *bias, const T *residual, T *y

template <int kPieces, class T>
__device__ inline void normalise(NORM_PARAMETERS(T)) {
  using Own = Part<T, kPieces>;
  const u32 row = blockIdx.x * blockDim.y + threadIdx.y;
  letNextKernelStart();
  const Own g(gain, 0, cols), b(bias, 0, cols);
  awaitEarlierKernels();
  if (row >= rows) return;
  const Own in(x, row, cols), addend(residual, row, cols);
  float mean[1] = {}, squares[1] = {};
  if (centred) {
#pragma unroll
    for (int i = 0; i < Own::kCount; i++) mean[0] += in[i];
    teamSums(mean);
    mean[0] /= cols;
  }
#pragma unroll
  for (int i = 0; i < Own::kCount; i++) squares[0] += Own::colOf(i) < cols ? (in[i] - mean[0]) * (in[i] - mean[0]) : 0;
  teamSums(squares);
  const float scale = rsqrtf(squares[0] / cols + epsilon);
  Own::store(y, row, cols, [&](int i) { return (in[i] - mean[0]) * scale * (g[i] + gainOffset) + b[i] + addend[i]; });
}

// The teams take turns at the rows. Unless dropped is null, it gets the dropout of dx. parts is three matrices with a row
// for each block, which get its share of the gain's gradient, of the bias's, and of the column sums of dropped or else of dx.
#define NORM_BACKWARD_PARAMETERS(T)                                                                                                          \
  u32 rows, int cols, u32 centred, float epsilon, float gainOffset, const T *dy, const T *x, const T *gain, const T *residual, T *dx, float *parts, \
      T *dropped, const Call *call, u32 stream, float rate, const u32 *paddedRows

template <int kPieces, class T>
__device__ inline void differentiate(NORM_BACKWARD_PARAMETERS(T)) {
  using Own = Part<T, kPieces>;
  takeTurn();
  Own g(gain, 0, cols);
  const Dropout dropout(call, stream, rate);
  const float perColumn = 1.0f / cols;
  const u32 teams = gridDim.x * blockDim.y;
  float totals[3][Own::kCount] = {};
  for (u32 row = blockIdx.x * blockDim.y + threadIdx.y; row < rows; row += teams) {
    Own in(x, row, cols), grad(dy, row, cols), addend(residual, row, cols);
    if (const u32 col = threadIdx.x * 128 / sizeof(T); row + teams < rows && col < cols) {
      const u64 next = u64(row + teams) * cols + col;
      prefetch(x + next), prefetch(dy + next), prefetch((residual ? residual : x) + next);
    }
    // Measuring from the row's first value lets one round of sums give the variance safely.
    const float origin = centred ? widen(x[u64(row) * cols]) : 0;
    float sums[4] = {};
    g.forgetWidened();
#pragma unroll
    for (int i = 0; i < Own::kCount; i++) {
      const float v = Own::colOf(i) < cols ? in[i] - origin : 0, pull = grad[i] * (g[i] + gainOffset);
      sums[0] += v, sums[1] += v * v, sums[2] += pull, sums[3] += pull * v;
    }
    teamSums(sums);
    g.forgetWidened(), in.forgetWidened(), grad.forgetWidened();
    const float offset = centred ? sums[0] * perColumn : 0, meanPull = centred ? sums[2] * perColumn : 0;
    const float scale = rsqrtf(fmaxf(sums[1] * perColumn - offset * offset, 0) + epsilon);
    const float alongRow = (sums[3] * perColumn - offset * meanPull) * scale;
    const u32 key = dropped ? dropout.key(paddedRows ? paddedRows[row] : row) : 0;
#pragma unroll
    for (int first = 0; first < Own::kCount; first += 8) {
      const int col = Own::colOf(first);
      if (col >= cols) break;
      float out[8];
#pragma unroll
      for (int e = 0, i = first; e < 8; e++, i++) {
        const float unit = (in[i] - origin - offset) * scale;
        totals[0][i] += grad[i] * unit, totals[1][i] += grad[i];
        out[e] = scale * (grad[i] * (g[i] + gainOffset) - meanPull - unit * alongRow) + addend[i];
      }
      storeEight(dx, u64(row) * cols + col, cols - col, [&](int e) { return out[e]; });
      if (dropped) {
#pragma unroll
        for (int e = 0; e < 8; e++) out[e] *= dropout.factor(key, col + e);
        storeEight(dropped, u64(row) * cols + col, cols - col, [&](int e) { return out[e]; });
      }
#pragma unroll
      for (int e = 0; e < 8; e++) totals[2][first + e] += out[e];
    }
  }

  __shared__ float others[3][Own::kCount][32];
#pragma unroll
  for (int m = 0; m < 3; m++) {
    __syncthreads();
#pragma unroll
    for (int i = 0; i < Own::kCount && threadIdx.y > 0; i++) others[threadIdx.y - 1][i][threadIdx.x] = totals[m][i];
    __syncthreads();
    if (threadIdx.y > 0) continue;
    Own::store(parts, m * gridDim.x + blockIdx.x, cols, [&](int i) {
      return blockDim.y == 1 ? totals[m][i] : totals[m][i] + others[0][i][threadIdx.x] + others[1][i][threadIdx.x] + others[2][i][threadIdx.x];
    });
  }
}

// A block has one team or four.
#define NORM(name, T, kPieces, kThreads)                                                         \
  extern "C" __global__ void __launch_bounds__(kThreads) name(NORM_PARAMETERS(T)) {              \
    normalise<kPieces>(rows, cols, centred, epsilon, gainOffset, x, gain, bias, residual, y);    \
  }
#define NORM_BACKWARD(name, T, kPieces, kThreads, kBlocksAtOnce)                                                                                  \
  extern "C" __global__ void __launch_bounds__(kThreads, kBlocksAtOnce) name(NORM_BACKWARD_PARAMETERS(T)) {                                       \
    differentiate<kPieces>(rows, cols, centred, epsilon, gainOffset, dy, x, gain, residual, dx, parts, dropped, call, stream, rate, paddedRows); \
  }
NORM(norm1_f32, float, 1, 1024)
NORM(norm1_bf16, bf16, 1, 1024)
NORM(norm2_bf16, bf16, 2, 128)
NORM(norm3_bf16, bf16, 3, 128)
NORM(norm4_bf16, bf16, 4, 128)
NORM_BACKWARD(backward1_f32, float, 1, 1024, 1)
NORM_BACKWARD(backward2_bf16, bf16, 2, 128, 4)
NORM_BACKWARD(backward3_bf16, bf16, 3, 128, 3)
NORM_BACKWARD(backward4_bf16, bf16, 4, 256, 1)
