// How quantised matrices lie in device memory: as tiles of 16 rows and 64 columns, a panel of them from
// left to right for each 16 rows, padded with zeros. A tile holds each lane's operands of four
// mma steps, so that a warp reads it in whole, aligned pieces. launch.TiledBytes has its size.
#pragma once

#include "mma.cuh"

using u8 = unsigned char;

constexpr u32 kTileRows = 16, kTileCols = 64;

// A weight is scale · (integer - zero) + offset. This is how the scale and the offset are kept.
enum class Scaling {
  kBfloat,       // bfloat16 scales
  kHalf,         // f16 scales
  kHalfOffset,   // f16 scales, and f16 offsets as the extra
  kByteOffset,   // a byte each for scales and offsets, times the two f16 of the extra
  kSignedByte,   // signed bytes, times the f16 of the extra
};

template <u32 bits, Scaling scaling>
struct Format {
  static constexpr Scaling kScaling = scaling;
  static constexpr u32 kBits = bits, kLowBits = bits == 8 ? 8 : 4, kHighBits = bits - kLowBits;
  static constexpr bool kHasOffset = scaling == Scaling::kHalfOffset || scaling == Scaling::kByteOffset;
  static constexpr bool kHasExtra = scaling != Scaling::kBfloat && scaling != Scaling::kHalf;
  // The columns that share a scale, and the tiles that share an extra, which follows them.
  static constexpr u32 kGroup = scaling == Scaling::kSignedByte ? 16 : 32;
  static constexpr u32 kSpan = scaling == Scaling::kByteOffset || scaling == Scaling::kSignedByte ? 4 : 1;

  // In bytes. The low bits come first.
  static constexpr u32 kHighAt = 128 * kLowBits, kScalesAt = 128 * bits, kTileBytes = kScalesAt + 64;
  static constexpr u32 kSpanBytes = kSpan * kTileBytes + (kHasExtra ? 64 : 0);

  __device__ static u32 tilesAcross(u32 cols) { return (cols + kSpan * kTileCols - 1) / (kSpan * kTileCols) * kSpan; }
  __device__ static u32 panelBytes(u32 cols) { return tilesAcross(cols) / kSpan * kSpanBytes; }
  __device__ static u32 tileAt(u32 tile) { return tile / kSpan * kSpanBytes + tile % kSpan * kTileBytes; }
  __device__ static u32 extraAt(u32 tile) { return tile / kSpan * kSpanBytes + kSpan * kTileBytes; }

  // The first of the four neighbouring columns that a lane of a quad has in a step. No step crosses a group.
  __device__ static u32 column(u32 step, u32 lane) { return kGroup == 16 ? 16 * step + 4 * lane : 32 * (step / 2) + 8 * lane + 4 * (step % 2); }
};

// Go finds a kernel by its name and the type's.
#define FOR_EACH_FORMAT(define)         \
  define(int8, 8, Scaling::kBfloat)     \
  define(q8_0, 8, Scaling::kHalf)       \
  define(q4_0, 4, Scaling::kHalf)       \
  define(q5_0, 5, Scaling::kHalf)       \
  define(q4_1, 4, Scaling::kHalfOffset) \
  define(q5_1, 5, Scaling::kHalfOffset) \
  define(q4_k, 4, Scaling::kByteOffset) \
  define(q5_k, 5, Scaling::kByteOffset) \
  define(q6_k, 6, Scaling::kSignedByte)

__device__ inline float fromF16(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

// (bits & mask) | rest, in one instruction.
__device__ inline u32 maskInto(u32 bits, u32 mask, u32 rest) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(bits) : "r"(mask), "r"(rest));
  return bits;
}

__device__ inline u32 addPairs(u32 a, u32 b) {
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(0x3f803f80u), "r"(b));
  return a;
}

// Weights are read once, so they stay out of the first-level cache.
template <u32 kWords>
__device__ inline void stream(u32* to, const u8* from) {
  if constexpr (kWords == 4) {
    asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0,%1,%2,%3}, [%4];" : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "l"(from));
  } else if constexpr (kWords == 2) {
    asm volatile("ld.global.nc.L1::no_allocate.v2.u32 {%0,%1}, [%2];" : "=r"(to[0]), "=r"(to[1]) : "l"(from));
  } else if constexpr (kWords == 1) {
    asm volatile("ld.global.nc.L1::no_allocate.u32 %0, [%1];" : "=r"(to[0]) : "l"(from));
  }
}

// A lane's part of a tile: 16 columns of row lane/4, its upper half (0), and of the row 8 below (1).
// They are 16 pairs of neighbours, and a pair's bits lie at the same place in the two ends of a word.
template <class F>
struct Fragment {
  u32 low[F::kLowBits], high[2], scales[2], extra[2];

  __device__ static constexpr u32 pairIndex(u32 half, u32 step, u32 pair) { return 4 * step + 2 * pair + half; }

  __device__ void fetch(const u8* panel, u32 tile, u32 lane) {
    const u8* from = panel + F::tileAt(tile);
#pragma unroll
    for (u32 i = 0; i < F::kLowBits; i += 4) stream<4>(low + i, from + 128 * i + 16 * lane);
    stream<F::kHighBits>(high, from + F::kHighAt + 4 * F::kHighBits * lane);
    stream<2>(scales, from + F::kScalesAt + lane / 4 * 8);
    if constexpr (F::kHasExtra) stream<2>(extra, panel + F::extraAt(tile) + lane / 4 * 8);
  }

  // Two integers less their zero, exactly, as bfloat16. Seven bits under 0x4300 are 128 more than themselves.
  __device__ u32 integers(u32 half, u32 step, u32 pair) const {
    constexpr u32 kBoth = 0x10001, k128 = 0x4300 * kBoth, kMinus128 = 0xc300 * kBoth;
    const u32 n = pairIndex(half, step, pair), lows = low[n * F::kLowBits / 16] >> n * F::kLowBits % 16;
    // A signed byte's top bit turns the -128 into -256.
    if constexpr (F::kBits == 8) return addPairs(maskInto(lows, 0x7f * kBoth, k128), maskInto(lows, 0x80 * kBoth, kMinus128));
    u32 both = maskInto(lows, 0xf * kBoth, k128);
    if constexpr (F::kHighBits > 0) {
      const u32 word = high[n * F::kHighBits / 16], at = n * F::kHighBits % 16;
      both = maskInto(at < 4 ? word << (4 - at) : word >> (at - 4), ((1 << F::kBits) - 16) * kBoth, both);
    }
    constexpr u32 kZero = F::kHasOffset ? 0 : 1 << (F::kBits - 1);
    return addPairs(both, kMinus128 + kZero * kBoth);
  }

  __device__ float scale(u32 half, u32 group) const {
    if constexpr (F::kScaling == Scaling::kBfloat) return group ? highHalf(scales[half]) : lowHalf(scales[half]);
    if constexpr (F::kSpan == 1) return fromF16(scales[half] >> 16 * group);
    return fromF16(extra[half]) * static_cast<signed char>(scales[half] >> 8 * group);
  }

  __device__ float offset(u32 half, u32 group) const {
    if constexpr (F::kScaling == Scaling::kHalfOffset) return fromF16(extra[half] >> 16 * group);
    if constexpr (F::kScaling == Scaling::kByteOffset) return -fromF16(extra[half] >> 16) * u8(scales[half] >> (16 + 8 * group));
    return 0;
  }

  // The four weights of a step.
  __device__ float4 weights(u32 half, u32 step) const {
    const u32 group = 16 * step / F::kGroup, first = integers(half, step, 0), second = integers(half, step, 1);
    const float s = scale(half, group), o = offset(half, group);
    return make_float4(s * lowHalf(first) + o, s * highHalf(first) + o, s * lowHalf(second) + o, s * highHalf(second) + o);
  }
};
