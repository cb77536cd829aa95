// Cross-entropy with no pass over the logits, around the head's product in hopper_products.cu. That stores
// 2^(logit·log₂e − shift), and sums it. A row's gradient is then a multiple of what is stored, but for the
// target's element, so the factor can go on the far smaller x and dx instead.
#include "call.cuh"
#include "hopper.cuh"
#include "numbers.cuh"

// The shift puts the target's own term at 2^-kRoom, which holds any loss of up to 2·kRoom bits.
constexpr float kRoom = 64;
constexpr u32 kWarps = 8;

// A warp for each row. One with no target gets all zeros.
extern "C" __global__ void findShifts(u32 rows, int width, const int* targets, const bf16* x, const bf16* head, float* shifts) {
  takeTurn();
  const u64 row = warpInGrid();
  if (row >= rows) return;
  float logit = 0;
  for (int col = 8 * laneIndex(); col < width; col += 8 * 32) logit += dot(x + row * width + col, head + u64(max(targets[row], 0)) * width + col, 8);
  logit = warpSum(logit);
  if (laneIndex() == 0) shifts[row] = targets[row] < 0 ? -kMinusInfinity : logit * kLog2e + kRoom;
}

// Has the block make a row again from its largest logit, slowly. It returns that shift and the sum.
__device__ __noinline__ float2 remake(u32 vocabulary, int width, const bf16* x, const bf16* head, bf16* terms) {
  float top = kMinusInfinity, sum = 0;
  for (u64 id = threadIdx.x; id < vocabulary; id += blockDim.x) top = fmaxf(top, dot(x, head + id * width, width) * kLog2e);
  top = blockMax(top);
  for (u64 id = threadIdx.x; id < vocabulary; id += blockDim.x) {
    const float term = fastExp2(dot(x, head + id * width, width) * kLog2e - top);
    if (sum += term; terms) put(terms + id, term);
  }
  return {top, blockSum(sum)};
}

// A block takes 32 rows, whose sums are spread over the rows of parts, and stores their losses. Unless terms is null, it makes each of
// its rows the gradient over a factor, which takes the shift's place. Unless scaled is null, that gets x times the factors.
extern "C" __global__ void __launch_bounds__(32 * kWarps) finishRows(u32 rows, u32 vocabulary, int width, u32 stride, u32 partCount, const Call* call, const int* targets,
                                                                     const bf16* x, const bf16* head, const float* parts, float* shifts, float* losses, bf16* terms, bf16* scaled) {
  takeTurn();
  const u32 first = 32 * blockIdx.x, row = min(first + laneIndex(), rows - 1);
  __shared__ float byWarp[kWarps][32];
  float total = 0, room = kRoom;
  const float shift = shifts[row];
#pragma unroll 8
  for (u32 part = warpIndex(); part < partCount; part += kWarps) total += parts[u64(part) * rows + row];
  byWarp[warpIndex()][laneIndex()] = total;
  __syncthreads();
  total = 0;
  for (auto& sums : byWarp) total += sums[laneIndex()];

  for (u32 overflowed = __ballot_sync(kAllLanes, first + laneIndex() < rows && total > exp2f(kRoom)); overflowed; overflowed &= overflowed - 1) {
    const u64 which = first + __ffs(overflowed) - 1;
    const float2 again = remake(vocabulary, width, x + which * width, head, terms ? terms + which * stride : nullptr);
    if (row == which) room += again.x - shift, total = again.y;
  }
  const int target = targets[row];
  const float factor = target < 0 ? 0 : call->lossScale / total;
  if (warpIndex() == 0 && first + laneIndex() < rows) {
    losses[row] = target < 0 ? 0 : (log2f(total) + room) / kLog2e;
    shifts[row] = factor;
    if (terms && target >= 0) put(terms + u64(row) * stride + target, exp2f(-room) - total);
  }
  for (u32 i = warpIndex(); scaled && i < min(rows - first, 32u); i += kWarps) {
    const float own = __shfl_sync(kAllLanes, factor, i);
    for (u64 at = u64(first + i) * width + 8 * laneIndex(); at < u64(first + i + 1) * width; at += 8 * 32) {
      const auto in = Eight<bf16>::loadWhole(x + at);
      Eight<bf16>::of([&](int e) { return in[e] * own; }).storeWhole(scaled + at);
    }
  }
}

// A warp for each row.
extern "C" __global__ void scaleRows(u32 rows, int width, const float* factors, bf16* dx) {
  takeTurn();
  const u64 row = warpInGrid();
  for (int col = 8 * laneIndex(); row < rows && col < width; col += 8 * 32) {
    const auto in = Eight<bf16>::loadWhole(dx + row * width + col);
    Eight<bf16>::of([&](int e) { return in[e] * factors[row]; }).storeWhole(dx + row * width + col);
  }
}
