// Rotary positions, alone and after a norm of each head. The output may be the input itself.
#include "hopper.cuh"
#include "numbers.cuh"

// A row is its query heads, its key heads and its value heads. The first 2·half elements
// of each query and key are turned.
#define ROPE_PARAMETERS u32 rows, u32 queryHeads, u32 kvHeads, u32 dim, u32 half, float multiplier, const int *positions, const float *frequencies

struct Rotation {
  u32 dim, half;
  float multiplier, position;  // a negative position turns backwards
  const float* frequencies;

  __device__ float2 turn(u32 i, float a, float b) const {
    float sine, cosine;
    sincosf(__fmul_rn(position, frequencies[i]), &sine, &cosine);
    sine *= multiplier, cosine *= multiplier;
    return {a * cosine - b * sine, a * sine + b * cosine};
  }

  // Has a warp call use(d, element d of the turned head). A lane reads only the elements that it is given.
  template <class Element, class Use>
  __device__ void overHead(Element element, Use use) const {
#pragma unroll 1
    for (u32 i = laneIndex(); i < half; i += 32) {
      const float2 turned = turn(i, element(i), element(i + half));
      use(i, turned.x), use(i + half, turned.y);
    }
#pragma unroll 1
    for (u32 d = 2 * half + laneIndex(); d < dim; d += 32) use(d, element(d));
  }
};

// One block for each row, and a thread for each pair.
template <class T>
__global__ void rope(ROPE_PARAMETERS, float sign, const T* x, T* y) {
  takeTurn();
  const u32 turnedHeads = queryHeads + kvHeads, width = (turnedHeads + kvHeads) * dim;
  const Rotation rotation{dim, half, multiplier, sign * positions[blockIdx.x], frequencies};
  const u64 start = u64(blockIdx.x) * width;
  for (u32 pair = threadIdx.x; pair < turnedHeads * half; pair += blockDim.x) {
    const u64 index = start + pair / half * dim + pair % half;
    const float2 turned = rotation.turn(pair % half, widen(x[index]), widen(x[index + half]));
    put(y + index, turned.x), put(y + index + half, turned.y);
  }
  if (x == y) return;
#pragma unroll 1
  for (u32 col = threadIdx.x; col < width; col += blockDim.x) {
    if (col >= turnedHeads * dim || col % dim >= 2 * half) y[start + col] = x[start + col];
  }
}
FOR_BOTH_TYPES(rope)

// What divides a head by its root mean square.
template <class T>
__device__ inline float normScale(const T* head, u32 dim, float epsilon) {
  float squares = 0;
  for (u32 d = laneIndex(); d < dim; d += 32) squares += widen(head[d]) * widen(head[d]);
  const float scale = rsqrtf(warpSum(squares) / dim + epsilon);
  __syncwarp();
  return scale;
}

template <class T>
__device__ inline void copyHead(const T* from, T* to, u32 dim) {
  if (from == to) return;
#pragma unroll 1
  for (u32 d = laneIndex(); d < dim; d += 32) to[d] = from[d];
}

#define HEAD_NORMS(T) float epsilon, float gainOffset, const T *queryGain, const T *keyGain

// A warp for each head of each row.
template <class T>
__global__ void normedRope(ROPE_PARAMETERS, HEAD_NORMS(T), const T* x, T* y) {
  takeTurn();
  const u32 allHeads = queryHeads + 2 * kvHeads, row = u32(warpInGrid()) / allHeads, head = u32(warpInGrid()) % allHeads;
  if (row >= rows) return;
  x += warpInGrid() * dim, y += warpInGrid() * dim;
  if (head >= queryHeads + kvHeads) return copyHead(x, y, dim);
  const Rotation rotation{dim, half, multiplier, float(positions[row]), frequencies};
  const T* gain = head < queryHeads ? queryGain : keyGain;
  const float scale = normScale(x, dim, epsilon);
  rotation.overHead([&](u32 d) { return widen(x[d]) * scale * (widen(gain[d]) + gainOffset); }, [&](u32 d, float value) { put(y + d, value); });
}
FOR_BOTH_TYPES(normedRope)

// A warp takes one head of every chunks-th row, and leaves its share of the gain's gradient
// in a row of parts: first those of all query heads, then those of the key heads.
template <class T>
__global__ void normedRopeBackward(ROPE_PARAMETERS, HEAD_NORMS(T), u32 chunks, const T* dy, const T* x, T* dx, float* parts) {
  const u32 allHeads = queryHeads + 2 * kvHeads, head = u32(warpInGrid()) % allHeads, chunk = u32(warpInGrid()) / allHeads;
  if (chunk >= chunks) return;
  const bool turned = head < queryHeads + kvHeads;
  const T* gain = head < queryHeads ? queryGain : keyGain;
  float* part = parts + u64(head * chunks + chunk) * dim;
  for (u32 d = laneIndex(); turned && d < dim; d += 32) part[d] = 0;
  for (u64 row = chunk; row < rows; row += chunks) {
    const u64 at = (row * allHeads + head) * dim;
    if (!turned) {
      copyHead(dy + at, dx + at, dim);
      continue;
    }
    const Rotation rotation{dim, half, multiplier, -float(positions[row]), frequencies};
    const float scale = normScale(x + at, dim, epsilon);
    auto grad = [&](u32 d) { return widen(dy[at + d]); };
    auto unit = [&](u32 d) { return widen(x[at + d]) * scale; };
    auto gainOf = [&](u32 d) { return widen(gain[d]) + gainOffset; };
    float alongHead = 0;
    rotation.overHead(grad, [&](u32 d, float g) { part[d] += g * unit(d), alongHead += g * gainOf(d) * unit(d); });
    alongHead = warpSum(alongHead) / dim;
    rotation.overHead(grad, [&](u32 d, float g) { put(dx + at + d, scale * (g * gainOf(d) - unit(d) * alongHead)); });
  }
}
FOR_BOTH_TYPES(normedRopeBackward)
