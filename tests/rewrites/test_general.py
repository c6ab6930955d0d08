"""Each general rewrite has a golden diff, a refusal and a run on the emulator."""

import re
from pathlib import Path

import numpy as np
import pytest

from optiml.toolchain.build import build
from tests.rewrites.contraction.running import assert_runs_alike, integers
from tests.rewrites.support import assert_golden, offered, program_of, refusal, rewritten
from tests.support import assert_same

KERNELS = {path.stem: path.read_text() for path in Path(__file__).with_name("kernels").glob("*.cu")}
SIZES = {
    "swish_half": {"pixels": 96, "channels": 64},
    "blur": {"h": 24, "w": 640, "radius": 1},
    "fir": {"length": 2000, "order": 43},
    "pipeline": {"height": 40, "width": 128},
    "diffusion": {"cells": 2048, "steps": 2},
    "distances": {"np": 70, "nq": 96, "dims": 8},
    "staged": {"n": 5000},
    "blend_rows": {"rows": 12, "picks": 18, "width": 32},
    "mirror": {"planes": 3, "height": 6, "width": 16, "power": 2.0},
    "envelope": {"tracks": 3, "length": 1100, "span": 6},
}


def after(kernel, *steps):
    text = KERNELS[kernel]
    for step in steps:
        rewrite, settings = (step, None) if isinstance(step, str) else step
        text = rewritten(text, rewrite, SIZES[kernel], settings)
    return text


def program(body, parameters="const float* x, float* y, int n", launch="<<<(n + 255) / 256, 256>>>(x, y, n);"):
    return f"""
        __global__ void k({parameters}) {{
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            if (i >= n) return;
            {body}
        }}
        extern "C" void solve({parameters}) {{ k{launch} }}
    """


@pytest.mark.parametrize(
    ("kernel", "step"),
    [
        ("swish_half", "vectorize"),
        ("swish_half", "intrinsics"),
        ("blur", ("register_tile", {"tile": "4x2"})),
        ("blur", "coalesce"),
        ("blur", "specialise"),
        ("fir", "register_accumulator"),
        ("fir", ("register_tile", {"tile": "4"})),
        ("fir", "unroll"),
        ("fir", "restrict"),
        ("pipeline", "fuse"),
        ("pipeline", "single_precision"),
        ("diffusion", "asynchronous"),
        ("diffusion", "block_shape"),
        ("distances", "parallelise"),
        ("staged", "constants"),
        ("staged", "launch_bounds"),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_the_change_matches_its_golden_diff(kernel, step):
    assert_golden(f"{step if isinstance(step, str) else step[0]}.{kernel}", KERNELS[kernel], after(kernel, step))


@pytest.mark.parametrize(
    ("kernel", "steps"),
    [
        ("swish_half", ["intrinsics", "vectorize"]),
        ("blur", ["coalesce", ("register_tile", {"tile": "4x2"})]),
        ("fir", ["register_accumulator", "restrict", "specialise", "unroll"]),
        ("fir", [("register_tile", {"tile": "4"})]),
        ("pipeline", ["fuse", "single_precision", "vectorize"]),
        ("diffusion", ["asynchronous", "block_shape", "register_tile"]),
        ("distances", ["parallelise"]),
        ("staged", ["constants", "launch_bounds"]),
        ("mirror", ["vectorize", "intrinsics"]),
        ("envelope", ["register_tile"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_result_stays_the_same_on_the_emulator(kernel, steps):
    assert_same(KERNELS[kernel], after(kernel, *steps), **SIZES[kernel])


@pytest.mark.parametrize(
    ("rewrite", "text", "reason"),
    [
        ("vectorize", KERNELS["staged"], "shared memory"),
        ("vectorize", program("atomicAdd(y, x[i]);"), "atomics"),
        ("vectorize", program("while (y[i] > 1) y[i] /= 2;"), "long loops"),
        ("register_tile", program("y[i] = 2 * x[i];"), "share no loads"),
        ("register_tile", program("for (int j = 0; j < n; j++) y[i] += x[i * n + j];"), "far apart"),
        ("coalesce", program("y[i] = x[i];"), "already run along the best axis"),
        ("block_shape", program("y[i] = __shfl_xor_sync(~0u, x[i], 1);"), "__shfl_xor_sync"),
        ("register_accumulator", program("for (int j = 0; j < n; j++) y[i] += y[j];"), "nothing else in it may touch"),
        ("register_accumulator", program("for (int j = 0; j < n; j++) if (x[j] > 0) y[i] += 1;"), "no loop stores"),
        ("parallelise", program("for (int j = 1; j < n; j++) y[i * n + j] += y[i * n + j - 1];"), "one trip"),
        ("specialise", program("y[i] = x[i];"), "no divisor"),
        ("single_precision", program("double d = x[i]; y[i] = 0.1 * d;"), "no accidental double"),
        ("single_precision", program("y[i] = floor(x[i] * 0.1);"), "no accidental double"),
        ("intrinsics", program("y[(int)(x[i] / x[0])] = 1;"), "no float division"),
        ("unroll", program("y[i] = x[i];"), "no long innermost loop"),
        ("launch_bounds", program("y[i] = x[i];", launch="<<<1, n>>>(x, y, n);"), "one constant block size"),
        ("constants", program("y[i] = x[i];"), "no constant sets"),
        ("asynchronous", program("y[i] = 1;", launch="<<<n, 1>>>(x, y, n); cudaDeviceSynchronize();"), "neither"),
    ],
    ids=lambda value: value if value.isidentifier() else "",
)
def test_a_refusal_names_its_reason(rewrite, text, reason):
    assert reason in refusal(text, rewrite, {"n": 4096})


@pytest.mark.parametrize("rewrite", ["single_precision", "intrinsics"])
def test_exact_precision_rules_out_other_arithmetic(rewrite):
    assert "keep their bits" in refusal(program("y[i] = 0.1 * expf(x[i]);"), rewrite, precision="exact")


def test_a_buffer_that_may_be_passed_in_place_is_neither_restricted_nor_kept_in_a_register():
    text = program("for (int j = 0; j < 3; j++) y[i] += x[i];")
    assert offered(text, "register_accumulator")
    assert "may touch" in refusal(text, "register_accumulator", aliases=(("x", "y"),))
    assert "in place" in refusal(text, "restrict", aliases=(("x", "y"),))


def test_a_load_after_a_store_stays_behind_it_when_the_buffers_may_be_one():
    text = program("y[i] = 1; y[i] += x[i];")
    assert "x_tile" in rewritten(text, "vectorize")
    assert "_tile[" not in rewritten(text, "vectorize", aliases=(("x", "y"),))


def test_a_vector_of_halves_is_stored_by_one_instruction():
    ptx = build(program_of(after("swish_half", "vectorize")), "90a").ptx
    assert re.search(r"st\.global\S*\.v4\.[bu]32", ptx)


def test_read_only_loads_are_vectors_too():
    assert "const float4*>(&x[" in rewritten(program("y[i] = __ldg(x + i);"), "vectorize")


def test_a_conditional_store_is_not_made_into_a_vector():
    result = rewritten(program("if (x[i] > 0) y[i] = x[i];"), "vectorize")
    assert "x_tile" in result and "y_tile" not in result


def test_a_kernel_that_reads_its_neighbours_is_not_fused():
    text = KERNELS["pipeline"].replace("centred[i], 2.0", "centred[i] - centred[i / 2], 2.0")
    assert "another point" in refusal(text, "fuse")


def test_launches_of_different_sizes_are_not_fused():
    assert "one to one" in refusal(KERNELS["pipeline"].replace("height * width;", "height * width - 1;"), "fuse")


def test_a_wait_stays_when_the_host_reads_a_result():
    text = KERNELS["diffusion"].replace("std::swap(now, next);", "if (u[0] > 1) break;")
    assert "the host does work" in refusal(text, "asynchronous")


def test_constants_respect_assertions_and_leave_the_problem_alone():
    settings = [move.settings for move in offered(KERNELS["staged"], "constants")]
    assert settings == [{"BLOCK": 256}, {"CHUNK": 8}, {"CHUNK": 2}]


def test_points_that_gather_the_same_rows_read_them_as_vectors():
    result = after("blend_rows", "vectorize")
    assert "const float4*>(&palette[" in result
    for width in (32, 7):
        arrays = integers(8 * width), integers(12 * 18, np.int32), integers(12 * width)
        assert_runs_alike(KERNELS["blend_rows"], result, *arrays, 12, 18, width)


def test_a_wide_flat_index_is_taken_apart_in_32_bits_by_constants():
    result = after("mirror", "vectorize")
    assert "height == 6 && width == 16 && total <= 2147483647" in result and "unsigned flat" in result


def test_a_block_index_that_numbers_tracks_and_tiles_leaves_one_axis_for_the_window():
    assert "audio_tile[" in after("envelope", "register_tile")


def test_a_timed_exponent_makes_a_product_and_a_helper_keeps_its_general_case():
    in_full = {"level": "exp"}
    assert "power == 2.0f ? fabsf(value) * fabsf(value) : fast_power(" in after("mirror", ("intrinsics", in_full))
    text = program(
        "atomicAdd(y, powf(x[i], 1 / p));", "const float* x, float* y, int n, float p", "<<<n, 1>>>(x, y, n, p);"
    )
    assert "fast_root(fabsf(x[i]))" in rewritten(text, "intrinsics", {"n": 9, "p": 2.0}, in_full)
    assert "fast_root(" not in rewritten(text, "intrinsics", {"n": 9, "p": 2.5}, in_full)


def test_the_bound_of_a_long_loop_is_not_worth_a_copy():
    assert "no divisor" in refusal(program("for (int j = 0; j < n; j++) y[i] += x[j];"), "specialise", {"n": 4096})


@pytest.mark.parametrize(
    ("argument", "is_normal"),
    [("d * d + 0.5f", True), ("d * d", False), ("d * d + 1e-40f", False), ("d * x[0] + 0.5f", False)],
)
def test_only_a_root_of_a_normal_value_flushes_to_zero(argument, is_normal):
    text = program(f"for (int j = 0; j < n; j++) {{ float d = x[j]; y[i] += 1 / sqrtf({argument}); }}")
    assert offered(text, "intrinsics")[0].prior == 1
    assert ("rsqrt.approx.ftz" in rewritten(text, "intrinsics")) == is_normal


def test_one_move_can_fuse_and_vectorize():
    assert "float4" in after("pipeline", ("fuse", {"then": "likeliest"}))


@pytest.mark.parametrize(("old", "new"), [("8", "16"), ("0x8", "16"), ("010u", "16u")])
def test_a_constant_gets_its_new_value_however_the_old_one_is_spelled(old, new):
    text = f"#define WARPS {old}\n" + program("y[i] = x[i];", launch="<<<n / (WARPS * 32) + 1, WARPS * 32>>>(x, y, n);")
    assert f"#define WARPS {new}\n" in rewritten(text, "constants", settings={"WARPS": 16})


@pytest.mark.parametrize(
    ("update", "store"), [("y[i].x += x[j];", "y[i].x = y_acc.x;"), ("y[i].x += x[j], y[i].y += 1;", "y[i] = y_acc;")]
)
def test_an_accumulator_stores_only_the_members_that_its_loop_changed(update, store):
    text = program(f"for (int j = 0; j < n; j++) {update}", "const float* x, float2* y, int n")
    assert store in rewritten(text, "register_accumulator")
