// The KV cache. For each layer and head, a page holds its 32 keys as rows, and then its values.
#pragma once

#include "attention.cuh"

constexpr u32 kPageTokens = 32;

// A segment of up to this many rows is decoded row by row, as calldata knows. A longer one is a piece of a prompt.
constexpr u32 kShortSegment = 16;
__device__ inline bool isShort(CachedRow row) { return row.rowsBefore + row.rowsLeft <= kShortSegment; }

#define PAGED_PARAMETERS(T) u32 rows, u32 queryHeads, u32 kvHeads, u32 dim, u32 window, float scale, u32 layer, const Call *call, const CachedRow *cached, const T *qkv

// One head's part of a sequence's pages.
template <class T>
struct Pages {
  T* const* addresses;
  u64 offset;
  u32 dim;

  __device__ Pages(const Call* call, CachedRow row, Heads heads, u32 layer, u32 kvHead)
      : addresses(call->list<T*>(row.pages)), offset(u64(layer * heads.kv + kvHead) * 2 * kPageTokens * heads.dim), dim(heads.dim) {}

  __device__ T* key(u32 position) const {
    T* page = addresses[position / kPageTokens];
    __builtin_assume(__isGlobal(page));
    return page + offset + position % kPageTokens * dim;
  }
  __device__ u32 keyToValue() const { return kPageTokens * dim; }
  __device__ T* value(u32 position) const { return key(position) + keyToValue(); }
};
