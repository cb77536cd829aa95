// The passes over a row, which all the blocks of a cluster share. They report to the
// shared memory of the first block, the leader.
#pragma once

#include "sample_row.cuh"

constexpr u32 kFineBinBits = 10, kFineBins = 1 << kFineBinBits;
constexpr u32 kListCapacity = 5632;  // keeps Shared within the 99 KiB that every card allows
constexpr u32 kFewTokens = kThreads / 4;  // the longest list that the leader draws from directly

// The sum over a warp, in pieces that the 32-bit instruction can add. It is quicker than warpSum.
__device__ inline u64 warpTotal(u64 value) {
  auto piece = [&](u32 shift) { return u64(__reduce_add_sync(kAllLanes, u32(value >> shift) & 0xffffff)) << shift; };
  return piece(0) + piece(24) + piece(48);
}

struct Settings {
  u32 topK;  // 0 is off
  float topP, minP, temperature;
  bool valid;
  u64 random;

  // The most mass that may precede a token that top-p keeps.
  __device__ u64 allowance(u64 mass) const { return __umul64hi(__float2ull_rz(topP * 0x1p64f), mass); }
};

// A range of keys, both ends included.
struct Bracket {
  u32 low, high;
  __device__ bool holds(u32 key) const { return key >= low && key <= high; }
  // Fine bins run from the highest key down.
  __device__ u32 fineShift() const { return max(32 - __clz(high - low) - int(kFineBinBits), 0); }
};

// What a gather found in one chunk, or in the whole row. A listed token may be weighed in
// another chunk's tally, so insideMass, lowest and highest hold only for the row.
struct Tally {
  u64 aboveMass, insideMass, totalMass;
  u32 aboveCount, insideCount;
  u32 lowest, highest;  // the keys found inside the bracket

  __device__ static Tally empty() { return Tally{0, 0, 0, 0, 0, ~0u, 0}; }
  __device__ void add(const Tally& other) {
    aboveMass += other.aboveMass, insideMass += other.insideMass, totalMass += other.totalMass;
    aboveCount += other.aboveCount, insideCount += other.insideCount;
    lowest = min(lowest, other.lowest), highest = max(highest, other.highest);
  }
  __device__ void weighInside(u32 key, u64 mass) { insideMass += mass, lowest = min(lowest, key), highest = max(highest, key); }
  __device__ Tally overWarp() const {
    return Tally{warpTotal(aboveMass),
                 warpTotal(insideMass),
                 warpTotal(totalMass),
                 __reduce_add_sync(kAllLanes, aboveCount),
                 __reduce_add_sync(kAllLanes, insideCount),
                 __reduce_min_sync(kAllLanes, lowest),
                 __reduce_max_sync(kAllLanes, highest)};
  }
};

// What a run of tokens holds above a cut, and how many of them tie with it.
struct Part {
  u64 aboveMass;
  u32 ties;
};

struct __align__(8) Entry {
  u32 key, index;
};

enum class Pass : u32 { kStop, kCoarseHistogram, kFineCounts, kFineMasses, kGather, kGatherAll };

template <class Format>
struct Order {
  Pass pass;
  Bracket bracket;
  Format format;
};

template <class Format, class Storage>
struct Shared {
  union {
    alignas(16) u32 coarse[kCoarseBins];
    struct {  // for sample_shortlist.cuh
      u32 columnMax[kMaxCluster][1 << kTileShift];  // each block's largest key at each place in a tile
      Entry shortlists[kMaxCluster][kFewTokens];
      u32 tiles[2 * kFewTokens], tileCount, ownCount, count, maxKey, bound;
    } few;
  };
  alignas(16) u64 fine[kFineBins];
  Entry list[kListCapacity];
  alignas(16) u32 segmentMax[kMaxSegments];
  Tally chunks[kWarps * kMaxCluster];
  Row<Format, Storage> row;
  Settings settings;
  Order<Format> order;
  bool isLevel[kWarps];  // the warp's chunk is all one key and too long to list, and so need not be read again
  cluster::Exchange exchanges[2];
  u32 listed;   // places in the list that were asked for
  u32 listEnd;  // the first that was refused
  // The rest is the leader's own. Its state is here because registers are scarce.
  alignas(16) Format format;  // or else a wide load of it takes in listEnd, which racecheck reports
  u32 maxKey;
  Bracket gathered;
  Tally tally;
  u64 warpTotals[kWarps];
  Part warpParts[kWarps];
  u64 found[4];
};

// Shared memory has native atomics for 32 bits only.
__device__ inline void atomicAddWide(u64* sum, u64 value) {
  u32* halves = reinterpret_cast<u32*>(sum);
  u32 low = value, high = value >> 32;
  high += atomicAdd(halves, low) > ~low;
  if (high) atomicAdd(halves + 1, high);
}

// Adds to fine bins. It joins runs of one bin, so that ties do not queue up on it.
struct FineHistogram {
  u64* bins;
  Bracket bracket;
  u32 shift, bin = 0;
  u64 pending = 0;

  __device__ FineHistogram(u64* bins, Bracket bracket) : bins(bins), bracket(bracket), shift(bracket.fineShift()) {}
  __device__ void add(u32 key, u64 weight) {
    if (!bracket.holds(key)) return;
    u32 next = (bracket.high - key) >> shift;
    if (next != bin) flush();
    bin = next;
    pending += weight;
  }
  __device__ void flush() {
    if (pending) atomicAddWide(bins + bin, pending);
    pending = 0;
  }
};

template <class T, u32 kCount>
__device__ inline void clear(T (&array)[kCount]) {
  static_assert(kCount % kThreads == 0);
#pragma unroll
  for (u32 i = 0; i < kCount; i += kThreads) array[i + threadIdx.x] = T{};
}

template <class Format, class Storage>
struct Passes {
  using Memory = Shared<Format, Storage>;

  __device__ static u32 chunk() { return cluster::rank() * kWarps + warpIndex(); }

  // Comes first, and has the first half of a barrier, because no block may write to another that has not started.
  __device__ static void begin() {
    Memory& memory = sharedAs<Memory>();
    clear(reinterpret_cast<uint4(&)[kMaxSegments / 4]>(memory.segmentMax)), clear(reinterpret_cast<uint4(&)[kCoarseBins / 4]>(memory.coarse));
    if (threadIdx.x == 0) memory.exchanges[0].open(sizeof(memory.few.columnMax[0])), memory.exchanges[1].open(sizeof(memory.few.shortlists[0]));
    __syncthreads();
    cluster::arrive();
  }

  // The first pass, and often the only one to read the whole row. It finds the largest key of each segment,
  // and either fills the coarse histogram or finds the largest of each column. It returns that of the warp's chunk.
  template <bool kHistogram>
  __device__ static u32 scan(const Row<Format, Storage>& row) {
    Memory& memory = sharedAs<Memory>();
    u32 chunkMax = 0, laneMin = ~0u, columns[4] = {};
    row.template sweep<5, kForwards>(ownTiles(row), [&](u32 tile, const u32* keys) {
      if (kHistogram) count(memory, Format{}, keys);
#pragma unroll
      for (u32 i = 0; i < 4; i++) columns[i] = max(columns[i], keys[i]), laneMin = min(laneMin, keys[i]);
      const u32 tileMax = __reduce_max_sync(kAllLanes, max(max(keys[0], keys[1]), max(keys[2], keys[3])));
      chunkMax = max(chunkMax, tileMax);
      if (laneIndex() == 0) atomicMax(&memory.segmentMax[tile >> row.segmentShift], tileMax);
    });
    const Tiles tiles = ownTiles(row);
    const bool isLevel = kHistogram && __all_sync(kAllLanes, laneMin == chunkMax) && (tiles.end - tiles.begin) << kTileShift > kListCapacity;
    if (laneIndex() == 0) memory.isLevel[warpIndex()] = isLevel;
#pragma unroll
    for (u32 i = 0; i < 4 && !kHistogram; i++) atomicMax(&memory.few.columnMax[cluster::rank()][32 * i + laneIndex()], columns[i]);
    cluster::wait();
    return chunkMax;
  }

  // Tells the leader what the scan found.
  __device__ static void report(const Row<Format, Storage>& row, u32 chunkMax, bool withHistogram) {
    Memory &memory = sharedAs<Memory>(), &leader = cluster::in(0, memory);
    const Tiles tiles = ownTiles(row);
    if (laneIndex() == 0) leader.chunks[chunk()].highest = chunkMax;
    if (cluster::rank() > 0) {
      __syncwarp();
#pragma unroll 1
      for (int tile = tiles.begin + (laneIndex() << row.segmentShift); tile < tiles.end; tile += 32 << row.segmentShift) {
        leader.segmentMax[tile >> row.segmentShift] = memory.segmentMax[tile >> row.segmentShift];
      }
      if (withHistogram) sendCoarse(memory, leader);
    }
    cluster::sync();
  }

  // Carries out the order in shared memory. The leader has cleared its own bins.
  __device__ __noinline__ static void obey() {
    Memory& memory = sharedAs<Memory>();
    const Pass pass = memory.order.pass;
    if (pass == Pass::kGather) {
      gather<false>(memory.row, memory.order);
    } else if (pass == Pass::kGatherAll) {
      gather<true>(memory.row, memory.order);
    } else if (pass != Pass::kCoarseHistogram) {
      fineHistogram(memory.row, memory.order);
    } else if (Format::kBinsNeedMax) {
      coarseHistogram(memory.row, memory.order);
    }
    cluster::sync();
  }

 private:
  // The shuffle tells the compiler that a warp's loops over its tiles do not diverge.
  __device__ static Tiles ownTiles(const Row<Format, Storage>& row) { return row.chunk(__shfl_sync(kAllLanes, chunk(), 0)); }

  template <class Use>
  __device__ static void sweepAgain(const Row<Format, Storage>& row, Use use) {
    row.template sweep<4, kBackwards>(ownTiles(row), use);
  }

  __device__ static void count(Memory& memory, const Format& format, const u32* keys) {
#pragma unroll
    for (u32 i = 0; i < 4; i++) atomicAdd(&memory.coarse[format.bin(keys[i])], 1u);
  }

  __device__ static void sendCoarse(Memory& memory, Memory& leader) {
    __syncthreads();
#pragma unroll 1
    for (u32 bin = threadIdx.x; bin < kCoarseBins; bin += kThreads) {
      if (u32 count = memory.coarse[bin]) atomicAdd(&leader.coarse[bin], count);
    }
  }

  __device__ __noinline__ static void coarseHistogram(const Row<Format, Storage> row, const Order<Format> order) {
    Memory& memory = sharedAs<Memory>();
    if (cluster::rank() > 0) clear(memory.coarse);
    __syncthreads();
    sweepAgain(row, [&](u32, const u32* keys) { count(memory, order.format, keys); });
    if (cluster::rank() > 0) sendCoarse(memory, cluster::in(0, memory));
  }

  __device__ __noinline__ static void fineHistogram(const Row<Format, Storage> row, const Order<Format> order) {
    Memory& memory = sharedAs<Memory>();
    if (cluster::rank() > 0) clear(memory.fine);
    __syncthreads();
    FineHistogram histogram(memory.fine, order.bracket);
    row.visit(ownTiles(row), memory.segmentMax, order.bracket.low, [&](u32, const u32* keys) {
#pragma unroll
      for (u32 i = 0; i < 4; i++) histogram.add(keys[i], order.pass == Pass::kFineMasses ? order.format.mass(keys[i]) : 1);
    });
    histogram.flush();
    if (cluster::rank() == 0) return;
    __syncthreads();
#pragma unroll 1
    for (u32 bin = threadIdx.x; bin < kFineBins; bin += kThreads) {
      if (u64 weight = memory.fine[bin]) atomicAddWide(&cluster::in(0, memory).fine[bin], weight);
    }
  }

  // Tallies what lies above and inside the bracket, and puts what is inside in this block's
  // list for as long as there is room. Only kAll reads every tile, and so finds totalMass.
  template <bool kAll>
  __device__ __noinline__ static void gather(const Row<Format, Storage> row, const Order<Format> order) {
    Memory& memory = sharedAs<Memory>();
    Tally tally = Tally::empty();
    u32 slot = 0;
    auto use = [&](u32 tile, const u32* keys) {
      u32 inside = 0;
#pragma unroll
      for (u32 i = 0; i < 4; i++) {
        const u64 mass = order.format.mass(keys[i]);
        if (kAll) tally.totalMass += mass;
        if (keys[i] > order.bracket.high) tally.aboveMass += mass, tally.aboveCount++;
        inside += order.bracket.holds(keys[i]);
      }
      if (inside == 0) return;
      tally.insideCount += inside;
      if (slot < kListCapacity) slot = atomicAdd(&memory.listed, inside);
      if (slot + inside <= kListCapacity) {
        Entry* entry = memory.list + slot;
#pragma unroll
        for (u32 i = 0; i < 4; i++) {
          if (order.bracket.holds(keys[i])) *entry++ = Entry{keys[i], row.laneStart(tile) + i};
        }
        return;
      }
      if (slot < kListCapacity) memory.listEnd = slot;
      slot = kListCapacity;
#pragma unroll
      for (u32 i = 0; i < 4; i++) {
        if (order.bracket.holds(keys[i])) tally.weighInside(keys[i], order.format.mass(keys[i]));
      }
    };
    if (!memory.isLevel[warpIndex()]) {
      if (kAll) {
        sweepAgain(row, use);
      } else {
        row.visit(ownTiles(row), memory.segmentMax, order.bracket.low, use);
      }
    } else {
      const Tiles tiles = ownTiles(row);
      const u32 key = memory.segmentMax[tiles.begin >> row.segmentShift], each = 4 * (tiles.end - tiles.begin);
      tally.totalMass = each * order.format.mass(key);
      if (key > order.bracket.high) tally.aboveMass = tally.totalMass, tally.aboveCount = each;
      if (order.bracket.holds(key)) tally.insideCount = each, tally.weighInside(key, tally.totalMass);
    }
    // What was listed is weighed here, where every lane has work.
    __syncthreads();
#pragma unroll 2
    for (u32 i = threadIdx.x, count = min(memory.listed, memory.listEnd); i < count; i += kThreads) {
      tally.weighInside(memory.list[i].key, order.format.mass(memory.list[i].key));
    }
    tally = tally.overWarp();
    if (laneIndex() == 0) cluster::in(0, memory).chunks[chunk()] = tally;
  }
};
