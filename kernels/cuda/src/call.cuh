// What changes from run to run, as the Go package calldata lays it out.
#pragma once

#include "common.cuh"

struct Call {
  u64 dropoutSeed, firstRow;
  float lossScale;
  float stepSize, learningRate, beta1, beta2, epsilon, secondCorrection, clipNorm, weightDecay;

  __device__ float clipFactor(float norm) const { return clipNorm > 0 ? fminf(1, clipNorm / (norm + 1e-6f)) : 1; }
  __device__ float decayAt(float rate) const { return 1 - __fmul_rn(rate, weightDecay); }

  // Lists of any length follow the fixed arrays, at offsets in bytes.
  template <class T>
  __device__ const T* list(u32 offset) const {
    return reinterpret_cast<const T*>(reinterpret_cast<const char*>(this) + offset);
  }
};

// A row that extends a cached sequence.
struct __align__(16) CachedRow {
  u32 pages;  // a list of addresses
  u32 position, rowsBefore, rowsLeft;  // the last two within its segment; left counts this row
};

// How to change one row of logits before a draw.
struct Adjustment {
  float penalty;
  u32 seen, seenCount, masked, maskedCount;  // lists of ids
  u32 allowed, allowedWords;                 // a bit for each id, or no words
};

// The twin of backend.DropoutKey and DropoutKeeps.
struct Dropout {
  u32 threshold;
  float scale;
  u64 streamSeed, firstRow;

  __device__ static u64 mix(u64 x) {
    x += 0x9e3779b97f4a7c15ull;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ull;
    x = (x ^ x >> 27) * 0x94d049bb133111ebull;
    return x ^ x >> 31;
  }

  __device__ Dropout(const Call* call, u32 stream, float rate)
      : threshold(u32(rate * (1 << 24)) << 8), scale(1 / (1 - rate)), streamSeed(mix(mix(call->dropoutSeed) + stream)), firstRow(call->firstRow) {}

  __device__ bool isOn() const { return threshold > 0; }
  __device__ u32 key(u64 row, u32 heads = 1, u32 head = 0) const { return mix(streamSeed + (firstRow + row) * heads + head); }

  __device__ bool keeps(u32 key, u32 column) const {
    u32 h = key + column * 0x9e3779b9u;
    h = (h ^ h >> 16) * 0x85ebca6bu;
    h = (h ^ h >> 13) * 0xc2b2ae35u;
    return h >= threshold;
  }
  __device__ float factor(u32 key, u32 column) const { return keeps(key, column) ? scale : 0; }
};
