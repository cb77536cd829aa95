// A warp's bfloat16 matrix product on the tensor cores. In every fragment a lane holds
// parts of rows quadIndex() and quadIndex()+8: c[0] and c[1] are columns 2·quadLane()
// and the next of the first of those rows, and c[2] and c[3] those of the second.
#pragma once

#include "numbers.cuh"

__device__ inline u32 quadIndex() { return laneIndex() / 4; }
__device__ inline u32 quadLane() { return laneIndex() % 4; }

// c[16×8] += a[16×16] · b[16×8]
__device__ inline void mma(float (&c)[4], u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

// The same over 32 terms, of which each lane holds eight neighbours from each operand.
// A sum does not care about the order of its terms, so they can come straight from memory.
__device__ inline void mma32(float (&c)[4], const uint4& upper, const uint4& lower, const uint4& b) {
  mma(c, upper.x, lower.x, upper.y, lower.y, b.x, b.y);
  mma(c, upper.z, lower.z, upper.w, lower.w, b.z, b.w);
}

__device__ inline uint4 loadQuad(const void* from) { return *static_cast<const uint4*>(from); }

// Four matrices of 8×8 from shared memory, as fragments. Each lane gives the address of one row.
template <bool kTransposed>
__device__ inline uint4 loadMatrices(u32 row) {
  uint4 m;
  if (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];" : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w) : "r"(row) : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];" : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w) : "r"(row) : "memory");
  }
  return m;
}

// Where element e of a lane's fragment n is, when four warps have 16 rows each.
__device__ inline u32 ownRow(int e) { return 16 * (warpIndex() % 4) + quadIndex() + e / 2 * 8; }
__device__ inline u32 ownColumn(int n, int e) { return 8 * n + 2 * quadLane() + e % 2; }

// Calls use(value, n, e) on each element of the fragments.
template <int kFragments, class Use>
__device__ inline void forEach(float (&fragments)[kFragments][4], Use use) {
#pragma unroll
  for (int n = 0; n < kFragments; n++) {
#pragma unroll
    for (int e = 0; e < 4; e++) use(fragments[n][e], n, e);
  }
}

// The running softmax of a lane's two rows.
struct RunningSoftmax {
  float top[2] = {-1e30f, -1e30f};  // finite, so that a row with every score masked stays at 0
  float laneTotal[2] = {};

  // Turns scores into weights, and fades what has been summed so far to match.
  template <int kScores, int kSums>
  __device__ void absorb(float (&scores)[kScores][4], float scale, float (&sums)[kSums][4]) {
#pragma unroll
    for (int r = 0; r < 2; r++) {
      float largest = kMinusInfinity;
#pragma unroll
      for (auto& s : scores) largest = fmaxf(largest, fmaxf(s[2 * r], s[2 * r + 1]));
      const float newTop = fmaxf(top[r], warpMax<4>(largest) * scale), fade = fastExp2(top[r] - newTop);
      top[r] = newTop, laneTotal[r] *= fade;
#pragma unroll
      for (auto& s : scores) {
        s[2 * r] = fastExp2(s[2 * r] * scale - newTop), s[2 * r + 1] = fastExp2(s[2 * r + 1] * scale - newTop);
        laneTotal[r] += s[2 * r] + s[2 * r + 1];
      }
#pragma unroll
      for (auto& sum : sums) sum[2 * r] *= fade, sum[2 * r + 1] *= fade;
    }
  }

  __device__ float total(int r) const { return warpSum<4>(laneTotal[r]); }
};
