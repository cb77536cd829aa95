// Flash attention in bfloat16 at the head size kDim, for training and for prompts. The backward
// pass is two kernels, each of which recomputes the probabilities, so that no sum in dqkv is
// shared between blocks.
#pragma once

#include "flash_tiles.cuh"
#include "hopper.cuh"
#include "pages.cuh"

// The backward kernels take half a tile at once, since more blocks gain more than wider products do.
constexpr u32 kPart = kTileRows / 2;

// How many blocks the registers allow.
constexpr int kForwardBlocks = kDim <= 64 ? 4 : 2, kKeyBlocks = kDim <= 64 ? 3 : 1, kQueryBlocks = kDim == 64 && kAsWarpgroup ? 4 : kKeyBlocks;

struct Stage {
  Tile first, second;
  // For each query of a tile, when queries are what is streamed.
  alignas(8) float logSums[kTileRows], deltas[kTileRows];
  alignas(8) u32 dropoutKeys[kTileRows];
};

// One stage is filled while another is used. A warpgroup's last products may still be reading a third.
// Many cards have room for only one at the largest size.
constexpr u32 kStages = kAsWarpgroup ? 3 : kOnHopper || kDim < 256 ? 2 : 1;
__device__ inline Stage& stageOf(u32 step) { return sharedAs<Stage[kStages]>()[step % kStages]; }

// Calls use(stage, step, meanwhile) for each step, of which the first has been fetched. use calls
// meanwhile once it has started its first products, and may leave its last ones under way.
template <class Fetch, class Use>
__device__ inline void streamTiles(u32 first, u32 end, Fetch fetch, Use use) {
  for (u32 step = first; step < end; step++) {
    auto fetchNext = [&](bool now) {
      if (now && step + 1 < end) fetch(stageOf(step + 1), step + 1);
    };
    awaitTiles();
    fetchNext(kStages == 2);
    use(stageOf(step), step, [&] { fetchNext(kStages == 3); });
    if (kStages == 1) __syncthreads(), fetchNext(true);
  }
}

__device__ inline u32 tilesOf(u32 rows) { return (rows + kTileRows - 1) / kTileRows; }

// A block's tile. Those of one head are neighbours, so that they share the cache. Every
// sequence has the blocks of the longest, and those past its end have nothing to do.
struct Owned {
  Sequence sequence;
  u32 tile, head, count;
  u64 row;  // its first

  __device__ Owned(u32 longest, const u32* starts, u32 heads, bool lastFirst) : sequence(blockIdx.x / tilesOf(longest) / heads, longest, starts) {
    const u32 tiles = tilesOf(longest);
    tile = lastFirst ? tiles - 1 - blockIdx.x % tiles : blockIdx.x % tiles;  // the longest job starts first
    head = blockIdx.x / tiles % heads;
    row = sequence.first + tile * kTileRows;
    count = sequence.length - tile * kTileRows;
    takeTurn();
  }

  __device__ bool isEmpty() const { return tile * kTileRows >= sequence.length; }
};

// The tiles of keys and values that the queries at some positions can see. fetch(stage, tile) starts copying one.
template <class Fetch>
struct KeyStream {
  u32 first, end;
  Fetch fetch;

  __device__ KeyStream(Heads heads, u32 position, u32 count, Fetch fetch)
      : first(heads.firstKey(position) / kTileRows), end(tilesOf(position + min(count, kTileRows))), fetch(fetch) {
    fetch(stageOf(first), first);
  }

  template <class Use>
  __device__ void each(Use use) const {
    streamTiles(first, end, fetch, use);
  }
  __device__ Tile& spare() const { return stageOf(end).first; }
};

__device__ inline auto ownKeys(Heads heads, const Owned& own, const bf16* qkv) {
  const bf16* keys = qkv + heads.keyAt(own.sequence.first, own.head / heads.group());
  return KeyStream(heads, own.tile * kTileRows, own.count, [=, length = own.sequence.length](Stage& stage, u32 tile) {
    const bf16* from = keys + u64(tile * kTileRows) * heads.stride();
    stage.first.fetch(from, heads.stride(), length - tile * kTileRows);
    stage.second.fetch(from + heads.kv * kDim, heads.stride(), length - tile * kTileRows);
  });
}

// Hides the keys that are after a query or have left its window. The rows are queries, unless kRowsAreKeys.
// The first query is ahead of the first key by that many positions.
template <bool kRowsAreKeys, int kFragments>
__device__ inline void mask(float (&scores)[kFragments][4], u32 window, int ahead) {
  constexpr int kKeys = kRowsAreKeys ? kTileRows : 8 * kFragments, kQueries = kRowsAreKeys ? 8 * kFragments : kTileRows;
  if (ahead >= kKeys - 1 && ahead + kQueries <= window) return;
  forEach(scores, [&](float& s, int n, int e) {
    const u32 distance = ahead + (kRowsAreKeys ? ownColumn(n, e) - ownRow(e) : ownRow(e) - ownColumn(n, e));  // wraps round for a later key
    s = distance >= window ? kMinusInfinity : s;
  });
}

// Attends for count queries from a position on. drop(weights, first key) may zero some, and factor scales the rest.
// It returns the log-sum-exp of the lane's two rows.
template <class Stream, class Drop>
__device__ inline float2 attendTiles(Heads heads, const Stream& keys, const bf16* firstQuery, u32 position, u32 count, Drop drop, float factor, bf16* y) {
  const Rows<kDim> queries(firstQuery, heads.stride(), count);
  RunningSoftmax softmax;
  Sums sums;
  keys.each([&](const Stage& stage, u32 tile, auto meanwhile) {
    const u32 key = tile * kTileRows;
    float weights[kTileRows / 8][4];
    queries.against(stage.first, 0, weights);
    meanwhile();
    await(weights), await(sums.values);
    mask<false>(weights, heads.window, position - key);
    softmax.absorb(weights, heads.scoreScale(), sums.values);
    drop(weights, key);
    sums.add(Rows<kTileRows>(weights), stage.second, 0);
  });
  await(sums.values);
  const float totals[2] = {softmax.total(0), softmax.total(1)};
  sums.store(keys.spare(), y, heads.query * kDim, count, __fdividef(factor, totals[0]), __fdividef(factor, totals[1]));
  return {softmax.top[0] + log2f(totals[0]), softmax.top[1] + log2f(totals[1])};
}

// The grid is heads × pieces, each of which starts at a row in the list and ends with its segment or its tile.
extern "C" __global__ void __launch_bounds__(kFlashThreads, kForwardBlocks) prompt(PAGED_PARAMETERS(bf16), bf16* y, const u32* pieces) {
  const Heads heads{queryHeads, kvHeads, kDim, window, scale};
  const u32 index = pieces[gridDim.y - 1 - blockIdx.y], head = blockIdx.x;
  const CachedRow row = cached[index];
  const Pages<bf16> pages(call, row, heads, layer, head / heads.group());
  const u32 count = min(row.rowsLeft, kTileRows);
  takeTurn();
  // A page before the window may be gone, and the rest of the last may hold NaN from an earlier owner.
  const KeyStream keys(heads, row.position, count, [&](Stage& stage, u32 tile) {
    const u32 key = tile * kTileRows;
    const int first = heads.firstKey(row.position) - key, end = row.position + count - key;
    const bf16* halves[2] = {first < int(kPageTokens) ? pages.key(key) : nullptr, end > int(kPageTokens) ? pages.key(key + kPageTokens) : nullptr};
    auto keyAt = [&](u32 some, u32 more) { return halves[some / kPageTokens] + more * kDim + some % kPageTokens * kDim; };
    stage.first.fetch(first, end, keyAt);
    stage.second.fetch(first, end, [&](u32 some, u32 more) { return keyAt(some, more) + kPageTokens * kDim; });
  });
  attendTiles(heads, keys, qkv + heads.queryAt(index, head), row.position, count, [](auto&, u32) {}, 1, y + heads.outputAt(index, head));
}

extern "C" __global__ void __launch_bounds__(kFlashThreads, kForwardBlocks) attention(ATTENTION_FORWARD(bf16)) {
  const Heads heads{queryHeads, kvHeads, kDim, window, scale};
  const Owned own(longest, starts, queryHeads, true);
  if (own.isEmpty()) return;
  const auto keys = ownKeys(heads, own, qkv);
  const Dropout dropout = own.sequence.dropout(call, stream, rate);
  const u32 masks[2] = {dropout.key(own.row + ownRow(0), queryHeads, own.head), dropout.key(own.row + ownRow(2), queryHeads, own.head)};
  auto drop = [&](auto& weights, u32 key) {
    if (dropout.isOn()) forEach(weights, [&](float& w, int n, int e) { w = dropout.keeps(masks[e / 2], key + ownColumn(n, e)) ? w : 0; });
  };
  const float2 logSum =
      attendTiles(heads, keys, qkv + heads.queryAt(own.row, own.head), own.tile * kTileRows, own.count, drop, dropout.scale, y + heads.outputAt(own.row, own.head));
#pragma unroll
  for (int r = 0; r < 2; r++) {
    if (quadLane() == 0 && ownRow(2 * r) < own.count) logSums[(own.row + ownRow(2 * r)) * queryHeads + own.head] = r ? logSum.y : logSum.x;
  }
}

__device__ inline void storeGradients(const Sums& sums, Tile& spare, Heads heads, const Owned& own, u32 col, float factor, bf16* dqkv, float* columnSums) {
  sums.store(spare, dqkv + own.row * heads.stride() + col, heads.stride(), own.count, factor, factor, columnSums ? columnSums + col : nullptr);
}

// Unless columnSums is null, these two add those of dqkv to it.
extern "C" __global__ void __launch_bounds__(kFlashThreads, kQueryBlocks) queryGradients(ATTENTION_BACKWARD(bf16), float* columnSums) {
  const Heads heads{queryHeads, kvHeads, kDim, window, scale};
  const Owned own(longest, starts, queryHeads, true);
  if (own.isEmpty()) return;
  const auto keys = ownKeys(heads, own, qkv);
  const Rows<kDim> queries(qkv + heads.queryAt(own.row, own.head), heads.stride(), own.count);
  const Rows<kDim> grads(dy + heads.outputAt(own.row, own.head), queryHeads * kDim, own.count);
  const Rows<kDim> outputs(y + heads.outputAt(own.row, own.head), queryHeads * kDim, own.count);
  const Dropout dropout = own.sequence.dropout(call, stream, rate);
  // Dropout's scale is taken out of delta here, and put back at the end.
  float logSum[2], delta[2] = {};
  u32 masks[2];
#pragma unroll
  for (int r = 0; r < 2; r++) {
    const bool exists = ownRow(2 * r) < own.count;
    const u64 queryIndex = (own.row + ownRow(2 * r)) * queryHeads + own.head;
    logSum[r] = exists ? logSums[queryIndex] : 0;
    masks[r] = dropout.key(own.row + ownRow(2 * r), queryHeads, own.head);
  }
#pragma unroll
  for (int r = 0; r < 2; r++) {
#pragma unroll
    for (int i = 0; i < kDim / 8; i++) {
      const u32 a = grads.words[i / 2][i % 2 * 2 + r], b = outputs.words[i / 2][i % 2 * 2 + r];
      delta[r] += lowHalf(a) * lowHalf(b) + highHalf(a) * highHalf(b);
    }
    delta[r] = warpSum<4>(delta[r]) * (1 - rate);
    if (ownRow(2 * r) < own.count && quadLane() < 3) {
      deltas[(u64(quadLane()) * queryHeads + own.head) * rows + own.row + ownRow(2 * r)] = quadLane() == 0 ? logSum[r] : quadLane() == 1 ? delta[r] : __uint_as_float(masks[r]);
    }
  }
  Sums sums;
  keys.each([&](const Stage& stage, u32 tile, auto meanwhile) {
    const u32 key = tile * kTileRows;
#pragma unroll
    for (u32 first = 0; first < kTileRows; first += kPart) {
      const int ahead = own.tile * kTileRows - key - first;
      if (!kAsWarpgroup && ahead + 16 * int(warpIndex()) < 0) break;
      float weights[kPart / 8][4], pulls[kPart / 8][4];
      queries.against(stage.first, first, weights);
      if (first == 0) meanwhile();
      await<1>(sums.values);  // which frees the registers of its operand
      grads.against(stage.second, first, pulls);
      await<1>(weights);
      mask<false>(weights, window, ahead);
      forEach(weights, [&](float& w, int, int e) { w = fastExp2(w * heads.scoreScale() - logSum[e / 2]); });
      await(pulls);
      if (dropout.isOn()) forEach(pulls, [&](float& p, int n, int e) { p = dropout.keeps(masks[e / 2], key + first + ownColumn(n, e)) ? p : 0; });
      forEach(pulls, [&](float& p, int n, int e) { p = weights[n][e] * (p - delta[e / 2]); });
      sums.add(Rows<kPart>(pulls), stage.first, first);
    }
  });
  await(sums.values);
  storeGradients(sums, keys.spare(), heads, own, heads.queryAt(0, own.head), scale * dropout.scale, dqkv, columnSums);
}

// Here the rows are keys and the columns queries: each of the group's heads in turn.
extern "C" __global__ void __launch_bounds__(kFlashThreads, kKeyBlocks) keyGradients(ATTENTION_BACKWARD(bf16), float* columnSums) {
  const Heads heads{queryHeads, kvHeads, kDim, window, scale};
  const Owned own(longest, starts, kvHeads, false);
  if (own.isEmpty()) return;
  const Dropout dropout = own.sequence.dropout(call, stream, rate);
  const u32 tilesEach = min(tilesOf(own.count), (window + 2 * kTileRows - 2) / kTileRows), steps = tilesEach * heads.group();
  u32 head = own.head * heads.group(), skipped = 0;  // of the step last fetched
  auto fetch = [&](Stage& stage, u32 step) {
    if (step > 0 && (skipped += kTileRows) == tilesEach * kTileRows) head++, skipped = 0;
    const u32 count = own.count - skipped;
    stage.first.fetch(qkv + heads.queryAt(own.row + skipped, head), heads.stride(), count);
    stage.second.fetch(dy + heads.outputAt(own.row + skipped, head), queryHeads * kDim, count);
    // A query past the end is all zeros, as is its gradient, so it adds nothing.
    const u32 i = threadIdx.x % kTileRows;
    auto copy = [&](void* to, u32 plane) {
      const float* from = deltas + (u64(plane) * queryHeads + head) * rows + own.row + skipped + (i < count ? i : 0);
      asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(sharedAddress(to)), "l"(from), "r"(i < count ? 4 : 0) : "memory");
    };
    copy(threadIdx.x < kTileRows ? &stage.logSums[i] : &stage.deltas[i], threadIdx.x / kTileRows);
    if (dropout.isOn() && threadIdx.x < kTileRows) copy(&stage.dropoutKeys[i], 2);
  };
  fetch(stageOf(0), 0);
  const Rows<kDim> keys(qkv + heads.keyAt(own.row, own.head), heads.stride(), own.count);
  const Rows<kDim> values(qkv + heads.valueAt(own.row, own.head), heads.stride(), own.count);
  Sums keySums, valueSums;
  u32 ahead = 0;
  streamTiles(0, steps, fetch, [&](const Stage& stage, u32, auto meanwhile) {
#pragma unroll 1
    for (u32 first = 0; first < kTileRows; first += kPart) {
      if (!kAsWarpgroup && ahead + first + kPart <= 16 * warpIndex()) continue;
      float weights[kPart / 8][4], pulls[kPart / 8][4];
      keys.against(stage.first, first, weights);
      if (first == 0) meanwhile();
      await<1>(valueSums.values), await<1>(keySums.values);
      values.against(stage.second, first, pulls);
      auto ofQuery = [&](const float* values, int n, int e) {
        const float2 pair = *reinterpret_cast<const float2*>(values + first + ownColumn(n, 0));
        return e % 2 ? pair.y : pair.x;
      };
      await<1>(weights);
      mask<true>(weights, window, ahead + first);
      forEach(weights, [&](float& w, int n, int e) { w = fastExp2(w * heads.scoreScale() - ofQuery(stage.logSums, n, e)); });
      await(pulls);
      if (dropout.isOn()) {
        forEach(weights, [&](float& w, int n, int e) {
          const bool kept = dropout.keeps(stage.dropoutKeys[first + ownColumn(n, e)], own.tile * kTileRows + ownRow(e));
          pulls[n][e] = w * ((kept ? pulls[n][e] : 0) - ofQuery(stage.deltas, n, e));
          w = kept ? w : 0;
        });
      } else {
        forEach(pulls, [&](float& p, int n, int e) { p = weights[n][e] * (p - ofQuery(stage.deltas, n, e)); });
      }
      const Rows<kPart> roundedWeights(weights), roundedPulls(pulls);
      valueSums.add(roundedWeights, stage.second, first);
      keySums.add(roundedPulls, stage.first, first);
    }
    if ((ahead += kTileRows) == tilesEach * kTileRows) ahead = 0;
  });
  await(valueSums.values), await(keySums.values);
  Stage& spare = stageOf(steps);
  storeGradients(keySums, spare.first, heads, own, heads.keyAt(0, own.head), scale * dropout.scale, dqkv, columnSums);
  storeGradients(valueSums, spare.second, heads, own, heads.valueAt(0, own.head), dropout.scale, dqkv, columnSums);
}
