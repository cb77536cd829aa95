// Large products of bfloat16 that end with the op after them, which saves it a pass over memory. Each block
// stays for many tiles of 128×128. One warp fetches, and two warpgroups take turns: while one
// multiplies, the other finishes its tile.
#include "activations.cuh"
#include "bulk.cuh"
#include "call.cuh"
#include "hopper.cuh"
#include "wgmma.cuh"

constexpr u32 kTile = 128, kHalf = 64, kStages = 5, kGroupThreads = 128, kBoxRows = 16;

struct Stage {
  bf16 x[2][kHalf * kSlabCols], weights[2][kHalf * kSlabCols];
};
using Box = bf16[kBoxRows * kSlabCols];

struct Memory {
  Box boxes[8][4];  // each warp's part of a tile, on its way in or out
  Ring<Stage, kStages> ring;
  Barrier fetched[8];
};

enum class Ending {
  kGelu,          // side = product + bias, and y = GELU(side)
  kGeluBackward,  // y = product · GELU'(side)
  kDropout,       // y = dropout(product + bias) + side
  kExponent,      // side = 2^(product·log₂e − the row's shift), and there is no y
};

// Without hasSide, side is neither read nor written. Unless parts is null, kGeluBackward gives it the sums of y's
// columns, in a row for each warp of each row of tiles. kExponent gives it those of side's rows, in a row for each column of tiles.
#define PRODUCT_PARAMETERS \
  u32 rows, u32 inputs, u32 outputs, const bf16 *bias, u32 hasSide, float *parts, const float *shifts, const Call *call, u32 stream, float rate, const u32 *paddedRows

__device__ inline u32 ownAddress(const Box& box, u32 sixteen) { return sharedAddress(box + inSlab(laneIndex() % 16, 16 * sixteen + laneIndex() / 16 * 8)); }

// valueAt(n, e) is an element of the box's eight fragments.
template <class ValueAt>
__device__ inline void send(Box& box, const Boxes& to, u32 row, u32 col, ValueAt valueAt) {
#pragma unroll
  for (int n = 0; n < 8; n += 2) {
    auto pair = [&](int i) { return pairOf(valueAt(n + i / 2, i % 2 * 2), valueAt(n + i / 2, i % 2 * 2 + 1)); };
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(ownAddress(box, n / 2)), "r"(pair(0)), "r"(pair(1)), "r"(pair(2)), "r"(pair(3)) : "memory");
  }
  publishShared();
  __syncwarp();
  if (laneIndex() == 0) to.store(box, row, col);
}

template <Ending kEnding, bool kTransposed>
__device__ inline void multiply(const Boxes& x, const Boxes& weights, const Boxes& y, const Boxes& side, PRODUCT_PARAMETERS) {
  constexpr bool kHasBias = kEnding == Ending::kGelu || kEnding == Ending::kDropout;
  Memory& memory = sharedAs<Memory>();
  auto& ring = memory.ring;
  const u32 across = (outputs + kTile - 1) / kTile, down = (rows + kTile - 1) / kTile, tiles = across * down, steps = (inputs + kSlabCols - 1) / kSlabCols;
  // The smaller operand is the one that is read again and again, from the cache.
  auto rowOf = [&](u32 tile) { return down < across ? tile % down : tile / across; };
  auto colOf = [&](u32 tile) { return down < across ? tile / down : tile % across; };
  const u32 group = __shfl_sync(kAllLanes, threadIdx.x / kGroupThreads, 0);
  if (threadIdx.x == 0) {
    x.warmUp(), weights.warmUp();
    for (Barrier& barrier : memory.fetched) barrier.init(1);
    ring.init(4);
  }
  __syncthreads();
  takeTurn();

  if (group == 2) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    for (u32 tile = blockIdx.x, step = 0; threadIdx.x == 2 * kGroupThreads && tile < tiles; tile += gridDim.x) {
      const u32 firstRow = rowOf(tile) * kTile, firstCol = colOf(tile) * kTile;
      for (u32 k = 0; k < inputs; k += kSlabCols, step++) {
        ring.beginFilling(step);
        x.load(ring.at(step).x, firstRow, k, ring.done(step));
        for (u32 half = 0; half < 2; half++) {
          const u32 output = firstCol + half * kHalf;
          weights.load(ring.at(step).weights[half], kTransposed ? k : output, kTransposed ? output : k, ring.done(step));
        }
      }
    }
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    Box(&boxes)[4] = memory.boxes[warpIndex()];
    Barrier& fetched = memory.fetched[warpIndex()];
    const bool readsSide = (kEnding == Ending::kGeluBackward || kEnding == Ending::kDropout) && hasSide;
    const Dropout dropout(call, stream, rate);
    for (u32 turn = group, tile; (tile = blockIdx.x + turn * gridDim.x) < tiles; turn += 2) {
      const u32 firstRow = rowOf(tile) * kTile + warpIndex() % 4 * kBoxRows, firstCol = colOf(tile) * kTile;
      if (readsSide && laneIndex() == 0) {
        awaitStores<0>();
        fetched.arriveExpecting(sizeof(boxes));
        for (u32 i = 0; i < 4; i++) side.load(boxes[i], firstRow + i / 2 * kHalf, firstCol + i % 2 * kSlabCols, fetched);
      }
      u32 biases[kTile / 8] = {};
      float ownShifts[4], rowSums[4] = {};
      auto ownRowAt = [&](u32 i) { return firstRow + i / 2 * kHalf + i % 2 * 8 + quadIndex(); };
#pragma unroll
      for (u32 i = 0; i < 4; i++) ownShifts[i] = kEnding == Ending::kExponent ? shifts[min(ownRowAt(i), rows - 1)] : 0;
      if (kHasBias && bias) {
#pragma unroll
        for (u32 n = 0; n < kTile / 8; n++) biases[n] = *reinterpret_cast<const u32*>(bias + min(firstCol + ownColumn(n, 0), outputs - 2));
      }
      __syncwarp();

      if (turn > 0) asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory");
      float sums[2][kTile / 8][4];
      for (u32 i = 0, step = turn * steps; i < steps; i++, step++) {
        const Stage& stage = ring.awaitFilled(step);
        const Operand right(stage.weights, sizeof(stage.weights[0]));
        beginProducts();
#pragma unroll
        for (u32 k = 0; k < 8; k++) {
          startProduct<kTransposed>(sums[k % 2], Operand(stage.x[k % 2]).along(k / 2), kTransposed ? right.down(k / 2) : right.along(k / 2), i > 0 || k > 1);
        }
        endProducts();
        awaitProducts<1>();
        if (i > 0 && laneIndex() == 0) ring.release(step - 1);
      }
      if (tile + gridDim.x < tiles) asm volatile("bar.arrive %0, 256;" ::"r"(2 - group) : "memory");
      awaitProducts<0>();
      pin(sums[0]), pin(sums[1]);
      if (laneIndex() == 0) ring.release((turn + 1) * steps - 1);

      if (readsSide) fetched.await(turn / 2);
      float2 columnSums[2] = {};
#pragma unroll
      for (u32 i = 0; i < 4; i++) {
        const u32 row = firstRow + i / 2 * kHalf, col = firstCol + i % 2 * kSlabCols;
        auto product = [&](int n, int e) {
          const u32 pair = biases[i % 2 * 8 + n];
          const float sum = sums[i / 2][i % 2 * 8 + n][e];
          return !kHasBias ? sum : sum + (e % 2 ? highHalf(pair) : lowHalf(pair));
        };
        uint4 sides[4] = {};
        if (readsSide) {
#pragma unroll
          for (u32 j = 0; j < 4; j++) sides[j] = loadMatrices<false>(ownAddress(boxes[i], j));
        } else {
          if (laneIndex() == 0) awaitStores<kEnding == Ending::kGelu ? 1 : 3>();
        }
        __syncwarp();
        auto sideAt = [&](int n, int e) {
          const u32 pair = reinterpret_cast<const u32*>(sides)[2 * n + e / 2];
          return e % 2 ? highHalf(pair) : lowHalf(pair);
        };
        if constexpr (kEnding == Ending::kGelu) {
          if (hasSide) send(boxes[i % 2 * 2], side, row, col, product);
          send(boxes[i % 2 * 2 + 1], y, row, col, [&](int n, int e) { return activate<bf16>(kGelu, product(n, e), 0); });
        } else if constexpr (kEnding == Ending::kGeluBackward) {
          send(boxes[i], y, row, col, [&](int n, int e) {
            const Gate gate = geluGate<bf16, false>(sideAt(n, e));
            return product(n, e) * (gate.value + sideAt(n, e) * gate.slope);
          });
          if (parts) {
#pragma unroll
            for (u32 r = 0; r < kBoxRows; r++) {
              const u32 pair = *reinterpret_cast<const u32*>(boxes[i] + inSlab(r, 2 * laneIndex()));
              columnSums[i % 2].x += lowHalf(pair), columnSums[i % 2].y += highHalf(pair);
            }
          }
        } else if constexpr (kEnding == Ending::kExponent) {
          float terms[8][4];
          forEach(terms, [&](float& term, int n, int e) { term = fastExp2(product(n, e) * kLog2e - ownShifts[i / 2 * 2 + e / 2]); });
          if (col + kSlabCols > outputs) forEach(terms, [&](float& term, int n, int e) { term = col + ownColumn(n, e) < outputs ? term : 0; });
          forEach(terms, [&](float term, int, int e) { rowSums[i / 2 * 2 + e / 2] += term; });
          if (hasSide) send(boxes[i], side, row, col, [&](int n, int e) { return terms[n][e]; });
        } else {
          auto keyOf = [&](u32 own) { return dropout.key(paddedRows ? paddedRows[min(own, rows - 1)] : own); };
          const u32 keys[2] = {keyOf(ownRowAt(i / 2 * 2)), keyOf(ownRowAt(i / 2 * 2 + 1))};
          send(boxes[i], y, row, col, [&](int n, int e) { return product(n, e) * dropout.factor(keys[e / 2], col + ownColumn(n, e)) + sideAt(n, e); });
        }
        if (laneIndex() == 0) endStores();
      }
      for (u32 half = 0; kEnding == Ending::kGeluBackward && parts && half < 2; half++) {
        const u32 col = firstCol + half * kSlabCols + 2 * laneIndex();
        if (col < outputs) *reinterpret_cast<float2*>(parts + u64(rowOf(tile) * 4 + warpIndex() % 4) * outputs + col) = half ? columnSums[1] : columnSums[0];
      }
#pragma unroll
      for (u32 i = 0; i < 4 && kEnding == Ending::kExponent; i++) {
        const float sum = warpSum<4>(rowSums[i]);
        if (quadLane() == 0 && ownRowAt(i) < rows) parts[u64(colOf(tile)) * rows + ownRowAt(i)] = sum;
      }
      if (readsSide) publishShared();
      __syncwarp();
    }
    if (laneIndex() == 0) awaitStores<0>();
  }
}

// The weights have a row for each output, or if transposed for each input.
#define KERNEL(name, kEnding, kTransposed)                                                                                                         \
  extern "C" __global__ void __launch_bounds__(3 * kGroupThreads, 1) name(BOXES x, BOXES weights, BOXES y, BOXES side, PRODUCT_PARAMETERS) {       \
    multiply<Ending::kEnding, kTransposed>(x, weights, y, side, rows, inputs, outputs, bias, hasSide, parts, shifts, call, stream, rate, paddedRows); \
  }
KERNEL(gelu, kGelu, false)
KERNEL(geluTransposed, kGelu, true)
KERNEL(geluBackward, kGeluBackward, false)
KERNEL(geluBackwardTransposed, kGeluBackward, true)
KERNEL(dropout, kDropout, false)
KERNEL(dropoutTransposed, kDropout, true)
KERNEL(exponent, kExponent, false)
