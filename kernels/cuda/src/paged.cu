// Writing to the KV cache, and plain attention through it for the prompts that flash.cuh does not take.
#include "hopper.cuh"
#include "pages.cuh"

// One block for each row, and a thread for every eight values of a head.
template <class T>
__global__ void storeKeysAndValues(PAGED_PARAMETERS(T)) {
  const Heads heads{queryHeads, kvHeads, dim, window, scale};
  const CachedRow row = cached[blockIdx.x];
  takeTurn();
  const u32 eights = (dim + 7) / 8;
  for (u32 i = threadIdx.x; i < kvHeads * eights; i += blockDim.x) {
    const u32 head = i / eights, d = i % eights * 8;
    const Pages<T> pages(call, row, heads, layer, head);
    const auto key = loadEight(qkv, heads.keyAt(blockIdx.x, head) + d, dim - d), value = loadEight(qkv, heads.valueAt(blockIdx.x, head) + d, dim - d);
    T* to = pages.key(row.position) + d;
    key.store(to, dim - d), value.store(to + pages.keyToValue(), dim - d);
  }
}
FOR_BOTH_TYPES(storeKeysAndValues)

template <class T>
__global__ void attention(PAGED_PARAMETERS(T), T* y) {
  takeTurn();
  const Heads heads{queryHeads, kvHeads, dim, window, scale};
  const u32 index = warpInGrid() / queryHeads, head = warpInGrid() % queryHeads;
  if (index >= rows || isShort(cached[index])) return;
  const Pages<T> pages(call, cached[index], heads, layer, head / heads.group());
  attend(
      heads, qkv + heads.queryAt(index, head), cached[index].position + 1, [&](u32 j) { return pages.key(j); },
      [&](u32 j, u32 d) { return widen(pages.value(j)[d]); }, [](u32) { return 1.0f; }, y + heads.outputAt(index, head));
}
FOR_BOTH_TYPES(attention)
