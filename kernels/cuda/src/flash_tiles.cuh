// The pieces of flash attention at the head size kDim. A block of four warps owns 64
// rows, which stay in registers, and streams tiles of 64 others through shared memory.
// On Hopper, at the sizes that suit it, the four multiply as one warpgroup.
#pragma once

#include "wgmma.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool kOnHopper = true;
#else
constexpr bool kOnHopper = false;
#endif
constexpr bool kAsWarpgroup = kOnHopper && (kDim == 64 || kDim == 128);

constexpr u32 kTileRows = 64, kFlashThreads = 128;

struct alignas(kAsWarpgroup ? 1024 : 16) Tile {
  static constexpr u32 kPitch = kAsWarpgroup ? kDim : kDim + 8;  // the padding spreads a column over all banks
  static constexpr u32 kSlabBytes = kTileRows * kSlabRowBytes;
  bf16 values[kTileRows * kPitch];

  __device__ static u32 index(u32 row, u32 col) {
    return kAsWarpgroup ? col / kSlabCols * kTileRows * kSlabCols + inSlab(row, col % kSlabCols) : row * kPitch + col;
  }
  __device__ u32 address(u32 row, u32 col) const { return sharedAddress(values + index(row, col)); }

  // Starts copying the rows from first to before end, of which rowAt(some, more) finds some+more. The rest become zeros.
  template <class RowAt>
  __device__ void fetch(int first, int end, RowAt rowAt) {
    constexpr u32 kPerRow = kDim / 8, kRowsAtOnce = kFlashThreads / kPerRow;
    const u32 own = threadIdx.x / kPerRow, col = threadIdx.x % kPerRow * 8;
    auto to = [&](u32 some) { return kRowsAtOnce % 8 ? address(some + own, col) : address(own, col) + 2 * index(some, 0); };
    if (first <= 0 && end >= int(kTileRows)) {
#pragma unroll
      for (u32 some = 0; some < kTileRows; some += kRowsAtOnce) startCopy(to(some), rowAt(some, own) + col);
      return;
    }
#pragma unroll
    for (u32 some = 0; some < kTileRows; some += kRowsAtOnce) {
      if (int(some + own) >= first && int(some + own) < end) {
        startCopy(to(some), rowAt(some, own) + col);
      } else {
        *reinterpret_cast<uint4*>(values + index(some + own, col)) = uint4{};
      }
    }
  }

  __device__ void fetch(const bf16* from, u32 stride, u32 count) {
    fetch(0, count, [&](u32 some, u32 more) { return from + more * stride + some * stride; });
  }
};

// Waits for the fetches of the whole block.
__device__ inline void awaitTiles() {
  awaitCopies();
  if constexpr (kAsWarpgroup) publishShared();
  __syncthreads();
}

// Waits for the products that make these fragments, which kLater others have followed.
template <int kLater = 0, int kFragments>
__device__ inline void await(float (&fragments)[kFragments][4]) {
  if constexpr (kAsWarpgroup) awaitProducts<kLater>(), pin(fragments);
}

// A warp's 16 rows, as the left operand of products.
template <int kCols>
struct Rows {
  u32 words[kCols / 16][4];

  // from is the block's first row; those past count are zeros.
  __device__ Rows(const bf16* from, u32 stride, u32 count) {
#pragma unroll
    for (int k = 0; k < kCols / 16; k++) {
#pragma unroll
      for (int i = 0; i < 4; i++) {
        const u32 row = ownRow(2 * (i % 2));
        words[k][i] = row < count ? *reinterpret_cast<const u32*>(from + row * stride + ownColumn(2 * k + i / 2, 0)) : 0;
      }
    }
  }

  __device__ explicit Rows(const float (&fragments)[kCols / 8][4]) {
#pragma unroll
    for (int i = 0; i < kCols / 4; i++) words[i / 4][i % 4] = pairOf(fragments[i / 2][i % 2 * 2], fragments[i / 2][i % 2 * 2 + 1]);
    if constexpr (kAsWarpgroup) pin(words);
  }

  // Starts products = these rows · (8·kFragments rows of the tile, from first on)ᵀ
  template <int kFragments>
  __device__ void against(const Tile& tile, u32 first, float (&products)[kFragments][4]) const {
    if constexpr (kAsWarpgroup) {
      const Operand rows(tile.values + first * kSlabCols);
      beginProducts();
#pragma unroll
      for (int k = 0; k < kCols / 16; k++) startProduct<false>(products, words[k], rows.plus(k / 4 * Tile::kSlabBytes + k % 4 * 32), k > 0);
      endProducts();
    } else {
      forEach(products, [](float& product, int, int) { product = 0; });
#pragma unroll
      for (int k = 0; k < kCols / 16; k++) {
#pragma unroll
        for (int n = 0; n < kFragments; n += 2) {
          const uint4 b = loadMatrices<false>(tile.address(first + 8 * n + laneIndex() / 16 * 8 + laneIndex() % 8, 16 * k + (laneIndex() & 8)));
          mma(products[n], words[k][0], words[k][1], words[k][2], words[k][3], b.x, b.y);
          mma(products[n + 1], words[k][0], words[k][1], words[k][2], words[k][3], b.z, b.w);
        }
      }
    }
  }
};

// A warp's 16 rows of results.
struct Sums {
  float values[kDim / 8][4] = {};

  // Starts adding weights · (kCount rows of the tile, from first on).
  template <int kCount>
  __device__ void add(const Rows<kCount>& weights, const Tile& tile, u32 first) {
    if constexpr (kAsWarpgroup) {
      const Operand rows(tile.values + first * kSlabCols, Tile::kSlabBytes);
      pin(values);
      beginProducts();
#pragma unroll
      for (int k = 0; k < kCount / 16; k++) startProduct<true>(values, weights.words[k], rows.down(k), true);
      endProducts();
    } else {
#pragma unroll
      for (int k = 0; k < kCount / 16; k++) {
        const auto& a = weights.words[k];
#pragma unroll
        for (int n = 0; n < kDim / 8; n += 2) {
          const uint4 b = loadMatrices<true>(tile.address(first + 16 * k + laneIndex() % 16, 8 * n + laneIndex() / 16 * 8));
          mma(values[n], a[0], a[1], a[2], a[3], b.x, b.y);
          mma(values[n + 1], a[0], a[1], a[2], a[3], b.z, b.w);
        }
      }
    }
  }

  // Stores the first count rows of the block, by way of a tile that no warp reads any
  // more, so that memory gets whole lines. Unless columnSums is null, it adds theirs to it.
  __device__ void store(Tile& spare, bf16* to, u32 stride, u32 count, float upperScale, float lowerScale, float* columnSums = nullptr) const {
#pragma unroll
    for (int n = 0; n < kDim / 8; n++) {
      *reinterpret_cast<u32*>(spare.values + Tile::index(ownRow(0), ownColumn(n, 0))) = pairOf(values[n][0] * upperScale, values[n][1] * upperScale);
      *reinterpret_cast<u32*>(spare.values + Tile::index(ownRow(2), ownColumn(n, 0))) = pairOf(values[n][2] * lowerScale, values[n][3] * lowerScale);
    }
    __syncwarp();
    constexpr u32 kPerRow = kDim / 8;
#pragma unroll
    for (u32 i = 0; i < 16 * kPerRow; i += 32) {
      const u32 row = 16 * warpIndex() + (i + laneIndex()) / kPerRow, col = laneIndex() % kPerRow * 8;
      if (row < count) *reinterpret_cast<uint4*>(to + row * stride + col) = loadQuad(spare.values + Tile::index(row, col));
    }
#pragma unroll 1
    for (u32 col = laneIndex(); columnSums && col < kDim; col += 32) {
      float sum = 0;  // the rows past count are zeros
#pragma unroll
      for (u32 row = 0; row < 16; row++) sum += widen(spare.values[Tile::index(row, col) + Tile::index(16 * warpIndex(), 0)]);
      atomicAdd(columnSums + col, sum);
    }
  }
};
