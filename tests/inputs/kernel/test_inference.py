import re
from pathlib import Path

import numpy as np
import pytest

from optiml import InputError
from optiml.core.formulas import evaluate
from optiml.inputs.infer_task import infer_task
from optiml.inputs.problem import read_problem
from optiml.inputs.reduce import reduce
from optiml.runner.prepare import prepare
from optiml.verify.sizes import resized
from tests.support import SUITE, problem_of, shared_machine

CASES = Path(__file__).with_name("cases")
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

    rows = 1000
    args = {"row_ptr": np.arange(rows + 1, dtype="i"), "col": np.zeros(rows, "i"), "val": np.ones(rows, "f")}
    assert inferred(source, {**args, "x": np.ones(1, "f"), "rows": rows}).shapes.parts == {"rows": rows}


def test_a_missing_guard_becomes_a_stated_precondition_unless_the_buffers_are_padded():
    source = launched("const float* x, float* y, int n", "y[i] = x[i];", "n")
    task = inferred(source)
    assert (task.shapes.conditions, task.shapes.extents) == (("n % 128 == 0",), {"x": "n", "y": "n"})
    assert any("needs n % 128 == 0" in note for note in task.assumptions)
    assert inferred(source, assume="n % 128 == 0").shapes.extents == {"x": "n", "y": "n"}
    with pytest.raises(InputError, match=r"unless n % 128 == 0, and was given n=1000.*extents="):
        inferred(source, {"n": 1000})
    assert inferred(source, {"n": 1000}, extents=dict.fromkeys("xy", "n + 127")).shapes.conditions == ()


def test_one_rounded_size_among_several_gives_its_precondition_and_the_true_lengths():
    shapes = inferred((CASES / "rounded_rows.cu").read_text()).shapes
    assert shapes.conditions == ("rows % 32 == 0",)
    assert shapes.extents == dict.fromkeys(["src", "dst"], "sheets * rows * width")


def test_groups_must_divide_the_channels_where_the_rest_would_be_left_out():
    body = "int m = C / G; if (i < N * G) for (int j = 0; j < m * HW; j++) y[(i / G * C + i % G * m) * HW + j] = 1;"
    shapes = inferred(launched("float* y, int N, int C, int HW, int G", body, "N * G"), {"C": 256, "G": 32}).shapes
    assert (shapes.conditions, shapes.extents) == (("C % G == 0",), {"y": "N * C * HW"})


def test_a_size_stays_affordable_where_each_element_takes_a_launch():
    source = launched("float* y, int n", "if (i < n) y[i] += 1;", "n").replace("{ k<<<", "{ for (int t = n; t--;) k<<<")
    assert 1024 <= inferred(source).workloads[0].scalars["n"] <= 16384


def test_the_multiple_without_which_vector_loads_fault_is_a_precondition():
    body = "if (i < rows) for (int c = 0; c < cols; c += 4) *(float4*)(y + i * cols + c) = *(float4*)(x + c);"
    source = launched("float* x, float* y, int rows, int cols", body, "rows")
    shapes = inferred(source).shapes
    assert (shapes.conditions, shapes.extents) == (("cols % 4 == 0",), {"x": "cols", "y": "rows * cols"})
    with pytest.raises(InputError, match="not a multiple of 16"):
        inferred(source, {"cols": 1001})


def test_a_weaker_precondition_does_not_hide_the_whole_one():
    source = launched("float* y, int n", "y[i] = 1;", "n")
    assert "n % 128 == 0" in inferred(source, assume="n % 4 == 0").shapes.conditions


def test_ghost_cells_padded_rows_triangles_and_powers_of_two_have_their_true_lengths():
    body = (
        "int pitch = (w + 31) / 32 * 32, wide = w + 2, r = i / w, c = i % w; if (i < 1 << bits) table[i] = 1; "
        "if (i < w * h) { ghosts[(r + 1) * wide + c + 1] = padded[r * pitch + c]; packed[r * (r + 1) / 2 + r] = 1; }"
    )
    parameters = "float* ghosts, float* padded, float* packed, float* table, int w, int h, int bits"
    task = inferred(launched(parameters, body, "w * h + (1 << bits)"), {"w": 1000, "h": 500, "bits": 20})
    lengths = {"ghosts": 12 * 7, "padded": 4 * 32 + 10, "packed": 15, "table": 1 << 18}
    assert (counts(task, w=10, h=5, bits=18), task.shapes.conditions) == (lengths, ())
    assert resized(task, {"bits": 70}) is None


def test_a_scale_for_each_group_of_a_row_follows_the_quotient():
    body = "if (i < N) for (int c = 0; c < K; c++) y[i] += scales[i * (K / group) + c / group];"
    task = inferred(launched("float* scales, float* y, int N, int K, int group", body, "N"), {"K": 4096, "group": 128})
    assert counts(task, N=7, K=512, group=64) == {"scales": 56, "y": 7}
    assert resized(task, {"group": 24}).scalars["group"] == 24


def test_a_power_of_two_is_taken_only_from_the_user():
    source = launched("float* y, int n", "if (i < n) y[i ^ (n / 2)] = 1;", "n")
    with pytest.raises(InputError, match=re.escape("assume=['n & (n - 1) == 0']")):
        inferred(source)
    assert inferred(source, {"n": 4096}).shapes.conditions == ("n & (n - 1) == 0",)


def test_a_flat_kernel_without_a_guard_needs_only_the_product_of_its_sizes_to_be_round():
    shapes = inferred(launched("float* y, int rows, int cols", "y[i] = 1;", "rows * cols")).shapes
    assert (shapes.conditions, shapes.extents) == (("rows * cols % 128 == 0",), {"y": "rows * cols"})


def test_an_extension_with_such_a_precondition_is_not_restricted_against_itself(tmp_path):
    problem = reduce(read_problem(CASES / "idle_search.cu", None, {}, 0, tmp_path), shared_machine())
    examiner = prepare(problem, shared_machine())
    assert "rows % 32 == 0" in examiner.exam.task.shapes.conditions
    assert counts(examiner.exam.task, rows=32, width=3, books=5, sheets=7) == {"src": 3360, "dst": 3360}
    verdict, _ = examiner.screen(examiner.exam.original)
    assert (verdict.status, verdict.losses, examiner.exam.races) == ("passed", {}, frozenset())


def test_the_range_of_indices_into_a_table_for_each_batch_follows_from_the_strides():
    assert inferred((CASES / "gather_batches.cu").read_text()).shapes.limits == {"picks": "rows"}


def test_a_range_that_nothing_shows_is_asked_for_and_taken_as_a_formula():
    source = launched("const float* x, const short* at, float* y, int n", "if (i < n) y[i] = x[at[i]];", "n")
    with pytest.raises(InputError, match=r"args=\{'at': 'randint\(0, n\)'\}"):
        inferred(source)
    task = inferred(source, {"at": "randint(0, n / 2 + 1)", "n": 1000})
    assert counts(task, n=50) == {"x": 26, "at": 50, "y": 50}
    assert task.workloads[0].allocation("at").contents.limit == 501
    for args, message in [
        ({"at": "randint(1, n)"}, "starts at 0"),
        ({"x": "randint(0, n)"}, "points to float32"),
        ({"at": "randint(0, m)"}, "`m`, which is not a scalar"),
        ({"at": "randint(0, 40000)"}, "fits int16"),
    ]:
        with pytest.raises(InputError, match=message):
            inferred(source, args)


def test_integers_that_only_pass_a_filter_are_data_and_its_counter_starts_at_zero():
    body = "if (i < n && x[i] > 0) kept[atomicAdd(count, 1)] = x[i];"
    shapes = inferred(launched("const int* x, int* kept, int* count, int n", body, "n")).shapes
    assert (shapes.limits, shapes.extents) == ({"count": "1"}, {"x": "n", "kept": "n", "count": "1"})


def test_a_size_that_a_precondition_holds_still_is_not_taken_for_a_constant():
    source = launched("const float* x, float* y, int n", "y[i] = x[i];", "n")
    assert inferred(source, assume="n % 4096 == 0").shapes.extents == {"x": "n", "y": "n"}


def test_written_rows_have_a_pitch_by_any_name_and_a_block_size_stays_whole_warps():
    source = """__global__ void k(float* x, int B, int T, int V, int P) {
        int row = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32;
        if (row < B * T) for (int j = threadIdx.x % 32; j < V; j += 32) x[row * P + j] = row;
    }
    void run(float* x, int B, int T, int V, int P, int block_size) {
        k<<<(B * T - 1) / (block_size / 32) + 1, block_size>>>(x, B, T, V, P);
    }"""
    shapes = inferred(source).shapes
    assert (shapes.extents, shapes.conditions) == ({"x": "B * T * P"}, ("P >= V",))


def test_a_bare_kernel_without_a_bound_takes_its_grid_from_the_caller():
    task = inferred("__global__ void k(float* x) { x[blockIdx.x * 64 + threadIdx.x] = 1; }")
    assert task.shapes.extents == {"x": "64 * blocks_x"}


def test_a_fault_under_a_guessed_launch_is_laid_at_the_guess():
    source = f"__global__ void k(float* x, int n) {{ {INDEX} if (blockDim.x != 96) __trap(); if (i < n) x[i] = 1; }}"
    with pytest.raises(InputError, match=r"^OptiML guessed .* block \(256, 1, 1\).*pass block="):
        inferred(source)


def test_a_race_under_a_guessed_launch_is_laid_at_the_guess(caplog):
    source = "__global__ void k(float* x, int n) { if (blockIdx.x < n) x[blockIdx.x] = threadIdx.x; }"
    prepare(problem_of(source, {"n": 100}), shared_machine())
    assert re.search(r"OptiML guessed .*pass block=.* has a race", caplog.text)


def test_a_compile_error_comes_before_any_question_and_names_the_macro_to_define():
    source = "__global__ void k(int* x) { extern __shared__ int s[]; s[x[0]] = 1; x[blockIdx.x * WIDTH] = s[0]; }"
    with pytest.raises(InputError, match=r'^The source does not compile.*flags="-DWIDTH='):
        inferred(source)
    with pytest.raises(InputError, match="Pass shared_bytes="):
        inferred(source.replace("WIDTH", "4"), grid=1, block=32)


def test_an_original_that_takes_too_long_to_study_is_asked_about(monkeypatch):
    monkeypatch.setattr("optiml.inputs.kernel.observer.PATIENCE_SECONDS", -1)
    with pytest.raises(InputError, match=r"took more than .* give `x`, `y` and `n`"):
        inferred(launched("const float* x, float* y, int n", "y[i] = x[i];", "n"))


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


def test_how_much_of_a_table_the_indices_use_is_no_precondition():
    source = launched("const int* x, int* counts, int n", "if (i < n) atomicAdd(&counts[x[i] & 63], 1);", "n")
    shapes = inferred(source, {"n": 1 << 20, "x": "randint(0, n)"}).shapes
    assert (shapes.extents["counts"], shapes.conditions) == ("64", ())
