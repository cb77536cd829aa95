// The last step of sampling: finding the token that the random number falls in.
#pragma once

#include "sample_passes.cuh"

// Keeps every key above key, and the first ties tokens that equal it.
struct Cut {
  u32 key, ties;
};

// Walks the kept tokens in id order: past whole chunks, then runs of tiles, then tokens.
// Every thread of the leader takes the same walk.
template <class Format, class Storage>
class Draw {
  using Memory = Shared<Format, Storage>;

  Memory& memory = sharedAs<Memory>();
  const Row<Format, Storage>& row = memory.row;
  const Format& format = memory.format;
  const u32 cutKey;
  const u64 tieMass = format.mass(cutKey);
  u32 tiesLeft;
  u64 massLeft;  // to pass before the token

 public:
  __device__ explicit Draw(Cut cut) : cutKey(cut.key), tiesLeft(cut.ties) {}

  // The chunks' tallies must count what is above the cut, and its ties as inside.
  __device__ void store(i64* id) {
    const u32 chunks = kWarps * cluster::size();
    u64 aboveMass = 0;
#pragma unroll 1
    for (u32 i = laneIndex(); i < chunks; i += 32) aboveMass += memory.chunks[i].aboveMass;
    massLeft = __umul64hi(memory.settings.random, warpTotal(aboveMass) + tiesLeft * tieMass);

    Tiles tiles = row.chunk(find(chunks, [&](u32 i) { return Part{memory.chunks[i].aboveMass, memory.chunks[i].insideCount}; }));
    while (tiles.end - tiles.begin > 1) tiles = narrow(tiles);
    if (warpIndex() > 0) return;
    const u32 start = u32(tiles.begin) << kTileShift;
    const u32 index = start + find(1 << kTileShift, [&](u32 i) { return with(Part{}, row.keyAt(start + i)); });
    if (laneIndex() == 0) *id = index - row.first;
  }

 private:
  __device__ Part with(Part part, u32 key) const {
    return Part{part.aboveMass + (key > cutKey ? format.mass(key) : 0), part.ties + (key == cutKey)};
  }

  // Walks past the parts before the token, and returns the one that holds it.
  template <class PartAt>
  __device__ u32 find(u32 count, PartAt partAt) {
#pragma unroll 1
    for (u32 base = 0; base < count; base += 32) {
      const Part part = base + laneIndex() < count ? partAt(base + laneIndex()) : Part{};
      const u32 ties = min(warpRunningSum(part.ties), tiesLeft);
      const u64 mass = warpRunningSum(part.aboveMass) + ties * tieMass;
      const u32 passed = __popc(__ballot_sync(kAllLanes, mass <= massLeft));
      if (passed > 0) massLeft -= __shfl_sync(kAllLanes, mass, passed - 1), tiesLeft -= __shfl_sync(kAllLanes, ties, passed - 1);
      if (passed < 32) return base + passed;
    }
    return 0;  // only if the row changed while it was read
  }

  // Divides tiles among the warps, and returns the share that holds the token.
  __device__ Tiles narrow(Tiles tiles) {
    const int each = (tiles.end - tiles.begin + kWarps - 1) / kWarps;
    auto shareOf = [&](int warp) { return Tiles{min(tiles.begin + warp * each, tiles.end), min(tiles.begin + (warp + 1) * each, tiles.end)}; };
    Part part{};
    row.template sweep<5, kForwards>(shareOf(warpIndex()), [&](u32, const u32* keys) {
#pragma unroll
      for (u32 i = 0; i < 4; i++) part = with(part, keys[i]);
    });
    part = Part{warpTotal(part.aboveMass), __reduce_add_sync(kAllLanes, part.ties)};
    __syncthreads();
    if (laneIndex() == 0) memory.warpParts[warpIndex()] = part;
    __syncthreads();
    return shareOf(find(kWarps, [&](u32 warp) { return memory.warpParts[warp]; }));
  }
};
