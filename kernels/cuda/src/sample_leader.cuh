// The decisions about a row, made by the leader of its cluster. Every thread of
// the block runs every method with the same arguments.
//
// A filter ends at a cut in the order of the tokens. The leader guesses a bracket
// of keys around the cut, gathers exact sums of what lies above and inside it, and
// finds the cut among the tokens inside. A wrong guess costs more passes, but
// never changes the token.
#pragma once

#include "sample_draw.cuh"
#include "sample_shortlist.cuh"

// A bracket, with the count or mass that precedes it and that ends with it.
struct Window {
  Bracket bracket;
  u64 before, through;
};

template <class Format, class Storage>
class Leader {
  using Memory = Shared<Format, Storage>;
  static constexpr u32 kLowest = Format::kNothing + 1;

  Memory& memory = sharedAs<Memory>();
  const Settings& s = memory.settings;
  const Format& format = memory.format;
  const u32& maxKey = memory.maxKey;
  const Bracket& gathered = memory.gathered;
  const Tally& tally = memory.tally;

 public:
  // Each of the k largest segment maxima is a token, so the last bounds the cut.
  __device__ static bool segmentsBound(const Row<Format, Storage>& row, u32 topK) {
    return topK > 0 && topK <= row.segments() - row.segments() / 8;
  }

  __device__ static bool needsHistogram(const Row<Format, Storage>& row, const Settings& s) {
    return row.end - row.first > kListCapacity && (s.topK > 0 ? !segmentsBound(row, s.topK) : s.topP < 1);
  }

  __device__ static void command(const Order<Format>& order) {
    if (threadIdx.x < cluster::size()) {
      Memory& block = cluster::in(threadIdx.x, sharedAs<Memory>());
      block.order = order, block.listed = 0, block.listEnd = kListCapacity;
    }
    cluster::sync();
  }

  // Stores the drawn token's id.
  __device__ void choose(i64* id) {
    const bool estimated = needsHistogram(memory.row, s);
    if (threadIdx.x == 0) memory.gathered = Bracket{1, 0};
    __syncthreads();
    if (estimated) {
      if (Format::kBinsNeedMax) {
        clear(memory.coarse);
        run(Pass::kCoarseHistogram, {});
      }
      gather(estimate(s.topK, s.topP), Pass::kGatherAll);
    } else if (s.topK > 0 || s.topP < 1) {
      const u32 low = segmentsBound(memory.row, s.topK) ? boundBySegments(s.topK) : kLowest;
      gather(Bracket{low, maxKey}, s.topK > 0 ? Pass::kGather : Pass::kGatherAll);
      if (tally.insideCount <= kFewTokens) return chooseAmongFew(tally.insideCount, maxKey, id);
    }
    Cut cut = filter(estimated);
    if (const u32 least = leastKey(s, format, maxKey); least > cut.key) cut = Cut{least - 1, 0};
    draw(cut, id);
  }

  // The usual case: the list holds all that could be kept, and is so short that
  // four lanes can compare each entry with every other.
  __device__ static void chooseAmongFew(u32 count, u32 maxKey, i64* id) {
    struct __align__(16) Ranked {
      u64 order, mass;  // order is greater for a token that comes first
    };
    Memory& memory = sharedAs<Memory>();
    const Settings& s = memory.settings;
    Format format;
    format.prepare(maxKey, memory.row.end - memory.row.first, s.temperature);
    const u32 mine = threadIdx.x / 4, part = threadIdx.x % 4, topK = s.topK > 0 ? min(s.topK, count) : count;
    const bool listed = mine < count, speaks = listed && part == 0;
    const Entry entry = memory.list[listed ? mine : 0];
    const Ranked own = listed ? Ranked{u64(entry.key) << 32 | ~entry.index, format.mass(entry.key)} : Ranked{};
    // Calls use on this lane's share of the entries. Those past the count weigh nothing and come last.
    auto overEntries = [&](const Ranked* entries, auto use) {
#pragma unroll 1
      for (u32 first = part; listed && first < count; first += 16) {
#pragma unroll
        for (u32 i = 0; i < 16; i += 4) use(Ranked(entries[first + i]));
      }
    };
    Ranked *all = reinterpret_cast<Ranked*>(memory.fine), *allKept = all + kFewTokens;
    if (part == 0) all[mine] = own;
    __syncthreads();

    u32 rank = 0;
    u64 preceding = 0;
    overEntries(all, [&](Ranked other) {
      const bool precedes = other.order > own.order;
      rank += precedes, preceding += precedes ? other.mass : 0;
    });
    rank = warpSum<4>(rank), preceding = warpSum<4>(preceding);
    if (speaks && rank == topK - 1) memory.found[3] = preceding + own.mass;
    __syncthreads();

    const bool kept = rank < topK && entry.key >= leastKey(s, format, maxKey) && (s.topP >= 1 || preceding <= s.allowance(memory.found[3]));
    if (part == 0) allKept[mine] = Ranked{entry.index, kept ? own.mass : 0};
    __syncthreads();

    u64 before = 0, total = 0;
    overEntries(allKept, [&](Ranked other) { total += other.mass, before += u32(other.order) < entry.index ? other.mass : 0; });
    before = warpSum<4>(before);
    const u64 target = __umul64hi(s.random, warpSum<4>(total));
    if (speaks && kept && before <= target && target < before + own.mass) *id = entry.index - memory.row.first;
  }

 private:
  // The lowest key that min-p keeps.
  __device__ static u32 leastKey(const Settings& s, const Format& format, u32 maxKey) { return s.minP > 0 ? max(format.lowestKeyForMinP(maxKey, s.minP), kLowest) : kLowest; }

  __device__ void run(Pass pass, Bracket bracket) {
    command(Order<Format>{pass, bracket, format});
    Passes<Format, Storage>::obey();
  }

  __device__ __noinline__ static void gather(Bracket bracket, Pass pass = Pass::kGather) {
    Memory& memory = sharedAs<Memory>();
    Leader().run(pass, bracket);
    if (warpIndex() == 0) {
      Tally sum = Tally::empty();
#pragma unroll 1
      for (u32 i = laneIndex(); i < kWarps * cluster::size(); i += 32) sum.add(memory.chunks[i]);
      sum = sum.overWarp();
      if (laneIndex() == 0) memory.gathered = bracket, memory.tally = sum;
    } else if (cluster::size() > 1) {
      fetchList((warpIndex() + 1) / 2);
    }
    __syncthreads();
  }

  // Two warps append another block's list to the leader's, if it fits.
  __device__ static void fetchList(u32 rank) {
    static_assert(kWarps >= 2 * kMaxCluster - 1);
    Memory& memory = sharedAs<Memory>();
    const u32 listed = laneIndex() < cluster::size() ? cluster::in(laneIndex(), memory).listed : 0;
    const u32 start = __reduce_add_sync(kAllLanes, laneIndex() < rank ? listed : 0), count = __shfl_sync(kAllLanes, listed, rank);
    if (rank >= cluster::size() || start + count > kListCapacity) return;
    const Entry* theirs = cluster::in(rank, memory).list;
#pragma unroll 4
    for (u32 i = threadIdx.x % 64; i < count; i += 64) memory.list[start + i] = theirs[i];
  }

  // The sum of the values of the threads before this one.
  __device__ __noinline__ static u64 sumBefore(u64 value) {
    u64* totals = sharedAs<Memory>().warpTotals;
    u64 running = warpRunningSum(value);
    __syncthreads();
    if (laneIndex() == 31) totals[warpIndex()] = running;
    __syncthreads();
    return running - value + warpTotal(laneIndex() < warpIndex() ? totals[laneIndex()] : 0);
  }

  // The sum over all threads at the last sumBefore.
  __device__ u64 lastSum() const { return warpTotal(laneIndex() < kWarps ? memory.warpTotals[laneIndex()] : 0); }

  // The fine bin in which the running weight passes target. If it never does,
  // through is 0 and the bracket is the lowest key.
  __device__ __noinline__ static Window crossing(Window window, u64 target) {
    static_assert(kFineBins == 2 * kThreads);
    Memory& memory = sharedAs<Memory>();
    __syncthreads();
    u32 bin = 2 * threadIdx.x;
    u64 first = memory.fine[bin], second = memory.fine[bin + 1];
    if (threadIdx.x == 0) memory.found[2] = 0;
    u64 before = window.before + sumBefore(first + second);
    if (before <= target && target < before + first + second) {
      bool isFirst = target < before + first;
      memory.found[0] = isFirst ? bin : bin + 1;
      memory.found[1] = isFirst ? before : before + first;
      memory.found[2] = isFirst ? before + first : before + first + second;
    }
    __syncthreads();
    if (memory.found[2] == 0) return Window{{kLowest, kLowest}, 0, 0};
    u32 shift = window.bracket.fineShift();
    u32 high = window.bracket.high - (u32(memory.found[0]) << shift);
    return Window{{high - min(high - window.bracket.low, (1u << shift) - 1), high}, memory.found[1], memory.found[2]};
  }

  // One round of radix selection among count keys in shared memory.
  template <class KeyAt>
  __device__ Window narrow(Window window, u64 target, bool byMass, u32 count, KeyAt keyAt) {
    clear(memory.fine);
    __syncthreads();
    FineHistogram histogram(memory.fine, window.bracket);
#pragma unroll 1
    for (u32 i = threadIdx.x; i < count; i += kThreads) histogram.add(keyAt(i), byMass ? format.mass(keyAt(i)) : 1);
    histogram.flush();
    return crossing(window, target);
  }

  __device__ u32 boundBySegments(u32 topK) {
    if (topK == 1) return maxKey;
    Window window{{kLowest, maxKey}, 0, ~0ull};
    while (window.bracket.low < window.bracket.high && window.through > topK + topK / 2 + 8) {
      window = narrow(window, topK - 1, false, memory.row.segments(), [&](u32 i) { return memory.segmentMax[i]; });
    }
    return window.bracket.low;
  }

  // Brackets the topK-th token by the coarse histogram or, if topK is 0, the token
  // at which that share of the mass is reached.
  __device__ Bracket estimateInline(u32 topK, float share) {
    constexpr u32 kBinsEach = kCoarseBins / kThreads;
    auto lowestKey = [&](u32 bin) { return min(max(format.lowestKeyOfBin(bin), kLowest), maxKey); };
    auto highestKey = [&](u32 bin) { return bin + 1 < kCoarseBins ? lowestKey(bin + 1) : maxKey; };
    const u32 top = kCoarseBins - 1 - threadIdx.x * kBinsEach;
    uint4 quads[kBinsEach / 4];
    u32 any = 0;
#pragma unroll
    for (u32 i = 0; i < kBinsEach / 4; i++) {
      quads[i] = reinterpret_cast<const uint4*>(memory.coarse)[top / 4 - i];
      any |= quads[i].x | quads[i].y | quads[i].z | quads[i].w;
    }
    float through[kBinsEach] = {};  // this thread's running weight, from its top bin down
    if (any) {
      const float heaviest = format.mass(maxKey);
#pragma unroll
      for (u32 i = 0; i < kBinsEach; i++) {
        const u32 counts[4] = {quads[i / 4].w, quads[i / 4].z, quads[i / 4].y, quads[i / 4].x};
        through[i] = (i ? through[i - 1] : 0) + counts[i % 4] * (topK > 0 ? 1 : fminf(format.middleMassOfBin(top - i), heaviest));
      }
    }
    const u64 mine = through[kBinsEach - 1];
    if (threadIdx.x == 0) memory.found[0] = maxKey, memory.found[1] = kLowest;
    u64 before = sumBefore(mine), targets[2] = {topK - 1, topK - 1};
    if (topK == 0) {
      // A bin's middle is within 1.6% of each mass in it, and the errors mostly cancel.
      float total = lastSum(), margin = 0.02f * share * (1 - share);
      targets[0] = (share - margin) * total, targets[1] = (share + margin) * total;
    }
#pragma unroll
    for (u32 end = 0; end < 2; end++) {
      if (targets[end] < before || targets[end] >= before + mine) continue;
      u32 bin = top;
#pragma unroll
      for (u32 i = 0; i < kBinsEach - 1; i++) bin -= through[i] <= float(targets[end] - before);
      memory.found[end] = end ? lowestKey(bin) : highestKey(bin);
    }
    __syncthreads();
    return Bracket{u32(memory.found[1]), u32(memory.found[0])};
  }

  // Applies top-k and then top-p, after a first gather.
  __device__ Cut filter(bool estimated) {
    if (s.topK == 0) return s.topP < 1 ? select(s.allowance(tally.totalMass), true) : Cut{Format::kNothing, 0};
    const float total = tally.totalMass;
    const Cut cut = select(s.topK - 1, false);
    if (s.topP >= 1) return cut;
    const u64 allowance = s.allowance(keptMass(cut));
    if (estimated && allowance < tally.aboveMass) gather(estimate(0, allowance / total));
    return select(allowance, true);
  }

  // One copy of each, to keep the code small.
  __device__ __noinline__ static Cut select(u64 target, bool byMass) { return Leader().selectInline(target, byMass); }
  __device__ __noinline__ static Bracket estimate(u32 topK, float share) { return Leader().estimateInline(topK, share); }

  // The cut that keeps each token whose predecessors' count or mass is at most target.
  __device__ Cut selectInline(u64 target, bool byMass) {
    for (;;) {
      const u64 above = byMass ? tally.aboveMass : tally.aboveCount;
      const u64 through = above + (byMass ? tally.insideMass : tally.insideCount);
      Window window{{tally.lowest, tally.highest}, above, through};
      bool listable = false;
      if (target < above) {
        window = Window{{gathered.high + 1, maxKey}, 0, above};
        listable = tally.aboveCount <= kListCapacity;
      } else if (target >= through) {
        if (gathered.low <= kLowest) return Cut{Format::kNothing, 0};  // fewer than k tokens can be drawn
        window = Window{{kLowest, gathered.low - 1}, through, 0};
      } else if (tally.insideCount <= kListCapacity || tally.lowest == tally.highest) {
        while (window.bracket.low < window.bracket.high) {
          window = narrow(window, target, byMass, tally.insideCount, [&](u32 i) { return memory.list[i].key; });
        }
        u32 key = window.bracket.low;
        return Cut{key, u32((target - window.before) / (byMass ? format.mass(key) : 1)) + 1};
      }
      if (!listable && window.bracket.low < window.bracket.high) {
        clear(memory.fine);
        run(byMass ? Pass::kFineMasses : Pass::kFineCounts, window.bracket);
        window = crossing(window, target);
      }
      gather(window.bracket);
    }
  }

  // Makes the last gather tell all that the cut keeps. It returns how many entries
  // of the list matter; if none, whatever is inside the bracket ties at the cut.
  __device__ u32 settle(Cut cut) {
    if (gathered.holds(cut.key)) {
      if (tally.lowest == cut.key && tally.highest == cut.key) return 0;
      if (tally.insideCount <= kListCapacity) return tally.insideCount;
    }
    gather(Bracket{cut.ties ? cut.key : cut.key + 1, cut.key});
    return 0;
  }

  __device__ u64 keptMass(Cut cut) {
    u64 mine = 0;
#pragma unroll 1
    for (u32 i = threadIdx.x, count = settle(cut); i < count; i += kThreads) {
      if (memory.list[i].key > cut.key) mine += format.mass(memory.list[i].key);
    }
    sumBefore(mine);
    return tally.aboveMass + lastSum() + cut.ties * format.mass(cut.key);
  }

  // Moves the listed tokens that the cut keeps into their chunks' tallies, and draws.
  __device__ void draw(Cut cut, i64* id) {
    const Row<Format, Storage>& row = memory.row;
    if (u32 count = settle(cut)) {
      __syncthreads();
      if (threadIdx.x < kWarps * cluster::size()) memory.chunks[threadIdx.x].insideCount = 0;
      __syncthreads();
#pragma unroll 1
      for (u32 i = threadIdx.x; i < count; i += kThreads) {
        const Entry entry = memory.list[i];
        Tally& chunk = memory.chunks[(entry.index >> kTileShift) / row.tilesPerChunk];
        if (entry.key > cut.key) atomicAddWide(&chunk.aboveMass, format.mass(entry.key));
        if (entry.key == cut.key) atomicAdd(&chunk.insideCount, 1u);
      }
      __syncthreads();
    }
    Draw<Format, Storage>(cut).store(id);
  }
};
