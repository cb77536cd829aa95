// What a row can hold. A format turns each value into a key, an unsigned integer
// that orders as the value does, and each key into an integer mass. The
// arithmetic is that of the Go package internal/compute/sampling.
#pragma once

#include "common.cuh"

// The coarse histogram has this many bins, 32 to each doubling of the mass.
constexpr u32 kCoarseBins = 8192;

__device__ inline float powerOfTwo(int exponent) { return __int_as_float((127 + exponent) << 23); }

// The largest mass is below 2^massBits, so that a whole row's sum fits in 63 bits.
__device__ inline int massBits(u32 vocabulary) { return 31 + __clz(vocabulary); }

struct Probabilities {
  static constexpr u32 kNothing = 0;            // the key of a token that cannot be drawn
  static constexpr u32 kInvalid = 0x7f800000u;  // from here up: infinity, NaN and negative values
  static constexpr bool kBinsNeedMax = false;

  float firstScale, secondScale;  // their product may be too large for one float

  // Adding zero turns -0 into 0.
  __device__ static u32 key(float value) { return __float_as_uint(__fadd_rn(value, 0.0f)); }

  __device__ void prepare(u32 maxKey, u32 vocabulary, float) {
    int exponent = maxKey >> 23 ? int(maxKey >> 23) - 126 : -117 - __clz(maxKey);
    int shift = massBits(vocabulary) - exponent;
    firstScale = powerOfTwo(shift / 2);
    secondScale = powerOfTwo(shift - shift / 2);
  }
  __device__ u64 mass(u32 key) const { return __float2ull_rz(__uint_as_float(key) * firstScale * secondScale); }
  __device__ u32 bin(u32 key) const { return (key >> 18) % kCoarseBins; }
  __device__ u32 lowestKeyOfBin(u32 bin) const { return bin << 18; }
  __device__ float middleMassOfBin(u32 bin) const { return __uint_as_float(bin << 18 | 1 << 17) * firstScale * secondScale; }
  __device__ u32 lowestKeyForMinP(u32 maxKey, float minP) const { return key(__uint_as_float(maxKey) * minP); }
};

struct Logits {
  static constexpr u32 kNothing = 0x007fffffu;  // -infinity
  static constexpr u32 kInvalid = 0xff800000u;  // from here up: infinity and NaN
  static constexpr bool kBinsNeedMax = true;

  float largest, doublingsPerUnit, scale;

  // Adding zero turns -0 into 0, and every NaN into the positive one.
  __device__ static u32 key(float value) {
    int bits = __float_as_int(__fadd_rn(value, 0.0f));
    return bits ^ (bits >> 31 | 0x80000000u);
  }
  __device__ static float value(u32 key) { return __uint_as_float(key ^ (~(int(key) >> 31) | 0x80000000u)); }

  __device__ void prepare(u32 maxKey, u32 vocabulary, float temperature) {
    largest = value(maxKey);
    doublingsPerUnit = fminf(1.44269504f / fabsf(temperature), 3e38f);  // finite, so that the largest gets 2^0
    scale = powerOfTwo(massBits(vocabulary) - 1);
  }
  __device__ float doublings(u32 key) const { return (value(key) - largest) * doublingsPerUnit; }
  __device__ u64 mass(u32 key) const { return __float2ull_rz(exp2f(doublings(key)) * scale); }
  __device__ u32 bin(u32 key) const { return kCoarseBins - 1 - u32(fminf(-32.0f * doublings(key), kCoarseBins - 1)); }
  __device__ u32 lowestKeyOfBin(u32 bin) const {
    return bin ? key(largest - (kCoarseBins - bin) / 32.0f / doublingsPerUnit) : kNothing;
  }
  __device__ float middleMassOfBin(u32 bin) const { return exp2f((bin + 0.5f - kCoarseBins) / 32) * scale; }
  __device__ u32 lowestKeyForMinP(u32, float minP) const { return key(largest + log2f(minP) / doublingsPerUnit); }
};

// How four neighbouring values are stored.
struct Float32s {
  using Element = float;
  using Quad = float4;
  __device__ static float widen(float element) { return element; }
  __device__ static float4 widen(float4 quad) { return quad; }
};

struct BFloat16s {
  using Element = u16;
  using Quad = uint2;
  __device__ static float widen(u16 element) { return __uint_as_float(u32(element) << 16); }
  __device__ static float4 widen(uint2 quad) {
    return make_float4(__uint_as_float(quad.x << 16), __uint_as_float(quad.x & 0xffff0000u),
                       __uint_as_float(quad.y << 16), __uint_as_float(quad.y & 0xffff0000u));
  }
};
