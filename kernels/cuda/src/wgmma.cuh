// Hopper's products by a warpgroup, which is four warps. Only sm_90a has them. Each warp gets 16 of
// the 64 rows, in the fragments of mma.cuh. They run beside the code that follows, until awaitProducts.
#pragma once

#include "mma.cuh"

// An operand in shared memory is made of slabs: rows of 64 values, from an address that is a multiple
// of 1,024, whose eights change places from row to row so that a column is spread over all banks.
constexpr u32 kSlabCols = 64, kSlabRowBytes = 128;
__device__ inline u32 inSlab(u32 row, u32 col) { return row * kSlabCols + (col ^ row % 8 * 8); }

// Says where an operand is. Its sum runs along a slab's rows or, if it is transposed, down them,
// and then the slab for the next 64 results is slabBytes further on.
struct Operand {
  u64 bits;

  __device__ explicit Operand(const void* slab, u32 slabBytes = 0) : bits(1ull << 62 | u64(8 * kSlabRowBytes / 16) << 32 | slabBytes / 16 << 16 | sharedAddress(slab) / 16 % 0x4000) {}
  __device__ u64 plus(u32 bytes) const { return bits + bytes / 16; }
  // The terms from 16·step on.
  __device__ u64 along(u32 step) const { return plus(32 * step); }
  __device__ u64 down(u32 step) const { return plus(16 * kSlabRowBytes * step); }
};

// Keeps the compiler from moving the use of registers past this point.
template <int kCount>
__device__ inline void pin(float (&fragments)[kCount][4]) {
#pragma unroll
  for (auto& f : fragments) asm volatile("" : "+f"(f[0]), "+f"(f[1]), "+f"(f[2]), "+f"(f[3])::"memory");
}
template <int kCount>
__device__ inline void pin(u32 (&fragments)[kCount][4]) {
#pragma unroll
  for (auto& f : fragments) asm volatile("" : "+r"(f[0]), "+r"(f[1]), "+r"(f[2]), "+r"(f[3])::"memory");
}

// These two bracket a group of products.
__device__ inline void beginProducts() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void endProducts() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits for all groups but the last kLeft.
template <int kLeft>
__device__ inline void awaitProducts() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kLeft) : "memory");
}

// Whoever wrote shared memory calls this before the barrier after which products or bulk copies read it.
__device__ inline void publishShared() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

#define SUMS_1(n) "+f"(c[n][0]), "+f"(c[n][1]), "+f"(c[n][2]), "+f"(c[n][3])
#define SUMS_2(n) SUMS_1(n), SUMS_1(n + 1)
#define SUMS_4(n) SUMS_2(n), SUMS_2(n + 2)
#define SUMS_8(n) SUMS_4(n), SUMS_4(n + 4)
#define SUMS_16(n) SUMS_8(n), SUMS_8(n + 8)
#define PLACES_2 "%0,%1,%2,%3,%4,%5,%6,%7"
#define PLACES_4 PLACES_2 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define PLACES_8 PLACES_4 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define PLACES_16 \
  PLACES_8 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define PRODUCT(fragments, cols, adds) \
  "{.reg .pred adds; setp.ne.u32 adds, %" #adds ", 0; wgmma.mma_async.sync.aligned.m64n" #cols "k16.f32.bf16.bf16 {" PLACES_##fragments "}, "

// c[64×cols] = a[64×16] · b, plus c if adds. a is in registers or in shared memory. The numbers are those of the operands after c.
#define DEFINE_PRODUCTS(fragments, cols, i0, i1, i2, i3, i4, i5, i6)                                                                    \
  template <bool kTransposed>                                                                                                           \
  __device__ inline void startProduct(float (&c)[fragments][4], const u32 (&a)[4], u64 b, u32 adds) {                                   \
    asm volatile(PRODUCT(fragments, cols, i0) "{%" #i3 ",%" #i4 ",%" #i5 ",%" #i6 "}, %" #i1 ", adds, 1, 1, %" #i2 ";}"                 \
                 : SUMS_##fragments(0)                                                                                                  \
                 : "r"(adds), "l"(b), "n"(int(kTransposed)), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));                               \
  }                                                                                                                                     \
  template <bool kTransposed>                                                                                                           \
  __device__ inline void startProduct(float (&c)[fragments][4], u64 a, u64 b, u32 adds) {                                               \
    asm volatile(PRODUCT(fragments, cols, i0) "%" #i3 ", %" #i1 ", adds, 1, 1, 0, %" #i2 ";}"                                           \
                 : SUMS_##fragments(0)                                                                                                  \
                 : "r"(adds), "l"(b), "n"(int(kTransposed)), "l"(a));                                                                   \
  }
DEFINE_PRODUCTS(2, 16, 8, 9, 10, 11, 12, 13, 14)
DEFINE_PRODUCTS(4, 32, 16, 17, 18, 19, 20, 21, 22)
DEFINE_PRODUCTS(8, 64, 32, 33, 34, 35, 36, 37, 38)
DEFINE_PRODUCTS(16, 128, 64, 65, 66, 67, 68, 69, 70)
