// A row as the sampler reads it. Each warp of a cluster has one contiguous chunk, and
// reads it a tile at a time.
#pragma once

#include "hopper.cuh"
#include "sample_formats.cuh"

constexpr u32 kThreads = 512, kWarps = kThreads / 32, kMaxCluster = 8;
constexpr u32 kTileShift = 7;  // a tile is four values for each lane
constexpr u32 kMaxSegments = 2048;

struct Tiles {
  int begin, end;
};

// Backwards is for reading again. It starts with what is likeliest to be in L2 still, and
// its loads are the first to be evicted, so that they push less of that out.
enum Direction : int { kForwards = 1, kBackwards = -1 };

// A row's indexes count from the aligned address at or before its first value.
template <class Format, class Storage>
struct Row {
  const typename Storage::Element* aligned;
  u32 first, end;
  u32 tiles, tilesPerChunk;
  u32 segmentShift;  // a segment is 2^segmentShift tiles

  __device__ static Row at(const typename Storage::Element* values, u32 vocabulary) {
    Row row;
    row.first = reinterpret_cast<u64>(values) / sizeof(*values) % 4;
    row.aligned = values - row.first;
    row.end = row.first + vocabulary;
    row.tiles = ((row.end - 1) >> kTileShift) + 1;
    row.segmentShift = 32 - __clz((row.tiles - 1) / kMaxSegments);
    row.tilesPerChunk = ((row.segments() - 1) / (kWarps * cluster::size()) + 1) << row.segmentShift;
    return row;
  }
  __device__ u32 segments() const { return ((tiles - 1) >> segmentShift) + 1; }
  __device__ Tiles chunk(u32 index) const {
    return Tiles{int(min(index * tilesPerChunk, tiles)), int(min((index + 1) * tilesPerChunk, tiles))};
  }
  __device__ static u32 laneStart(u32 tile) { return (tile << kTileShift) + 4 * laneIndex(); }

  __device__ u32 keyAt(u32 index) const {
    return index >= first && index < end ? Format::key(Storage::widen(aligned[index])) : Format::kNothing;
  }

  // Calls use(tile, keys) for each of some tiles, with kInFlight loads under way throughout.
  template <int kInFlight, Direction kStep, class Use>
  __device__ void sweep(Tiles some, Use use) const {
    const Tiles whole = wholeOf(some);
    int tile = kStep == kForwards ? whole.begin : whole.end - 1;
    // Loading the last tile again is cheaper than a branch.
    auto loadAhead = [&](int by) {
      return kStep == kForwards ? __ldg(quadIn(min(tile + by, whole.end - 1))) : __ldcs(quadIn(max(tile - by, whole.begin)));
    };
    if (whole.begin < whole.end) {
      Quad quads[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; i++) quads[i] = loadAhead(i);
#pragma unroll 1
      for (int left = whole.end - whole.begin; left > 0; left -= kInFlight, tile += kStep * kInFlight) {
#pragma unroll
        for (int i = 0; i < kInFlight; i++) {
          if (i >= left) break;
          u32 keys[4];
          decode(quads[i], keys);
          quads[i] = loadAhead(i + kInFlight);
          use(tile + kStep * i, keys);
        }
      }
    }
    visitRagged(some, use);
  }

  // Like sweep, but it may skip the tiles of a segment whose largest key is below least.
  template <class Use>
  __device__ void visit(Tiles some, const u32* segmentMax, u32 least, Use use) const {
    constexpr u32 kInFlight = 4;
    const Tiles whole = wholeOf(some);
    for (int last = whole.end - 1; last >= whole.begin; last -= 32) {
      int mine = last - int(laneIndex());
      u32 wanted = __ballot_sync(kAllLanes, mine >= whole.begin && segmentMax[mine >> segmentShift] >= least);
      while (wanted) {
        Quad quads[kInFlight];
        u32 unread = wanted;
#pragma unroll
        for (u32 i = 0; i < kInFlight; i++, unread &= unread - 1) quads[i] = __ldcs(quadIn(last + 1 - __ffs(unread ? unread : wanted)));
#pragma unroll
        for (u32 i = 0; i < kInFlight; i++, wanted &= wanted - 1) {
          if (!wanted) break;
          u32 keys[4];
          decode(quads[i], keys);
          use(last + 1 - __ffs(wanted), keys);
        }
      }
    }
    visitRagged(some, use);
  }

 private:
  using Quad = typename Storage::Quad;

  // Only a row's first and last tiles can be ragged. The rest need no bounds checks.
  __device__ Tiles wholeOf(Tiles some) const { return Tiles{max(some.begin, int(first > 0)), min(some.end, int(end >> kTileShift))}; }

  __device__ const Quad* quadIn(u32 tile) const { return reinterpret_cast<const Quad*>(aligned) + (32 * tile + laneIndex()); }

  __device__ static void decode(Quad quad, u32* keys) {
    const float4 values = Storage::widen(quad);
    keys[0] = Format::key(values.x), keys[1] = Format::key(values.y);
    keys[2] = Format::key(values.z), keys[3] = Format::key(values.w);
  }

  template <class Use>
  __device__ void visitRagged(Tiles some, Use use) const {
    const Tiles whole = wholeOf(some);
#pragma unroll 1
    for (int tile = some.begin; tile < some.end; tile++) {
      if (tile == whole.begin) tile = max(tile, whole.end);
      if (tile == some.end) break;
      u32 keys[4];
#pragma unroll
      for (u32 i = 0; i < 4; i++) keys[i] = keyAt(laneStart(tile) + i);
      use(tile, keys);
    }
  }
};
