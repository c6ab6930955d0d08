"""Rewrites of kernels whose threads cooperate."""

import pytest

from benchmarks.chains.generator import Chain, Kernel
from benchmarks.chains.trial import judged
from optiml.source.kernel.phases import cooperation_of
from optiml.source.syntax import Declare
from optiml.source.trees import find
from tests.rewrites.support import assert_golden, declined, offered, rewritten, view
from tests.rewrites.test_soundness import SIZES, program

TREE = """__shared__ float part[THREADS];
    const int t = threadIdx.y * blockDim.x + threadIdx.x, r = blockIdx.x;
    float s = 0;
    for (int j = t; j < cols; j += THREADS) s += a[r * cols + j];
    part[t] = s;
    __syncthreads();
    for (int h = THREADS / 2; h > 0; h /= 2) {
        if (t < h) part[t] += part[t + h];
        __syncthreads();
    }
    if (t == 0) sums[r] = part[0] + gridDim.x;"""
WINDOW = """__shared__ float tile[18][16];
    const int x = threadIdx.x, y = threadIdx.y, c = blockIdx.x * 16 + x, r = blockIdx.y * 16 + y;
    for (int i = y; i < 18; i += blockDim.y) {
        const int from = blockIdx.y * 16 + i - 1;
        tile[i][x] = from >= 0 && from < rows && c < cols ? a[from * cols + c] : 0;
    }
    __syncthreads();
    float s = 0;
    for (int i = 0; i < 3; i++) s += tile[y + i][x] * (i + 1);
    if (r < rows && c < cols) out[r * cols + c] = s;"""
LEAVES_EARLY = """extern __shared__ float line[];
    const int t = threadIdx.x;
    if (t >= cols) return;
    float own[2] = {0};
    int i = t;
    line[i] = a[blockIdx.x * cols + i];
    for (i = 0; i <= k; i++) {
        __syncthreads();
        own[i & 1] += line[(t + i) % cols];
        if (i == 1) break;
    }
    out[blockIdx.x * cols + t] = own[0] - own[1] + blockDim.x;"""
ATOMICS = """__shared__ float total;
    const int r = blockIdx.x;
    if (threadIdx.x == 0) total = 0;
    __syncthreads();
    for (int j = threadIdx.x; j < cols; j += blockDim.x) if (j % 3) atomicAdd(&total, a[r * cols + j]);
    __syncthreads();
    for (int j = threadIdx.x; j < cols; j += blockDim.x) atomicAdd(&out[r * cols + j / 5], total);"""
SUMS_IN_MEMORY = """__shared__ float line[128];
    const int r = blockIdx.x;
    int c = threadIdx.x;
    if (c < cols) line[c] = a[r * cols + c];
    __syncthreads();
    while (c < cols) {
        for (int j = ids[r]; j < ids[r + 1]; j++) out[r * cols + c] += line[j];
        c += 128;
    }"""
TICKET = """__shared__ int first;
    if (threadIdx.x == 0) first = blockIdx.x * cols;
    __syncthreads();
    if (threadIdx.x < cols) out[first + threadIdx.x] = a[first];"""
TILES = "dim3((cols + 15) / 16, (rows + 15) / 16), dim3(16, 16)"


def tree(threads, block=None):
    return program(TREE.replace("THREADS", str(threads)), f"rows, {block or threads}")


CASES = {
    "adjacent rows": (program(WINDOW, TILES), "merge_warps", "threadIdx.y * 4 + part"),
    "a return ahead of a barrier": (program(LEAVES_EARLY, "rows, 128, 512"), "merge_warps", "has_left"),
    "a block that only a run can tell": (
        program(LEAVES_EARLY, "rows, size, 512", "int size = 128;"),
        "merge_warps",
        "size % 128 == 0",
    ),
    "a shared number that one thread sets": (program(TICKET, "rows, 128"), "merge_warps", "first = "),
    "blocks of a warp": (tree(32), "pack_blocks", "__syncwarp()"),
    "blocks of eight in two rows": (tree(8, "dim3(4, 2)"), "pack_blocks", "__syncwarp(own_lanes)"),
    "atomics in a loop, and on runs": (program(ATOMICS, "rows, 48"), "warp_atomics", "own_sum != 0"),
    "a sum in memory, of no trips": (program(SUMS_IN_MEMORY, "rows, 128"), "register_accumulator", "if (ids[r] < ids["),
}


def test_the_rewrites_keep_the_results():
    chains = []
    for seed, (name, (text, rewrite, sign)) in enumerate(CASES.items()):
        after = rewritten(text, rewrite, SIZES)
        assert sign in after, name
        chains.append(Chain(seed, Kernel(text, True, False, False, False, False), after, (name,), ()))
    assert [outcome for outcome in judged(chains) if outcome.wrong or outcome.broken or outcome.compared < 4] == []


@pytest.mark.parametrize("case", ["adjacent rows", "blocks of eight in two rows", "atomics in a loop, and on runs"])
def test_the_diff(case):
    text, rewrite, _ = CASES[case]
    assert_golden(rewrite, text, rewritten(text, rewrite, SIZES))


@pytest.mark.parametrize(
    ("body", "geometry", "rewrite", "code"),
    [
        ("if (threadIdx.x >= cols) return; __syncwarp(); __syncthreads();", "rows, 256", "merge_warps", "cooperation"),
        ("out[blockIdx.x] = __shfl_sync(15, a[threadIdx.x], 0);", "rows, 4", "pack_blocks", "cooperation"),
        ("__syncthreads();", "8, 32", "pack_blocks", "no_gain"),
        (
            "for (int j = 0; j < cols; j++) { atomicAdd(&out[threadIdx.x], 1); sums[j] = out[0]; }",
            "2, 32",
            "warp_atomics",
            "no_gain",
        ),
        (
            "for (int j = 0; j < cols; j++) { out[threadIdx.x] += 1; __syncthreads(); }",
            "1, 32",
            "register_accumulator",
            "dependence",
        ),
    ],
)
def test_what_other_threads_could_notice_is_refused(body, geometry, rewrite, code):
    assert [each.code for each in declined(program(body, geometry), rewrite, SIZES)] == [code]


def test_all_calls_of_a_helper_see_one_shared_array():
    helper = """__device__ float swap_in(float v) {
        __shared__ float kept[64]; float old = kept[threadIdx.x]; __syncthreads(); kept[threadIdx.x] = v; return old;
    }"""
    kernel = view(program("swap_in(a[threadIdx.x]); out[threadIdx.x] = swap_in(0);", "1, 64", helper))
    assert [d.name for d in find(cooperation_of(kernel).body, Declare) if d.dims] == ["kept"]


LIBRARIES = """#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cub/block/block_reduce.cuh>
namespace cg = cooperative_groups;
template <typename T>
__device__ void add_up(T& value) {
    typedef cub::BlockReduce<T, 128> Reduce;
    __shared__ typename Reduce::TempStorage storage;
    value = Reduce(storage).Sum(value);
}"""
COLLECTIVES = """cg::thread_block block = cg::this_thread_block();
    auto warp = cg::tiled_partition<32>(block);
    float s = 0;
    for (int j = block.thread_rank(); j < cols; j += block.size()) s += a[blockIdx.x * cols + j];
    float most = cg::reduce(warp, s, cg::greater<float>{});
    block.sync();
    float total = s - most * warp.meta_group_rank();
    add_up(total);
    if (threadIdx.x == 0) sums[blockIdx.x] = total;"""


def test_cub_and_cooperative_groups_are_read_as_trees_and_shuffles():
    text = program(COLLECTIVES, "rows, 128", LIBRARIES)
    assert_golden("merge_warps.collectives", text, rewritten(text, "merge_warps", SIZES))
    assert not offered(text, "merge_warps", SIZES, precision="exact")
