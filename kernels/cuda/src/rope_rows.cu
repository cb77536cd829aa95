// rope.cu's normed kernels for the many rows of training, where they must run at the speed of memory.
// Heads have 16, 32, 64, 128 or 256 elements, and are turned whole. The output may be the input itself.
//
// A warp takes a row's queries, keys or values (blockIdx.y), several heads at a time. A lane holds eight
// pairs of a head, always the same eight, so it needs their gains once and their angles once a row.
#include "numbers.cuh"

#define ROW_PARAMETERS(T)                                                                                                                    \
  u32 rows, u32 queryHeads, u32 kvHeads, u32 dim, u32 half, float multiplier, const int *positions, const float *frequencies, float epsilon, \
      float gainOffset, const T *queryGain, const T *keyGain

struct Lane {
  u32 lanes, head, pair;  // the lanes of one head; this lane's head among the warp's, and its first pair
  u32 heads, width, start;

  __device__ Lane(u32 queryHeads, u32 kvHeads, u32 dim)
      : lanes(dim / 16), head(laneIndex() / lanes), pair(laneIndex() % lanes * 8), heads(blockIdx.y ? kvHeads : queryHeads),
        width((queryHeads + 2 * kvHeads) * dim), start(blockIdx.y ? (queryHeads + (blockIdx.y - 1) * kvHeads) * dim : 0) {}

  __device__ bool hasValues() const { return blockIdx.y == 2; }

  __device__ float headSum(float value) const {
    for (u32 step = lanes / 2; step > 0; step /= 2) value += __shfl_xor_sync(kAllLanes, value, step);
    return value;
  }

  template <class T>
  __device__ void copy(u64 row, u32 dim, const T* from, T* to) const {
    const u64 at = row * width + start;
    for (u32 i = 8 * laneIndex(); from != to && i < heads * dim; i += 8 * 32) Eight<T>::load(from + at + i, 8).store(to + at + i, 8);
  }
};

// Eight pairs, whose second elements lie half a head after the first.
template <class T>
struct Pairs {
  Eight<T> a, b;

  __device__ Pairs(const T* at, u32 half, i64 count) : a(Eight<T>::load(at, count)), b(Eight<T>::load(at + half, count)) {}

  __device__ float squares() const {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < 8; i++) sum += a[i] * a[i] + b[i] * b[i];
    return sum;
  }
};

struct Angles {
  float sine[8], cosine[8];

  __device__ Angles(float position, const float* frequencies, float multiplier) {
#pragma unroll
    for (int i = 0; i < 8; i++) {
      sincosf(__fmul_rn(position, frequencies[i]), &sine[i], &cosine[i]);
      sine[i] *= multiplier, cosine[i] *= multiplier;
    }
  }

  __device__ float2 turn(int i, float a, float b) const { return {a * cosine[i] - b * sine[i], a * sine[i] + b * cosine[i]}; }
};

template <class T>
__global__ void normedRopeRows(ROW_PARAMETERS(T), const T* x, T* y) {
  const Lane lane(queryHeads, kvHeads, dim);
  const u64 row = warpInGrid();
  if (row >= rows) return;
  if (lane.hasValues()) return lane.copy(row, dim, x, y);
  const Pairs<T> gain((blockIdx.y ? keyGain : queryGain) + lane.pair, half, 8);
  const Angles angles(positions[row], frequencies + lane.pair, multiplier);
  for (u32 first = 0; first < lane.heads; first += 32 / lane.lanes) {
    const u64 at = row * lane.width + lane.start + (first + lane.head) * dim + lane.pair;
    const i64 count = first + lane.head < lane.heads ? 8 : 0;
    const Pairs<T> in(x + at, half, count);
    const float scale = rsqrtf(lane.headSum(in.squares()) / dim + epsilon);
    auto turned = [&](int i) { return angles.turn(i, in.a[i] * scale * (gain.a[i] + gainOffset), in.b[i] * scale * (gain.b[i] + gainOffset)); };
    storeEight(y, at, count, [&](int i) { return turned(i).x; });
    storeEight(y, at + half, count, [&](int i) { return turned(i).y; });
  }
}
FOR_BOTH_TYPES(normedRopeRows)

// A warp takes every chunks-th row, and leaves its share of the gain's gradient in a row of
// parts: first those of the queries, then those of the keys.
template <class T>
__global__ void __launch_bounds__(128, 4) normedRopeRowsBackward(ROW_PARAMETERS(T), u32 chunks, const T* dy, const T* x, T* dx, float* parts) {
  const Lane lane(queryHeads, kvHeads, dim);
  const u32 chunk = warpInGrid();
  if (chunk >= chunks) return;
  if (lane.hasValues()) {
    for (u64 row = chunk; row < rows; row += chunks) lane.copy(row, dim, dy, dx);
    return;
  }
  const Pairs<T> gain((blockIdx.y ? keyGain : queryGain) + lane.pair, half, 8);
  float2 byGain[8] = {};
  for (u64 row = chunk; row < rows; row += chunks) {
    const Angles angles(-float(positions[row]), frequencies + lane.pair, multiplier);
    for (u32 first = 0; first < lane.heads; first += 32 / lane.lanes) {
      const u64 at = row * lane.width + lane.start + (first + lane.head) * dim + lane.pair;
      const bool present = first + lane.head < lane.heads;
      const i64 count = present ? 8 : 0;
      const Pairs<T> in(x + at, half, count), grad(dy + at, half, count);
      const float squares = lane.headSum(in.squares()), scale = present ? rsqrtf(squares / dim + epsilon) : 0;
      float2 g[8];
      float alongHead = 0;
#pragma unroll
      for (int i = 0; i < 8; i++) {
        const float2 back = angles.turn(i, grad.a[i], grad.b[i]), unit = {in.a[i] * scale, in.b[i] * scale};
        byGain[i].x += back.x * unit.x, byGain[i].y += back.y * unit.y;
        g[i] = {back.x * (gain.a[i] + gainOffset), back.y * (gain.b[i] + gainOffset)};
        alongHead += g[i].x * unit.x + g[i].y * unit.y;
      }
      const float slope = scale * lane.headSum(alongHead) / dim;
      storeEight(dx, at, count, [&](int i) { return scale * (g[i].x - in.a[i] * slope); });
      storeEight(dx, at + half, count, [&](int i) { return scale * (g[i].y - in.b[i] * slope); });
    }
  }
  float* part = parts + (u64(blockIdx.y) * chunks + chunk) * dim + lane.pair;
#pragma unroll
  for (int i = 0; i < 8; i++) {
    for (u32 step = lane.lanes; step < 32; step *= 2) {
      byGain[i].x += __shfl_xor_sync(kAllLanes, byGain[i].x, step), byGain[i].y += __shfl_xor_sync(kAllLanes, byGain[i].y, step);
    }
    if (lane.head == 0) part[i] = byGain[i].x, part[half + i] = byGain[i].y;
  }
}
FOR_BOTH_TYPES(normedRopeRowsBackward)
