// Attention through the KV cache. For each layer and head, a page holds its 32 keys as
// rows and then its values transposed, which is how the tensor cores take them.
#include "attention.cuh"
#include "hopper.cuh"
#include "mma.cuh"

constexpr u32 kPageTokens = 32;

#define PAGED_PARAMETERS(T) u32 rows, u32 queryHeads, u32 kvHeads, u32 dim, u32 window, float scale, u32 layer, const Call *call, const CachedRow *cached, const T *qkv

// One head's part of a sequence's pages.
template <class T>
struct Pages {
  T* const* addresses;
  u64 offset;
  u32 dim;

  __device__ Pages(const Call* call, CachedRow row, Heads heads, u32 layer, u32 kvHead)
      : addresses(call->list<T*>(row.pages)), offset(u64(layer * heads.kv + kvHead) * 2 * kPageTokens * heads.dim), dim(heads.dim) {}

  __device__ T* page(u32 index) const { return addresses[index] + offset; }
  __device__ T* key(u32 position) const { return page(position / kPageTokens) + position % kPageTokens * dim; }
  __device__ T& value(u32 position, u32 d) const { return page(position / kPageTokens)[(dim + d) * kPageTokens + position % kPageTokens]; }
};

// One block for each row.
template <class T>
__global__ void storeKeysAndValues(PAGED_PARAMETERS(T)) {
  takeTurn();
  const Heads heads{queryHeads, kvHeads, dim, window, scale};
  const CachedRow row = cached[blockIdx.x];
  for (u32 i = threadIdx.x; i < kvHeads * dim; i += blockDim.x) {
    const Pages<T> pages(call, row, heads, layer, i / dim);
    const T key = qkv[heads.keyAt(blockIdx.x, 0) + i], value = qkv[heads.valueAt(blockIdx.x, 0) + i];
    T *keyAt = pages.key(row.position) + i % dim, *valueAt = &pages.value(row.position, i % dim);
    *keyAt = key, *valueAt = value;
  }
}
FOR_BOTH_TYPES(storeKeysAndValues)

template <class T>
__global__ void attention(PAGED_PARAMETERS(T), T* y) {
  takeTurn();
  const Heads heads{queryHeads, kvHeads, dim, window, scale};
  const u32 index = warpInGrid() / queryHeads, head = warpInGrid() % queryHeads;
  if (index >= rows) return;
  const Pages<T> pages(call, cached[index], heads, layer, head / heads.group());
  attend(
      heads, qkv + heads.queryAt(index, head), cached[index].position + 1, [&](u32 j) { return pages.key(j); },
      [&](u32 j, u32 d) { return widen(pages.value(j, d)); }, [](u32) { return 1.0f; }, y + heads.outputAt(index, head));
}
FOR_BOTH_TYPES(attention)

// A block takes 16 queries that share keys: the heads of one group, from as many rows
// of one segment as fit. Its warps divide the pages and then pool their sums. The grid
// is rows × key-value heads × the sixteens in a group; most rows of a prompt have no work.
template <int kDim>
__device__ inline void flashPages(PAGED_PARAMETERS(bf16), bf16* y) {
  takeTurn();
  const Heads heads{queryHeads, kvHeads, kDim, window, scale};
  const u32 group = heads.group(), rowsEach = max(16 / group, 1u), warps = blockDim.x / 32;
  const CachedRow row = cached[blockIdx.x];
  if (row.rowsBefore % rowsEach) return;
  const u32 rowCount = min(rowsEach, row.rowsLeft), queryCount = min(rowCount * group - 16 * blockIdx.z, 16u);
  // Spare places repeat the last query.
  auto rowOf = [&](u32 query) { return (16 * blockIdx.z + min(query, queryCount - 1)) / group; };
  auto headOf = [&](u32 query) { return blockIdx.y * group + (16 * blockIdx.z + min(query, queryCount - 1)) % group; };

  uint4 queries[2][kDim / 32];
  u32 lastSeen[2];
#pragma unroll
  for (int r = 0; r < 2; r++) {
    const u32 query = quadIndex() + 8 * r;
    lastSeen[r] = row.position + rowOf(query);
#pragma unroll
    for (int k = 0; k < kDim / 32; k++) queries[r][k] = loadQuad(qkv + heads.queryAt(blockIdx.x + rowOf(query), headOf(query)) + 32 * k + 8 * quadLane());
  }

  const Pages<bf16> pages(call, row, heads, layer, blockIdx.y);
  const u32 firstPage = heads.firstKey(row.position) / kPageTokens, pageEnd = (row.position + rowCount + kPageTokens - 1) / kPageTokens;
  RunningSoftmax softmax;
  float sums[kDim / 8][4] = {};
  constexpr bool kAllAtOnce = kDim <= 128;  // the registers hold a page's keys and values
  for (u32 index = firstPage + warpIndex(); index < pageEnd; index += warps) {
    // Keys are dealt so that a lane ends up with the weights of eight neighbours.
    const bf16* page = pages.page(index) + 8 * quadLane();
    auto loadValues = [&](int i) { return loadQuad(page + (kDim + 8 * i + quadIndex()) * kPageTokens); };
    uint4 keys[4][kDim / 32], values[kDim / 8];
#pragma unroll
    for (int i = 0; i < kDim / 8; i++) {
      keys[i % 4][i / 4] = loadQuad(page + (quadIndex() / 2 * 8 + i % 4 * 2 + quadIndex() % 2) * kDim + i / 4 * 32);
      if (kAllAtOnce) values[i] = loadValues(i);
    }
    // The rest of the last page may hold a NaN from an earlier owner, which a weight of 0 would not stop.
    const int own = row.position + rowCount - index * kPageTokens - 8 * quadLane();
    auto keep = [&](int pair) { return own > 2 * pair + 1 ? ~0u : own > 2 * pair ? 0xffffu : 0; };
    auto written = [&](uint4 v) { return make_uint4(v.x & keep(0), v.y & keep(1), v.z & keep(2), v.w & keep(3)); };
    if (kAllAtOnce && own < 8) {
#pragma unroll
      for (uint4& v : values) v = written(v);
    }
    float weights[4][4] = {};
#pragma unroll
    for (int n = 0; n < 4; n++) {
#pragma unroll
      for (int k = 0; k < kDim / 32; k++) mma32(weights[n], queries[0][k], queries[1][k], keys[n][k]);
#pragma unroll
      for (int e = 0; e < 4; e++) {
        // For a key after the query, the difference wraps round.
        if (lastSeen[e / 2] - (index * kPageTokens + 8 * quadLane() + 2 * n + e % 2) >= window) weights[n][e] = kMinusInfinity;
      }
    }
    softmax.absorb(weights, heads.scoreScale(), sums);
    auto packed = [&](int e) {
      return make_uint4(pairOf(weights[0][e], weights[0][e + 1]), pairOf(weights[1][e], weights[1][e + 1]),
                        pairOf(weights[2][e], weights[2][e + 1]), pairOf(weights[3][e], weights[3][e + 1]));
    };
#pragma unroll
    for (int n = 0; n < kDim / 8; n++) mma32(sums[n], packed(0), packed(2), kAllAtOnce ? values[n] : written(loadValues(n)));
  }

  struct Share {
    float sums[kDim], top, total;
  };
  Share(*shares)[16] = &sharedAs<Share[16]>();
#pragma unroll
  for (int r = 0; r < 2; r++) {
    Share& share = shares[warpIndex()][quadIndex() + 8 * r];
    const float total = softmax.total(r);
    if (quadIndex() + 8 * r >= queryCount) continue;
    if (quadLane() == 0) share.top = softmax.top[r], share.total = total;
#pragma unroll
    for (int n = 0; n < kDim / 8; n++) share.sums[8 * n + 2 * quadLane()] = sums[n][2 * r], share.sums[8 * n + 2 * quadLane() + 1] = sums[n][2 * r + 1];
  }
  __syncthreads();
  for (u32 i = threadIdx.x; i < queryCount * kDim; i += blockDim.x) {
    const u32 query = i / kDim, busy = min(warps, pageEnd - firstPage);
    float top = kMinusInfinity, total = 0, sum = 0;
    for (u32 warp = 0; warp < busy; warp++) top = fmaxf(top, shares[warp][query].top);
    for (u32 warp = 0; warp < busy; warp++) {
      const Share& share = shares[warp][query];
      const float fade = fastExp2(share.top - top);
      total += fade * share.total, sum += fade * share.sums[i % kDim];
    }
    put(y + heads.outputAt(blockIdx.x + rowOf(query), headOf(query)) + i % kDim, sum / total);
  }
}

#define FLASH_PAGES(kDim, kMostThreads)                                                                   \
  extern "C" __global__ void __launch_bounds__(kMostThreads) flash##kDim(PAGED_PARAMETERS(bf16), bf16* y) { \
    flashPages<kDim>(rows, queryHeads, kvHeads, dim, window, scale, layer, call, cached, qkv, y);         \
  }
FLASH_PAGES(32, 384)
FLASH_PAGES(64, 384)
FLASH_PAGES(128, 256)
FLASH_PAGES(256, 192)
