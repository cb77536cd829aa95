// Two ways for a warp to attend to keys, 16 at a step, on behalf of a few queries that share them.
#pragma once

#include "attention.cuh"
#include "mma.cuh"

constexpr u32 kStepKeys = 16;

// The keys of a step are rows, of which only those from first to last count. Those after last may hold
// NaN from a page's earlier owner, which a weight of 0 would not stop, so last is read in their place.
template <class T>
struct Step {
  const T *keys, *values;
  int first, last;
};

// A share of one query's attention is its dim sums, then the top score and the total weight.
__device__ inline u32 shareSize(u32 dim) { return dim + 2; }

// On the tensor cores, with keys and then dimensions as rows, and up to eight queries as columns.
template <int kDim>
struct TensorWalk {
  using Element = bf16;
  static constexpr u32 kQueries = 8, kMostDim = kDim, kInFlight = kDim == 64 ? 2 : 1;

  struct Loaded {
    uint4 keys[2][kDim / 32], values[4][kDim / 64];

    __device__ void load(Step<bf16> step) {
#pragma unroll
      for (int i = 0; i < kDim / 16; i++) {
        keys[i % 2][i / 2] = loadQuad(step.keys + min(int(quadIndex()) + i % 2 * 8, step.last) * kDim + i / 2 * 32 + 8 * quadLane());
        values[i % 4][i / 4] = loadQuad(step.values + min(int(2 * quadLane()) + i % 2 + (i & 2) * 4, step.last) * kDim + i / 4 * 64 + 8 * quadIndex());
      }
    }
  };

  const bf16* query;
  float sums[kDim / 16][4] = {}, top[2] = {-1e30f, -1e30f}, laneTotal[2] = {};

  __device__ TensorWalk(const bf16* queries, u32 count) : query(queries + min(quadIndex(), count - 1) * kDim + 8 * quadLane()) {}

  __device__ static u32 transpose(u32 pair) {
    asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
    return pair;
  }

  template <class Combine>
  __device__ static float overQuads(float value, Combine combine) {
#pragma unroll
    for (int apart = 4; apart < 32; apart *= 2) value = combine(value, __shfl_xor_sync(kAllLanes, value, apart));
    return value;
  }

  __device__ void absorb(const Loaded& loaded, int first, int last, Heads heads) {
    float w[4] = {};
#pragma unroll
    for (int k = 0; k < kDim / 32; k++) mma32(w, loaded.keys[0][k], loaded.keys[1][k], loadQuad(query + 32 * k));
#pragma unroll
    for (int e = 0; e < 4; e++) {
      const int key = quadIndex() + e / 2 * 8;
      w[e] = key < first || key > last ? kMinusInfinity : w[e] * heads.scoreScale();
    }
#pragma unroll
    for (int q = 0; q < 2; q++) {
      const float newTop = fmaxf(top[q], overQuads(fmaxf(w[q], w[q + 2]), [](float a, float b) { return fmaxf(a, b); }));
      const float fade = fastExp2(top[q] - newTop);
      w[q] = fastExp2(w[q] - newTop), w[q + 2] = fastExp2(w[q + 2] - newTop);
      top[q] = newTop, laneTotal[q] = laneTotal[q] * fade + w[q] + w[q + 2];
#pragma unroll
      for (auto& sum : sums) sum[q] *= fade, sum[q + 2] *= fade;
    }
    const u32 early = transpose(pairOf(w[0], w[1])), late = transpose(pairOf(w[2], w[3]));
#pragma unroll
    for (int n = 0; n < kDim / 16; n++) {
      auto word = [&](int key) { return reinterpret_cast<const u32*>(&loaded.values[key][n / 4])[n % 4]; };
      auto pair = [&](int key, int d) { return __byte_perm(word(key), word(key + 1), d ? 0x7632 : 0x5410); };
      mma(sums[n], pair(0, 0), pair(0, 1), pair(2, 0), pair(2, 1), early, late);
    }
  }

  __device__ void store(float* shares, u32 count, u32) const {
#pragma unroll
    for (int q = 0; q < 2; q++) {
      const float total = overQuads(laneTotal[q], [](float a, float b) { return a + b; });
      if (2 * quadLane() + q >= count) continue;
      float2* share = reinterpret_cast<float2*>(shares + (2 * quadLane() + q) * shareSize(kDim));
#pragma unroll
      for (int n = 0; n < kDim / 16; n++) share[n / 4 * 32 + 4 * quadIndex() + n % 4] = {sums[n][q], sums[n][q + 2]};
      if (quadIndex() == 0) share[kDim / 2] = {top[q], total};
    }
  }
};

// For one query of any type and size, with its dimensions spread over the lanes.
template <class T>
struct PlainWalk {
  using Element = T;
  static constexpr u32 kQueries = 1, kMostDim = kMaxHeadDim, kInFlight = 1;

  // The registers could not hold the largest heads, so nothing is loaded ahead.
  struct Loaded {
    Step<T> step;
    __device__ void load(Step<T> next) { step = next; }
  };

  const T* query;
  WarpVector sum;
  float top = -1e30f, total = 0;

  __device__ PlainWalk(const T* queries, u32) : query(queries) {}

  __device__ void absorb(const Loaded& loaded, int first, int last, Heads heads) {
    const u32 dim = heads.dim;
    // Calls use(i, key, element i of this lane), with many loads in flight.
    auto overRows = [&](const T* rows, auto use) {
#pragma unroll
      for (u32 i = 0; i < kMaxHeadDim / 32; i += 2) {
        if (32 * i >= dim) break;
        T in[2 * kStepKeys];
#pragma unroll
        for (int j = 0; j < 2 * kStepKeys; j++) in[j] = rows[min(j / 2, last) * dim + min(32 * (i + j % 2) + laneIndex(), dim - 1)];
#pragma unroll
        for (int j = 0; j < 2 * kStepKeys; j++) use(i + j % 2, j / 2, widen(in[j]));
      }
    };
    float w[kStepKeys] = {}, newTop = top;
    overRows(loaded.step.keys, [&](u32 i, int key, float k) { w[key] += 32 * i + laneIndex() < dim ? k * widen(query[32 * i + laneIndex()]) : 0; });
#pragma unroll
    for (int key = 0; key < kStepKeys; key++) {
      const float score = warpSum(w[key]) * heads.scoreScale();
      w[key] = key < first || key > last ? kMinusInfinity : score, newTop = fmaxf(newTop, w[key]);
    }
    const float fade = fastExp2(top - newTop);
    top = newTop, total *= fade, sum.scale(fade);
#pragma unroll
    for (float& weight : w) weight = fastExp2(weight - top), total += weight;
    overRows(loaded.step.values, [&](u32 i, int key, float v) { sum.parts[i] += w[key] * v; });
  }

  __device__ void store(float* share, u32, u32 dim) const {
    sum.store(share, dim, 1);
    if (laneIndex() == 0) share[dim] = top, share[dim + 1] = total;
  }
};
