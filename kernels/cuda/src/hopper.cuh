// What Hopper added, each with a fallback for earlier cards.
#pragma once

#include "common.cuh"

// A kernel that calls awaitEarlierKernels is started early, and until then may read only the weights,
// the call, and what earlier runs wrote. At least one of its blocks must wait. It lets the next start in turn.
__device__ inline void letNextKernelStart() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
__device__ inline void awaitEarlierKernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
__device__ inline void takeTurn() {
  letNextKernelStart();
  awaitEarlierKernels();
}

// Before Hopper, every block is a cluster of one.
namespace cluster {

#if __CUDA_ARCH__ >= 900

__device__ inline u32 size() { return __clusterSizeInBlocks(); }
__device__ inline u32 rank() { return __clusterRelativeBlockRank(); }

// A barrier for the whole cluster, in two halves.
__device__ inline void arrive() {
  if (size() > 1) __cluster_barrier_arrive();
}
__device__ inline void wait() {
  if (size() > 1) {
    __cluster_barrier_wait();
  } else {
    __syncthreads();
  }
}

// Lets each block send the same number of bytes to all, with none of the fences that make the barrier slow.
// It is for one use, and a barrier of the cluster must come between open and that.
struct Exchange {
  u64 barrier;

  __device__ void open(u32 bytesEach) {
    if (size() == 1) return;
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1; fence.mbarrier_init.release.cluster;" ::"r"(sharedAddress(this)),
                 "r"(bytesEach * (size() - 1))
                 : "memory");
  }

  // Copies this block's own array to the same place in the others, and waits for theirs. It starts with a barrier of the block.
  template <class T, u32 kCount>
  __device__ void share(T (&own)[kCount]) {
    constexpr u32 kQuads = sizeof(own) / 16;
    __syncthreads();
    if (size() == 1) return;
    if (const u32 to = threadIdx.x / kQuads; to < size() && to != rank()) {
      const uint4& quad = reinterpret_cast<const uint4*>(own)[threadIdx.x % kQuads];
      asm volatile(
          "{.reg .u32 at, done; mapa.shared::cluster.u32 at, %0, %2; mapa.shared::cluster.u32 done, %1, %2;"
          "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [at], {%3,%4,%5,%6}, [done];}" ::"r"(sharedAddress(&quad)),
          "r"(sharedAddress(this)), "r"(to), "r"(quad.x), "r"(quad.y), "r"(quad.z), "r"(quad.w)
          : "memory");
    }
    asm volatile("{.reg .pred over; again: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 over, [%0], 0; @!over bra again;}" ::"r"(sharedAddress(this)) : "memory");
  }
};

// The sum of a shared variable over all the blocks, of which there are at most eight.
__device__ inline float4 sum(const float4& variable) {
  if (size() == 1) return variable;
  float4 parts[8] = {}, total = {};
#pragma unroll
  for (u32 rank = 0; rank < 8; rank++) {
    if (rank >= size()) break;
    asm volatile("{.reg .u32 at; mapa.shared::cluster.u32 at, %4, %5; ld.shared::cluster.v4.f32 {%0,%1,%2,%3}, [at];}"
                 : "=f"(parts[rank].x), "=f"(parts[rank].y), "=f"(parts[rank].z), "=f"(parts[rank].w)
                 : "r"(sharedAddress(&variable)), "r"(rank)
                 : "memory");
  }
#pragma unroll
  for (const float4& part : parts) total = {total.x + part.x, total.y + part.y, total.z + part.z, total.w + part.w};
  return total;
}

// Keeps a block's shared memory for as long as others may read it.
__device__ inline void leave() {
  if (size() > 1) __cluster_barrier_arrive_relaxed(), __cluster_barrier_wait();
}

// The same shared variable in the block of another rank.
template <class T>
__device__ inline T& in(u32 rank, T& variable) {
  return size() > 1 ? *static_cast<T*>(__cluster_map_shared_rank(&variable, rank)) : variable;
}

#else

__device__ inline u32 size() { return 1; }
__device__ inline u32 rank() { return 0; }
__device__ inline void arrive() {}
__device__ inline void wait() { __syncthreads(); }
struct Exchange {
  __device__ void open(u32) {}
  template <class T>
  __device__ void share(T&) {
    __syncthreads();
  }
};
template <class T>
__device__ inline T& in(u32, T& variable) {
  return variable;
}

#endif

__device__ inline void sync() {
  arrive();
  wait();
}

}  // namespace cluster
