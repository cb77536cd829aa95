// The functions between two products. T is the type that their results are stored as.
#pragma once

#include "numbers.cuh"

// GELU(x) is x times this gate.
struct Gate {
  float value, slope;
};

template <class T, bool kExact>
__device__ inline Gate geluGate(float x) {
  if (kExact) return {0.5f + 0.5f * erff(x * 0.70710678f), 0.39894228f * expf(-0.5f * x * x)};
  float t = x * (0.79788456f + 0.035677408f * (x * x));
  if (sizeof(T) == 4) {
    t = tanhf(t);
  } else {
    asm("tanh.approx.f32 %0, %0;" : "+f"(t));  // good to 11 bits, and bfloat16 keeps 8
  }
  return {0.5f + 0.5f * t, (1 - t * t) * (0.39894228f + 0.053516112f * (x * x))};
}

__device__ inline float sigmoid(float x) { return __fdividef(1, 1 + fastExp2(-kLog2e * x)); }

// What a product may end with, as linear_few.go numbers them. The gated ones make one output of two.
enum Activation : u32 { kNoActivation, kGelu, kExactGelu, kSwiGlu, kGeGlu };

__device__ inline bool isGated(Activation activation) { return activation >= kSwiGlu; }

template <class T>
__device__ inline float activate(Activation activation, float x, float up) {
  if (activation == kNoActivation) return x;
  x *= activation == kSwiGlu ? sigmoid(x) : activation == kExactGelu ? geluGate<T, true>(x).value : geluGate<T, false>(x).value;
  return isGated(activation) ? x * up : x;
}
