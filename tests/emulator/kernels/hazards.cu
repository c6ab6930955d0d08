// Faults and races, and correct code that resembles them. Comments mark the lines that tests expect.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>

#include <cassert>

#define CASE(name, blocks, threads)                                                          \
    __global__ void name##_kernel(float* x, float* y, int n);                                \
    extern "C" void name(float* x, float* y, int n) { name##_kernel<<<blocks, threads>>>(x, y, n); } \
    __global__ void name##_kernel(float* x, float* y, int n)
#define T threadIdx.x

extern "C" void entry() {}

CASE(read_at, 1, 32) { y[T] = __ldg(x + T + n); }  // read_at
CASE(atomic_at, 1, 32) { atomicAdd(reinterpret_cast<__half2*>(y) + n, __floats2half2_rn(1, 1)); }  // atomic_at
CASE(vector_at, 1, 1) { *reinterpret_cast<float4*>(y) = *reinterpret_cast<float4*>(x + n); }  // vector_at
CASE(shared_at, 2, 32) {
    __shared__ float tile[32];
    tile[T + n] = x[T];  // shared_at
    __syncthreads();
    y[blockIdx.x * 32 + T] = tile[31 - T];
}
CASE(either, 1, 64) { (T % 2 ? x : y)[T + n] = T; }  // either
extern "C" void clear(float* x, float* y, int n) { cudaMemset(x, 0, n), either(x, y, 0); }
extern "C" void no_blocks(float* x, float* y, int n) { either_kernel<<<n, 32>>>(x, y, 0), y[0] = cudaGetLastError(); }
extern "C" void after_no_blocks(float* x, float* y, int n) { no_blocks(x, y, n), cudaMemset(y + 1, 0, 4); }
CASE(asserts, 1, 32) { assert(T < n); }  // asserts

CASE(stuck, 1, 32) {
    for (int i = T; i < 64; i += n) y[i] = x[i];  // stuck
}
CASE(overshoots, 1, 1) {
    float sum = 0;
#pragma unroll 1
    for (unsigned i = 0; i != 7; i += n) sum += 1;  // overshoots
    y[0] = sum;
}
CASE(split_barrier, 1, 64) {
    if (T % 32 < n) asm volatile("bar.sync 0;");
    else x[T] = 2, __syncthreads(), y[T] = 1;
}
CASE(deadlock, 1, 64) {
    if (T < 32) asm volatile("bar.sync 1, 64;");
    else asm volatile("bar.sync 2, 64;");
}
CASE(early_exit, 2, 64) {
    __shared__ float tile[64];
    if (T >= n) return;
    tile[T] = x[T];
    __syncthreads();
    y[blockIdx.x * 64 + T] = tile[n - 1 - T];
}

CASE(unset_sum, 1, 32) {
    __shared__ float partial[32];
    if (T < n) partial[T] = x[T];
    __syncthreads();
    y[T] = 2 * partial[31 - T];  // unset_sum
}
CASE(unset_max, 1, 32) {
    __shared__ float partial[32];
    if (T < n) partial[T] = x[T];
    __syncthreads();
    y[T] = fmaxf(x[T], partial[31 - T]);  // unset_max
}
CASE(unset_index, 1, 32) {
    __shared__ int where[32];
    if (T < n) where[T] = T;
    __syncthreads();
    y[T] = x[where[31 - T]];  // unset_index
}
CASE(padding, 1, 32) {
    __shared__ volatile float tile[32];
    if (T < n) tile[T] = x[T];
    __syncthreads();
    float value = tile[31 - T];  // padding
    y[T] = 31 - T < n ? value : 0;
}

// With n = 32 each writes 32 to y[0]. With less, an undefined value goes into it.
template <class Stored, class Compared>
__device__ void largest_of(float* x, float* y, int n, Compared (*larger)(Compared, Compared)) {
    __shared__ Stored partial[32];
    if (T < n) partial[T] = x[T];
    __syncthreads();
    if (T == 0) y[0] = larger(larger(x[0], partial[31]), x[1]);
}
CASE(unset_double, 1, 32) { largest_of<double, double>(x, y, n, fmax); }
CASE(unset_half, 1, 32) { largest_of<__half, __half>(x, y, n, __hmax); }
CASE(unset_bfloat, 1, 32) { largest_of<__nv_bfloat16, __nv_bfloat16>(x, y, n, __hmax); }
CASE(unset_widened, 1, 32) { largest_of<__half, float>(x, y, n, fmaxf); }
CASE(unset_register, 1, 32) {
    float one;
    if (T < n) one = x[T] - T;
    for (int distance = 16; distance; distance /= 2) one += __shfl_xor_sync(~0u, one, distance);
    if (T == 0) y[0] = one;
}
CASE(absent_lane, 1, 32) {
    if (T >= n) return;
    float largest = x[T];
    for (int distance = 16; distance; distance /= 2) largest = fmaxf(largest, __shfl_down_sync(~0u, largest, distance));
    if (T == 0) y[0] = largest;
}
CASE(other_mask, 1, 32) {
    unsigned first = ~0u >> (32 - n);
    y[T] = __shfl_xor_sync(T < n ? first : ~first, x[T], 31);
}

// In the rest, n = 1 adds what the code needs to be free of races.
CASE(read_after_write, 2, 64) {
    __shared__ float tile[64];
    tile[T] = x[T];
    if (n) __syncthreads();
    y[blockIdx.x * 64 + T] = tile[63 - T];  // read_after_write
}
CASE(write_after_read, 1, 64) {
    __shared__ float tile[64];
    for (int round = 0; round < 2; ++round) {
        tile[T] = x[64 * round + T];  // write_after_read
        __syncthreads();
        y[T] += tile[63 - T];
        if (n) __syncthreads();
    }
}
CASE(within_warp, 1, 64) {
    __shared__ float tile[64];
    tile[T] = x[T];
    if (n) __syncwarp();
    y[T] = tile[T ^ 1];  // within_warp
}
CASE(across_warps, 1, 64) {
    __shared__ float tile[64];
    tile[T] = x[T];
    __syncwarp();
    y[T] = tile[T ^ (n ? 16 : 32)];  // across_warps
}
CASE(half_warps, 1, 32) {
    __shared__ float tile[32];
    tile[T] = x[T];
    __syncwarp(T < 16 ? 0xffff : 0xffff0000);
    y[T] = tile[T ^ (n ? 8 : 16)];  // half_warps
}
CASE(branches_meet, 1, 32) {
    __shared__ float tile[32];
    if (T < 16) {
        tile[T] = x[T];
        if (n) __syncwarp();
        y[T] = tile[T + 16];
    } else {
        tile[T] = sqrtf(x[T]);
        if (n) __syncwarp();
        x[T + 32] = tile[T - 16];
    }
}
CASE(named_barrier, 1, 96) {
    __shared__ float tile[96];
    tile[T] = x[T];
    if (T < 32) asm volatile("bar.arrive 1, 64;" ::: "memory");
    else if (T < 64) {
        asm volatile("bar.sync 1, 64;" ::: "memory");
        y[T] = tile[n ? T - 32 : T + 32];  // named_barrier
    }
}
CASE(one_value, 2, 64) { y[0] = n ? x[0] : x[T]; }  // one_value
CASE(all_store_then_read, 1, 64) {
    __shared__ float shared[2];
    if (n || T < 32) shared[n] = x[0];
    asm volatile("" ::: "memory");
    y[T] = shared[n];  // all_store_then_read
}
CASE(neighbouring_bytes, 1, 64) { reinterpret_cast<char*>(y)[n ? T : T / 2] = T + 1; }  // neighbouring_bytes
CASE(in_place, 40, 1024) {  // more blocks than run side by side
    if (T == 0 && blockIdx.x % 39 == 0) x[blockIdx.x] = x[n ? blockIdx.x : 0] + 1;  // in_place
}
CASE(store_against_atomic, 1, 64) {
    __shared__ float total;
    if (T == 0) total = 0;
    if (n) __syncthreads();
    atomicAdd(&total, x[T]);  // store_against_atomic
    __syncthreads();
    y[T] = total;
}
CASE(read_against_atomic, 2, 64) {
    atomicAdd(x, 1);
    y[blockIdx.x * 64 + T] = x[n];  // read_against_atomic
}
CASE(last_block, 4, 32) {
    __shared__ bool last;
    unsigned* ticket = reinterpret_cast<unsigned*>(y + 8);
    if (T == 0) {
        y[blockIdx.x] = x[blockIdx.x];
        if (n) __threadfence();
        last = atomicAdd(ticket, 1) == gridDim.x - 1;
    }
    __syncthreads();
    if (last && T < 4) y[4 + T] = y[T];  // last_block
    if (last && T == 4) *ticket = 0;
}
CASE(fence_without_barrier, 2, 64) {
    __shared__ bool last;
    y[blockIdx.x * 32 + T % 32 + 64 * (T / 32)] = x[T];
    if (n) __syncthreads();
    if (T == 0) __threadfence(), last = atomicAdd(reinterpret_cast<unsigned*>(x + 127), 1) & 1;
    __syncthreads();
    if (last) x[64 + T % 32] = y[64 + T % 32];  // fence_without_barrier
}
CASE(copy_async, 1, 32) {
    __shared__ float tile[2][32];
    for (int stage = 0; stage < 2; ++stage) {
        __pipeline_memcpy_async(&tile[stage][T], x + 32 * stage + T, 4);
        __pipeline_commit();
    }
    __pipeline_wait_prior(1);
    __syncthreads();
    y[T] = tile[n ? 0 : 1][31 - T];  // copy_async
    __pipeline_wait_prior(0);
}
__global__ void dependent_kernel(float* x, float* y, int n) {
    x[64 + T] = y[64 + T];  // the kernel before it touches neither
    if (n) cudaGridDependencySynchronize();
    y[T] += 1;  // overlapped
}
extern "C" void overlapped(float* x, float* y, int n) {
    either(x, y, 0);
    cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
    early.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t configuration = {1, 32, 0, nullptr, &early, 1};
    cudaLaunchKernelEx(&configuration, dependent_kernel, x, y, n);
}
CASE(compare_and_swap, 2, 32) {
    int *cell = reinterpret_cast<int*>(y), old = *cell, assumed;
    do old = atomicCAS(cell, assumed = old, __float_as_int(__int_as_float(old) + x[T]));
    while (old != assumed);
}
CASE(volatile_tree, 1, 128) {
    __shared__ volatile float tile[128];
    tile[T] = x[T];
    __syncthreads();
    for (int distance = 64; distance; distance /= 2) {
        if (T < distance) tile[T] += tile[T + distance];  // volatile_tree
        if (n || distance != 64) __syncthreads();
    }
    if (T == 0) y[0] = tile[0];
}
CASE(volatile_global, 1, 64) {
    static_cast<volatile float*>(y)[T] = x[T];
    if (n) __syncthreads();
    x[T] = static_cast<volatile float*>(y)[63 - T];  // volatile_global
}
CASE(volatile_flag, 1, 64) {
    __shared__ volatile float value, ready;
    if (T == 0) ready = 0;
    __syncthreads();
    if (T == 32) value = x[31], __threadfence_block(), ready = 1;
    if (T == 0) {
        while (!ready) {}
        y[0] = value;
    }
}
__global__ void add_kernel(const float* x, float* y, int stride) { y[stride * T] += x[stride * T]; }
extern "C" void two_streams(float* x, float* y, int n) {
    static cudaStream_t first, second;
    if (!first) cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking), cudaStreamCreate(&second);
    cudaEvent_t cleared;
    cudaEventCreate(&cleared);
    cudaMemsetAsync(y, 0, 512, first);
    cudaEventRecord(cleared, first);
    add_kernel<<<1, 64, 0, first>>>(x, y, 2);
    if (n == 1) cudaStreamWaitEvent(second, cleared);
    if (n == 2) cudaEventSynchronize(cleared);
    if (n == 3) cudaStreamSynchronize(first);
    add_kernel<<<1, 64, 0, second>>>(x + 1, y + 1, 2);
    cudaDeviceSynchronize();
    add_kernel<<<1, 128>>>(x, y, 1);
}

// With n = 0 the PTX ISA leaves these undefined, and with n = 1 it does not.
CASE(volatile_warp, 1, 32) {
    __shared__ volatile float tile[32];
    tile[T] = x[T];
    if (n) __syncwarp();
    y[T] = tile[T ^ 1];  // volatile_warp
}
CASE(next_array, 1, 32) {
    __shared__ float first[32], second[32];
    first[T] = x[T], second[T] = -x[T];
    __syncthreads();
    y[T] = first[n ? 31 - T : T + 1] + second[T ^ 1];  // next_array
}
#define COLLECTIVE(name, call)                                                           \
    CASE(name##_leaves_out_self, 1, 64) { unsigned mask = n ? ~0u : 0xffff; y[T] = call; } \
    CASE(name##_masks_disagree, 1, 64) {                                                 \
        unsigned mask = T % 32 >= 16 ? 0xffff0000 : n ? 0xffff : ~0u;                    \
        y[T] = call;                                                                     \
    }                                                                                    \
    CASE(name##_before_barrier, 1, 64) {                                                 \
        unsigned mask = n ? 0xffff : ~0u;                                                \
        if (T % 32 < 16) y[T] = call;                                                    \
        __syncthreads();                                                                 \
    }                                                                                    \
    CASE(name##_before_shuffle, 1, 64) {                                                 \
        unsigned mask = n ? 0xffff : ~0u;                                                \
        if (T % 32 < 16) y[T] = call;                                                    \
        y[64 + T] = __shfl_down_sync(~0u, x[T], 1);                                      \
    }                                                                                    \
    CASE(name##_before_exit, 1, 64) {                                                    \
        unsigned mask = ~0u;                                                             \
        if (T % 32 < 16) y[T] = call;                                                    \
        y[64 + T] = x[T];                                                                \
    }
COLLECTIVE(shuffle, __shfl_xor_sync(mask, x[T], 1))  // shuffle
COLLECTIVE(ballot, __ballot_sync(mask, x[T] > 3))  // ballot
COLLECTIVE(match, __match_any_sync(mask, x[T]))  // match
COLLECTIVE(redux, __reduce_add_sync(mask, T))  // redux
COLLECTIVE(syncwarp, (__syncwarp(mask), x[T]))  // syncwarp
CASE(uneven_trips, 1, 32) {
#pragma unroll 1
    for (int i = T; i < (n ? 64 : 40); i += 32) y[i] = __any_sync(~0u, x[i] > 3);  // uneven_trips
    y[64 + T] = __any_sync(~0u, x[T] > 9);
}
CASE(skipped_barrier, 1, 64) {
    if (T < 32 + 32 * n) x[T] = 1, __syncthreads();  // skipped_barrier
    y[T] = T;
}
CASE(two_barriers, 1, 64) {
    if (T < 32 + 32 * n) y[T] = __syncthreads_count(x[T] > 3), x[T] = 0;
    else y[T] = __syncthreads_or(x[T] > 3);
}
