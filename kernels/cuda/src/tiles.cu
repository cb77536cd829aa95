// Making tiles from the blocks of the Go package dtype, and widening them to bfloat16.
#include "tile.cuh"

// One block as ggml stores it: 32 weights, or 256 if its tiles share an extra.
template <class F>
struct Block {
  static constexpr bool kQ6K = F::kScaling == Scaling::kSignedByte;
  static constexpr u32 kCols = F::kSpan == 1 ? 32 : 256;
  static constexpr u32 kHeader = kQ6K ? 0 : F::kSpan > 1 ? 16 : F::kHasOffset ? 4 : 2;
  static constexpr u32 kBytes = kHeader + kCols * F::kBits / 8 + (kQ6K ? 18 : 0);
  const u8* bytes;

  __device__ Block(const u8* blocks, u32 across, u32 row, u32 index) : bytes(blocks + (u64(row) * across + index) * kBytes) {}
  __device__ u32 half(u32 at) const { return bytes[at] | bytes[at + 1] << 8; }

  __device__ u32 integer(u32 i) const {
    const u8 *high = bytes + kHeader, *low = high + kCols * F::kHighBits / 8;
    if constexpr (F::kBits == 8) {
      return low[i];
    } else if constexpr (kQ6K) {
      return (bytes[i / 128 * 64 + i % 64] >> i / 64 % 2 * 4 & 15) | (bytes[128 + i / 128 * 32 + i % 32] >> i / 32 % 4 * 2 & 3) << 4;
    } else if constexpr (F::kSpan > 1) {
      return (low[i / 64 * 32 + i % 32] >> i / 32 % 2 * 4 & 15) | (F::kHighBits ? (high[i % 32] >> i / 32 & 1) << 4 : 0);
    } else {
      return (low[i % 16] >> i / 16 * 4 & 15) | (F::kHighBits ? (high[i / 8] >> i % 8 & 1) << 4 : 0);
    }
  }

  // Six bits of the scale (0) or the offset (1) of one of a Q4_K or Q5_K block's eight groups.
  __device__ u32 sixBits(u32 which, u32 group) const {
    const u8* packed = bytes + 4;
    if (group < 4) return packed[4 * which + group] & 63;
    return (packed[4 + group] >> 4 * which & 15) | packed[4 * which + group - 4] >> 6 << 4;
  }

  // What the block's group that starts at column i of a tile adds to the tile's words.
  __device__ void addScaling(u32 i, u32& scales, u32& extra) const {
    const u32 group = i % kTileCols / F::kGroup, own = i % kCols / F::kGroup;
    if constexpr (kQ6K) {
      scales |= u32(bytes[192 + own]) << 8 * group, extra = half(208);
    } else if constexpr (F::kSpan > 1) {
      scales |= (sixBits(0, own) | sixBits(1, own) << 16) << 8 * group, extra = half(0) | half(2) << 16;
    } else {
      scales |= half(0) << 16 * group;
      if (F::kHasOffset) extra |= half(2) << 16 * group;
    }
  }
};

// One row of a block of int8, which has 16.
template <>
struct Block<Format<8, Scaling::kBfloat>> {
  static constexpr u32 kCols = 32, kScalesAt = 16 * kCols, kBytes = kScalesAt + 2 * 16;
  const u8* bytes;

  __device__ Block(const u8* blocks, u32 across, u32 row, u32 index) : bytes(blocks + (u64(row / 16) * across + index) * kBytes + row % 16 * 2) {}
  __device__ u32 integer(u32 i) const { return bytes[i / 2 * 32 + i % 2]; }
  __device__ void addScaling(u32 i, u32& scales, u32&) const { scales |= u32(bytes[kScalesAt] | bytes[kScalesAt + 1] << 8) << i % kTileCols / kCols * 16; }
};

// Each warp has one tile, and is past the end if panel is.
template <class F>
struct WarpTile {
  u32 panel, tile;

  __device__ WarpTile(u32 cols) {
    const u32 warp = blockIdx.x * (blockDim.x / 32) + warpIndex();
    panel = warp / F::tilesAcross(cols), tile = warp % F::tilesAcross(cols);
  }
};

template <class F>
__device__ inline void makeTiles(u32 rows, u32 cols, const u8* blocks, u8* tiles) {
  using B = Block<F>;
  const WarpTile<F> at(cols);
  if (at.panel * kTileRows >= rows) return;
  const u32 across = (cols + B::kCols - 1) / B::kCols;
  u32 low[F::kLowBits] = {}, high[2] = {}, scales[2] = {}, extra[2] = {};
#pragma unroll 1
  for (u32 i = 0; i < 32; i++) {
    const u32 half = i / 16, step = i / 4 % 4, row = at.panel * kTileRows + 8 * half + quadIndex();
    const u32 col = at.tile * kTileCols + F::column(step, quadLane()) + i % 4;
    if (row >= rows || col / B::kCols >= across) continue;
    const B block(blocks, across, row, col / B::kCols);
    const u32 integer = block.integer(col % B::kCols), n = Fragment<F>::pairIndex(half, step, i % 4 / 2), end = i % 2 * 16;
    low[n * F::kLowBits / 16] |= integer % (1 << F::kLowBits) << (end + n * F::kLowBits % 16);
    high[n * F::kHighBits / 16] |= integer >> F::kLowBits << (end + n * F::kHighBits % 16);
    if (i % 4 == 0) block.addScaling(col, scales[half], extra[half]);
  }
  u8* panel = tiles + u64(at.panel) * F::panelBytes(cols);
  u32* to = reinterpret_cast<u32*>(panel + F::tileAt(at.tile));
  for (u32 i = 0; i < F::kLowBits; i++) to[i / 4 * 128 + 4 * laneIndex() + i % 4] = low[i];
  for (u32 i = 0; i != F::kHighBits; i++) to[F::kHighAt / 4 + F::kHighBits * laneIndex() + i] = high[i];
  if (quadLane() > 0) return;
  reinterpret_cast<uint2*>(to + F::kScalesAt / 4)[quadIndex()] = make_uint2(scales[0], scales[1]);
  if (F::kHasExtra && at.tile % F::kSpan == 0) reinterpret_cast<uint2*>(panel + F::extraAt(at.tile))[quadIndex()] = make_uint2(extra[0], extra[1]);
}

// y has whole tiles, padding included.
template <class F>
__device__ inline void widenTiles(u32 rows, u32 cols, const u8* tiles, bf16* y) {
  const WarpTile<F> at(cols);
  if (at.panel * kTileRows >= rows) return;
  Fragment<F> fragment;
  fragment.fetch(tiles + u64(at.panel) * F::panelBytes(cols), at.tile, laneIndex());
#pragma unroll
  for (u32 half = 0; half < 2; half++) {
    bf16* to = y + (u64(at.panel * kTileRows + 8 * half + quadIndex()) * F::tilesAcross(cols) + at.tile) * kTileCols;
#pragma unroll
    for (u32 step = 0; step < 4; step += 2) {
      const float4 a = fragment.weights(half, step), b = fragment.weights(half, step + 1);
      const uint4 quad = make_uint4(pairOf(a.x, a.y), pairOf(a.z, a.w), pairOf(b.x, b.y), pairOf(b.z, b.w));
      if constexpr (F::kGroup == 32) {
        *reinterpret_cast<uint4*>(to + F::column(step, quadLane())) = quad;
      } else {
        *reinterpret_cast<uint2*>(to + F::column(step, quadLane())) = make_uint2(quad.x, quad.y);
        *reinterpret_cast<uint2*>(to + F::column(step + 1, quadLane())) = make_uint2(quad.z, quad.w);
      }
    }
  }
}

// Each block writes, or adds to a row of y, the table's row that its id names, times factor. A quad takes a tile.
template <class F>
__device__ inline void lookUp(u32 cols, float factor, const int* ids, const u8* tiles, u32 adds, bf16* y) {
  const u32 id = ids[blockIdx.x];
  y += u64(blockIdx.x) * cols;
  for (u32 tile = threadIdx.x / 4; tile * kTileCols < cols; tile += blockDim.x / 4) {
    Fragment<F> fragment;
    fragment.fetch(tiles + u64(id / kTileRows) * F::panelBytes(cols), tile, id % 8 * 4 + quadLane());
#pragma unroll
    for (u32 step = 0; step < 4; step++) {
      const float4 four = id % kTileRows < 8 ? fragment.weights(0, step) : fragment.weights(1, step);
      const float values[] = {four.x, four.y, four.z, four.w};
#pragma unroll
      for (u32 i = 0; i < 4; i++) {
        const u32 col = tile * kTileCols + F::column(step, quadLane()) + i;
        if (col < cols) put(y + col, factor * values[i] + (adds ? widen(y[col]) : 0));
      }
    }
  }
}

#define KERNELS(name, ...)                                                                                               \
  extern "C" __global__ void makeTiles_##name(u32 rows, u32 cols, const u8* blocks, u8* tiles) {                         \
    makeTiles<Format<__VA_ARGS__>>(rows, cols, blocks, tiles);                                                           \
  }                                                                                                                      \
  extern "C" __global__ void widenTiles_##name(u32 rows, u32 cols, const u8* tiles, bf16* y) {                           \
    widenTiles<Format<__VA_ARGS__>>(rows, cols, tiles, y);                                                               \
  }                                                                                                                      \
  extern "C" __global__ void lookUp_##name(u32 cols, float factor, const int* ids, const u8* tiles, u32 adds, bf16* y) { \
    lookUp<Format<__VA_ARGS__>>(cols, factor, ids, tiles, adds, y);                                                      \
  }
FOR_EACH_FORMAT(KERNELS)
