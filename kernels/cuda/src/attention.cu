// Training attention in its plain form, for float32 and for head sizes that the
// flash kernels do not cover.
#include "attention.cuh"

template <class T>
__global__ void attention(ATTENTION_FORWARD(T)) {
  const Heads heads{queryHeads, kvHeads, dim, window, scale};
  const u64 row = warpInGrid() / queryHeads;
  if (row >= rows) return;
  const auto sequence = Sequence::around(row, longest, starts, paddedRows);
  const u64 first = sequence.first;
  const u32 head = warpInGrid() % queryHeads, kvHead = head / heads.group();
  const Dropout dropout = sequence.dropout(call, stream, rate);
  const u32 key = dropout.key(row, queryHeads, head);
  const float logSum = attend(
      heads, qkv + heads.queryAt(row, head), row - first + 1, [&](u32 j) { return qkv + heads.keyAt(first + j, kvHead); },
      [&](u32 j, u32 d) { return widen(qkv[heads.valueAt(first + j, kvHead) + d]); }, [&](u32 j) { return dropout.factor(key, j); },
      y + heads.outputAt(row, head));
  if (laneIndex() == 0) logSums[warpInGrid()] = logSum;
}
FOR_BOTH_TYPES(attention)

// One query against one key: its probability after dropout, and its score's gradient.
struct Link {
  float weight = 0, pull = 0;
};

template <class T>
__device__ inline Link link(Heads heads, const T* dy, const T* qkv, u64 row, u32 head, u64 keyRow, float logSum, float delta, float keep) {
  const u32 kvHead = head / heads.group();
  const float score = dot(qkv + heads.queryAt(row, head), qkv + heads.keyAt(keyRow, kvHead), heads.dim) * heads.scoreScale();
  const float probability = exp2f(score - logSum);
  return {probability * keep, probability * (keep * dot(dy + heads.outputAt(row, head), qkv + heads.valueAt(keyRow, kvHead), heads.dim) - delta)};
}

template <class T>
__global__ void queryGradients(ATTENTION_BACKWARD(T)) {
  const Heads heads{queryHeads, kvHeads, dim, window, scale};
  const u64 row = warpInGrid() / queryHeads;
  if (row >= rows) return;
  const auto sequence = Sequence::around(row, longest, starts, paddedRows);
  const u64 first = sequence.first;
  const u32 head = warpInGrid() % queryHeads, count = row - first + 1;
  const Dropout dropout = sequence.dropout(call, stream, rate);
  const u32 key = dropout.key(row, queryHeads, head);
  const float delta = dot(dy + heads.outputAt(row, head), y + heads.outputAt(row, head), dim);
  if (laneIndex() == 0) deltas[warpInGrid()] = delta;
  WarpVector sum;
  for (u32 base = heads.firstKey(count - 1); base < count; base += 32) {
    const u32 j = base + laneIndex();
    const Link l = j < count ? link(heads, dy, qkv, row, head, first + j, logSums[warpInGrid()], delta, dropout.factor(key, j)) : Link{};
    const T* keys = qkv + heads.keyAt(first + base, head / heads.group());
    sum.add(l.pull, min(count - base, 32u), dim, [&](u32 lane, u32 d) { return widen(keys[lane * heads.stride() + d]); });
  }
  sum.store(dqkv + heads.queryAt(row, head), dim, scale);
}
FOR_BOTH_TYPES(queryGradients)

template <class T>
__global__ void keyGradients(ATTENTION_BACKWARD(T)) {
  const Heads heads{queryHeads, kvHeads, dim, window, scale};
  const u64 keyRow = warpInGrid() / kvHeads;
  const u32 kvHead = warpInGrid() % kvHeads;
  if (keyRow >= rows) return;
  const auto sequence = Sequence::around(keyRow, longest, starts, paddedRows);
  const u64 end = min(u64(sequence.first + sequence.length), keyRow + window);
  const Dropout dropout = sequence.dropout(call, stream, rate);
  WarpVector keySum, valueSum;
  for (u32 head = kvHead * heads.group(); head < (kvHead + 1) * heads.group(); head++) {
    for (u64 base = keyRow; base < end; base += 32) {
      const u64 row = base + laneIndex(), queryIndex = row * queryHeads + head;
      const float keep = dropout.factor(dropout.key(row, queryHeads, head), keyRow - sequence.first);
      const Link l = row < end ? link(heads, dy, qkv, row, head, keyRow, logSums[queryIndex], deltas[queryIndex], keep) : Link{};
      const u32 count = min(end - base, 32ull);
      keySum.add(l.pull, count, dim, [&](u32 lane, u32 d) { return widen(qkv[heads.queryAt(base + lane, head) + d]); });
      valueSum.add(l.weight, count, dim, [&](u32 lane, u32 d) { return widen(dy[heads.outputAt(base + lane, head) + d]); });
    }
  }
  keySum.store(dqkv + heads.keyAt(keyRow, kvHead), dim, scale);
  valueSum.store(dqkv + heads.valueAt(keyRow, kvHead), dim, 1);
}
FOR_BOTH_TYPES(keyGradients)
