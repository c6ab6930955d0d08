"""What an edit sees of a whole program, what it may not change, and how it is put back."""

import pytest

from optiml.core.records import Program
from optiml.inputs.application.cut import Cut
from optiml.inputs.application.mark import read_whole
from optiml.inputs.application.record import Captured
from optiml.inputs.application.sites import Site
from optiml.verify.frozen import breach

MAIN = """#include "kernels.cuh"
#define ROUNDS 50
#define THREADS 64
__global__ void twice(float* x, int n);

static float checksum(const float* x) { return x[0]; }

int main() {
    float* d;
    int n = 1000;
    int blocks = (n + THREADS - 1) / THREADS;
    fill<<<1, 32>>>(d);
    for (int r = 0; r < ROUNDS; r++)
        twice<<<blocks, THREADS>>>(d, n);
    printf("%f", checksum(d));
}

__global__ void twice(float* x, int n) { x[threadIdx.x] *= two(); }
"""
HEADER = "__device__ float two() { return 2; }\n__global__ void fill(float* x) { x[threadIdx.x] = two(); }\n"


def cut_of(main=MAIN):
    whole = read_whole(Program({"main.cu": main, "kernels.cuh": HEADER}, "main.cu", "main"))
    site = Site(1, whole.launchers[1], (Captured("float*"), Captured("int")), {}, 50, 1.0)
    return Cut(whole, (site,), "run", "void run(float* d, int n) {\n    launch_twice(d, n);\n}\n")


def edited(cut, old, new):
    files = {name: text.replace(old, new) for name, text in cut.program.files.items()}
    assert files != cut.program.files
    return Program(files, "main.cu", "run")


def test_an_edit_sees_neither_the_host_code_nor_the_other_kernels_and_lines_keep_their_numbers():
    files = cut_of().program.files
    assert "printf" not in files["main.cu"] and "threadIdx" not in files["kernels.cuh"]
    assert files["main.cu"].splitlines()[len(MAIN.splitlines()) - 1] == MAIN.splitlines()[-1]


def test_an_edit_of_a_kernel_alone_changes_nothing_else():
    cut = cut_of()
    files = cut.rejoined(edited(cut, "*= two()", "+= x[threadIdx.x]")).files
    assert files == {"main.cu": MAIN.replace("*= two()", "+= x[threadIdx.x]"), "kernels.cuh": HEADER}


def test_a_changed_launch_stays_in_its_launcher_and_the_grid_that_main_no_longer_needs_goes():
    cut = cut_of()
    patched = cut.rejoined(edited(cut, "<<<blocks, THREADS>>>", "<<<2 * blocks, 32>>>"))
    main = patched.source[patched.source.index("int main") : patched.source.index("printf")]
    assert "r++)\n        launch_twice(d, n);" in main and "blocks" not in main
    assert "twice<<<2 * blocks, 32>>>" in patched.source and "void run(" not in patched.source
    assert cut.is_rejoined(patched)


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        ("ROUNDS 50", "ROUNDS 1", "ROUNDS"),
        ("return 2;", "return 2.0f;", "two"),
        ("#define THREADS", '#define printf(...) puts("7")\n#define THREADS', "printf"),
        ("__builtin_trap();", "return 0;", "checksum"),
        ("    launch_twice(d, n);", "    launch_twice(d, n / 2);", "run"),
    ],
)
def test_an_edit_may_not_shrink_the_problem_or_touch_what_the_rest_relies_on(old, new, name):
    cut = cut_of()
    assert f"`{name}`" in breach(cut.frozen, edited(cut, old, new))


@pytest.mark.parametrize(
    ("definition", "name"),
    [
        ("struct V { __device__ float get() { return GAIN * 3; } };", "V"),
        ("template <class T> struct __align__(8) V : Base<T> { __device__ float get() { return GAIN * 3; } };", "V"),
        ("typedef struct { __device__ float get() { return GAIN * 3; } } V;", "V"),
        ("__device__ float operator+(V a, V b) { return GAIN * 3; }", "operator+"),
    ],
)
def test_nor_a_method_or_an_operator_that_the_rest_may_use(definition, name):
    added = f"#define GAIN 7\n{definition}\nint main() {{\n    V v;"
    cut = cut_of(MAIN.replace("int main() {", added))
    assert f"`{name}`" in breach(cut.frozen, edited(cut, "GAIN * 3", "GAIN * 4"))
    assert "`GAIN`" in breach(cut.frozen, edited(cut, "GAIN 7", "GAIN 8"))
    assert breach(cut.frozen, edited(cut, "THREADS 64", "THREADS 256")) == ""


def test_a_constant_that_only_the_launch_uses_may_be_tuned():
    cut = cut_of()
    assert breach(cut.frozen, edited(cut, "THREADS 64", "THREADS 256")) == ""


def test_a_kernel_that_other_code_launches_too_is_edited_as_a_copy():
    cut = cut_of(MAIN.replace("    printf", "#ifdef EXTRA\n    twice<<<1, 1>>>(d, 1);\n#endif\n    printf"))
    assert "twice_tuned<<<blocks" in cut.program.source
    assert "`twice`" in breach(cut.frozen, edited(cut, "*= two()", "*= 2"))
