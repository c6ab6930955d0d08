// Stands in for the few things from PyTorch's headers that kernels use. Do not edit it: it is not part of the result.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <stdint.h>

#define C10_WARP_SIZE 32
#define C10_DEVICE __device__
#define C10_HOST_DEVICE __host__ __device__
#define C10_LAUNCH_BOUNDS_1(threads) __launch_bounds__(threads)
#define CUDA_KERNEL_LOOP_TYPE(i, n, type) \
    for (type i = blockIdx.x * blockDim.x + threadIdx.x; i < (n); i += blockDim.x * gridDim.x)
#define CUDA_KERNEL_LOOP(i, n) CUDA_KERNEL_LOOP_TYPE(i, n, int)

// Arithmetic is done in float, and is rounded again unless the other operand is a float or a double.
#define STAND_IN_MIXED(Type, op, Other, Result, As)                                                      \
    inline __host__ __device__ Result operator op(Type a, Other b) { return (As)(float)a op (As)b; } \
    inline __host__ __device__ Result operator op(Other a, Type b) { return (As)a op (As)(float)b; }
#define STAND_IN_OPERATOR(Type, op)                                                                          \
    inline __host__ __device__ Type operator op(const Type& a, const Type& b) { return (float)a op (float)b; } \
    inline __host__ __device__ Type& operator op##=(Type& a, const Type& b) { return a = a op b; }           \
    inline __host__ __device__ float& operator op##=(float& a, const Type& b) { return a op##= (float)b; }   \
    STAND_IN_MIXED(Type, op, float, float, float)                                                            \
    STAND_IN_MIXED(Type, op, double, double, double)                                                         \
    STAND_IN_MIXED(Type, op, int, Type, Type)                                                                \
    STAND_IN_MIXED(Type, op, int64_t, Type, Type)
#define STAND_IN_NUMBER(Type, Native, from_float, to_float)                                        \
    struct alignas(2) Type {                                                                       \
        unsigned short x;                                                                          \
        Type() = default;                                                                          \
        __host__ __device__ Type(const Native& value) : x(*(const unsigned short*)&value) {}       \
        __host__ __device__ Type(float value) : Type(from_float(value)) {}                         \
        __host__ __device__ operator float() const { return to_float(*(const Native*)&x); }        \
        __host__ __device__ operator Native() const { return *(const Native*)&x; }                 \
    };                                                                                             \
    inline __host__ __device__ Type operator-(const Type& a) { return -(float)a; }                 \
    STAND_IN_OPERATOR(Type, +) STAND_IN_OPERATOR(Type, -) STAND_IN_OPERATOR(Type, *) STAND_IN_OPERATOR(Type, /)

namespace c10 {
STAND_IN_NUMBER(Half, __half, __float2half, __half2float)
STAND_IN_NUMBER(BFloat16, __nv_bfloat16, __float2bfloat16, __bfloat162float)
}  // namespace c10

namespace at {
using namespace c10;
template <class T> struct Widened { using math = T; using sum = decltype(T() + int64_t()); };
template <> struct Widened<Half> { using math = float; using sum = float; };
template <> struct Widened<BFloat16> { using math = float; using sum = float; };
template <class T> using opmath_type = typename Widened<T>::math;
template <class T, bool on_device> using acc_type = typename Widened<T>::sum;
template <class T> __host__ __device__ T ceil_div(T a, T b) { return (a + b - 1) / b; }
}  // namespace at

namespace torch {
using namespace at;
}

#define gpuAtomicAdd atomicAdd
#define gpuAtomicAddNoReturn atomicAdd
