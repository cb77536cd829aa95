// What is done with rows of logits, a block to a row: the loss, and the steps around a draw.
#include "call.cuh"
#include "numbers.cuh"

// rowAt(col) is where to read the eight from col on.
template <class RowAt>
__device__ inline float logSumExp(int cols, RowAt rowAt) {
  float top = -3e38f, sum = 0;
  for (int col = 8 * threadIdx.x; col < cols; col += 16 * blockDim.x) {
    const int counts[2] = {cols - col, cols - col - 8 * int(blockDim.x)};
    const auto first = loadEight(rowAt(col), 0, counts[0]), second = loadEight(rowAt(col + 8 * blockDim.x), 0, counts[1]);
    float values[16], newTop = top;
#pragma unroll
    for (int i = 0; i < 16; i++) values[i] = i < 8 ? first[i % 8] : second[i % 8];
    if (counts[1] < 8) {
#pragma unroll
      for (int i = 0; i < 16; i++) values[i] = i % 8 < counts[i / 8] ? values[i] : kMinusInfinity;
    }
#pragma unroll
    for (int i = 0; i < 16; i++) newTop = fmaxf(newTop, values[i]);
    sum *= fastExp2((top - newTop) * kLog2e);
    top = newTop;
#pragma unroll
    for (int i = 0; i < 16; i++) sum += fastExp2((values[i] - top) * kLog2e);
  }
  const float rowTop = blockMax(top);
  return rowTop + logf(blockSum(sum * fastExp2((top - rowTop) * kLog2e)));
}

// Stores each row's loss and, if asked, replaces its logits by their gradient. The columns from cols to stride
// are padding, whose gradient is 0. The first kept, a multiple of 8, wait in shared memory between the two passes.
template <class T>
__global__ void __launch_bounds__(512, 2) crossEntropy(int cols, int stride, int kept, const Call* call, const int* targets, u32 differentiate, T* logits, float* losses) {
  T *row = logits + u64(blockIdx.x) * stride, *copy = &sharedAs<T>();
  constexpr int kPerCopy = 16 / sizeof(T);
  for (int col = kPerCopy * threadIdx.x; col < kept; col += kPerCopy * blockDim.x) startCopy(sharedAddress(copy + col), row + col);
  const int target = targets[blockIdx.x];
  const float wanted = widen(row[max(target, 0)]);
  awaitCopies();
  __syncthreads();
  auto rowAt = [&](int col) -> const T* { return (col < kept ? copy : row) + col; };
  const float total = logSumExp(cols, rowAt);
  if (threadIdx.x == 0) losses[blockIdx.x] = target < 0 ? 0 : total - wanted;
  if (!differentiate) return;
  const float scale = target < 0 ? 0 : call->lossScale;
#pragma unroll 2
  for (int col = 8 * threadIdx.x; col < stride; col += 8 * blockDim.x) {
    const auto in = Eight<T>::loadWhole(rowAt(col));
    auto probability = [&](int i) { return fastExp2((in[i] - total) * kLog2e); };
    if (col + 8 <= cols && u32(target - col) >= 8) {
      Eight<T>::of([&](int i) { return scale * probability(i); }).storeWhole(row + col);
    } else {
      Eight<T>::of([&](int i) { return col + i < cols ? scale * (probability(i) - (col + i == target)) : 0; }).storeWhole(row + col);
    }
  }
}
FOR_BOTH_TYPES(crossEntropy)

extern "C" __global__ void __launch_bounds__(1024) sumLosses(u32 rows, const Call* call, const float* losses, float* loss) {
  double sum = 0;
#pragma unroll 16
  for (u32 row = threadIdx.x; row < rows; row += blockDim.x) sum += losses[row];
  sum = blockSum(sum);
  if (threadIdx.x == 0) *loss = sum * call->lossScale;
}

// Copies the logits with the repetition penalty and the masks applied. An id that is
// seen twice is penalised once, because each write starts from the raw value.
extern "C" __global__ void __launch_bounds__(1024) adjustLogits(int cols, const Call* call, const Adjustment* adjustments, const float* raw, float* adjusted) {
  const Adjustment a = adjustments[blockIdx.x];
  raw += u64(blockIdx.x) * cols, adjusted += u64(blockIdx.x) * cols;
#pragma unroll 2
  for (int col = 8 * threadIdx.x; col < cols; col += 8 * blockDim.x) loadEight(raw, col, cols - col).store(adjusted + col, cols - col);
  __syncthreads();
  for (u32 i = threadIdx.x; i < a.seenCount; i += blockDim.x) {
    const int id = call->list<int>(a.seen)[i];
    adjusted[id] = raw[id] > 0 ? raw[id] / a.penalty : raw[id] * a.penalty;
  }
  __syncthreads();
  for (u32 i = threadIdx.x; i < a.maskedCount; i += blockDim.x) adjusted[call->list<int>(a.masked)[i]] = kMinusInfinity;
  if (a.allowedWords == 0) return;
  const u32* allowed = call->list<u32>(a.allowed);
#pragma unroll 8
  for (u32 id = threadIdx.x; id < cols; id += blockDim.x) {
    const u32 word = id / 32 < a.allowedWords ? __ldg(allowed + id / 32) : 0;
    if (!(word >> id % 32 & 1)) adjusted[id] = kMinusInfinity;
  }
}

extern "C" __global__ void __launch_bounds__(1024) chosenLogProbs(int cols, const float* raw, const i64* ids, float* logProbs) {
  raw += u64(blockIdx.x) * cols;
  const float total = logSumExp(cols, [&](int col) { return raw + col; });
  if (threadIdx.x == 0) logProbs[blockIdx.x] = raw[max(ids[blockIdx.x], 0ll)] - total;
}
