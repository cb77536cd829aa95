// Exact top-k, top-p and min-p sampling: one cluster of blocks draws one token from
// one row. Nothing is sorted, and masses are integers, so the token depends on
// neither the launch shape nor the order in which warps run.
#pragma once

#include "philox.cuh"
#include "sample_leader.cuh"

// What a row gets in place of a token.
constexpr i64 kBadValues = -1, kBadSettings = -2;

template <class Format, class Storage>
__device__ __noinline__ void lead(i64* id) {
  using Lead = Leader<Format, Storage>;
  auto& memory = sharedAs<Shared<Format, Storage>>();
  const Settings& s = memory.settings;
  u32 maxKey = 0;
#pragma unroll 1
  for (u32 i = laneIndex(); i < kWarps * cluster::size(); i += 32) maxKey = max(maxKey, memory.chunks[i].highest);
  maxKey = __reduce_max_sync(kAllLanes, maxKey);
  if (s.valid && maxKey > Format::kNothing && maxKey < Format::kInvalid) {
    if (threadIdx.x == 0) {
      memory.maxKey = maxKey;
      memory.format.prepare(maxKey, memory.row.end - memory.row.first, s.temperature);
    }
    Lead().choose(id);
  } else if (threadIdx.x == 0) {
    *id = s.valid ? kBadValues : kBadSettings;
  }
  if (cluster::size() > 1) Lead::command(Order<Format>{Pass::kStop});
}

// The file that includes this one names the Format and the Storage.
//
// Every array has an entry for each row. A null topP, minP or temperatures is off.
// Each position grows by advance, so that a replayed launch draws anew.
extern "C" __global__ void __launch_bounds__(kThreads, 2)
    sample(const SAMPLE_STORAGE::Element* values, u32 vocabulary, u64 rowStride, const int* topK, const float* topP,
           const float* minP, const float* temperatures, const u64* seeds, u64* positions, u64 advance, i64* ids) {
  using Format = SAMPLE_FORMAT;
  using Storage = SAMPLE_STORAGE;
  using Work = Passes<Format, Storage>;
  auto& memory = sharedAs<Shared<Format, Storage>>();
  static_assert(sizeof(memory) <= 99 * 1024);
  const u64 index = blockIdx.x / cluster::size();
  const auto row = Row<Format, Storage>::at(values + index * rowStride, vocabulary);

  // The blocks of a larger launch that started early would crowd onto the multiprocessors that this one leaves free.
  if (gridDim.x <= kMaxCluster) letNextKernelStart();
  awaitEarlierKernels();
  // The row's first lines come while the settings do.
  const Tiles own = row.chunk(cluster::rank() * kWarps + warpIndex());
  constexpr u32 kPerLine = 128 / sizeof(*values);
#pragma unroll 1
  for (u32 i = (own.begin << kTileShift) + kPerLine * laneIndex(); i < min(min(own.begin + 10, own.end) << kTileShift, row.end); i += 32 * kPerLine) prefetch(row.aligned + i);

  const bool draws = threadIdx.x == kThreads - 1 && cluster::rank() == 0;  // the last warp has the least to read
  const u64 seed = draws ? seeds[index] : 0, position = draws ? positions[index] : 0;
  Settings s{u32(max(topK[index], 0)), topP ? topP[index] : 1, minP ? minP[index] : 0, temperatures ? temperatures[index] : 1};
  Work::begin();
  s.valid = !isnan(s.topP) && s.minP >= 0 && s.minP <= 1 && s.temperature >= 0 && !isinf(s.temperature);
  if (s.topK >= vocabulary) s.topK = 0;
  if (s.topP <= 0 || s.temperature == 0) s.topK = 1, s.topP = 1, s.minP = 0;
  if (threadIdx.x == kThreads - 1) memory.row = row;
  if (draws) {
    s.random = philox(seed, position);
    positions[index] = position + advance;
    memory.settings = s;
  }
  __syncwarp();

  const bool withHistogram = !Format::kBinsNeedMax && Leader<Format, Storage>::needsHistogram(row, s);
  const u32 chunkMax = withHistogram ? Work::scan<true>(row) : Work::scan<false>(row);
  if (!withHistogram && s.valid && s.topK > 0 && s.topK <= kMostShortK) {
    const Shortlist<Format, Storage> list(s.topK);
    if (const u32 count = list.suits ? list.gather(row) : ~0u; count <= kFewTokens) {
      if (cluster::rank() == 0) Leader<Format, Storage>::chooseAmongFew(count, list.maxKey, ids + index);
      return;
    }
  }
  Work::report(row, chunkMax, withHistogram);
  if (cluster::rank() == 0) return lead<Format, Storage>(ids + index);
  for (cluster::sync(); memory.order.pass != Pass::kStop; cluster::sync()) Work::obey();
}
