// The frame around the instruction forms that benchmarks/record_instructions.py generates. Every kernel is one
// block of LANES threads, reads rows of `in` and appends rows to `out`.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <mma.h>

#include <cstdint>
#include <type_traits>

using namespace nvcuda;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

constexpr int LANES = 256;

#define IN(row) in[(row) * LANES + threadIdx.x]
#define PUT(value) (out[threadIdx.x] = (value), out += LANES)
#define KERNEL(name) __global__ void __launch_bounds__(LANES) name(const u64* in, u64* out, u64* cells)

__shared__ __align__(128) u64 tile[4096];

__device__ u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Sets each 16-bit element of the tile to its own index.
__device__ __noinline__ void number_tile() {
    __syncthreads();
    for (int at = threadIdx.x; at < 4096; at += LANES) reinterpret_cast<u16*>(tile)[at] = at;
    __syncthreads();
}

template <class Element>
__device__ void fill_matrix(Element* matrix, int count, int modulus, int low) {
    __syncthreads();
#pragma unroll 1
    for (int at = threadIdx.x; at < count; at += LANES)
        matrix[at] = Element(float((modulus > 99 ? at : at * at / 7) % modulus + low));
    __syncthreads();
}

// Which element of the matrix each lane holds where. Warp w reports elements w and w + 8, so two rows hold all.
template <class Fragment, class Element, class... Layout>
__device__ void fragment_layout(u64*& out, int columns, Layout... layout) {
    Element* matrix = reinterpret_cast<Element*>(tile);
    u32 indices[2] = {};
    for (int digit = 0; digit < 2; ++digit) {  // in two digits, because narrow types cannot count to 512
        __syncthreads();
#pragma unroll 1
        for (int at = threadIdx.x; at < 512; at += LANES) matrix[at] = Element(float(at >> 5 * digit & 31));
        __syncthreads();
        Fragment fragment;
        wmma::load_matrix_sync(fragment, matrix, columns, layout...);
#pragma unroll
        for (int at = 0; at < Fragment::num_elements; ++at)
            if (at % 8 == threadIdx.x / 32) indices[at / 8] |= u32(float(fragment.x[at])) << 5 * digit;
    }
    PUT(indices[0]), PUT(indices[1]);
}

// A whole product on small integers, which every type holds exactly.
template <int M, int N, int K, class Input, class Stored, class Sum, class LayoutA, class LayoutB>
__device__ void wmma_product(u64*& out) {
    Stored *a = reinterpret_cast<Stored*>(tile), *b = reinterpret_cast<Stored*>(tile + 512);
    Sum *c = reinterpret_cast<Sum*>(tile + 1024), *d = reinterpret_cast<Sum*>(tile + 2048);
    const int low = std::is_same<Stored, unsigned char>::value ? 0 : -3;
    fill_matrix(a, 1024, 7, low), fill_matrix(b, 1024, 5, low), fill_matrix(c, 1024, 11, -5),
        fill_matrix(d, 1024, 1, 0);
    if (threadIdx.x < 32) {
        wmma::fragment<wmma::matrix_a, M, N, K, Input, LayoutA> left;
        wmma::fragment<wmma::matrix_b, M, N, K, Input, LayoutB> right;
        wmma::fragment<wmma::accumulator, M, N, K, Sum> sum;
        wmma::load_matrix_sync(left, a, 32);
        wmma::load_matrix_sync(right, b, 32);
        wmma::load_matrix_sync(sum, c, 32, wmma::mem_col_major);
        wmma::mma_sync(sum, left, right, sum);
        wmma::store_matrix_sync(d, sum, N, wmma::mem_row_major);
    }
    __syncthreads();
    PUT(u32(int(float(d[threadIdx.x]))));
}

// Runs the kernels in turn, and returns how many finished. After an error the others cannot run.
using Kernel = void (*)(const u64*, u64*, u64*);

static int run_kernels(const Kernel* kernels, const int* first_rows, int count, const u64* in, int in_rows, u64* out) {
    const size_t row = LANES * sizeof(u64);
    u64 *device_in, *device_out, *cells;
    if (cudaMalloc(&device_in, in_rows * row) || cudaMalloc(&device_out, first_rows[count] * row) ||
        cudaMalloc(&cells, 4 * row))
        return 0;
    cudaMemcpy(device_in, in, in_rows * row, cudaMemcpyHostToDevice);
    for (int at = 0; at < count; ++at) {
        const int first = first_rows[at] * LANES;
        kernels[at]<<<1, LANES>>>(device_in, device_out + first, cells);
        const size_t bytes = (first_rows[at + 1] - first_rows[at]) * row;
        if (cudaGetLastError() || cudaMemcpy(out + first, device_out + first, bytes, cudaMemcpyDeviceToHost)) return at;
    }
    return count;
}
