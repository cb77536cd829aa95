// y = x·weights + bias + residual for up to eight rows of bfloat16, which is bound by
// reading the weights. A block takes 16 outputs, and its warps divide the inputs, of
// which there must be a multiple of 32.
#include "hopper.cuh"
#include "mma.cuh"

constexpr u32 kWarps = 8, kInFlight = 8, kStep = 32 * kWarps;

// Weights are read once, so they stay out of the first-level cache.
#define STREAM "ld.global.nc.L1::no_allocate.L2::256B"

// A lane's part of the weights: eight neighbouring inputs of two outputs. This form is for
// weights with a row for each output.
struct ByOutput {
  uint4 quads[2];

  // Which of the block's outputs the lane has, as the upper (0) or the lower (1).
  __device__ static u32 output(u32 half) { return quadIndex() + 8 * half; }

  __device__ void fetch(const bf16* weights, u32 inputs, u32 outputs, u32 first) {
#pragma unroll
    for (u32 half = 0; half < 2; half++) {
      uint4& to = quads[half];
      const bf16* from = weights + u64(min(16 * blockIdx.x + output(half), outputs - 1)) * inputs + first;
      asm volatile(STREAM ".v4.u32 {%0,%1,%2,%3}, [%4];" : "=r"(to.x), "=r"(to.y), "=r"(to.z), "=r"(to.w) : "l"(from));
    }
  }
  __device__ uint4 quad(u32 half) const { return quads[half]; }
};

// The same for weights with a row for each input, as GPT-2 has them. outputs must be even.
struct ByInput {
  u32 pairs[8];

  __device__ static u32 output(u32 half) { return 2 * quadIndex() + half; }

  __device__ void fetch(const bf16* weights, u32, u32 outputs, u32 first) {
    const bf16* from = weights + u64(first) * outputs + min(16 * blockIdx.x + output(0), outputs - 2);
#pragma unroll
    for (u32 i = 0; i < 8; i++, from += outputs) asm volatile(STREAM ".u32 %0, [%1];" : "=r"(pairs[i]) : "l"(from));
  }
  __device__ uint4 quad(u32 half) const {
    auto join = [&](u32 i) { return __byte_perm(pairs[i], pairs[i + 1], half ? 0x7632 : 0x5410); };
    return make_uint4(join(0), join(2), join(4), join(6));
  }
};

// T is the type of y and of the residual, whose rows are stride apart.
#define MATVEC_PARAMETERS(T) u32 rows, u32 inputs, u32 outputs, u32 stride, const bf16 *x, const bf16 *weights, const bf16 *bias, const T *residual, T *y

template <class Part, class T>
__device__ inline void multiply(MATVEC_PARAMETERS(T)) {
  letNextKernelStart();
  const u32 first = 32 * warpIndex() + 8 * quadLane();
  x += min(quadIndex(), rows - 1) * inputs;

  // A ring of loads, whose first turn overlaps the kernel before this one.
  Part ring[kInFlight] = {};
  auto fetch = [&](u32 slot, u32 k) {
    if (k < inputs) ring[slot].fetch(weights, inputs, outputs, k);
  };
#pragma unroll
  for (u32 i = 0; i < kInFlight; i++) fetch(i, first + i * kStep);
  awaitEarlierKernels();

  const u32 output = 16 * blockIdx.x + threadIdx.x % 16, row = threadIdx.x / 16;
  const bool stores = row < rows && output < outputs;
  const bf16 ownBias = stores && bias ? bias[output] : 0;
  const T ownResidual = stores && residual ? residual[u64(row) * stride + output] : 0;

  float sums[4] = {};
  for (u32 base = first; base < inputs; base += kInFlight * kStep) {
    uint4 in[kInFlight];
#pragma unroll
    for (u32 i = 0; i < kInFlight; i++) in[i] = base + i * kStep < inputs ? loadQuad(x + base + i * kStep) : uint4{};
#pragma unroll
    for (u32 i = 0; i < kInFlight; i++) {
      mma32(sums, ring[i].quad(0), ring[i].quad(1), in[i]);
      fetch(i, base + (kInFlight + i) * kStep);
    }
  }

  __shared__ float byWarp[kWarps][8][16];
#pragma unroll
  for (int e = 0; e < 4; e++) byWarp[warpIndex()][2 * quadLane() + e % 2][Part::output(e / 2)] = sums[e];
  __syncthreads();
  if (!stores) return;
  float sum = widen(ownBias) + widen(ownResidual);
#pragma unroll
  for (u32 warp = 0; warp < kWarps; warp++) sum += byWarp[warp][row][threadIdx.x % 16];
  put(y + u64(row) * stride + output, sum);
}

template <class T>
__global__ void __launch_bounds__(32 * kWarps, 2) matvec(MATVEC_PARAMETERS(T)) {
  multiply<ByOutput>(rows, inputs, outputs, stride, x, weights, bias, residual, y);
}
FOR_BOTH_TYPES(matvec)

// Only an output head writes float32, and it is never transposed.
extern "C" __global__ void __launch_bounds__(32 * kWarps, 2) matvecTransposed(MATVEC_PARAMETERS(bf16)) {
  multiply<ByInput>(rows, inputs, outputs, stride, x, weights, bias, residual, y);
}
