// Adapts the toolkit's header for gorgonia.org/cu. This folder goes first on the include path.
#pragma once
#include_next <cuda.h>

// cu's init ends the process if this fails. Package startup makes the real call.
static inline CUresult minigptSkipInit(unsigned int flags) { return CUDA_SUCCESS; }
#define cuInit minigptSkipInit

// CUDA 13 changed five of the calls that cu uses. The driver still exports their earlier forms.
#if CUDA_VERSION >= 13000
#undef cuCtxCreate
#undef cuMemAdvise
#undef cuMemPrefetchAsync
#undef cuGraphAddDependencies
#undef cuGraphGetEdges
#define cuCtxCreate cuCtxCreate_v2

CUresult CUDAAPI cuCtxCreate_v2(CUcontext *context, unsigned int flags, CUdevice device);
CUresult CUDAAPI cuMemAdvise(CUdeviceptr address, size_t bytes, CUmem_advise advice, CUdevice device);
CUresult CUDAAPI cuMemPrefetchAsync(CUdeviceptr address, size_t bytes, CUdevice device, CUstream stream);
CUresult CUDAAPI cuGraphAddDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to, size_t count);
CUresult CUDAAPI cuGraphGetEdges(CUgraph graph, CUgraphNode *from, CUgraphNode *to, size_t *count);
#endif
