"""CUDA in the strings of CuPy and PyCUDA. The written files run against stand-ins that note their launches."""

import re
import sys
import types
from pathlib import Path

import numpy as np
import pytest

from optiml import InputError
from optiml.inputs import raw_kernels
from optiml.inputs.problem import read_problem
from optiml.rewrites.emit.launch_edits import gets_shared_memory

MOST_SHARED_BYTES = 99 << 10
EXAMPLE = (Path(__file__).parents[2] / "examples/cupy/row_norms.py").read_text()
PYCUDA = '''import numpy
from pycuda.compiler import SourceModule

module = SourceModule("""
__global__ void twice(float* a, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) a[i] *= 2;
}
""")
twice = module.get_function("twice")
size, block = 1 << 20, (256, 1, 1)


def run(a):
    twice(a, numpy.int32(size), block=block, grid=(-(-size // block[0]), 1))
'''
LAUNCHER = """constexpr int WIDTH = 4 * 8;
template <int STEP> __global__ void fast(const float* x, float* norms, int rows, int cols) {}
extern "C" void launch_row_norms(const float* x, float* norms, int rows, int cols, cudaStream_t stream = 0) {
    if (rows <= 0) return;
    if ((size_t)x % 16 == 0 && (size_t)x - (size_t)(norms + rows) > 64) {
        dim3 block(WIDTH, 4);
        fast<WIDTH><<<(rows - 9) / (int)block.y + 3, block, cols * sizeof(float), stream>>>(x, norms, rows, cols / 4);
    } else {
        row_norms<<<min(rows, 99), 64, 0, stream>>>(x, norms, rows, cols);
    }
}
"""


def reduced(text, tmp_path, **task):
    return raw_kernels.reduce(read_problem(text, None, task, 0, tmp_path))


def with_launcher(problem, launcher):
    return problem.entry().program.with_source(problem.files[problem.main] + launcher)


def run_file(text, monkeypatch):
    launches = []

    class Kernel:
        max_dynamic_shared_size_bytes = 48 << 10

        def __init__(self, name):
            self.name = name

        def __call__(self, *args, **keywords):
            launches.append((self.name, args, keywords))

        def __setattr__(self, name, value):
            if name == "max_dynamic_shared_size_bytes" and value > MOST_SHARED_BYTES:
                raise RuntimeError("CUDA_ERROR_INVALID_VALUE")
            super().__setattr__(name, value)

    def module(*_, **options):
        def function(name):
            assert "<" not in name or name in options["name_expressions"]
            return Kernel(name)

        return types.SimpleNamespace(get_function=function)

    library = types.SimpleNamespace(RawModule=module, SourceModule=module)
    for name in ("cupy", "pycuda", "pycuda.compiler"):
        monkeypatch.setitem(sys.modules, name, library)
    exec(text, names := {})
    return names, launches


def array(address):
    return types.SimpleNamespace(data=types.SimpleNamespace(ptr=address), gpudata=address)


def test_the_launch_is_read_as_a_formula_and_a_new_one_becomes_python(tmp_path, monkeypatch):
    problem = reduced(EXAMPLE, tmp_path)
    assert (problem.options.grid[0], problem.options.block) == ("(((rows + 128) - 1) / 128)", (128, 1, 1))
    program = with_launcher(problem, LAUNCHER)
    assert raw_kernels.objection(program, "cupy", "90a") == ""
    (text,) = problem.form.patch_back(program).values()
    assert "    launch_row_norms(x, norms, np.int32(rows), np.int32(cols))\n" in text
    names, launches = run_file(text, monkeypatch)
    for x, rows in ((array(1024), 3), (array(1028), 500), (array(1024), 0)):
        names["launch_row_norms"](x, array(4096), np.int32(rows), 64)
    assert [(name, *args[:2], args[2][2:], more.get("shared_mem")) for name, args, more in launches] == [
        ("fast<WIDTH>", (2, 1, 1), (32, 4, 1), (3, 16), 256),  # by C++'s division and unsigned difference
        ("row_norms", (99, 1, 1), (64, 1, 1), (500, 64), None),
    ]


def test_a_kernel_that_cannot_get_its_shared_memory_gives_way(tmp_path, monkeypatch):
    problem = reduced(EXAMPLE, tmp_path)
    launcher = f"""__global__ void large() {{}}
    void launch_row_norms(const float* x, float* norms, int rows, int cols, cudaStream_t s) {{
        if (rows > 0 && {gets_shared_memory("large", "cols")}) large<<<1, 1, cols, s>>>();
        else row_norms<<<1, 64, 0, s>>>(x, norms, rows, cols);
    }}"""
    (text,) = problem.form.patch_back(with_launcher(problem, launcher)).values()
    names, launches = run_file(text, monkeypatch)
    for cols in (MOST_SHARED_BYTES + 1, MOST_SHARED_BYTES):
        names["launch_row_norms"](array(0), array(64), 1, cols)
    assert [name for name, *_ in launches] == ["row_norms", "large"]


def test_an_edit_of_the_kernel_alone_changes_only_the_string(tmp_path):
    problem = reduced(EXAMPLE, tmp_path)
    program = problem.entry().program
    (text,) = problem.form.patch_back(program.with_source(program.source.replace("sqrtf", "__fsqrt_rn"))).values()
    assert text == EXAMPLE.replace("sqrtf", "__fsqrt_rn")


def test_pycuda_gives_its_own_sizes_and_gets_its_own_kind_of_launch(tmp_path, monkeypatch):
    problem = reduced(PYCUDA, tmp_path)
    assert (problem.args, problem.options.grid[0]) == ([{"n": 1 << 20}], "((n + 256 - 1) / 256)")
    launcher = (
        "void launch_twice(float* a, int n, cudaStream_t s) { twice<<<n / 64 + (size_t)a % 8, 64, 0, s>>>(a, n); }"
    )
    (text,) = problem.form.patch_back(with_launcher(problem, launcher)).values()
    names, launches = run_file(text, monkeypatch)
    names["run"](array(4))
    assert launches[0][2] == {"grid": (16388, 1, 1), "block": (64, 1, 1), "stream": None}


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("if (rows <= 0) return;", "cudaMemsetAsync(norms, 0, 4, stream);", "must become Python.*cudaMemsetAsync"),
        ("constexpr int WIDTH", "#include <vector>\nconstexpr int WIDTH", "(?s)NVRTC.*vector"),
    ],
)
def test_what_cannot_go_back_into_the_file_is_refused(old, new, reason, tmp_path):
    program = with_launcher(reduced(EXAMPLE, tmp_path), LAUNCHER.replace(old, new))
    assert re.search(reason, raw_kernels.objection(program, "cupy", "90a"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("(rows + threads - 1) // threads", "len(x)", "Pass grid="),
        ("    return norms", "    kernel((1,), (1,), (x, norms, 1, 1))", "must be used once"),
        ("kernel = cp.", "kernel.fast = cp.", "gives no variable a kernel"),
    ],
)
def test_a_launch_that_cannot_be_read_says_what_to_do(old, new, message, tmp_path):
    with pytest.raises(InputError, match=message):
        reduced(EXAMPLE.replace(old, new), tmp_path)
