// y = activation(norm(x)·weights + bias + residual) for a few rows, which is bound by reading the weights.
// A block takes 16 outputs, and its warps divide the inputs, of which there must be a multiple of 32.
#include "activations.cuh"
#include "hopper.cuh"
#include "mma.cuh"

constexpr u32 kInFlight = 8;

template <class W>
constexpr u32 kPerLoad = 16 / sizeof(W);

// Weights are read once, so they stay out of the first-level cache.
#define STREAM "ld.global.nc.L1::no_allocate.L2::256B"

// A lane's part of the weights: a load's worth of neighbouring inputs, for each of two outputs. This
// form is for weights with a row for each output.
template <class W>
struct ByOutput {
  uint4 quads[2];

  // Which of the block's 16 sums the lane has, as the upper (0) or the lower (1).
  __device__ static u32 place(u32 half) { return quadIndex() + 8 * half; }

  __device__ void fetch(const W* weights, u32 inputs, u32, const u32 (&own)[2], u32 first) {
#pragma unroll
    for (u32 half = 0; half < 2; half++) {
      uint4& to = quads[half];
      asm volatile(STREAM ".v4.u32 {%0,%1,%2,%3}, [%4];" : "=r"(to.x), "=r"(to.y), "=r"(to.z), "=r"(to.w) : "l"(weights + u64(own[half]) * inputs + first));
    }
  }
  __device__ uint4 quad(u32 half) const { return quads[half]; }
};

// The same for weights with a row for each input, as GPT-2 has them. outputs must be even.
template <class W>
struct ByInput {
  u32 words[8];

  __device__ static u32 place(u32 half) { return 2 * quadIndex() + half; }

  __device__ void fetch(const W* weights, u32, u32 outputs, const u32 (&own)[2], u32 first) {
    const W* from = weights + u64(first) * outputs + (own[0] & ~1);
#pragma unroll
    for (u32 i = 0; i < kPerLoad<W>; i++, from += outputs) {
      if constexpr (sizeof(W) == 2) {
        asm volatile(STREAM ".u32 %0, [%1];" : "=r"(words[i]) : "l"(from));
      } else {
        asm volatile(STREAM ".v2.u32 {%0,%1}, [%2];" : "=r"(words[2 * i]), "=r"(words[2 * i + 1]) : "l"(from));
      }
    }
  }
  __device__ uint4 quad(u32 half) const {
    auto word = [&](u32 i) { return sizeof(W) == 4 ? words[i + half] : __byte_perm(words[i], words[i + 1], half ? 0x7632 : 0x5410); };
    return make_uint4(word(0), word(2), word(4), word(6));
  }
};

// A warp's sums for each of kRows rows and 16 places, from kLoads loads of x for each of the weights.
// bfloat16 goes through the tensor cores, a row to each quad.
template <class W, u32 kRows>
struct Sums {
  static constexpr u32 kLoads = 1;
  float values[4] = {};

  __device__ static u32 rowOf(u32) { return quadIndex(); }
  __device__ void add(u32, uint4 upper, uint4 lower, uint4 in) { mma32(values, upper, lower, in); }

  template <class Part>
  __device__ void store(float (&to)[8][16]) {
#pragma unroll
    for (int e = 0; e < 4; e++) to[ownColumn(0, e)][Part::place(e / 2)] = values[e];
  }
};

template <u32 kRows>
struct Sums<float, kRows> {
  static constexpr u32 kLoads = kRows;
  float values[kRows][2] = {};

  __device__ static u32 rowOf(u32 load) { return load; }
  __device__ void add(u32 row, uint4 upper, uint4 lower, uint4 in) {
    auto f = [](u32 bits) { return __uint_as_float(bits); };
    auto dot = [&](uint4 w) { return f(w.x) * f(in.x) + f(w.y) * f(in.y) + f(w.z) * f(in.z) + f(w.w) * f(in.w); };
    values[row][0] += dot(upper), values[row][1] += dot(lower);
  }

  template <class Part>
  __device__ void store(float (&to)[kRows][16]) {
#pragma unroll
    for (u32 i = 0; i < 2 * kRows; i++) {
      const float sum = warpSum<4>(values[i / 2][i % 2]);
      if (quadLane() == 0) to[i / 2][Part::place(i % 2)] = sum;
    }
  }
};

// The norm of norm.cu, for one row of at most eight values a thread. Every block makes its own copy of the result.
template <class W, u32 kWarps>
struct Norm {
  bool exists;
  Eight<W> gain, bias;

  __device__ Norm(u32 cols, const W* gains, const W* biases) : exists(8 * threadIdx.x < cols), gain(load(gains)), bias(load(biases)) {}

  __device__ Eight<W> load(const W* row) const { return row && exists ? Eight<W>::loadWhole(row + 8 * threadIdx.x) : Eight<W>{}; }

  __device__ const W* of(const W* x, u32 cols, bool centred, float epsilon, float gainOffset) const {
    __shared__ __align__(16) float byWarp[2][kWarps];
    __shared__ __align__(16) W y[8 * 32 * kWarps];
    const Eight<W> in = load(x);
    auto meanOf = [&](u32 round, auto valueAt) {
      float sum = 0;
#pragma unroll
      for (int i = 0; i < 8; i++) sum += valueAt(i);
      sum = warpSum(exists ? sum : 0);
      if (laneIndex() == 0) byWarp[round][warpIndex()] = sum;
      __syncthreads();
      sum = 0;
#pragma unroll
      for (float part : byWarp[round]) sum += part;
      return __fdividef(sum, cols);
    };
    const float mean = centred ? meanOf(0, [&](int i) { return in[i]; }) : 0;
    const float scale = rsqrtf(meanOf(1, [&](int i) { return (in[i] - mean) * (in[i] - mean); }) + epsilon);
    Eight<W>::of([&](int i) { return (in[i] - mean) * scale * (gain[i] + gainOffset) + bias[i]; }).storeWhole(y + 8 * threadIdx.x);
    __syncthreads();
    return y;
  }
};

// W is the type of x and the parameters, and T that of y and the residual, whose rows are stride apart. outputs is y's width,
// which a gated activation makes half of the weights'. Only one row can have a norm, and a null gain means none.
#define MATVEC_PARAMETERS(W, T)                                                                                                      \
  u32 rows, u32 inputs, u32 outputs, u32 stride, const W *x, const W *weights, const W *bias, const T *residual, T *y, Activation activation, \
      const W *gain, const W *normBias, u32 centred, float epsilon, float gainOffset

template <class Part, u32 kRows, u32 kWarps, class W, class T>
__device__ inline void multiply(MATVEC_PARAMETERS(W, T)) {
  constexpr u32 kStep = 4 * kPerLoad<W> * kWarps;
  letNextKernelStart();
  const u32 first = kPerLoad<W> * (4 * warpIndex() + quadLane());
  const bool gated = isGated(activation);
  auto outputAt = [&](u32 place) { return gated ? 8 * blockIdx.x + place % 8 : 16 * blockIdx.x + place; };
  auto weightAt = [&](u32 place) { return min(outputAt(place), outputs - 1) + (gated ? place / 8 * outputs : 0); };
  const u32 own[2] = {weightAt(Part::place(0)), weightAt(Part::place(1))};

  // A ring of loads, whose first turn overlaps the kernel before this one.
  const Norm<W, kWarps> norm(inputs, gain, normBias);
  const u32 place = threadIdx.x % 16, row = threadIdx.x / 16;
  const W ownBias = bias ? bias[weightAt(place)] : 0;
  Part ring[kInFlight] = {};
  auto fetch = [&](u32 slot, u32 k) {
    if (k < inputs) ring[slot].fetch(weights, inputs, outputs, own, k);
  };
#pragma unroll
  for (u32 i = 0; i < kInFlight; i++) fetch(i, first + i * kStep);
  awaitEarlierKernels();

  if (gain) x = norm.of(x, inputs, centred, epsilon, gainOffset);
  const bool stores = row < rows && outputAt(place) < outputs && !(gated && place >= 8);
  const u64 index = u64(row) * stride + outputAt(place);
  const T ownResidual = stores && residual ? residual[index] : 0;

  Sums<W, kRows> sums;
  constexpr u32 kLoads = Sums<W, kRows>::kLoads, kAtOnce = kInFlight / kLoads;
  for (u32 base = first; base < inputs; base += kInFlight * kStep) {
#pragma unroll
    for (u32 from = 0; from < kInFlight; from += kAtOnce) {
      uint4 in[kAtOnce][kLoads];
#pragma unroll
      for (u32 i = 0; i < kInFlight; i++) {
        const u32 k = base + (from + i / kLoads) * kStep;
        in[i / kLoads][i % kLoads] = k < inputs ? loadQuad(x + min(sums.rowOf(i % kLoads), rows - 1) * inputs + k) : uint4{};
      }
#pragma unroll
      for (u32 slot = from; slot < from + kAtOnce; slot++) {
        if (base + slot * kStep >= inputs) break;
#pragma unroll
        for (u32 load = 0; load < kLoads; load++) sums.add(load, ring[slot].quad(0), ring[slot].quad(1), in[slot - from][load]);
        fetch(slot, base + (kInFlight + slot) * kStep);
      }
    }
  }

  __shared__ float byWarp[kWarps][kRows][16];
  sums.template store<Part>(byWarp[warpIndex()]);
  __syncthreads();
  if (2 * warpIndex() >= rows) return;
  float sum = widen(ownBias) + widen(ownResidual);
#pragma unroll
  for (u32 warp = 0; warp < kWarps; warp++) sum += byWarp[warp][row % kRows][place];
  sum = activate<T>(activation, sum, __shfl_down_sync(kAllLanes, sum, 8));
  if (stores) put(y + index, sum);
}

#define KERNEL(name, Part, kRows, kWarps, W, T)                                                                                                              \
  extern "C" __global__ void __launch_bounds__(32 * kWarps, 16 / kWarps) name(MATVEC_PARAMETERS(W, T)) {                                                     \
    multiply<Part<W>, kRows, kWarps>(rows, inputs, outputs, stride, x, weights, bias, residual, y, activation, gain, normBias, centred, epsilon, gainOffset); \
  }
KERNEL(rows8_bf16, ByOutput, 8, 8, bf16, bf16)
KERNEL(rows1_f32, ByOutput, 1, 8, float, float)
KERNEL(rows4_f32, ByOutput, 4, 8, float, float)
KERNEL(transposed8_bf16, ByInput, 8, 8, bf16, bf16)
KERNEL(transposed1_f32, ByInput, 1, 8, float, float)
KERNEL(transposed4_f32, ByInput, 4, 8, float, float)
// A head is never transposed. A narrow one would leave half of eight warps' rings empty.
KERNEL(logits8_bf16, ByOutput, 8, 8, bf16, float)
KERNEL(narrowLogits8_bf16, ByOutput, 8, 4, bf16, float)
