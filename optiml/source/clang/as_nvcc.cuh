// What nvcc reads ahead of every file.
#include <__clang_cuda_runtime_wrapper.h>
#define __NVCC__ 1

// What nvcc gives host code, and clang only device code.
#define OPTIML_EXTREMES(Result, A, B) __host__ Result min(A, B); __host__ Result max(A, B);
#define OPTIML_INTEGERS(T)                                                                 \
    OPTIML_EXTREMES(T, T, T) OPTIML_EXTREMES(unsigned T, unsigned T, unsigned T)           \
    OPTIML_EXTREMES(unsigned T, T, unsigned T) OPTIML_EXTREMES(unsigned T, unsigned T, T)
OPTIML_INTEGERS(int)
OPTIML_INTEGERS(long)
OPTIML_INTEGERS(long long)
OPTIML_EXTREMES(float, float, float)
OPTIML_EXTREMES(double, double, double)
OPTIML_EXTREMES(double, float, double)
OPTIML_EXTREMES(double, double, float)
__host__ float rsqrtf(float);
__host__ double rsqrt(double);
