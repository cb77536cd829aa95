// Hopper's copies of whole boxes of a matrix, between memory and the slabs of wgmma.cuh.
#pragma once

#include "common.cuh"

// A barrier in shared memory that also counts the bytes of copies. Its turns are numbered from 0.
struct Barrier {
  u64 state;

  __device__ void init(u32 arrivals) { asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(sharedAddress(this)), "r"(arrivals) : "memory"); }
  __device__ void arrive() { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(sharedAddress(this)) : "memory"); }
  __device__ void arriveExpecting(u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(sharedAddress(this)), "r"(bytes) : "memory");
  }
  __device__ void await(u32 turn) {
    asm volatile("{.reg .pred over; again: mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1; @!over bra again;}" ::"r"(sharedAddress(this)), "r"(turn % 2)
                 : "memory");
  }
};

// The driver's description of a matrix and of the size of its boxes. What lies outside the matrix reads as 0, and is not written.
struct alignas(64) Boxes {
  u64 opaque[16];

  __device__ void warmUp() const { asm volatile("prefetch.tensormap [%0];" ::"l"(this) : "memory"); }
  __device__ void load(void* slab, u32 row, u32 col, Barrier& done) const {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" ::"r"(sharedAddress(slab)),
                 "l"(this), "r"(col), "r"(row), "r"(sharedAddress(&done))
                 : "memory");
  }
  __device__ void store(const void* slab, u32 row, u32 col) const {
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(this), "r"(col), "r"(row), "r"(sharedAddress(slab)) : "memory");
  }
};
#define BOXES const __grid_constant__ Boxes

// Ends a group of this thread's stores, and waits until all groups but the last kLeft have been read.
__device__ inline void endStores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }
template <int kLeft>
__device__ inline void awaitStores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kLeft) : "memory");
}

// Stages that one thread fills and others empty, in turn. Steps count up for ever.
template <class Stage, u32 kStages>
struct Ring {
  Stage stages[kStages];
  Barrier filled[kStages], emptied[kStages];

  // One thread calls this, before a barrier of the block.
  __device__ void init(u32 emptiers) {
    for (u32 i = 0; i < kStages; i++) filled[i].init(1), emptied[i].init(emptiers);
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  __device__ Stage& at(u32 step) { return stages[step % kStages]; }
  __device__ Barrier& done(u32 step) { return filled[step % kStages]; }

  __device__ void beginFilling(u32 step) {
    if (step >= kStages) emptied[step % kStages].await(step / kStages - 1);
    done(step).arriveExpecting(sizeof(Stage));
  }
  __device__ Stage& awaitFilled(u32 step) {
    done(step).await(step / kStages);
    return at(step);
  }
  __device__ void release(u32 step) { emptied[step % kStages].arrive(); }
};
