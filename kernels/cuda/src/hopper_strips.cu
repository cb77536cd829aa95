// y = activation(x·weights + bias + residual) for up to 64 rows of bfloat16, which is bound by reading the weights.
// A cluster takes a strip of 128 outputs, and its blocks divide the inputs. The tensor cores make the
// transpose of y, so that the weights fill their 64 rows.
#include "activations.cuh"
#include "bulk.cuh"
#include "hopper.cuh"
#include "wgmma.cuh"

constexpr u32 kHalf = 64, kMultipliers = 128, kThreads = 256;

template <u32 kRows>
struct Memory {
  struct alignas(1024) Stage {
    bf16 weights[2][kHalf * kSlabCols], x[kRows * kSlabCols];
  };
  static constexpr u32 kStages = kRows == 64 ? 4 : 5;
  Ring<Stage, kStages> ring;

  // These take the stages' place at the end. The padding spreads a fragment over all banks.
  using Sums = float[kRows][2 * kHalf + 4];
  __device__ Sums& sums() { return reinterpret_cast<Sums&>(ring.stages); }
};

// outputs is y's width, and a multiple of 8. With a gated activation, the strip's second half is from the weights'.
// The rows of y and of the residual are stride apart. y is float32 if wide, and then there is no residual.
#define STRIP_PARAMETERS \
  u32 rows, u32 inputs, u32 outputs, u32 stride, u32 wide, const bf16 *bias, const bf16 *residual, void *y, Activation activation

template <u32 kRows>
__device__ inline void multiply(const Boxes& weights, const Boxes& x, STRIP_PARAMETERS) {
  constexpr u32 kStages = Memory<kRows>::kStages;
  auto& memory = sharedAs<Memory<kRows>>();
  auto& ring = memory.ring;
  const bool gated = isGated(activation);
  const u32 firstOutput = blockIdx.x / cluster::size() * (gated ? kHalf : 2 * kHalf), apart = gated ? outputs : kHalf;
  const u32 slabs = (inputs + kSlabCols - 1) / kSlabCols, firstSlab = slabs * cluster::rank() / cluster::size();
  const u32 steps = slabs * (cluster::rank() + 1) / cluster::size() - firstSlab;
  letNextKernelStart();
  if (threadIdx.x == kMultipliers) weights.warmUp(), x.warmUp(), ring.init(kMultipliers / 32);
  __syncthreads();

  float sums[2][kRows / 8][4] = {};
  if (threadIdx.x == kMultipliers) {
    auto colOf = [&](u32 step) { return (firstSlab + step) * kSlabCols; };
    auto loadWeights = [&](u32 step) {
      ring.beginFilling(step);
      for (u32 half = 0; half < 2; half++) weights.load(ring.at(step).weights[half], firstOutput + half * apart, colOf(step), ring.done(step));
    };
    // Memory has little else to do while the kernel before this one ends.
    for (u32 step = 0; step < min(steps, kStages); step++) loadWeights(step);
    awaitEarlierKernels();
    for (u32 step = 0; step < steps; step++) {
      if (step >= kStages) loadWeights(step);
      x.load(ring.at(step).x, 0, colOf(step), ring.done(step));
    }
  } else if (threadIdx.x < kMultipliers) {
    for (u32 step = 0; step < steps; step++) {
      auto& stage = ring.awaitFilled(step);
      pin(sums[0]), pin(sums[1]);
      beginProducts();
#pragma unroll
      for (u32 i = 0; i < 8; i++) startProduct<false>(sums[i % 2], Operand(stage.weights[i % 2]).along(i / 2), Operand(stage.x).along(i / 2), true);
      endProducts();
      awaitProducts<0>();
      pin(sums[0]), pin(sums[1]);
      if (laneIndex() == 0) ring.release(step);
    }
  }
  __syncthreads();
  if (threadIdx.x < kMultipliers) {
#pragma unroll
    for (u32 half = 0; half < 2; half++) {
      forEach(sums[half], [&](float sum, int n, int e) { memory.sums()[ownColumn(n, e)][half * kHalf + ownRow(e)] = sum; });
    }
  }
  awaitEarlierKernels();
  cluster::sync();

  // The blocks divide the rows, and a lane pools four outputs. With a gate, the upper lanes hand theirs to the lower.
  const u32 half = laneIndex() / 16, output = firstOutput + laneIndex() % 16 * 4 + half * apart;
  const bool exists = output < (gated ? (1 + half) * outputs : outputs);
  auto loadFour = [&](const bf16* row) { return row && exists ? *reinterpret_cast<const uint2*>(row + output) : uint2{}; };
  const uint2 ownBias = loadFour(bias);
#pragma unroll 2
  for (u32 row = cluster::rank() + warpIndex() * cluster::size(); row < rows; row += kThreads / 32 * cluster::size()) {
    const uint2 addend = loadFour(residual ? residual + u64(row) * stride : nullptr);
    const float4 total = cluster::sum(reinterpret_cast<const float4&>(memory.sums()[row][4 * laneIndex()]));
    float four[4] = {total.x + lowHalf(ownBias.x) + lowHalf(addend.x), total.y + highHalf(ownBias.x) + highHalf(addend.x),
                     total.z + lowHalf(ownBias.y) + lowHalf(addend.y), total.w + highHalf(ownBias.y) + highHalf(addend.y)};
    auto ups = [&](int i) { return __shfl_down_sync(kAllLanes, four[i], 16); };
    if (activation == kSwiGlu) {
#pragma unroll
      for (int i = 0; i < 4; i++) four[i] = activate<bf16>(kSwiGlu, four[i], ups(i));
    } else if (activation != kNoActivation) {
#pragma unroll
      for (int i = 0; i < 4; i++) four[i] = activate<bf16>(activation, four[i], ups(i));
    }
    if (!exists || (gated && half)) continue;
    const u64 index = (u64(row) * stride + output) / 4;
    if (wide) {
      static_cast<float4*>(y)[index] = {four[0], four[1], four[2], four[3]};
    } else {
      static_cast<uint2*>(y)[index] = {pairOf(four[0], four[1]), pairOf(four[2], four[3])};
    }
  }
  cluster::leave();
}

#define KERNEL(kRows)                                                                                                  \
  extern "C" __global__ void __launch_bounds__(kThreads, 2) strips##kRows(BOXES weights, BOXES x, STRIP_PARAMETERS) {  \
    multiply<kRows>(weights, x, rows, inputs, outputs, stride, wide, bias, residual, y, activation);                   \
  }
KERNEL(16)
KERNEL(32)
KERNEL(64)
