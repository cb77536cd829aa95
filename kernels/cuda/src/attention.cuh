// The layout of attention's operands, and its plain form: a warp for each query, in
// any type and at any head size up to kMaxHeadDim.
#pragma once

#include "call.cuh"
#include "numbers.cuh"

constexpr int kMaxHeadDim = 256;

// A row of qkv is its query heads, then its key heads, then its value heads.
struct Heads {
  u32 query, kv, dim;
  u32 window;  // how many positions a query sees; more than any context has if there is no limit
  float scale;

  __device__ u32 firstKey(u32 position) const { return position < window ? 0 : position + 1 - window; }
  __device__ u32 group() const { return query / kv; }
  __device__ u32 stride() const { return (query + 2 * kv) * dim; }
  __device__ u64 queryAt(u64 row, u32 head) const { return row * stride() + head * dim; }
  __device__ u64 keyAt(u64 row, u32 kvHead) const { return queryAt(row, query + kvHead); }
  __device__ u64 valueAt(u64 row, u32 kvHead) const { return queryAt(row, query + kv + kvHead); }
  __device__ u64 outputAt(u64 row, u32 head) const { return (row * query + head) * dim; }
  // Scores, and the log-sum-exp kept for the backward pass, are in base 2.
  __device__ float scoreScale() const { return scale * kLog2e; }
};

// One head's vector, spread over a warp.
struct WarpVector {
  float parts[kMaxHeadDim / 32] = {};

  __device__ void scale(float factor) {
#pragma unroll
    for (float& part : parts) part *= factor;
  }

  // Adds lane j's weight times element(j, ·), for the first count lanes.
  template <class Element>
  __device__ void add(float weight, u32 count, u32 dim, Element element) {
#pragma unroll
    for (u32 i = 0; i < kMaxHeadDim / 32; i++) {
      if (32 * i >= dim) break;
      const u32 d = min(32 * i + laneIndex(), dim - 1);
#pragma unroll 4
      for (u32 j = 0; j < count; j++) parts[i] += __shfl_sync(kAllLanes, weight, j) * element(j, d);
    }
  }

  template <class T>
  __device__ void store(T* to, u32 dim, float factor) const {
#pragma unroll
    for (u32 i = 0; i < kMaxHeadDim / 32; i++) {
      if (32 * i + laneIndex() < dim) put(to + 32 * i + laneIndex(), parts[i] * factor);
    }
  }
};

// Attends to the window that ends before position count, and returns the log-sum-exp of the scores.
template <class T, class KeyAt, class ValueAt, class Keep>
__device__ inline float attend(Heads heads, const T* query, u32 count, KeyAt keyAt, ValueAt valueAt, Keep keep, T* y) {
  WarpVector sum;
  float top = kMinusInfinity, total = 0;
  for (u32 base = heads.firstKey(count - 1); base < count; base += 32) {
    const u32 j = base + laneIndex();
    const float score = j < count ? dot(query, keyAt(j), heads.dim) * heads.scoreScale() : kMinusInfinity;
    const float newTop = fmaxf(top, warpMax(score)), fade = exp2f(top - newTop), weight = exp2f(score - newTop);
    top = newTop, total = total * fade + warpSum(weight);
    sum.scale(fade);
    sum.add(weight * keep(j), min(count - base, 32u), heads.dim, [&](u32 lane, u32 d) { return valueAt(base + lane, d); });
  }
  sum.store(y, heads.dim, 1 / total);
  return top + log2f(total);
}

// The rows of one sequence. starts and paddedRows are those of backend.Packing, or null.
struct Sequence {
  u32 first, length;
  u32 padding;  // how many rows packing has saved before it

  __device__ Sequence(u32 index, u32 longest, const u32* starts)
      : first(starts ? starts[index] : index * longest), length(starts ? starts[index + 1] - first : longest), padding(index * longest - first) {}

  __device__ static Sequence around(u32 row, u32 longest, const u32* starts, const u32* paddedRows) {
    return Sequence((paddedRows ? paddedRows[row] : row) / longest, longest, starts);
  }

  // Masks go by where the rows would be with their padding.
  __device__ Dropout dropout(const Call* call, u32 stream, float rate) const {
    Dropout shifted(call, stream, rate);
    shifted.firstRow += padding;
    return shifted;
  }
};

// All the training kernels, plain and flash, take these. deltas has room for three numbers for each query, dy·y
// among them: the kernel for the queries' gradients fills it, and that for the keys' reads it.
#define ATTENTION_SHAPE \
  u32 rows, u32 longest, u32 queryHeads, u32 kvHeads, u32 dim, u32 window, float scale, const Call *call, u32 stream, float rate, \
      const u32 *starts, const u32 *paddedRows
#define ATTENTION_FORWARD(T) ATTENTION_SHAPE, const T *qkv, T *y, float *logSums
#define ATTENTION_BACKWARD(T) ATTENTION_SHAPE, const T *dy, const T *qkv, const T *y, const float *logSums, float *deltas, T *dqkv
