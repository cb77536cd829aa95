// Attention through the KV cache for the rows of short segments. The grid is splits × units × rows, where a
// unit is some queries of one key-value head. The splits divide a long cache, and the last to end merges them.
#include "decoding_walks.cuh"
#include "hopper.cuh"
#include "pages.cuh"

constexpr u32 kMostWarps = 8, kPrefetchedSteps = 8;

// Pools shares that are stride apart, for one element of a query.
struct Pooled {
  float sum = 0, top = -1e30f, total = 0;

  template <u32 kAtOnce, class Read>
  __device__ void add(const float* share, u32 stride, u32 count, u32 d, u32 dim, Read read) {
#pragma unroll 1
    for (u32 base = 0; base < count; base += kAtOnce) {
      float sums[kAtOnce], tops[kAtOnce], totals[kAtOnce], newTop = top;
#pragma unroll
      for (u32 i = 0; i < kAtOnce; i++) {
        const float* from = share + min(base + i, count - 1) * stride;
        sums[i] = read(from + d), tops[i] = read(from + dim), totals[i] = read(from + dim + 1);
        newTop = fmaxf(newTop, tops[i]);
      }
      const float fade = fastExp2(top - newTop);
      top = newTop, sum *= fade, total *= fade;
#pragma unroll
      for (u32 i = 0; i < kAtOnce; i++) {
        const float weight = base + i < count ? fastExp2(tops[i] - top) : 0;
        sum += weight * sums[i], total += weight * totals[i];
      }
    }
  }
};

// What rope.cu would do to a query or key, with all that does not depend on it worked out beforehand.
template <u32 kMostDim>
struct Turning {
  float2 turns[kMostDim / 2];
  float gains[2][kMostDim];

  template <class T>
  __device__ void prepare(u32 dim, u32 half, float multiplier, int position, const float* frequencies, float gainOffset, const T* queryGain, const T* keyGain) {
    for (u32 d = threadIdx.x; d < dim; d += blockDim.x) {
      gains[0][d] = queryGain ? widen(queryGain[d]) + gainOffset : 1, gains[1][d] = keyGain ? widen(keyGain[d]) + gainOffset : 1;
      if (d >= half) continue;
      float sine, cosine;
      sincosf(__fmul_rn(position, frequencies[d]), &sine, &cosine);
      turns[d] = {cosine * multiplier, sine * multiplier};
    }
  }

  // Has a warp call use(d, element d of the result). With a half of 0 and no norm, that is the head as it is.
  template <class T, class Use>
  __device__ void apply(const T* head, u32 dim, u32 half, bool normed, bool isKey, float epsilon, Use use) const {
    auto partner = [&](u32 d) { return d < half ? d + half : d < 2 * half ? d - half : d; };
    float own[kMostDim / 32], other[kMostDim / 32], squares = 0;
#pragma unroll
    for (u32 i = 0, d = laneIndex(); i < kMostDim / 32; i++, d += 32) {
      own[i] = d < dim ? widen(head[d]) : 0, other[i] = d < dim ? widen(head[partner(d)]) : 0;
      squares += own[i] * own[i];
    }
    const float scale = normed ? rsqrtf(warpSum(squares) / dim + epsilon) : 1;
#pragma unroll
    for (u32 i = 0, d = laneIndex(); i < kMostDim / 32; i++, d += 32) {
      if (d >= dim) break;
      if (normed) own[i] *= scale * gains[isKey][d], other[i] *= scale * gains[isKey][partner(d)];
      if (d < 2 * half) {
        const float2 turn = turns[min(d, partner(d))];
        own[i] = own[i] * turn.x + (d < half ? -other[i] : other[i]) * turn.y;
      }
      use(d, own[i]);
    }
  }
};

// If alone, each row is a segment, and the kernel itself stores its key and value. It also turns them, unless half is 0.
// A split takes at least leastSteps. partials has room for a share of each query of each block, and arrivals a zero for each unit of each row.
#define DECODING_PARAMETERS(T)                                                                                                   \
  PAGED_PARAMETERS(T), T *y, const u32 *shortRows, u32 alone, u32 leastSteps, float *partials, u32 *arrivals, u32 half, float multiplier, const int *positions, \
      const float *frequencies, float epsilon, float gainOffset, const T *queryGain, const T *keyGain

template <class Walk, class T>
__device__ inline void decode(DECODING_PARAMETERS(T)) {
  letNextKernelStart();
  const Heads heads{queryHeads, kvHeads, dim, window, scale};
  const u32 index = alone ? blockIdx.z : shortRows[blockIdx.z];
  const CachedRow row = cached[index];
  const u32 warps = blockDim.x / 32, unitsEach = gridDim.y / kvHeads, kvHead = blockIdx.y / unitsEach, skipped = blockIdx.y % unitsEach * Walk::kQueries;
  const u32 firstHead = kvHead * heads.group() + skipped, count = min(heads.group() - skipped, Walk::kQueries);

  // The steps cover the keys before the row's own, which comes from shared memory.
  const u32 firstKey = heads.firstKey(row.position), firstStep = firstKey / kStepKeys, steps = (row.position + kStepKeys - 1) / kStepKeys - firstStep;
  const u32 splits = min(max(steps / leastSteps, 1u), gridDim.x);
  if (blockIdx.x >= splits) return;
  const u32 begin = firstStep + steps * blockIdx.x / splits + warpIndex(), end = firstStep + steps * (blockIdx.x + 1) / splits;
  const Pages<T> pages(call, row, heads, layer, kvHead);
  auto stepAt = [&](u32 step) {
    const T* keys = pages.key(step * kStepKeys);
    return Step<T>{keys, keys + pages.keyToValue(), int(firstKey - step * kStepKeys), int(min(row.position - step * kStepKeys, kStepKeys)) - 1};
  };

  // Earlier runs wrote all that a row alone reads from the cache, so that need not wait.
  if (!alone) awaitEarlierKernels();
  typename Walk::Loaded ring[Walk::kInFlight];
#pragma unroll
  for (u32 i = 0; i < Walk::kInFlight; i++) {
    if (begin + i * warps < end) ring[i].load(stepAt(begin + i * warps));
  }
  for (u32 step = begin; step < min(end, begin + kPrefetchedSteps * warps); step += warps) {
    const Step<T> ahead = stepAt(step);
    for (u32 i = 128 / sizeof(T) * (laneIndex() / 2); i < (ahead.last + 1) * dim; i += 2048 / sizeof(T)) prefetch((laneIndex() % 2 ? ahead.values : ahead.keys) + i);
  }
  T* const newKey = alone && blockIdx.x == 0 && skipped == 0 ? pages.key(row.position) : nullptr;
  __shared__ Turning<Walk::kMostDim> turning;
  if (half > 0) turning.prepare(dim, half, multiplier, positions[index], frequencies, gainOffset, queryGain, keyGain);
  __syncthreads();
  awaitEarlierKernels();

  __shared__ __align__(16) T fresh[(2 + Walk::kQueries) * Walk::kMostDim];  // the key, the value and the queries
  for (u32 i = warpIndex(); i < 2 + count; i += warps) {
    const u64 from = i == 0 ? heads.keyAt(index, kvHead) : i == 1 ? heads.valueAt(index, kvHead) : heads.queryAt(index, firstHead + i - 2);
    turning.apply(qkv + from, dim, i == 1 ? 0 : half, i != 1 && queryGain, i == 0, epsilon, [&](u32 d, float value) {
      put(fresh + i * dim + d, value);
      if (newKey && i < 2) put(newKey + i * pages.keyToValue() + d, value);
    });
  }
  __syncthreads();

  Walk walk(fresh + 2 * dim, count);
  for (u32 base = begin; base < end; base += Walk::kInFlight * warps) {
#pragma unroll
    for (u32 i = 0; i < Walk::kInFlight; i++) {
      const u32 step = base + i * warps, next = step + Walk::kInFlight * warps;
      if (step >= end) break;
      walk.absorb(ring[i], int(firstKey - step * kStepKeys), int(min(row.position - step * kStepKeys, kStepKeys)) - 1, heads);
      if (next < end) ring[i].load(stepAt(next));
    }
  }
  if (blockIdx.x == 0 && warpIndex() == warps - 1) {
    ring[0].load(Step<T>{fresh, fresh + dim, 0, 0});
    walk.absorb(ring[0], 0, 0, heads);
  }

  const u32 size = shareSize(dim), stride = min(heads.group(), Walk::kQueries) * size, unit = blockIdx.z * gridDim.y + blockIdx.y;
  float* shares = &sharedAs<float>();
  walk.store(shares + warpIndex() * stride, count, dim);
  __syncthreads();
  y += heads.outputAt(index, firstHead), partials += u64(unit) * gridDim.x * stride;
  for (u32 i = threadIdx.x; i < count * dim; i += blockDim.x) {
    Pooled pooled;
    pooled.add<kMostWarps>(shares + i / dim * size, stride, warps, i % dim, dim, [](const float* at) { return *at; });
    if (splits == 1) {
      put(y + i, pooled.sum / pooled.total);
      continue;
    }
    float* partial = partials + blockIdx.x * stride + i / dim * size;
    partial[i % dim] = pooled.sum;
    if (i % dim == 0) partial[dim] = pooled.top, partial[dim + 1] = pooled.total;
  }
  if (splits == 1) return;

  __syncthreads();
  u32 earlier = 0;  // the count goes back to 0 with the last
  if (threadIdx.x == 0) asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;" : "=r"(earlier) : "l"(arrivals + unit), "r"(splits - 1) : "memory");
  if (!__syncthreads_or(earlier == splits - 1)) return;
  for (u32 i = threadIdx.x; i < count * dim; i += blockDim.x) {
    Pooled pooled;
    pooled.add<16>(partials + i / dim * size, stride, splits, i % dim, dim, [](const float* at) { return __ldcg(at); });
    put(y + i, pooled.sum / pooled.total);
  }
}

#define KERNEL(name, Walk, kDim, kBlocksAtOnce)                                                                                            \
  extern "C" __global__ void __launch_bounds__(32 * kMostWarps, kBlocksAtOnce) name(DECODING_PARAMETERS(Walk::Element)) {                  \
    decode<Walk>(rows, queryHeads, kvHeads, kDim, window, scale, layer, call, cached, qkv, y, shortRows, alone, leastSteps, partials, arrivals, half, \
                 multiplier, positions, frequencies, epsilon, gainOffset, queryGain, keyGain);                                             \
  }
KERNEL(heads64, TensorWalk<64>, 64, 2)
KERNEL(heads128, TensorWalk<128>, 128, 2)
KERNEL(heads256, TensorWalk<256>, 256, 1)
KERNEL(plain_bf16, PlainWalk<bf16>, dim, 2)
KERNEL(plain_f32, PlainWalk<float>, dim, 2)
