"""Kernels of one thread, of one block, or of threads that repeat each other's loops, spread over the whole card."""

import functools

import pytest

from benchmarks.chains.generator import Chain, Kernel
from benchmarks.chains.trial import judged
from tests.rewrites.support import declined, offered, rewritten
from tests.rewrites.test_soundness import PER_POINT, POINT, SIZES, THREAD, program

ROWS = "lanes_per_row"
ONE_LONG_ROW = SIZES | {"rows": 1, "cols": 1 << 22, "ld": 1 << 22}
FLAT, N = "(rows * cols + 63) / 64, 64", "const int n = rows * cols;"
ELEMENT = f"{N} int i = {THREAD}; if (i >= n) return;"
WARP_SUM = """__device__ float warp_sum(float v) {
    for (int step = warpSize / 2; step > 0; step /= 2) v += __shfl_down_sync(~0u, v, step);
    return v;
}"""
TREE = "__syncthreads(); for (int h = 32; h > 0; h /= 2) { if (t < h) part[t] += part[t + h]; __syncthreads(); }"
SLICED = {
    "a sum over all earlier elements": (
        f"{ELEMENT} float s = a[i]; for (int j = 0; j < n; j++) if (j < i) s += a[j]; s /= i + 1; out[i] = s;",
        FLAT,
    ),
    "a maximum over all later ones, in memory": (
        f"{ELEMENT} out[i] = -9; for (int j = i + 1; j < n; j++) out[i] = fmaxf(out[i], a[j]);",
        FLAT,
    ),
    "a place in a list, by counting": (
        f"{ELEMENT} if (a[i] > 0) {{ int at = 0; for (int j = 0; j < i; j++) at += a[j] > 0; out[at] = a[i]; }}",
        FLAT,
    ),
    "a list that one thread appends to": (
        f"{N} int count = 0; for (int j = 0; j < n; j++) if (a[j] > 0) out[count++] = j; sums[0] = count;",
        "1, 1",
    ),
    "a segmented scan through memory, by the grid's first thread": (
        f"""{N} if ({THREAD} != 0) return;
        out[0] = a[0];
        for (int j = 1; j < n; j++) {{ if (a[j] == 4) out[j] = 0; else out[j] = out[j - 1] + a[j]; }}""",
        FLAT,
    ),
    "statistics that each block computes again": (
        f"""{N} __shared__ float part[64]; int t = threadIdx.x, i = {THREAD};
        part[t] = 0;
        for (int j = t; j < n; j += 64) part[t] += a[j];
        {TREE}
        if (i < n) out[i] = a[i] - part[0] / n;""",
        FLAT,
    ),
    "one block, with shuffles in a helper and a share of the row for each thread": (
        f"""{N} __shared__ float of_warp[32], scale;
        int t = threadIdx.x, share = (n + blockDim.x - 1) / blockDim.x, start = t * share, end = start + share;
        if (end > n) end = n;
        float s = 0;
        for (int j = start; j < end; j++) s += a[j] * a[j];
        s = warp_sum(s);
        if (t % 32 == 0) of_warp[t / 32] = s;
        __syncthreads();
        if (t < 32) {{
            float v = warp_sum(t < blockDim.x / 32 ? of_warp[t] : 0.0f);
            if (t == 0) scale = rsqrtf(v + 1);
        }}
        __syncthreads();
        for (int j = start; j < end; j++) out[j] = a[j] * scale;""",
        "1, 96",
    ),
    "one block whose threads start from an element each, and gather in atomics on shared variables": (
        f"""{N} __shared__ float total; int t = threadIdx.x;
        if (t == 0) total = alpha;
        __syncthreads();
        float own = t < n ? a[t] : 0;
        for (int j = t + 64; j < n; j += 64) own += a[j];
        atomicAdd(&total, own);
        for (int first = 0; first < n; first += 64) {{ int j = first + t; if (j < n) atomicAdd(&total, a[j] * 2); }}
        __syncthreads();
        for (int j = t; j < n; j += 64) out[j] = a[j] + total;""",
        "1, 64",
    ),
    "a quadrature of one thread, with a break, a continue and an atomic": (
        f"{N} for (int j = 0;; j++) {{ if (j + 1 >= n) break; if (j % 3) continue; atomicAdd(sums, a[j + 1]); }}",
        "1, 1",
    ),
}
OTHERS = {
    "a histogram that each block gathers in shared memory, and flushes in part": (
        f"""{N} __shared__ float own[8]; int i = {THREAD};
        if (threadIdx.x < 8) own[threadIdx.x] = 0;
        __syncthreads();
        if (i < n && a[i] > 0) atomicAdd(&own[i % 7], a[i]);
        __syncthreads();
        for (int j = threadIdx.x; j < 5; j += blockDim.x) if (own[j] != 0) atomicAdd(&sums[j], own[j]);""",
        FLAT,
        "privatise_atomics",
        {"threads": 64, "packs": 1, "blocks": 2},
    ),
    "a stride loop that breaks in its last trip": (
        f"""{N} float s = 0;
        for (int i = {THREAD}; i < n; i += gridDim.x * blockDim.x) {{
            if (i == n - 1) {{ s -= a[i]; break; }}
            s += a[i];
        }}
        atomicAdd(sums, s);""",
        "2, 64",
        "aggregate_atomics",
        {"threads": 64, "packs": 2, "blocks": 2},
    ),
    "each element's own pass over its row": (
        f"{POINT} float s = 0; for (int j = 0; j < cols; j++) s += a[r * cols + j]; out[r * cols + c] = s - c;",
        PER_POINT,
        ROWS,
        {"lanes": 4, "packs": 2},
    ),
    "a segmented scan down the columns": (
        f"""int c = {THREAD}; if (c >= cols) return; float s = 0;
        for (int r = 0; r < rows; r++) {{
            float v = a[r * cols + c]; s = v > 2 ? 1 : s + v; out[r * cols + c] = s;
        }}""",
        "(cols + 63) / 64, 64",
        "lanes_per_column",
        {"width": 16, "lanes": 4, "packs": 1, "slices": 3},
    ),
    "a quadrature in shares, which ends in shuffles and an atomic for each warp": (
        f"""{N} int threads = gridDim.x * blockDim.x, share = (n + threads - 1) / threads; float s = 0;
        for (int j = 0; j < share; j++) {{
            int i = ({THREAD}) * share + j;
            if (i >= n) break;
            if (i == 0) {{ s += a[i]; continue; }}
            s += (i % 2 ? 4 : 2) * a[i];
        }}
        s = warp_sum(s);
        if (threadIdx.x % 32 == 0) atomicAdd(sums, s * alpha / 3);""",
        "2, 64",
        "aggregate_atomics",
        {"threads": 64, "packs": 1, "blocks": 2},
    ),
}


@functools.cache
def outcomes():
    """All in one build."""
    shape = {"lanes": 64, "packs": 1, "slices": 3}
    cases = {
        name: (*case, ROWS, shape | {"scalar": at % 2}, ONE_LONG_ROW) for at, (name, case) in enumerate(SLICED.items())
    }
    cases |= {name: (*case, SIZES) for name, case in OTHERS.items()}
    chains = []
    for seed, (name, (body, geometry, rewrite, settings, sizes)) in enumerate(cases.items()):
        before = program(body, geometry, WARP_SUM if "warp_sum" in body else "")
        after = rewritten(before, rewrite, sizes, settings)
        chains.append(Chain(seed, Kernel(before, True, False, False, False, False), after, (name,), ()))
    return {outcome.labels[0]: outcome for outcome in judged(chains)}


@pytest.mark.parametrize("name", [*SLICED, *OTHERS])
def test_results_stay(name):
    outcome = outcomes()[name]
    assert (outcome.wrong, outcome.broken) == ("", "")
    assert outcome.compared >= 5


@pytest.mark.parametrize("name", SLICED)
def test_the_first_move_takes_hundreds_of_blocks(name):
    body, geometry = SLICED[name]
    assert offered(program(body, geometry, WARP_SUM), ROWS, ONE_LONG_ROW)[0].settings["slices"] > 200


@pytest.mark.parametrize(
    "body",
    [
        "float s = 0; for (int j = 0; j <= i; j++) s += a[j] * b[i]; out[i] = s;",  # the terms know the point
        "float s = a[i]; for (int j = 0; j <= i; j++) s = s * s + a[j]; out[i] = s;",  # the first value does
        "float s = 0; for (int j = i; j < n; j++) s = a[j] > 0 ? a[j] : s + 1; out[i] = s;",  # the order matters
        "if (a[i] > 0) { float s = 0; for (int j = 0; j <= i; j++) s += b[j]; out[i] = s; }",  # b may not exist
    ],
)
def test_a_loop_that_differs_between_points_is_not_run_once(body):
    moves = offered(program(f"{ELEMENT} {body}", FLAT), ROWS, ONE_LONG_ROW)
    assert not any(move.settings.get("slices") for move in moves)


@pytest.mark.parametrize(
    "loop",
    [
        "if (a[j] > 0) out[count] = j; if (a[j] > 1) count++;",  # a place may be used twice
        "if (a[j] > 0) { out[count] = j; count++; } else count--;",
        "if (a[j] > 0) { out[count] = out[0] + j; count++; }",
    ],
)
def test_stores_at_a_count_that_may_meet_stay_in_order(loop):
    (refusal,) = declined(program(f"int count = 0; for (int j = 0; j < cols; j++) {{ {loop} }}", "1, 1"), ROWS, SIZES)
    assert refusal.code == "dependence"
