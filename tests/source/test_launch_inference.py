import pytest

from optiml.source.kernel.launch_inference import infer_launch


def launch(body, parameters="float* x, int n", block=None, above=""):
    return infer_launch(f"{above}\n__global__ void k({parameters}) {{ {body} }}", "k", block)


@pytest.mark.parametrize(
    "body",
    [
        "int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] = 1;",
        "unsigned i = threadIdx.x + blockDim.x * blockIdx.x; if (n <= i) return; x[i] = 1;",
        "for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) x[i] = 1;",
        "int i = blockIdx.x * blockDim.x + threadIdx.x; while (i < n) { x[i] = 1; i += gridDim.x * blockDim.x; }",
        "x[blockIdx.x * blockDim.x + threadIdx.x] = 1;",
    ],
)
def test_a_thread_per_element_is_found_however_it_is_bounded(body):
    assert launch(body) == (("(n + 255) / 256", "1", "1"), (256, 1, 1), "0")


def test_a_given_block_sets_the_grid():
    body = """int c = blockIdx.x * blockDim.x + threadIdx.x, r = blockIdx.y * blockDim.y + threadIdx.y;
              if (r < h && c < w) x[r * w + c] = 0;"""
    assert launch(body, "float* x, int h, int w", (32, 4, 1))[0] == ("(w + 31) / 32", "(h + 3) / 4", "1")


def test_tiles_imply_the_block():
    body = """__shared__ float t[T][T + 1];
              int c = blockIdx.x * T + threadIdx.x, r = blockIdx.y * T + threadIdx.y;
              t[threadIdx.y][threadIdx.x] = 1; __syncthreads();
              if (r < h && c < w) x[r * w + c] = t[threadIdx.x][threadIdx.y];"""
    grid, block, _ = launch(body, "float* x, int h, int w", above="#define T 8")
    assert (grid, block) == (("(w + 7) / 8", "(h + 7) / 8", "1"), (8, 8, 1))


def test_a_block_per_row_takes_the_unused_size_and_sizes_its_shared_array():
    body = """extern __shared__ double part[]; float* row = x + blockIdx.x * cols; part[threadIdx.x] = row[0];
              __syncthreads(); for (int j = threadIdx.x; j < cols; j += blockDim.x) row[j] = part[0];"""
    assert launch(body, "float* x, int rows, int cols") == (("rows", "1", "1"), (256, 1, 1), "2048")


def test_a_warp_per_row_counts_warps():
    body = """int row = (blockIdx.x * blockDim.x + threadIdx.x) / 32; if (row >= n) return;
              x[row] = __shfl_xor_sync(~0u, x[row], 1);"""
    assert launch(body)[0][0] == "(n + 7) / 8"


def test_a_batch_axis_is_read_from_the_strides():
    body = """int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[(blockIdx.z * C + blockIdx.y) * n + i] = 0;"""
    assert launch(body, "float* x, int B, int C, int n")[0] == ("(n + 255) / 256", "C", "B")


def test_a_literal_block_and_a_literal_guard_give_a_literal_grid():
    body = "int i = blockIdx.x * 128 + threadIdx.x; if (i > 300 && i < 100000) x[i] = -x[i];"
    assert launch(body, "float* x") == (("782", "1", "1"), (128, 1, 1), "0")


@pytest.mark.parametrize(
    "body",
    [
        "x[blockIdx.x * n + threadIdx.x] = 0;",
        "int i = blockIdx.x * blockDim.x + threadIdx.x; if (i > 0) x[i] = n;",
        "for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < x[n]; i += gridDim.x * blockDim.x) x[i] = 1;",
    ],
)
def test_a_grid_that_nothing_bounds_is_left_to_the_caller(body):
    assert launch(body)[0] == ("blocks_x", "1", "1")


@pytest.mark.parametrize(("guard", "threads"), [("t / 64 < n", 64), ("threadIdx.x < 64", 256)])
def test_a_shared_array_implies_the_block_unless_only_some_threads_fill_it(guard, threads):
    body = f"""int t = blockIdx.x * blockDim.x + threadIdx.x; __shared__ float held[64];
               if ({guard}) held[threadIdx.x] = x[t];"""
    assert launch(body)[1] == (threads, 1, 1)


def test_an_unused_size_does_not_disturb_a_grid_that_is_bounded():
    body = "int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] = 1;"
    assert launch(body, "float* x, int n, int unused")[0][0] == "(n + 255) / 256"


def test_threads_that_only_a_cooperative_group_names_still_make_a_block():
    body = "x[blockIdx.x * n + cooperative_groups::this_thread_block().thread_rank()] = 0;"
    assert launch(body, above="#include <cooperative_groups.h>")[1] == (256, 1, 1)
