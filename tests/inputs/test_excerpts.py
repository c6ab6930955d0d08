"""Only what the entry point reaches is worked on, and the winner goes back into the whole files."""

from dataclasses import replace
from pathlib import Path

import pytest

import optiml
from optiml import rewrites
from optiml.core.errors import InputError
from optiml.core.records import Terms
from optiml.inputs.excerpt import cut_to_entry
from optiml.inputs.kernel.absent_headers import with_absent_headers
from optiml.inputs.problem import read_problem
from optiml.toolchain.cards import card_named
from optiml.verify.frozen import breach

CASES = Path(__file__).with_name("cases")
WHOLE = """// The head of the file.
#include <cublas_v2.h>
#include <vector>
#define SHARED 64
#define OWN 32
#define TILE 7
namespace lib {
cublasHandle_t handle;

// Doubles.
__device__ float twice(float x) { return 2 * x; }

int count(std::vector<int> v) { return v.size() * SHARED * TILE; }
__global__ void scale(float* x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] = twice(x[i]) + SHARED;
}

void other(float* x) { scale<<<1, 1>>>(x, 1); cublasDestroy(handle); }
}  // namespace lib

void run(float* x, int n) {
    lib::scale<<<(n + OWN - 1) / OWN, OWN>>>(x, n);
}

int main() { run(0, 0); }
"""


def cut(source, **task):
    return cut_to_entry(read_problem(source, None, task, 0, Path()), "90a", on_gpu=False)


@pytest.fixture(scope="module")
def problem():
    return cut(WHOLE, entry="run")


def patched(problem, *changes, without_blank_lines=False):
    program = problem.entry().program
    text = program.source
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    text = "\n".join(filter(None, text.split("\n"))) + "\n" if without_blank_lines else text
    assert not breach(problem.origin.frozen, program.with_source(text))
    files = problem.form.patch_back(program.with_source(text))
    return with_absent_headers(files)["kernel.cu"], problem.form.confirm(files)


def test_the_rest_is_blank_and_lines_keep_their_numbers(problem):
    shown = problem.files["kernel.cu"].split("\n")
    assert all(new in ("", old) for new, old in zip(shown, WHOLE.split("\n"), strict=True))
    assert "// Doubles." in shown
    assert not any(word in line for line in shown for word in ("cublas", "vector", "TILE", "other", "main"))


def test_an_unchanged_excerpt_gives_the_file_back(problem):
    assert patched(problem)[0] == WHOLE


@pytest.mark.parametrize("without_blank_lines", [False, True])
def test_an_edit_changes_only_its_own_lines(problem, without_blank_lines):
    text, verdict = patched(problem, ("OWN 32", "OWN 256"), without_blank_lines=without_blank_lines)
    assert (verdict.status, verdict.notes) == ("passed", ())
    assert text.split() == WHOLE.replace("OWN 32", "OWN 256").split()
    assert without_blank_lines or text == WHOLE.replace("OWN 32", "OWN 256")


def test_a_shared_helper_and_the_shared_kernel_that_calls_it_are_edited_as_copies(problem):
    text, verdict = patched(problem, ("2 * x", "x + x"))
    assert verdict.status == "passed" and len(verdict.notes) == 2
    assert all(line in text for line in WHOLE.split("\n") if "lib::scale" not in line)
    assert "twice_tuned(float x) { return x + x; }" in text and "lib::scale_tuned<<<" in text


def test_a_new_name_that_the_rest_has_too_is_changed(problem):
    text, verdict = patched(problem, ("void run(", "constexpr int TILE = 8;\nvoid run("), ("(x, n);", "(x, n * TILE);"))
    assert verdict.status == "passed"
    assert "#define TILE 7" in text and "(x, n * TILE_TUNED)" in text


def test_a_constant_that_the_rest_uses_changes_for_the_entry_alone(problem):
    text, verdict = patched(problem, ("SHARED 64", "SHARED 65"))
    assert verdict.status == "passed"
    assert all(each in text for each in ("SHARED 64", "SHARED_TUNED 65", "* SHARED *", "+ SHARED;", "+ SHARED_TUNED;"))


def test_what_cannot_be_copied_is_frozen():
    source = """#ifndef N
#define N 4
#endif
#define M 2
struct Row { float v[M]; };
__global__ void k(Row* x) { x->v[0] = N; }
void go(Row* x) { k<<<1, 1>>>(x); }
int other(Row row) { return N; }
"""
    problem = cut(source)
    program = problem.entry().program
    assert list(problem.origin.frozen) == ["M", "N", "Row"]
    assert breach(problem.origin.frozen, program.with_source(program.source.replace("N 4", "N 5")))


def test_a_headers_kernel_stays_for_the_other_files_that_launch_it():
    problem = cut(CASES / "shared_header" / "a.cu")
    program = problem.entry().program
    edited = {name: text.replace("float s = 0", "float s = 0.f") for name, text in program.files.items()}
    files = problem.form.patch_back(replace(program, files=edited))
    assert files["rowsum.cuh"].startswith(program.files["rowsum.cuh"].rstrip())
    assert "rowsum_tuned<<<" in files["a.cu"] and problem.form.confirm(files).status == "passed"


def test_other_instantiations_of_the_entry_stay_in_sight_and_out_of_the_winner():
    source = """template <class T> __global__ void k(T* x) { *x = 1; }
template <class T> void go(T* x) { k<<<1, 1>>>(x); }
int main() { go((double*)0); }
"""
    problem = cut(source, entry="go<float>")
    assert "&go<double>" in problem.files["kernel.cu"]
    assert problem.form.patch_back(problem.entry().program) == {"kernel.cu": source}


def test_a_missing_header_is_asked_for_if_a_macro_that_it_may_define_is_tested():
    source = CASES / "missing_include" / "src" / "scale.cu"
    with pytest.raises(InputError, match=r"config\.h was not found.*`GAIN`.* -I "):
        cut(source)
    assert "GAIN 8" in cut(source, flags="-I../include").files["include/config.h"]
    assert cut(source, flags="-DGAIN=2").entry().program.entry == "scale"


def test_a_kernel_is_optimized_although_main_needs_a_missing_library(tmp_path):
    source = CASES / "host_library.cu"
    result = optiml.optimize(source, entry="brighten", device="cpu", candidates=1, run_dir=tmp_path)
    assert result.speedup > 1
    assert all(line in result.source for line in source.read_text().splitlines())
    assert "launch_brighten" in result.source


def test_code_that_cannot_link_blocks_no_check_and_may_not_change():
    source = (CASES / "unrelated_code.cu").read_text()
    task = dict(entry="scale", device="cpu", assume="n % 128 == 0", args={"n": 1024})
    assert optiml.check(source, source.replace("threads = 32", "threads = 16"), **task).status == "passed"
    assert "blocks_to_fill_the_card" in optiml.check(source, source.replace("8 * ", "4 * "), **task).reason


def test_a_template_that_a_headers_macro_launches_comes_back_a_template_and_right_for_each_instance(tmp_path):
    source, sizes = CASES / "macro_in_header" / "main.cu", {"rows": 4096, "cols": 1024}
    problem, terms = cut(source, entry="both"), Terms(card_named("H100"), (sizes,))
    program = problem.entry().program
    for _ in range(2):  # each instance has its own move
        moves = (each for each in rewrites.moves(program, terms) if each.rewrite == "lanes_per_row")
        program = rewrites.apply(program, next(each for each in moves if each.kernel == "row_sums"), terms).program
    files = problem.form.patch_back(program)
    assert problem.form.confirm(files).status == "passed"
    assert all(line in files["sums.cuh"] for line in problem.given["sums.cuh"].splitlines())
    assert "<int, 2><<<" in files["main.cu"] and "LAUNCH_ROW_SUMS(double, 4, x, y)" in files["main.cu"]
    assert "row_sums<" not in files["main.cu"]
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    verdict = optiml.check(source, tmp_path / "main.cu", {"rows": 64, "cols": 256}, entry="both", device="cpu")
    assert verdict.status == "passed", verdict.reason
