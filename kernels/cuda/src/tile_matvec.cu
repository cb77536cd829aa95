// y = x·weights + bias + residual for a few rows of bfloat16 and quantised weights. A block takes one
// panel and eight rows, and its warps divide the inputs, of which there must be a multiple of 32.
// The tensor cores multiply the bare integers, and the scales are applied to the sums in float32.
#include "hopper.cuh"
#include "tile.cuh"

constexpr u32 kMostWarps = 16, kInFlight = 4;

// A lane's inputs for the four steps of a tile.
template <class F>
struct Inputs {
  uint2 steps[4];

  __device__ void load(const bf16* x, u32 tile, u32 inputs) {
#pragma unroll
    for (u32 step = 0; step < 4; step += F::kGroup / 16) {
      const u32 col = tile * kTileCols + F::column(step, quadLane());
      if constexpr (F::kGroup == 32) {
        const uint4 quad = col < inputs ? loadQuad(x + col) : uint4{};
        steps[step] = make_uint2(quad.x, quad.y), steps[step + 1] = make_uint2(quad.z, quad.w);
      } else {
        steps[step] = col < inputs ? *reinterpret_cast<const uint2*>(x + col) : uint2{};
      }
    }
  }
};

template <class F>
__device__ inline void accumulate(float (&sums)[4], const Fragment<F>& w, const Inputs<F>& in) {
  constexpr u32 kSteps = F::kGroup / 16, kOnes = 0x3f803f80;
#pragma unroll
  for (u32 group = 0; group < 4 / kSteps; group++) {
    float products[4] = {}, totals[4] = {};
#pragma unroll
    for (u32 step = group * kSteps; step < (group + 1) * kSteps; step++) {
      const uint2 x = in.steps[step];
      mma(products, w.integers(0, step, 0), w.integers(1, step, 0), w.integers(0, step, 1), w.integers(1, step, 1), x.x, x.y);
      if constexpr (F::kHasOffset) mma(totals, kOnes, kOnes, kOnes, kOnes, x.x, x.y);
    }
#pragma unroll
    for (u32 e = 0; e < 4; e++) {
      sums[e] += w.scale(e / 2, group) * products[e];
      if constexpr (F::kHasOffset) sums[e] += w.offset(e / 2, group) * totals[e];
    }
  }
}

// The rows of y and of the residual are stride apart. Both are float32 if wide, and else bfloat16.
#define PARAMETERS u32 rows, u32 inputs, u32 outputs, u32 stride, u32 wide, const bf16 *x, const u8 *weights, const bf16 *bias, const void *residual, void *y

template <class F>
__device__ inline void multiply(PARAMETERS) {
  letNextKernelStart();
  // Blocks that share a panel are neighbours, so that memory is read once.
  const u32 eights = (rows + 7) / 8, panel = blockIdx.x / eights, firstRow = blockIdx.x % eights * 8;
  const u32 warps = blockDim.x / 32, tiles = F::tilesAcross(inputs);
  weights += u64(panel) * F::panelBytes(inputs);
  x += min(firstRow + quadIndex(), rows - 1) * inputs;

  // A ring of loads, whose first turn overlaps the kernel before this one.
  Fragment<F> ring[kInFlight] = {};
  auto fetch = [&](u32 slot, u32 tile) {
    if (tile < tiles) ring[slot].fetch(weights, tile, laneIndex());
  };
#pragma unroll
  for (u32 i = 0; i < kInFlight; i++) fetch(i, warpIndex() + i * warps);
  awaitEarlierKernels();

  // The block's 8×16 results are dealt to its first 128 threads, so it needs four warps at least.
  const u32 output = kTileRows * panel + threadIdx.x % 16, row = firstRow + threadIdx.x / 16;
  const bool stores = threadIdx.x < 128 && row < rows && output < outputs;
  const u64 index = u64(row) * stride + output;
  const bf16 ownBias = stores && bias ? bias[output] : 0;
  u32 ownResidual = 0;
  if (stores && residual) ownResidual = wide ? static_cast<const u32*>(residual)[index] : static_cast<const bf16*>(residual)[index];

  float sums[4] = {};
  for (u32 base = warpIndex(); base < tiles; base += kInFlight * warps) {
    Inputs<F> in[kInFlight];
#pragma unroll
    for (u32 i = 0; i < kInFlight; i++) in[i].load(x, base + i * warps, inputs);
#pragma unroll
    for (u32 i = 0; i < kInFlight; i++) {
      accumulate(sums, ring[i], in[i]);
      fetch(i, base + (kInFlight + i) * warps);
    }
  }

  __shared__ float byWarp[kMostWarps][8][16];
#pragma unroll
  for (int e = 0; e < 4; e++) byWarp[warpIndex()][2 * quadLane() + e % 2][quadIndex() + 8 * (e / 2)] = sums[e];
  __syncthreads();
  if (!stores) return;
  float sum = widen(ownBias) + __uint_as_float(wide ? ownResidual : ownResidual << 16);
#pragma unroll
  for (u32 warp = 0; warp < kMostWarps; warp++) sum += warp < warps ? byWarp[warp][threadIdx.x / 16][threadIdx.x % 16] : 0;
  if (wide) {
    put(static_cast<float*>(y) + index, sum);
  } else {
    put(static_cast<bf16*>(y) + index, sum);
  }
}

#define KERNEL(name, ...)                                                                              \
  extern "C" __global__ void __launch_bounds__(32 * kMostWarps, 1) matvec_##name(PARAMETERS) {         \
    multiply<Format<__VA_ARGS__>>(rows, inputs, outputs, stride, wide, x, weights, bias, residual, y); \
  }
FOR_EACH_FORMAT(KERNEL)
