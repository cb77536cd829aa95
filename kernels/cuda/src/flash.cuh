// Flash attention for training in bfloat16, at the head size kDim. The backward pass
// is two kernels, each of which recomputes the probabilities, so that no sum is
// shared between blocks.
#pragma once

#include "attention.cuh"
#include "flash_tiles.cuh"

constexpr int kBlocksAtOnce = kDim <= 64 ? 3 : 1;  // what the registers allow the backward kernels
constexpr u32 kHalfTile = kTileRows / 2;

// Two of these take turns: one is filled while the other is used.
struct Stage {
  Tile first, second;
  // For each query of a tile, when queries are what is streamed.
  alignas(8) float logSums[kTileRows], deltas[kTileRows];
  alignas(8) u32 dropoutKeys[kTileRows];
};
using Stages = Stage[2];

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
  }

  __device__ bool isEmpty() const { return tile * kTileRows >= sequence.length; }
};

// Calls use(stage, tile) on the keys and values that a block's queries can see.
template <class Use>
__device__ inline void streamKeys(Heads heads, const Owned& own, const bf16* qkv, Use use) {
  const u32 length = own.sequence.length;
  Stages& stages = sharedAs<Stages>();
  const bf16* keys = qkv + heads.keyAt(own.sequence.first, own.head / heads.group());
  auto fetch = [&](u32 tile) {
    const bf16* from = keys + u64(tile * kTileRows) * heads.stride();
    stages[tile % 2].first.fetch(from, heads.stride(), length - tile * kTileRows);
    stages[tile % 2].second.fetch(from + heads.kv * kDim, heads.stride(), length - tile * kTileRows);
  };
  const u32 firstTile = heads.firstKey(own.tile * kTileRows) / kTileRows;
  fetch(firstTile);
  for (u32 tile = firstTile; tile <= own.tile; tile++) {
    awaitTiles();
    if (tile < own.tile) fetch(tile + 1);
    use(stages[tile % 2], tile);
  }
}

// Hides the keys that have left a query's window. The rows are queries, unless kRowsAreKeys.
// The queries' tile is ahead of the keys' by that many positions, and the columns start at first.
template <bool kRowsAreKeys, int kFragments>
__device__ inline void maskWindow(float (&scores)[kFragments][4], u32 window, u32 ahead, u32 first) {
  if (ahead + kTileRows <= window) return;
  forEach(scores, [&](float& s, int n, int e) {
    const u32 column = first + ownColumn(n, e), query = kRowsAreKeys ? column : ownRow(e), key = kRowsAreKeys ? ownRow(e) : column;
    s = ahead + query >= window + key ? kMinusInfinity : s;
  });
}

// The stage that streamKeys did not end on.
__device__ inline Stage& spareStage(const Owned& own) { return sharedAs<Stages>()[(own.tile + 1) % 2]; }

extern "C" __global__ void __launch_bounds__(kFlashThreads, kBlocksAtOnce + 1) attention(ATTENTION_FORWARD(bf16)) {
  const Heads heads{queryHeads, kvHeads, kDim, window, scale};
  const Owned own(longest, starts, queryHeads, true);
  if (own.isEmpty()) return;
  const Rows queries(qkv + heads.queryAt(own.row, own.head), heads.stride(), own.count);
  const Dropout dropout = own.sequence.dropout(call, stream, rate);
  const u32 keys[2] = {dropout.key(own.row + ownRow(0), queryHeads, own.head), dropout.key(own.row + ownRow(2), queryHeads, own.head)};
  RunningSoftmax softmax;
  Sums sums;
  streamKeys(heads, own, qkv, [&](const Stage& stage, u32 tile) {
    float weights[kTileRows / 8][4];
    queries.against(stage.first, 0, weights);
    if (tile == own.tile) forEach(weights, [&](float& w, int n, int e) { w = ownColumn(n, e) > ownRow(e) ? kMinusInfinity : w; });
    maskWindow<false>(weights, window, (own.tile - tile) * kTileRows, 0);
    softmax.absorb(weights, heads.scoreScale(), sums.values);
    if (dropout.isOn()) forEach(weights, [&](float& w, int n, int e) { w *= dropout.factor(keys[e / 2], tile * kTileRows + ownColumn(n, e)); });
    sums.add(weights, stage.second, 0);
  });
  const float totals[2] = {softmax.total(0), softmax.total(1)};
  sums.store(spareStage(own).first, y + heads.outputAt(own.row, own.head), queryHeads * kDim, own.count, 1 / totals[0], 1 / totals[1]);
#pragma unroll
  for (int r = 0; r < 2; r++) {
    if (quadLane() == 0 && ownRow(2 * r) < own.count) logSums[(own.row + ownRow(2 * r)) * queryHeads + own.head] = softmax.top[r] + log2f(totals[r]);
  }
}

extern "C" __global__ void __launch_bounds__(kFlashThreads, kBlocksAtOnce) queryGradients(ATTENTION_BACKWARD(bf16)) {
  const Heads heads{queryHeads, kvHeads, kDim, window, scale};
  const Owned own(longest, starts, queryHeads, true);
  if (own.isEmpty()) return;
  const Rows queries(qkv + heads.queryAt(own.row, own.head), heads.stride(), own.count);
  const Rows grads(dy + heads.outputAt(own.row, own.head), queryHeads * kDim, own.count);
  const Rows outputs(y + heads.outputAt(own.row, own.head), queryHeads * kDim, own.count);
  const Dropout dropout = own.sequence.dropout(call, stream, rate);
  float logSum[2], delta[2] = {};
  u32 keys[2];
#pragma unroll
  for (int r = 0; r < 2; r++) {
#pragma unroll
    for (int i = 0; i < kDim / 8; i++) {
      const u32 a = grads.words[i / 2][i % 2 * 2 + r], b = outputs.words[i / 2][i % 2 * 2 + r];
      delta[r] += lowHalf(a) * lowHalf(b) + highHalf(a) * highHalf(b);
    }
    delta[r] = warpSum<4>(delta[r]);
    const bool exists = ownRow(2 * r) < own.count;
    const u64 queryIndex = (own.row + ownRow(2 * r)) * queryHeads + own.head;
    logSum[r] = exists ? logSums[queryIndex] : 0;
    if (exists && quadLane() == 0) deltas[queryIndex] = delta[r];
    keys[r] = dropout.key(own.row + ownRow(2 * r), queryHeads, own.head);
  }
  Sums sums;
  streamKeys(heads, own, qkv, [&](const Stage& stage, u32 tile) {
#pragma unroll
    for (u32 first = 0; first < kTileRows; first += kHalfTile) {
      if (tile == own.tile && first > 16 * warpIndex()) break;
      float scores[kHalfTile / 8][4], pulls[kHalfTile / 8][4];
      queries.against(stage.first, first, scores);
      grads.against(stage.second, first, pulls);
      if (tile == own.tile) forEach(scores, [&](float& s, int n, int e) { s = first + ownColumn(n, e) > ownRow(e) ? kMinusInfinity : s; });
      maskWindow<false>(scores, window, (own.tile - tile) * kTileRows, first);
      if (dropout.isOn()) forEach(pulls, [&](float& p, int n, int e) { p *= dropout.factor(keys[e / 2], tile * kTileRows + first + ownColumn(n, e)); });
      forEach(pulls, [&](float& p, int n, int e) { p = fastExp2(scores[n][e] * heads.scoreScale() - logSum[e / 2]) * (p - delta[e / 2]); });
      sums.add(pulls, stage.first, first);
    }
  });
  sums.store(spareStage(own).first, dqkv + heads.queryAt(own.row, own.head), heads.stride(), own.count, scale, scale);
}

// Here the rows are keys and the columns queries: each of the group's heads in turn.
extern "C" __global__ void __launch_bounds__(kFlashThreads, kBlocksAtOnce) keyGradients(ATTENTION_BACKWARD(bf16)) {
  const Heads heads{queryHeads, kvHeads, kDim, window, scale};
  const Owned own(longest, starts, kvHeads, false);
  if (own.isEmpty()) return;
  const Dropout dropout = own.sequence.dropout(call, stream, rate);
  Stages& stages = sharedAs<Stages>();
  const u32 tilesEach = min(tilesOf(own.count), (window + 2 * kTileRows - 2) / kTileRows), steps = tilesEach * heads.group();
  auto fetch = [&](u32 step) {
    Stage& stage = stages[step % 2];
    const u32 head = own.head * heads.group() + step / tilesEach, skipped = step % tilesEach * kTileRows, count = own.count - skipped;
    stage.first.fetch(qkv + heads.queryAt(own.row + skipped, head), heads.stride(), count);
    stage.second.fetch(dy + heads.outputAt(own.row + skipped, head), queryHeads * kDim, count);
    // A query past the end is all zeros, as is its gradient, so it adds nothing.
    const u32 i = threadIdx.x % kTileRows;
    const bool lowerHalf = threadIdx.x < kTileRows;
    const u64 row = own.row + skipped + i;
    const u32 to = __cvta_generic_to_shared(lowerHalf ? &stage.logSums[i] : &stage.deltas[i]);
    const float* from = (lowerHalf ? logSums : deltas) + (i < count ? row * queryHeads + head : 0);
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to), "l"(from), "r"(i < count ? 4 : 0) : "memory");
    if (dropout.isOn() && lowerHalf) stage.dropoutKeys[i] = dropout.key(row, queryHeads, head);
  };
  fetch(0);
  const Rows keys(qkv + heads.keyAt(own.row, own.head), heads.stride(), own.count);
  const Rows values(qkv + heads.valueAt(own.row, own.head), heads.stride(), own.count);
  Sums keySums, valueSums;
  for (u32 step = 0; step < steps; step++) {
    awaitTiles();
    if (step + 1 < steps) fetch(step + 1);
    const Stage& stage = stages[step % 2];
    const u32 ahead = step % tilesEach * kTileRows;
    const bool diagonal = ahead == 0;
#pragma unroll 1
    for (u32 first = 0; first < kTileRows; first += kHalfTile) {
      if (diagonal && first + kHalfTile <= 16 * warpIndex()) continue;
      float weights[kHalfTile / 8][4], pulls[kHalfTile / 8][4];
      keys.against(stage.first, first, weights);
      values.against(stage.second, first, pulls);
      if (diagonal) forEach(weights, [&](float& w, int n, int e) { w = first + ownColumn(n, e) < ownRow(e) ? kMinusInfinity : w; });
      maskWindow<true>(weights, window, ahead, first);
      auto ofQuery = [&](const float* values, int n, int e) {
        const float2 pair = *reinterpret_cast<const float2*>(values + first + ownColumn(n, 0));
        return e % 2 ? pair.y : pair.x;
      };
      forEach(weights, [&](float& w, int n, int e) { w = fastExp2(w * heads.scoreScale() - ofQuery(stage.logSums, n, e)); });
      if (dropout.isOn()) {
        forEach(weights, [&](float& w, int n, int e) {
          const float keep = dropout.factor(stage.dropoutKeys[first + ownColumn(n, e)], own.tile * kTileRows + ownRow(e));
          pulls[n][e] = w * (keep * pulls[n][e] - ofQuery(stage.deltas, n, e));
          w *= keep;
        });
      } else {
        forEach(pulls, [&](float& p, int n, int e) { p = weights[n][e] * (p - ofQuery(stage.deltas, n, e)); });
      }
      valueSums.add(weights, stage.second, first);
      keySums.add(pulls, stage.first, first);
    }
  }
  Stage& spare = stages[steps % 2];
  keySums.store(spare.first, dqkv + heads.keyAt(own.row, own.head), heads.stride(), own.count, scale, scale);
  valueSums.store(spare.second, dqkv + heads.valueAt(own.row, own.head), heads.stride(), own.count, 1, 1);
}
