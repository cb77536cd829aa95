// Ops in which each thread makes up to eight neighbouring elements of a row.
#include "activations.cuh"
#include "call.cuh"
#include "hopper.cuh"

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

template <class T>
__global__ void mul(u32 rows, u32 cols, const T* a, const T* b, T* y) {
  const Place at(rows, cols);
  if (!at.count) return;
  const auto first = loadEight(a, at.index, at.count), second = loadEight(b, at.index, at.count);
  storeEight(y, at.index, at.count, [&](int i) { return first[i] * second[i]; });
}
FOR_BOTH_TYPES(mul)

// Column j of y is column first+j of x, which is width wide, or 0 where it has none.
template <class T>
__global__ void slice(u32 rows, u32 cols, u32 width, int first, const T* x, T* y) {
  const Place at(rows, cols);
  if (!at.count) return;
  const int from = first + int(at.col);
  x += u64(at.row) * width;
  if (from >= 0) return loadEight(x, from, int(width) - from).store(y + at.index, at.count);
  storeEight(y, at.index, at.count, [&](int i) { return u32(from + i) < width ? widen(x[from + i]) : 0.0f; });
}
FOR_BOTH_TYPES(slice)

// These two take a sigmoid or else ReLU.
template <class T>
__global__ void activation(u32 rows, u32 cols, u32 isSigmoid, const T* x, T* y) {
  const Place at(rows, cols);
  if (!at.count) return;
  const auto in = loadEight(x, at.index, at.count);
  storeEight(y, at.index, at.count, [&](int i) { return isSigmoid ? sigmoid(in[i]) : in[i] < 0 ? 0 : in[i]; });
}
FOR_BOTH_TYPES(activation)

template <class T>
__global__ void activationBackward(u32 rows, u32 cols, u32 isSigmoid, const T* dy, const T* y, T* dx) {
  const Place at(rows, cols);
  if (!at.count) return;
  const auto out = loadEight(y, at.index, at.count), grad = loadEight(dy, at.index, at.count);
  storeEight(dx, at.index, at.count, [&](int i) { return isSigmoid ? grad[i] * out[i] * (1 - out[i]) : out[i] > 0 ? grad[i] : 0; });
}
FOR_BOTH_TYPES(activationBackward)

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
