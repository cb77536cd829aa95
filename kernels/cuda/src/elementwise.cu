// Ops in which each thread makes up to eight neighbouring elements of a row.
#include "call.cuh"
#include "hopper.cuh"
#include "numbers.cuh"

// This thread's place in a [rows, cols] matrix. count is 0 past the end.
struct Place {
  u32 row, col;
  int count;
  u64 index;

  __device__ Place(u32 rows, u32 cols) {
    const u32 perRow = (cols + 7) / 8, thread = blockIdx.x * blockDim.x + threadIdx.x;
    row = thread / perRow, col = thread % perRow * 8;
    count = row < rows ? cols - col : 0;
    index = u64(row) * cols + col;
    takeTurn();
  }
};

template <class T>
__global__ void embedding(u32 rows, u32 cols, float multiplier, const int* tokens, const int* positions, const T* tokenTable, const T* positionTable, T* y) {
  const Place at(rows, cols);
  if (!at.count) return;
  const auto a = loadEight(tokenTable, u64(tokens[at.row]) * cols + at.col, at.count);
  const auto b = loadEight(positionTable, u64(positions[at.row]) * cols + at.col, at.count);
  storeEight(y, at.index, at.count, [&](int i) { return (a[i] + b[i]) * multiplier; });
}
FOR_BOTH_TYPES(embedding)

// One block for each row, so that a warp's atomics fall on neighbouring addresses.
template <class T>
__global__ void embeddingBackward(u32 cols, float multiplier, const int* tokens, const int* positions, const T* dy, float* tokenTable, float* positionTable) {
  const u64 row = blockIdx.x;
  for (u32 col = threadIdx.x; col < cols; col += blockDim.x) {
    const float value = widen(dy[row * cols + col]) * multiplier;
    atomicAdd(tokenTable + u64(tokens[row]) * cols + col, value);
    if (positionTable) atomicAdd(positionTable + u64(positions[row]) * cols + col, value);
  }
}
FOR_BOTH_TYPES(embeddingBackward)

template <class T>
__global__ void gatherRows(u32 rows, u32 cols, const int* chosen, const T* x, T* y) {
  const Place at(rows, cols);
  if (at.count) loadEight(x, u64(chosen[at.row]) * cols + at.col, at.count).store(y + at.index, at.count);
}
FOR_BOTH_TYPES(gatherRows)

// y = a + b. A row of b is stride elements after the last, so 0 repeats a bias; a null b copies.
template <class T>
__global__ void add(u32 rows, u32 cols, u32 stride, const T* a, const T* b, u32 bStride, T* y) {
  const Place at(rows, cols);
  if (!at.count) return;
  const u64 index = u64(at.row) * stride + at.col;
  const auto first = loadEight(a, index, at.count), second = loadEight(b, u64(at.row) * bStride + at.col, at.count);
  storeEight(y, index, at.count, [&](int i) { return first[i] + second[i]; });
}
FOR_BOTH_TYPES(add)

template <class T>
__global__ void scale(u32 rows, u32 cols, float factor, const T* x, T* y) {
  const Place at(rows, cols);
  if (!at.count) return;
  const auto in = loadEight(x, at.index, at.count);
  storeEight(y, at.index, at.count, [&](int i) { return in[i] * factor; });
}
FOR_BOTH_TYPES(scale)

template <class T>
__global__ void dropout(u32 rows, u32 cols, const Call* call, u32 stream, float rate, const u32* paddedRows, const T* x, const T* residual, T* y) {
  const Place at(rows, cols);
  if (!at.count) return;
  const auto in = loadEight(x, at.index, at.count), addend = loadEight(residual, at.index, at.count);
  const Dropout mask(call, stream, rate);
  const u32 key = mask.key(paddedRows ? paddedRows[at.row] : at.row);
  storeEight(y, at.index, at.count, [&](int i) { return in[i] * mask.factor(key, at.col + i) + addend[i]; });
}
FOR_BOTH_TYPES(dropout)

// GELU(x) is x times this gate.
struct Gate {
  float value, slope;
};

template <class T, bool kExact>
__device__ inline Gate geluGate(float x) {
  if (kExact) return {0.5f + 0.5f * erff(x * 0.70710678f), 0.39894228f * expf(-0.5f * x * x)};
  float t = 0.79788456f * x * (1 + 0.044715f * x * x);
  if (sizeof(T) == 4) {
    t = tanhf(t);
  } else {
    asm("tanh.approx.f32 %0, %0;" : "+f"(t));  // good to 11 bits, and bfloat16 keeps 8
  }
  return {0.5f + 0.5f * t, 0.39894228f * (1 - t * t) * (1 + 0.134145f * x * x)};
}

template <class T>
__global__ void gelu(u32 rows, u32 cols, u32 exact, const T* x, T* y) {
  const Place at(rows, cols);
  if (!at.count) return;
  const auto in = loadEight(x, at.index, at.count);
  if (exact) return storeEight(y, at.index, at.count, [&](int i) { return in[i] * geluGate<T, true>(in[i]).value; });
  storeEight(y, at.index, at.count, [&](int i) { return in[i] * geluGate<T, false>(in[i]).value; });
}
FOR_BOTH_TYPES(gelu)

template <class T>
__global__ void geluBackward(u32 rows, u32 cols, u32 exact, const T* dy, const T* x, T* dx) {
  const Place at(rows, cols);
  if (!at.count) return;
  const auto in = loadEight(x, at.index, at.count), grad = loadEight(dy, at.index, at.count);
  auto chain = [&](int i, Gate gate) { return grad[i] * (gate.value + in[i] * gate.slope); };
  if (exact) return storeEight(dx, at.index, at.count, [&](int i) { return chain(i, geluGate<T, true>(in[i])); });
  storeEight(dx, at.index, at.count, [&](int i) { return chain(i, geluGate<T, false>(in[i])); });
}
FOR_BOTH_TYPES(geluBackward)

__device__ inline float sigmoid(float x) { return __fdividef(1, 1 + fastExp2(-kLog2e * x)); }

// cols is the width of y; x holds gate beside up.
template <class T>
__global__ void swiglu(u32 rows, u32 cols, const T* x, T* y) {
  const Place at(rows, cols);
  if (!at.count) return;
  const u64 index = 2 * at.index - at.col;
  const auto gate = loadEight(x, index, at.count), up = loadEight(x, index + cols, at.count);
  storeEight(y, at.index, at.count, [&](int i) { return gate[i] * sigmoid(gate[i]) * up[i]; });
}
FOR_BOTH_TYPES(swiglu)

template <class T>
__global__ void swigluBackward(u32 rows, u32 cols, const T* dy, const T* x, T* dx) {
  const Place at(rows, cols);
  if (!at.count) return;
  const u64 index = 2 * at.index - at.col;
  const auto gate = loadEight(x, index, at.count), up = loadEight(x, index + cols, at.count), grad = loadEight(dy, at.index, at.count);
  storeEight(dx, index, at.count, [&](int i) {
    const float s = sigmoid(gate[i]);
    return grad[i] * up[i] * s * (1 + gate[i] * (1 - s));
  });
  storeEight(dx, index + cols, at.count, [&](int i) { return grad[i] * gate[i] * sigmoid(gate[i]); });
}
FOR_BOTH_TYPES(swigluBackward)

// These are swiglu and swigluBackward with the tanh form of GELU.
template <class T>
__global__ void geglu(u32 rows, u32 cols, const T* x, T* y) {
  const Place at(rows, cols);
  if (!at.count) return;
  const u64 index = 2 * at.index - at.col;
  const auto gate = loadEight(x, index, at.count), up = loadEight(x, index + cols, at.count);
  storeEight(y, at.index, at.count, [&](int i) { return gate[i] * geluGate<T, false>(gate[i]).value * up[i]; });
}
FOR_BOTH_TYPES(geglu)

template <class T>
__global__ void gegluBackward(u32 rows, u32 cols, const T* dy, const T* x, T* dx) {
  const Place at(rows, cols);
  if (!at.count) return;
  const u64 index = 2 * at.index - at.col;
  const auto gate = loadEight(x, index, at.count), up = loadEight(x, index + cols, at.count), grad = loadEight(dy, at.index, at.count);
  Gate gates[8];
#pragma unroll
  for (int i = 0; i < 8; i++) gates[i] = geluGate<T, false>(gate[i]);
  storeEight(dx, index, at.count, [&](int i) { return grad[i] * up[i] * (gates[i].value + gate[i] * gates[i].slope); });
  storeEight(dx, index + cols, at.count, [&](int i) { return grad[i] * gate[i] * gates[i].value; });
}
FOR_BOTH_TYPES(gegluBackward)
