// The few cuBLASLt calls in use, found with dlsym, so that building needs none of its
// files and one binary takes version 12 or 13. Every call returns a cublasStatus_t.
#pragma once
#include <stddef.h>
#include <stdint.h>

// One column-major operand, as it is stored.
typedef struct {
  int type, transposed;
  uint64_t rows, cols, stride;
  uint32_t alignment;
  int32_t batch;  // 0 for a single matrix
  int64_t batchStride;
} Operand;

typedef struct {
  void *description, *layouts[3];
  struct {
    uint64_t algorithm[8];
    size_t workspace;
    int state;
    float waves;
    int reserved[4];
  } choice;
} Plan;

enum { kNotSupported = 15 };

// Returns null, or why the library cannot be used.
const char *ltLoad(const char *path);
int ltCreate(void **handle);
void ltDestroy(void *handle);

// d = alpha·a·b + beta·c + bias, where c is laid out as d is. bias is 0 for none.
int ltPlan(void *handle, Plan *plan, Operand a, Operand b, Operand d, uint64_t bias, uint64_t workspaceBytes);
int ltRun(void *handle, Plan *plan, float alpha, uint64_t a, uint64_t b, float beta, uint64_t c, uint64_t d, uint64_t bias, uint64_t workspace, uint64_t workspaceBytes, uintptr_t stream);
void ltFree(Plan *plan);
