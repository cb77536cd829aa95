// Integer names, and the sums over warps and blocks that every kernel uses.
#pragma once

using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

constexpr u32 kAllLanes = 0xffffffffu;

__device__ inline u32 laneIndex() { return threadIdx.x & 31; }
__device__ inline u32 warpIndex() { return threadIdx.x >> 5; }
__device__ inline u64 warpInGrid() { return u64(blockIdx.x) * (blockDim.x / 32) + warpIndex(); }

// The sum over each aligned group of kLanes lanes, in all of them.
template <int kLanes = 32, class T>
__device__ inline T warpSum(T value) {
#pragma unroll
  for (int step = kLanes / 2; step > 0; step /= 2) value += __shfl_xor_sync(kAllLanes, value, step);
  return value;
}

template <int kLanes = 32>
__device__ inline float warpMax(float value) {
#pragma unroll
  for (int step = kLanes / 2; step > 0; step /= 2) value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, step));
  return value;
}

// Replaces each value by its sum over the block, which must be whole warps.
template <class T, int kCount>
__device__ inline void blockSums(T (&values)[kCount]) {
  __shared__ T byWarp[kCount][32];
#pragma unroll
  for (int i = 0; i < kCount; i++) values[i] = warpSum(values[i]);
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kCount; i++) {
    if (laneIndex() == 0) byWarp[i][warpIndex()] = values[i];
    values[i] = 0;
  }
  __syncthreads();
  for (u32 warp = 0; warp < blockDim.x / 32; warp++) {
#pragma unroll
    for (int i = 0; i < kCount; i++) values[i] += byWarp[i][warp];
  }
}

template <class T>
__device__ inline T blockSum(T value) {
  T values[1] = {value};
  blockSums(values);
  return values[0];
}

__device__ inline float blockMax(float value) {
  __shared__ float byWarp[32];
  value = warpMax(value);
  __syncthreads();
  if (laneIndex() == 0) byWarp[warpIndex()] = value;
  __syncthreads();
  return warpMax(byWarp[laneIndex() < blockDim.x / 32 ? laneIndex() : 0]);
}

// The sum of this lane's value and those of the lanes below it.
template <class T>
__device__ inline T warpRunningSum(T value) {
#pragma unroll
  for (u32 step = 1; step < 32; step *= 2) {
    T below = __shfl_up_sync(kAllLanes, value, step);
    if (laneIndex() >= step) value += below;
  }
  return value;
}

// The block's dynamic shared memory.
template <class T>
__device__ inline T& sharedAs() {
  extern __shared__ __align__(1024) unsigned char sharedBytes[];
  return *reinterpret_cast<T*>(sharedBytes);
}

__device__ inline u32 sharedAddress(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Starts copying 16 bytes to shared memory. awaitCopies waits for those of this thread.
__device__ inline void startCopy(u32 to, const void* from) { asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory"); }
__device__ inline void awaitCopies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Asks for a line of 128 bytes to be brought into the second-level cache.
__device__ inline void prefetch(const void* at) { asm volatile("prefetch.global.L2 [%0];" ::"l"(at)); }
