// The short way to a small top-k. The k largest of the columns' maxima are k tokens, so the last of them bounds
// the cut. Every block finds that bound for itself, lists its tokens that reach it, and shares the list.
#pragma once

#include "sample_passes.cuh"

constexpr u32 kMostShortK = 72;  // which lists about 105 tokens

template <class Format, class Storage>
struct Shortlist {
  using Memory = Shared<Format, Storage>;

  u32 maxKey, bound;
  bool suits;  // the same in all threads of the cluster

  __device__ explicit Shortlist(u32 topK) {
    Memory& memory = sharedAs<Memory>();
    memory.exchanges[0].share(memory.few.columnMax[cluster::rank()]);
    if (warpIndex() == 0) search(topK);
    __syncthreads();
    maxKey = memory.few.maxKey, bound = memory.few.bound, suits = bound > 0;
  }

  // Has a warp search the keys by quarters. Many ties at the bound make the short way hopeless.
  __device__ static void search(u32 topK) {
    auto& few = sharedAs<Memory>().few;
    uint4 own{};
#pragma unroll
    for (u32 rank = 0; rank < kMaxCluster; rank++) {  // those that the cluster lacks have zeros
      const uint4 other = reinterpret_cast<const uint4*>(few.columnMax[rank])[laneIndex()];
      own = {max(own.x, other.x), max(own.y, other.y), max(own.z, other.z), max(own.w, other.w)};
    }
    auto reaching = [&](u32 key) -> u32 { return __reduce_add_sync(kAllLanes, (own.x >= key) + (own.y >= key) + (own.z >= key) + (own.w >= key)); };
    const u32 maxKey = __reduce_max_sync(kAllLanes, max(max(own.x, own.y), max(own.z, own.w)));
    u32 low = max(topK == 1 ? maxKey : __reduce_min_sync(kAllLanes, min(min(own.x, own.y), min(own.z, own.w))), Format::kNothing + 1), count = reaching(low);
    for (u32 high = maxKey; count > topK + 3 && low < high;) {
      const u32 quarter = (high - low) / 4, keys[3] = {low + quarter + 1, high - (high - low) / 2, high - quarter};
      const u32 counts[3] = {reaching(keys[0]), reaching(keys[1]), reaching(keys[2])};
#pragma unroll
      for (int i = 0; i < 3; i++) {
        if (counts[i] >= topK) low = keys[i], count = counts[i];
        if (counts[i] < topK) high = min(high, keys[i] - 1);
      }
    }
    if (laneIndex() == 0) few.maxKey = maxKey, few.bound = maxKey > Format::kNothing && maxKey < Format::kInvalid && count <= topK + 16 ? low : 0;
  }

  // Puts the tokens in every block's list. It returns their count, or more than kFewTokens.
  __device__ u32 gather(const Row<Format, Storage>& row) const {
    constexpr u32 kInFlight = 6, kTilesAtOnce = kThreads >> kTileShift, kTooMany = ~0u;
    Memory& memory = sharedAs<Memory>();
    auto& few = memory.few;
    auto& own = few.shortlists[cluster::rank()];
    const u32 firstChunk = kWarps * cluster::rank();
#pragma unroll 1
    for (int tile = row.chunk(firstChunk).begin + threadIdx.x; tile < row.chunk(firstChunk + kWarps - 1).end; tile += kThreads) {
      if (memory.segmentMax[tile >> row.segmentShift] < bound) continue;
      if (const u32 place = atomicAdd(&few.tileCount, 1u); place < 2 * kFewTokens) few.tiles[place] = tile;
#pragma unroll
      for (u32 i = 0; i < 1 << kTileShift; i += 128 / sizeof(*row.aligned)) prefetch(row.aligned + min((tile << kTileShift) + i, row.end - 1));
    }
    __syncthreads();
    // The last entry of a block's list is for saying that it was too long.
    const u32 count = few.tileCount <= 2 * kFewTokens ? few.tileCount : 0;
    if (threadIdx.x == 0 && count < few.tileCount) atomicMax(&own[kFewTokens - 1].key, kTooMany);
#pragma unroll 1
    for (u32 first = threadIdx.x >> kTileShift; first < count; first += kInFlight * kTilesAtOnce) {
      auto indexAt = [&](u32 i) { return few.tiles[min(first + i * kTilesAtOnce, count - 1)] << kTileShift | threadIdx.x % (1 << kTileShift); };
      u32 reached = 0;
#pragma unroll
      for (u32 i = 0; i < kInFlight; i++) reached |= (Format::key(Storage::widen(row.aligned[min(max(indexAt(i), row.first), row.end - 1)])) >= bound) << i;
      for (; reached; reached &= reached - 1) {
        const u32 i = __ffs(reached) - 1, key = row.keyAt(indexAt(i));
        if (key < bound || first + i * kTilesAtOnce >= count) continue;
        if (const u32 place = atomicAdd(&few.ownCount, 1u); place < kFewTokens - 1) {
          own[place] = Entry{key, indexAt(i)};
        } else {
          atomicMax(&own[kFewTokens - 1].key, kTooMany);
        }
      }
    }
    memory.exchanges[1].share(own);
#pragma unroll 1
    for (u32 i = threadIdx.x; i < kFewTokens * cluster::size(); i += kThreads) {
      const Entry entry = few.shortlists[i / kFewTokens][i % kFewTokens];
      if (entry.key == 0) continue;
      if (const u32 place = atomicAdd(&few.count, entry.key == kTooMany ? kFewTokens + 1 : 1); place < kFewTokens) memory.list[place] = entry;
    }
    __syncthreads();
    return few.count;
  }
};
