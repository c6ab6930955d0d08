import pytest

from optiml.rewrites import Declined, infer_launch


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


def test_a_grid_that_nothing_bounds_is_declined():
    with pytest.raises(Declined, match=r"how far blockIdx\.x"):
        launch("x[blockIdx.x * n + threadIdx.x] = 0;")
