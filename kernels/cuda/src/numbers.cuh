// The two storage types, float and bfloat16, and moving them eight at a time.
#pragma once

#include "common.cuh"

using bf16 = u16;

// Compiles a kernel template for both. Go finds them by their mangled names.
#define FOR_BOTH_TYPES(kernel) void* kernel##Instances[] = {(void*)kernel<float>, (void*)kernel<bf16>};

constexpr float kLog2e = 1.44269504f;
#define kMinusInfinity __int_as_float(0xff800000)

__device__ inline float widen(float value) { return value; }
__device__ inline float widen(bf16 value) { return __uint_as_float(u32(value) << 16); }
__device__ inline float lowHalf(u32 pair) { return __uint_as_float(pair << 16); }
__device__ inline float highHalf(u32 pair) { return __uint_as_float(pair & 0xffff0000u); }

__device__ inline u32 pairOf(float low, float high) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
__device__ inline void put(float* to, float value) { *to = value; }
__device__ inline void put(bf16* to, float value) { *to = pairOf(value, 0); }

__device__ inline float fastExp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Eight neighbours in their stored form. At a ragged edge, only the first count
// exist and the rest read as 0. Loading is apart from widening, so that several
// loads can be in flight.
template <class T>
struct Eight {
  static constexpr int kWords = 2 * sizeof(T), kQuads = kWords / 4;
  u32 words[kWords];

  __device__ static bool isWhole(const T* at, i64 count) { return count >= 8 && reinterpret_cast<u64>(at) % 16 == 0; }

  __device__ static Eight loadWhole(const T* from) {
    Eight eight;
#pragma unroll
    for (int i = 0; i < kQuads; i++) {
      const uint4 quad = reinterpret_cast<const uint4*>(from)[i];
      eight.words[4 * i] = quad.x, eight.words[4 * i + 1] = quad.y, eight.words[4 * i + 2] = quad.z, eight.words[4 * i + 3] = quad.w;
    }
    return eight;
  }

  __device__ static Eight load(const T* from, i64 count) {
    return isWhole(from, count) ? loadWhole(from) : of([&](int i) { return i < count ? widen(from[i]) : 0.0f; });
  }

  // The eight that valueAt(0) to valueAt(7) give.
  template <class ValueAt>
  __device__ static Eight of(ValueAt valueAt) {
    Eight eight;
#pragma unroll
    for (int i = 0; i < kWords; i++) eight.words[i] = sizeof(T) == 4 ? __float_as_uint(valueAt(i)) : pairOf(valueAt(2 * i), valueAt(2 * i + 1));
    return eight;
  }

  __device__ float operator[](int i) const {
    if constexpr (sizeof(T) == 4) {
      return __uint_as_float(words[i]);
    } else {
      return i % 2 ? highHalf(words[i / 2]) : lowHalf(words[i / 2]);
    }
  }

  __device__ void storeWhole(T* to) const {
#pragma unroll
    for (int i = 0; i < kQuads; i++) reinterpret_cast<uint4*>(to)[i] = make_uint4(words[4 * i], words[4 * i + 1], words[4 * i + 2], words[4 * i + 3]);
  }

  __device__ void store(T* to, i64 count) const {
    if (isWhole(to, count)) return storeWhole(to);
#pragma unroll
    for (int i = 0; i < 8; i++) {
      if (i < count) put(to + i, (*this)[i]);
    }
  }
};

// A null array reads as zeros.
template <class T>
__device__ inline Eight<T> loadEight(const T* array, u64 index, i64 count) {
  return array ? Eight<T>::load(array + index, count) : Eight<T>{};
}

template <class T, class ValueAt>
__device__ inline void storeEight(T* array, u64 index, i64 count, ValueAt valueAt) {
  Eight<T>::of(valueAt).store(array + index, count);
}

template <class T>
__device__ inline float dot(const T* a, const T* b, int dim) {
  float sum = 0;
#pragma unroll 1
  for (int d = 0; d < dim; d += 8) {
    const auto x = loadEight(a, d, dim - d), y = loadEight(b, d, dim - d);
#pragma unroll
    for (int i = 0; i < 8; i++) sum += x[i] * y[i];
  }
  return sum;
}
