"""The winner can stand wherever the original stood."""

import re

import pytest

from optiml.runner.candidates import Refused
from tests.support import examiner_for, verdict_on

ORIGINAL = """
#include <cstdio>
__global__ void shift(const float* x, const float* bias, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = 2 * x[i] + (bias ? bias[0] : 0.0f);
}
int version() { return 1; }
void run(const float* x, const float* bias, float* y, int n, cudaStream_t stream) {
    shift<<<(n + 255) / 256, 256, 0, stream>>>(x, bias, y, n);
}
"""
LAUNCH = "shift<<<(n + 255) / 256, 256, 0, stream>>>(x, bias, y, n);"
STORE = "if (i < n) y[i] = 2 * x[i] + (bias ? bias[0] : 0.0f);"
SIDE = (
    "static cudaStream_t side; static cudaEvent_t e; "
    "if (!side) { cudaStreamCreateWithFlags(&side, 1); cudaEventCreate(&e); }"
)
FORK = "cudaEventRecord(e, stream); cudaStreamWaitEvent(side, e, 0);"
JOIN = "cudaEventRecord(e, side); cudaStreamWaitEvent(stream, e, 0);"
ON_SIDE = LAUNCH.replace("stream", "side")


def verdict(device, *changes):
    candidate = ORIGINAL
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in candidate
        candidate = candidate.replace(old, new)
    return verdict_on(examiner_for(ORIGINAL, {"n": 1 << 24}, device), candidate)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (", 0, stream>>>", ">>>", "ignores its stream"),
        (LAUNCH, f"{SIDE} {FORK} {ON_SIDE}", "left running"),
        ("(bias ? bias[0] : 0.0f)", "bias[0]", "`bias` null"),
        ("<<<(n + 255) / 256,", "<<<min((n + 255) / 256, 1024),", "not written"),
        ("if (i < n) y[i] = 2 *", "if (i < n) y[i] = (n > 300000 ? 3 : 2) *", "the original gives"),
    ],
    ids=["default stream", "no join", "null pointer", "capped grid", "wrong when large"],
)
def test_these_fail(device, old, new, reason):
    found = verdict(device, old, new)
    assert found.status == "failed"
    assert re.search(reason, found.reason), found.reason


def test_an_endless_loop_fails(device):
    # nvcc may drop a loop that has no effect, and the emulator takes one that polls memory for a wait.
    loop = {
        "cuda": "while (((volatile float*)y)[i] > 4) y[i] = 5;",
        "cpu": 'for (int j = 0, step = x[i] > 2 ? 0 : n; j < n; j += step) asm volatile("" : "+r"(j));',
    }
    found = verdict(device, STORE, f"if (i < n) {{ y[i] = 2 * x[i] + (bias ? bias[0] : 0.0f); {loop[device]} }}")
    assert found.status == "failed"
    assert re.search("finish|loop", found.reason), found.reason


def test_a_workspace_that_is_never_cleared_fails(device):
    workspace = f"float* zero; cudaMalloc(&zero, 4); if (!bias) bias = zero; {LAUNCH} cudaFree(zero);"
    assert verdict(device, LAUNCH, workspace).status == "failed"


def test_shared_memory_that_is_never_cleared_fails(device):
    stale = (
        "__shared__ float zero[256]; if (n < 0) zero[threadIdx.x] = x[0]; __syncthreads(); if (i < n) y[i] += zero[0];"
    )
    assert verdict(device, STORE, STORE + stale).status == "failed"


@pytest.mark.parametrize("is_far", ["> 1e30f", "< -1e30f"])
def test_a_comparison_that_drops_an_uninitialised_nan_fails_on_other_leftovers(device, is_far):
    stale = "__shared__ float stale[256]; if (n < 0) stale[threadIdx.x] = x[0]; __syncthreads();"
    found = verdict(device, STORE, f"{STORE} {stale} if (i < n && stale[0] {is_far}) y[i] = stale[0];")
    assert (found.status, "in uninitialised memory" in found.reason) == ("failed", True), found.reason


@pytest.mark.parametrize(
    "launcher",
    [
        f"if (n && x[0] == 1e30f) return; {LAUNCH}",
        f"float* d; cudaMalloc(&d, 4); *d = 0; {LAUNCH} cudaFree(d);",
    ],
    ids=["an argument", "its own"],
)
def test_host_code_that_touches_device_memory_fails(device, launcher):
    found = verdict(device, LAUNCH, launcher)
    assert found.status == "failed"
    assert re.search("is device memory|SIGSEGV", found.reason), found.reason


def test_a_size_too_large_to_emulate_is_judged_by_a_few_blocks(monkeypatch):
    monkeypatch.setattr("optiml.verify.coverage.MOST_SECONDS", 0.1)
    guarded = "if (n == 1 << 24 && i < n) { y[i] = fmaf(FACTOR, x[i], bias ? bias[0] : 0.0f); return; }" + STORE
    right, wrong = (verdict("cpu", STORE, guarded.replace("FACTOR", factor)) for factor in ("2.0000002f", "2.5f"))
    assert (right.status, wrong.status) == ("passed", "failed")
    assert "only a few blocks" in right.notes[-1]


def test_a_side_stream_that_is_forked_and_joined_is_fine(device):
    found = verdict(device, LAUNCH, f"{SIDE} {FORK} {ON_SIDE} {JOIN}")
    assert (found.status, found.caveats) == ("passed", [])


LOSSES = {
    "alignment": (
        STORE,
        """float b = bias ? bias[0] : 0.0f;
    if (i < n / 2) { float2 v = ((const float2*)x)[i]; ((float2*)y)[i] = make_float2(2 * v.x + b, 2 * v.y + b); }
    else if (i == n / 2 && n % 2) y[2 * i] = 2 * x[2 * i] + b;""",
    ),
    "aliasing": (LAUNCH, f"cudaMemsetAsync(y, 0, sizeof(float) * n, stream); {LAUNCH}"),
    "determinism": (STORE, "if (i < n) { float v = x[i]; y[i] = bias ? bias[0] : 0.0f; atomicAdd(&y[i], 2 * v); }"),
    "nonfinite": ("2 * x[i]", "2 * fmaxf(x[i], -3e38f)"),
    "capture": (LAUNCH, f"{LAUNCH} cudaStreamSynchronize(stream);"),
}


@pytest.mark.parametrize("lost", LOSSES)
def test_a_lost_property_is_a_caveat(device, lost):
    found = verdict(device, *LOSSES[lost])
    assert (found.status, found.caveats) == ("passed", [lost])


def test_a_static_workspace_costs_capture(device):
    found = verdict(device, "__global__", "__device__ int calls;\n__global__", STORE, STORE + " if (i == 0) calls++;")
    assert "calls" in found.losses["capture"]


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("int n, cudaStream_t", "long n, cudaStream_t", "entry point's type"),
        ("int version() { return 1; }", "", "no longer exports `version"),
        (LAUNCH, f'if (n < 0) fopen("cache", "r"); {LAUNCH}', "access to files.*fopen"),
        (STORE, "y[i] = z;", '"z" is undefined'),
    ],
)
def test_these_are_never_run(old, new, reason):
    with pytest.raises(Refused, match=reason):
        verdict("cpu", old, new)
