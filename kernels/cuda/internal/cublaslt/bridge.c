//go:build gpu

#include "bridge.h"

#include <dlfcn.h>

// Values from cublasLt.h.
enum { kFloat32 = 0, kCompute32 = 68, kBiasEpilogue = 4, kReduceInComputeType = 2, kReduceAnyhow = 7 };
enum { kTransposeA = 3, kTransposeB = 4, kEpilogue = 7, kBiasPointer = 8 };
enum { kWorkspaceBytes = 1, kReductions = 3, kAlignmentOfA = 5 };
enum { kBatchCount = 5, kBatchStride = 6 };

#define CALLS(X)                                                                                                      \
  X(Create, void **)                                                                                                  \
  X(Destroy, void *)                                                                                                  \
  X(MatmulDescCreate, void **, int, int)                                                                              \
  X(MatmulDescDestroy, void *)                                                                                        \
  X(MatmulDescSetAttribute, void *, int, const void *, size_t)                                                        \
  X(MatrixLayoutCreate, void **, int, uint64_t, uint64_t, int64_t)                                                    \
  X(MatrixLayoutDestroy, void *)                                                                                      \
  X(MatrixLayoutSetAttribute, void *, int, const void *, size_t)                                                      \
  X(MatmulPreferenceCreate, void **)                                                                                  \
  X(MatmulPreferenceDestroy, void *)                                                                                  \
  X(MatmulPreferenceSetAttribute, void *, int, const void *, size_t)                                                  \
  X(MatmulAlgoGetHeuristic, void *, void *, void *, void *, void *, void *, void *, int, void *, int *)               \
  X(Matmul, void *, void *, const float *, uint64_t, void *, uint64_t, void *, const float *, uint64_t, void *, uint64_t, \
    void *, const void *, uint64_t, size_t, uintptr_t)

#define DECLARE(name, ...) static int (*name)(__VA_ARGS__);
CALLS(DECLARE)

const char *ltLoad(const char *path) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) return dlerror();
#define FIND(name, ...) \
  if (!(name = dlsym(library, "cublasLt" #name))) return "it lacks cublasLt" #name;
  CALLS(FIND)
  return NULL;
}

int ltCreate(void **handle) { return Create(handle); }
void ltDestroy(void *handle) { Destroy(handle); }

#define SET(object, setter, attribute, value) (status = status ? status : setter(object, attribute, &(value), sizeof(value)))

int ltPlan(void *handle, Plan *plan, Operand a, Operand b, Operand d, uint64_t bias, uint64_t workspaceBytes) {
  int status = MatmulDescCreate(&plan->description, kCompute32, kFloat32);
  SET(plan->description, MatmulDescSetAttribute, kTransposeA, a.transposed);
  SET(plan->description, MatmulDescSetAttribute, kTransposeB, b.transposed);
  if (bias) {
    const int epilogue = kBiasEpilogue;
    SET(plan->description, MatmulDescSetAttribute, kEpilogue, epilogue);
    SET(plan->description, MatmulDescSetAttribute, kBiasPointer, bias);
  }
  const Operand operands[4] = {a, b, d, d};
  for (int i = 0; i < 3 && !status; i++) {
    status = MatrixLayoutCreate(&plan->layouts[i], operands[i].type, operands[i].rows, operands[i].cols, operands[i].stride);
    if (operands[i].batch) {
      SET(plan->layouts[i], MatrixLayoutSetAttribute, kBatchCount, operands[i].batch);
      SET(plan->layouts[i], MatrixLayoutSetAttribute, kBatchStride, operands[i].batchStride);
    }
  }

  void *preference = NULL;
  if (!status) status = MatmulPreferenceCreate(&preference);
  // Partial sums must not be rounded to bfloat16.
  const uint32_t reductions = d.type == kFloat32 ? kReduceAnyhow : kReduceInComputeType;
  SET(preference, MatmulPreferenceSetAttribute, kReductions, reductions);
  SET(preference, MatmulPreferenceSetAttribute, kWorkspaceBytes, workspaceBytes);
  for (int i = 0; i < 4; i++) SET(preference, MatmulPreferenceSetAttribute, kAlignmentOfA + i, operands[i].alignment);
  int found = 0;
  void **layouts = plan->layouts;
  if (!status) {
    status = MatmulAlgoGetHeuristic(handle, plan->description, layouts[0], layouts[1], layouts[2], layouts[2], preference, 1, &plan->choice, &found);
  }
  if (preference) MatmulPreferenceDestroy(preference);
  return status ? status : found ? 0 : kNotSupported;
}

int ltRun(void *handle, Plan *plan, float alpha, uint64_t a, uint64_t b, float beta, uint64_t c, uint64_t d, uint64_t bias, uint64_t workspace, uint64_t workspaceBytes, uintptr_t stream) {
  int status = 0;
  if (bias) SET(plan->description, MatmulDescSetAttribute, kBiasPointer, bias);
  if (!c) beta = 0;
  void **layouts = plan->layouts;
  return status ? status
                : Matmul(handle, plan->description, &alpha, a, layouts[0], b, layouts[1], &beta, c ? c : d, layouts[2], d, layouts[2],
                         plan->choice.algorithm, workspace, workspaceBytes, stream);
}

void ltFree(Plan *plan) {
  if (plan->description) MatmulDescDestroy(plan->description);
  for (int i = 0; i < 3; i++) {
    if (plan->layouts[i]) MatrixLayoutDestroy(plan->layouts[i]);
  }
}
