// The frame around the instruction forms that benchmarks/record_instructions.py generates. Every kernel is one
// block of LANES threads, reads rows of `in` and appends rows to `out`.
#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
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

__shared__ __align__(1024) u64 tile[4096];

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

// wgmma
#define WORD(at) reinterpret_cast<u32*>(tile)[threadIdx.x * 7 + at]

struct Mode {
    u64 swizzle, skew, base_offset;
};

__device__ u64 describe(int matrix, Mode mode) {
    const u64 start = shared_address(tile) + 8192 * matrix + mode.skew;
    return (start & 0x3FFFF) >> 4 | (2048ull + 256 * !mode.swizzle) >> 4 << 16 | 1024ull >> 4 << 32 |
           mode.base_offset << 49 | mode.swizzle << 62;
}

template <class Element>
__device__ __noinline__ void fill_for_engines() {
    __syncthreads();
#pragma unroll 1
    for (u32 at = threadIdx.x; at < sizeof tile / sizeof(Element); at += LANES)
        reinterpret_cast<Element*>(tile)[at] = Element(float(int(at * at * 2654435761u >> 29) - 3));
    asm volatile("fence.proxy.async;" ::: "memory");
    __syncthreads();
}

template <class Word, int COUNT>
__device__ u64 digest(const Word (&words)[COUNT], int first = 0, int stride = 1, int end = COUNT) {
    u64 sum = 0;
    for (int at = first; at < end; at += stride) sum = sum * 1000003 + (words[at] == 0x80000000u ? 0 : words[at]);
    return sum;
}

// The copy engine
struct Box {
    u32 rank, swizzle, fill;
    cuuint64_t sizes[5], strides[4];
    cuuint32_t box[5], steps[5];
};
static const Box boxes[] = {
    {2, 0, 0, {96, 24}, {256}, {24, 8}, {1, 1}},
    {2, 1, 0, {96, 24}, {256}, {16, 16}, {1, 1}},
    {2, 2, 0, {96, 24}, {256}, {32, 16}, {1, 1}},
    {2, 3, 0, {96, 24}, {256}, {64, 16}, {1, 1}},
    {3, 1, 0, {32, 6, 4}, {96, 1024}, {16, 5, 4}, {1, 1, 1}},
    {2, 0, 1, {32, 8}, {128}, {16, 4}, {1, 1}},
    {2, 0, 0, {32, 24}, {128}, {16, 8}, {1, 3}},
    {1, 0, 0, {64}, {}, {64}, {1}},
    {5, 0, 0, {16, 3, 3, 2, 2}, {32, 96, 288, 576}, {8, 2, 3, 2, 1}, {1, 1, 1, 1, 1}},
    {2, 0, 0, {37, 8}, {128}, {16, 4}, {1, 1}},
};
__device__ CUtensorMap maps[10];
__device__ u32 box_bytes[10];
__device__ __align__(128) u64 tensor[1024];
__shared__ u64 landed;

static void describe_tensors() {
    void* address;
    cudaGetSymbolAddress(&address, tensor);
    for (const Box& each : boxes) {
        CUtensorMap map;
        cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, each.rank, address, each.sizes, each.strides,
                               each.box, each.steps, {}, CUtensorMapSwizzle(each.swizzle), {},
                               CUtensorMapFloatOOBfill(each.fill));
        u32 bytes = 2;
        for (u32 axis = 0; axis < each.rank; ++axis) bytes *= (each.box[axis] - 1) / each.steps[axis] + 1;
        cudaMemcpyToSymbol(maps, &map, sizeof map, (&each - boxes) * sizeof map);
        cudaMemcpyToSymbol(box_bytes, &bytes, sizeof bytes, (&each - boxes) * sizeof bytes);
    }
}

__device__ __noinline__ void before_copy() {
    number_tile();
#pragma unroll 1
    for (int at = threadIdx.x; at < 4096; at += LANES) reinterpret_cast<u16*>(tensor)[at] = 4096 + at;
    if (threadIdx.x == 0) asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(shared_address(&landed)) : "memory");
    __threadfence();
    asm volatile("fence.proxy.async;" ::: "memory");
    __syncthreads();
}

template <class Copy>
__device__ u64 bulk_load(u32 bytes, Copy copy) {
    before_copy();
    const u32 barrier = shared_address(&landed);
    if (threadIdx.x == 0) {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
        copy();
    }
    u32 done = 0;
#pragma unroll 1
    for (int tries = 0; tries < 100000 && !done; ++tries)  // a wrong count must not hang the GPU
        asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], 0; selp.b32 %0, 1, 0, p; }"
                     : "=r"(done) : "r"(barrier) : "memory");
    return done ? digest(tile, threadIdx.x, LANES, 512) : 0;
}

template <class Copy>
__device__ u64 bulk_store(Copy copy) {
    before_copy();
    if (threadIdx.x == 0) {
        copy();
        asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
    }
    __syncthreads();
    return digest(tensor, threadIdx.x, LANES);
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
