import numpy as np
import pytest

from optiml import InputError
from optiml.core.formulas import evaluate
from optiml.inputs.infer_task import infer_task
from tests.support import SUITE, problem_of, shared_machine

INDEX = "int i = blockIdx.x * blockDim.x + threadIdx.x;"


def inferred(source, args=None, **task):
    return infer_task(problem_of(source, args, **task), shared_machine())


def launched(parameters, body, threads, prelude=""):
    names = ", ".join(each.split()[-1].lstrip("*") for each in parameters.split(","))
    return f"""{prelude}
__global__ void k({parameters}) {{ {INDEX} {body} }}
void run({parameters}) {{ k<<<({threads} + 127) / 128, 128>>>({names}); }}"""


def counts(task, **scalars):
    return {name: evaluate(extent, scalars) for name, extent in task.shapes.extents.items()}


def test_windows_stay_small_and_extents_follow_them():
    body = (
        "if (i < (len - w) / hop + 1) { float s = 0; for (int j = 0; "
        "j < w; j++) s += x[i * hop + j] * f[j]; y[i] = s; }"
    )
    task = inferred(launched("const float* x, const float* f, float* y, int len, int w, int hop", body, "len"))
    scalars = task.workloads[0].scalars
    assert scalars["len"] >= 1 << 24
    assert max(scalars["w"], scalars["hop"]) <= 3
    assert counts(task, len=1000, w=10, hop=7) == {"x": 1000, "f": 10, "y": 142}
    assert (
        inferred(task.subject.program.source, {"len": 50000, "w": 400, "hop": 160}).shapes.extents
        == task.shapes.extents
    )


def test_types_come_from_the_compiler_and_a_leading_dimension_covers_its_row():
    prelude = (
        "typedef double real;\n#define COUNT unsigned short\n#define N 3\n#define "
        "Index int\nstruct Body { real mass; float3 at; int tag; };"
    )
    parameters = "const Body* bodies, real* grid, COUNT* sums, size_t rows, int cols, int ld"
    body = "if (i < rows) { for (int c = 0; c < cols; c++) grid[i * ld + c] = bodies[i].mass; sums[i / 128] = 1; }"
    task = inferred(launched(parameters, body, "rows", prelude))
    elements = [each.element for each in task.subject.signature]
    assert [(lane.dtype, lane.offset, lane.width) for lane in elements[0].lanes] == [
        ("float64", 0, 1),
        ("float32", 8, 3),
        ("int32", 20, 1),
    ]
    assert [each.name for each in elements[1:4]] == ["float64", "uint16", "uint64"]
    assert counts(task, rows=1000, cols=5, ld=8) == {"bodies": 1000, "grid": 8000, "sums": 8}
    assert "ld >= cols" in task.shapes.conditions


def test_indices_are_validated_against_the_size_that_bounds_them():
    task = inferred((SUITE / "cross_entropy.cu").read_text())
    assert task.shapes.limits == {"labels": "classes"}
    body = "if (i < n * width) out[i] = table[ids[i / width] * width + i % width];"
    task = inferred(
        launched("const float* table, const int* ids, float* out, int n, int width, int vocab", body, "n * width")
    )
    assert task.shapes.limits == {"ids": "vocab"}
    assert counts(task, n=5, width=7, vocab=11) == {"table": 77, "ids": 5, "out": 35}


def test_a_sparse_matrix_is_asked_for_and_then_taken_as_it_is():
    source = (SUITE / "spmv_csr.cu").read_text()
    with pytest.raises(InputError, match=r"Give `row_ptr`, `col`, `val` and `x` in args, with `rows`"):
        inferred(source)
    args = {"row_ptr": np.int32([0, 1, 3]), "col": np.int32([1, 0, 1]), "val": np.ones(3, "f"), "x": np.ones(2, "f")}
    task = inferred(source, {**args, "rows": 2})
    assert task.shapes.pinned == {"row_ptr", "col"}
    assert task.workloads[0].allocation("y").count == 2
    assert any("Only the given sizes" in note for note in task.assumptions)


def test_a_missing_guard_becomes_a_question_about_a_precondition():
    source = launched("const float* x, float* y, int n", "y[i] = x[i];", "n")
    with pytest.raises(InputError, match=r"assume=\['n % 128 == 0'\]"):
        inferred(source)
    assert inferred(source, assume="n % 128 == 0").shapes.extents == {"x": "n", "y": "n"}
    assert any("needs n % 128 == 0" in note for note in inferred(source, {"n": 4096}).assumptions)


def test_a_bare_template_kernel_gets_a_launcher_and_its_constants_get_values():
    kernel = (
        "__constant__ float gain[4];\ntemplate <typename T> __global__ void k(T* x, "
        f"int n) {{ {INDEX} if (i < n) x[i] *= gain[i % 4]; }}"
    )
    task = inferred(kernel)
    assert task.subject.program.entry == "launch_k<float>"
    assert task.workloads[0].globals == ("gain",)
    assert counts(task, n=9) == {"x": 9, "gain": 4}
    assert inferred(kernel, {"n": 1000}, grid=4, block=256).shapes.resizable
    assert not inferred(kernel, {"n": 1000}, grid=9, block=256).shapes.resizable


def test_the_sides_of_a_pooled_image_are_sizes_and_not_windows():
    task = inferred((SUITE / "maxpool2d.cu").read_text())
    assert min(task.workloads[0].scalars[name] for name in ("planes", "H", "W")) >= 128
    assert counts(task, planes=2, H=9, W=12, window=3, stride=2) == {"src": 216, "out": 40}
