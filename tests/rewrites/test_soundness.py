"""Ways in which a rewrite could be wrong without the checker's small, ordinary inputs showing it."""

import cProfile
import ctypes
import pstats
from pathlib import Path

import pytest

from benchmarks.chains.generator import Chain, Kernel
from benchmarks.chains.trial import judged
from optiml import rewrites
from optiml.core.records import Program, Terms
from optiml.source.printer import show_body
from optiml.toolchain.build import build
from optiml.toolchain.cards import card_named
from tests.rewrites.contraction.running import assert_runs
from tests.rewrites.support import declined, offered, program_of, rewritten, terms_of, view

KERNELS = Path(__file__).with_name("kernels")
PARAMETERS = "const float* a, const float* b, const int* ids, float* out, float* sums, int rows, int cols, "
PARAMETERS += "long long ld, int k, int mode, float alpha"
SIZES = {"rows": 4096, "cols": 4096, "ld": 4096, "k": 1, "mode": 1, "alpha": 2.0}
THREAD = "blockIdx.x * blockDim.x + threadIdx.x"
POINT = f"int c = {THREAD}, r = blockIdx.y; if (c >= cols) return;"
ROW = f"int r = {THREAD}; if (r >= rows) return;"
PER_POINT, PER_ROW = "dim3((cols + 63) / 64, rows), 64", "(rows + 63) / 64, 64"
IN_PLACE = (("a", "out"),)


def program(body, geometry=PER_POINT, above=""):
    arguments = "a, b, ids, out, sums, rows, cols, ld, k, mode, alpha"
    launch = f"void solve({PARAMETERS}) {{\n    work<<<{geometry}>>>({arguments});\n}}\n"
    return f"{above}\n__global__ void work({PARAMETERS}) {{\n    {body}\n}}\n{launch}"


CASES = {
    "a size that is a 64-bit product": (
        f"""const size_t n = (size_t)rows * cols;
        for (size_t i = (size_t){THREAD}; i < n; i += (size_t)gridDim.x * blockDim.x) out[i] = a[i] * alpha;""",
        "24, 256",
        "vectorize",
    ),
    "a masked infinity": (
        POINT
        + "float s = 0; for (int j = 0; j <= c; j++) s += a[r * cols + j] * b[j * cols + c]; out[r * cols + c] = s;",
        PER_POINT,
        "register_tiles",
    ),
    "a call in place": (
        ROW
        + "for (int j = 0; j < cols; j++) out[r * ld + j] = (j + 1 < cols ? a[r * ld + j + 1] : 0) - a[r * ld + j];",
        PER_ROW,
        "lanes_per_row",
    ),
    "a row of minus infinity": (
        ROW
        + """float m = -INFINITY, s = 0;
        for (int j = 0; j < cols; j++) {
            float v = a[r * cols + j], t = fmaxf(m, v);
            s = s * expf(m - t) + expf(v - t), m = t;
        }
        sums[r] = m; out[r * cols] = s;""",
        PER_ROW,
        "lanes_per_row",
    ),
    "a grid that stops short": (
        ROW + "float s = 0; for (int j = 0; j < cols; j++) s += a[r * cols + j]; sums[r] = s;",
        "1, 3",
        "lanes_per_row",
    ),
    "a call and a message that pin only themselves": (
        POINT + 'if (k == 9) printf("odd"); out[r * cols + c] = first_positive(a + r * cols, c) + b[c];',
        PER_POINT,
        "vectorize",
    ),
    "phases with shuffles": (
        """__shared__ float part[8]; int t = threadIdx.x; float v = t < cols ? a[blockIdx.x * cols + t] : 0;
        for (int h = 16; h > 0; h /= 2) v += __shfl_xor_sync(~0u, v, h);
        if (t % 32 == 0) part[t / 32] = v;
        __syncthreads();
        if (t >= cols) return;
        out[blockIdx.x * cols + t] = v - part[0] + part[1] * blockDim.x;""",
        "rows, 256",
        "merge_warps",
    ),
}
HELPER = """__device__ float first_positive(const float* row, int count) {
    for (int j = 0; j < count; j++) if (row[j] > 0) return row[j];
    return 0;
}"""


def with_another_macro():
    """Its user changes a macro after the rewrite."""
    before = program(POINT + "out[r * cols + c] = GAIN(a[r * cols + c]);", above="#define GAIN(v) \\\n    (2 * (v))")
    texts = [
        text.replace("\n    (2 * (v))", "\n    (3 * (v))") for text in (before, rewritten(before, "vectorize", SIZES))
    ]
    return Chain(len(CASES), Kernel(texts[0], True, False, False, False, False), texts[1], ("a macro",), ())


def test_the_hard_cases_keep_their_results():
    chains = [with_another_macro()]
    for seed, (name, (body, geometry, rewrite)) in enumerate(CASES.items()):
        text, in_place = program(body, geometry, HELPER), "in place" in name
        kernel = Kernel(text, True, False, "64-bit" in name, in_place, is_ordered="minus infinity" in name)
        after = rewritten(text, rewrite, SIZES, aliases=IN_PLACE if in_place else ())
        chains.append(Chain(seed, kernel, after, (name,), ()))
    assert [outcome for outcome in judged(chains) if outcome.wrong or outcome.broken or outcome.compared < 4] == []


@pytest.mark.parametrize(
    ("rewrite", "body", "geometry"),
    [
        (
            "register_tiles",
            POINT + "for (int j = 0; j < k; j++) out[r * cols + c] += a[r * k + j] * b[j * cols + c];",
            PER_POINT,
        ),
        ("lanes_per_row", ROW + "for (int j = 0; j < k; j++) out[r] += a[r * k + j];", PER_ROW),
        (
            "register_tile",
            POINT + "for (int j = 0; j < k; j++) out[r * cols + c] += a[r * ld + c + j] * b[j];",
            PER_POINT,
        ),
    ],
    ids=["contraction", "reduction", "coarsening"],
)
def test_an_accumulator_is_not_touched_where_its_loop_makes_no_trip(rewrite, body, geometry):
    text = program(body, geometry).replace("void solve", 'extern "C" void solve')
    after = rewritten(text, rewrite, SIZES | {"k": 4096 if "b[j]" not in body else 7})
    assert_runs(after, *[ctypes.c_void_p()] * 5, 64, 256, ctypes.c_longlong(256), 0, 0, ctypes.c_float())


def test_a_fixed_grid_is_not_taken_to_cover_every_size():
    kernel = program(f"int i = {THREAD}; if (i < rows) out[i] = 1;", "64, 64")
    assert "rows < (long long)64 * 64 ? rows :" in rewritten(kernel, "block_shape", SIZES)


@pytest.mark.parametrize("grid", ["64", "max(1, min(rows / 64, 1024))"])
def test_a_negative_size_launches_no_empty_grid_where_the_original_had_blocks(grid):
    loop = f"for (int i = {THREAD}; i < rows; i += gridDim.x * blockDim.x) out[i] = a[i];"
    assert "if ((rows - 1) / 4 > -1)" in rewritten(program(loop, f"{grid}, 64"), "vectorize", SIZES)


def test_a_free_grid_is_tested_at_the_launch_and_else_the_original_runs():
    after = rewritten(
        program(f"int i = {THREAD}; if (i < rows) out[i] = a[i];", "k, 64"), "vectorize", SIZES | {"k": 64}
    )
    assert "if (rows <= (long long)64 * k)" in after
    assert "work<<<k, 64>>>" in after


@pytest.mark.parametrize(
    ("value", "rewrite"),
    [
        ("a[c] * cos(0.0002 * c)", "single_precision"),
        ("1.0 - exp(-a[c] / 10.0)", "single_precision"),
        ("floorf(a[c] / alpha)", "intrinsics"),
        ("bin(a[c] / alpha)", "intrinsics"),
        ("a[c] / alpha > b[c]", "intrinsics"),
        ("logf(b[c])", "intrinsics"),
    ],
)
def test_nothing_is_approximated_beyond_its_range_or_ahead_of_a_step(value, rewrite):
    above = "__device__ float bin(float x) { float y = 2 * x; return (int)y; }"
    assert declined(program(f"{POINT} float v = {value}; out[c] = v;", above=above), rewrite, SIZES)


def test_a_step_protects_the_variables_that_lead_to_it_and_no_others():
    after = rewritten(
        program(f"{POINT} float q = a[c] / alpha, p = b[c] / alpha; out[c] = floorf(q) + p;"), "intrinsics"
    )
    assert "q = a[c] / alpha, p = fast_divide(b[c], alpha)" in after


def test_the_base_of_a_power_is_divided_exactly():
    after = rewritten(program(f"{POINT} out[c] = powf(a[c] / b[c], 1 / alpha);"), "intrinsics", None, {"level": "exp"})
    assert "fast_power(a[c] / b[c], " in after


def test_a_range_that_cannot_be_shown_is_guarded():
    hypotenuse = rewritten(program(POINT + "out[c] = sqrt(1.0 * a[c] * a[c] + 1.0);"), "single_precision")
    assert "fabsf(a[c]) < 1e+09f ? sqrtf(" in hypotenuse
    wave = rewritten(program(POINT + "out[c] = cosf(a[c]);"), "intrinsics", precision="fast")
    assert "fabsf(a[c]) <= 3.1415927f ? __cosf(a[c]) : fast_cosine(a[c])" in wave


def test_an_approximation_leaves_a_type_name_free_to_mean_double():
    text = program(POINT + "real v = a[c]; v = exp(v); out[r * cols + c] = v;", above="typedef float real;")
    after = rewritten(text, "intrinsics")
    assert "sizeof(real) == 4 ? __expf(v) : exp(v)" in after
    assert "work_as_tuned = __is_same(real, float)" in rewritten(after, "vectorize", SIZES)


@pytest.mark.parametrize(("card", "test", "weight"), [("H100", "(ARCH>=800)", "w["), ("T4", "!(ARCH>=800)", "0.5f")])
def test_both_branches_of_an_architecture_test_stay_live(card, test, weight):
    original = Program({"k.cu": (KERNELS / "arch_branch.cu").read_text()}, "k.cu", "run")
    terms = Terms(card_named(card), ({"rows": 4096, "width": 4096},))
    after = rewrites.apply(original, rewrites.moves(original, terms)[0], terms).program
    assert original.source.partition("__global__")[2].partition("void run")[0].strip() in after.source
    assert test in after.source
    assert weight in after.source.partition("k_general")[2]
    assert {move.kernel for move in rewrites.moves(after, terms)} <= {"", "k_fast"}
    build(after, "90a")


def test_a_condition_on_a_macro_is_asked_again_by_the_preprocessor():
    body = f"{POINT}\n#ifdef NEGATE\nout[r * cols + c] = -a[c];\n#else\nout[r * cols + c] = a[c];\n#endif\n"
    after = rewritten(program(body), "vectorize", SIZES)
    assert "#if (!(defined(NEGATE)))\nconstexpr bool work_as_tuned = true;" in after
    assert body in after


def test_constants_leave_alone_what_other_code_uses_and_what_is_computed():
    above = "#define THREADS 64\n#define SKIP 2\n#define CHOICES 4\nint per_batch(int n) { return n / CHOICES; }"
    text = program(ROW + "for (int j = 0; j < cols; j += SKIP) out[r] += a[j];", "rows / THREADS + 1, THREADS", above)
    assert {name for move in offered(text, "constants") for name in move.settings} == {"THREADS"}
    assert declined(text, "constants", shared=("THREADS",))
    assert declined(text + "int warps() { return THREADS / 32; }", "constants")


def test_rows_are_not_padded_where_a_subscript_runs_on_into_the_next():
    body = """__shared__ float tile[32][32]; int t = threadIdx.y * 32 + threadIdx.x;
        PLACE = a[t]; __syncthreads(); out[t] = tile[threadIdx.x][threadIdx.y];"""
    assert offered(program(body.replace("PLACE", "tile[t / 32][t % 32]"), "1, dim3(32, 32)"), "pad_shared")
    assert declined(program(body.replace("PLACE", "tile[0][t]"), "1, dim3(32, 32)"), "pad_shared")


def test_a_pointer_may_lead_to_a_device_array_whose_address_the_host_takes():
    text = program(POINT + "out[c] = table[c];", above="__device__ float table[64];")
    assert not view(text).facts.may_alias("out", "table")
    assert view(text + "void get(void** to) { cudaGetSymbolAddress(to, table); }").facts.may_alias("out", "table")


def test_the_work_of_finding_moves_grows_in_step_with_a_chain_of_integers():
    def calls(length):
        steps = "".join("s ^= s << 13; s ^= s >> 17; s ^= s << 5; sum += a[s % rows];\n" for _ in range(length))
        text = program(f"{ROW} unsigned s = r + 1; float sum = 0;\n{steps} out[r] = sum;", PER_ROW)
        with cProfile.Profile() as profile:
            assert rewrites.moves(program_of(text), terms_of(SIZES))
        return pstats.Stats(profile).total_calls

    assert calls(20) < 12 * calls(2)


def test_each_instance_of_a_template_is_rewritten_for_its_own_arguments():
    kernel = """template <typename T, int STEP> __global__ void add(const T* a, T* sums, int rows, int cols) {
        int r = blockIdx.x * blockDim.x + threadIdx.x;
        if (r >= rows) return;
        T s = sums[r];
        for (int j = 0; j < cols; j += STEP) s += a[r * cols + j];
        sums[r] = s;
    }
    template <typename T, int STEP> void run(const T* a, T* sums, int rows, int cols) {
        add<T, STEP><<<(rows + 63) / 64, 64>>>(a, sums, rows, cols);
    }"""
    calls = "run<float, 1>(a, sums, rows, cols); run<unsigned, 2>((unsigned*)b, (unsigned*)out, min(rows, cols), cols);"
    text = f"{kernel}\nvoid solve({PARAMETERS}) {{ {calls} }}\n"
    once = rewritten(text, "lanes_per_row", SIZES, {"instance": "unsigned, 2"})
    twice = rewritten(once, "lanes_per_row", SIZES, {"instance": "float, 1"})
    assert twice.count("if constexpr") == 2
    (outcome,) = judged([Chain(0, Kernel(text, True, False, False, False, False), twice, (), ())])
    assert not (outcome.wrong or outcome.broken)


def test_a_mode_that_is_fixed_leaves_no_branch_in_the_way():
    loop = "for (int j = 0; j < cols; j++) if (mode == 1) s += a[r * cols + j] * b[j * cols + c]; else s = sinf(s);"
    text = program(f"{POINT} float s = 0; {loop} out[r * cols + c] = s;")
    assert declined(text, "register_tiles", SIZES)
    assert offered(rewritten(text, "specialise", SIZES), "register_tiles", SIZES)


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ("if (threadIdx.x < 9) __syncthreads();", "divergent_barrier"),
        ("while (k) { if (threadIdx.x > k) break; __syncthreads(); }", "divergent_barrier"),
        ("for (int j = threadIdx.x; j < cols; j += 256) __syncthreads();", "divergent_barrier"),
        ("out[0] = __syncthreads_count(a[threadIdx.x] > 0);", "unknown_call"),
        ('__syncthreads(); asm volatile("bar.sync 1;");', "unknown_statement"),
    ],
)
def test_warps_merge_only_between_barriers_that_all_reach(body, code):
    assert [each.code for each in declined(program(body, "rows, 256"), "merge_warps", SIZES)] == [code]


def test_a_helper_that_knows_its_thread_or_changes_a_variable_unseen_is_no_private_call():
    for helper in (
        "void f(float& v) { while (true) if (++v > 3) return; }",
        "void f(float v) { while (v < threadIdx.x) return; }",
    ):
        text = program(POINT + "float v = a[c]; f(v); out[r * cols + c] = v;", above=f"__device__ {helper}")
        assert [each.code for each in declined(text, "vectorize", SIZES)] == ["unknown_call"]


@pytest.mark.parametrize(
    ("index", "is_guarded"), [("blockIdx.x * SET + threadIdx.x", False), (f"{THREAD} + SET", True)]
)
def test_a_constant_is_tested_only_if_the_new_kernel_rests_on_it(index, is_guarded):
    text = program(f"int i = {index}; if (i < rows) out[i] = a[i];", "(rows + SET - 1) / SET, SET", "#define SET 64")
    assert ("SET == 64" in rewritten(text, "block_shape", SIZES)) == is_guarded


@pytest.mark.parametrize(
    ("meaning", "test"),
    [("__half", "__is_same(item, half)"), ("int", "__is_same(item, int)"), ("size_t", "(item)0xffffffffffffffff > 0")],
)
def test_a_type_name_is_told_from_others_of_its_size(meaning, test):
    above = f"#include <cuda_fp16.h>\ntypedef {meaning} item;"
    after = rewritten(program(POINT + "out[r * cols + c] = (item)a[r * cols + c];", above=above), "vectorize", SIZES)
    assert test in after
    assert {move.kernel for move in rewrites.moves(program_of(after), terms_of(SIZES))} <= {"", "work_fast"}


def test_a_load_that_a_helper_repeats_is_two_nodes():
    above = "__device__ float scaled(const float* p, float v) { return p[0] * v + v; }"
    found = view(program(POINT + "out[c] = scaled(b, a[c]);", above=above)).accesses
    assert len({id(each.node) for each in found}) == len(found) == 4


def test_a_block_whose_threads_each_own_an_element_keeps_its_size():
    body = """__shared__ float held[LEN]; int t = threadIdx.x;
        held[t] = a[blockIdx.x * ld + t]; __syncthreads(); out[blockIdx.x * ld + t] = held[LEN - 1 - t];"""
    assert declined(program(body, "rows, LEN", "#define LEN 512"), "constants")
    tiled = body.replace("* ld", "* LEN").replace("LEN - 1 - t", "t")
    assert offered(program(tiled, "(rows + LEN - 1) / LEN, LEN", "#define LEN 512"), "constants")


def test_no_move_changes_a_constant_that_sizes_the_hosts_data():
    original, terms = Program({"k.cu": (KERNELS / "shared_constant.cu").read_text()}, "k.cu", "main"), terms_of()
    edits = [rewrites.apply(original, move, terms) for move in rewrites.moves(original, terms)]
    assert edits and all("#define LEN 512" in each.program.source for each in edits)


@pytest.mark.parametrize(
    ("above", "body", "normal"),
    [
        ("constexpr unsigned ALL = ~0u;", "if (ALL == 0xffffffff) out[0] = 1; else out[0] = 2;", "out[0] = 1;"),
        ("constexpr int LOW = -1;", "out[0] = LOW < 4u ? 1 : 2;", "out[0] = 2;"),
        (
            "struct Q { float v; }; __device__ Q operator*(Q x, Q y) { return {x.v * x.v * y.v}; }",
            "Q q = {1}, r = {2}; q = r * q;",
            "Q q = {1}, r = {2}; q = r * q;",
        ),
        (
            "__device__ void put(float* p, float& x, float y) { x = 1; p[0] = y; }",
            "float v = a[0]; put(out, v, v);",
            "float v = a[0]; float y = v; v = 1; out[0] = y;",
        ),
        (
            "__device__ float add(float* p, float v) { return atomicAdd(p, v) + v; }",
            "sums[0] = add(out, out[0]);",
            "float v = out[0]; sums[0] = atomicAdd(out, v) + v;",
        ),
    ],
)
def test_the_normal_form_means_what_was_written(above, body, normal):
    assert show_body(view(program(body, above=above)).body).split() == normal.split()


def test_an_index_sees_an_unsigned_constant_as_it_wraps():
    (store,) = view(program("out[~0u >> 28] = 1;")).accesses
    assert store.index.constant == 15


def test_a_store_through_a_reference_cast_is_a_store():
    (store,) = view(program("reinterpret_cast<float4&>(out[4 * k]) = make_float4(1, 2, 3, 4);")).accesses
    assert (store.kind, store.width) == ("write", 4)


@pytest.mark.parametrize("storage", ["__shared__", "volatile __device__"])
def test_threads_may_cooperate_through_a_variable_of_the_file(storage):
    text = program(POINT + "flag = a[c]; out[r * cols + c] = flag;", above=f"{storage} float flag;")
    assert [each.code for each in declined(text, "block_shape", SIZES)] == ["cooperation"]


def test_a_kernel_that_the_timed_call_would_not_reach_is_not_added():
    text = program(POINT + "for (int j = 0; j < k; j++) out[r * cols + c] += a[j];")
    with pytest.raises(rewrites.Declined, match="would not run"):
        rewritten(text, "specialise", SIZES | {"k": 3}, {"k": 5})
