// Flash attention for heads of 256. Each size is a module of its own, so that the
// driver compiles only the one in use.
constexpr int kDim = 256;
#include "flash.cuh"
