"""A kernel's own tiles in shared memory do not hide its domain."""

import pytest

from benchmarks.chains.generator import Chain, Kernel
from benchmarks.chains.trial import judged
from optiml.rewrites.serial.unstage import unstaged
from optiml.source.kernel import domain_of
from tests.rewrites.support import assert_golden, declined, rewritten, view
from tests.rewrites.test_soundness import IN_PLACE, SIZES, program

LINES, TILES = "dim3((cols + 15) / 16, rows), 16", "dim3((cols + 15) / 16, (rows + 3) / 4), dim3(16, 4)"
IN_LINE = """__shared__ float line[16 + 4];
    const int t = threadIdx.x, r = blockIdx.y, c = blockIdx.x * blockDim.x + t;
    FILL
    __syncthreads();
    if (c >= cols) return;
    float s = 0;
    for (int j = -2; j <= 2; j++) s += line[t + 2 + j] * (j + 5);
    out[r * cols + c] = s;"""
HALOS = """line[t + 2] = c < cols ? a[r * cols + c] : 0.0f;
    if (t < 2) {
        line[t] = c >= 2 ? a[r * cols + c - 2] : 0.0f;
        line[t + 18] = c + 16 < cols ? a[r * cols + c + 16] : 0.0f;
    }"""
CLAMPED = """line[t + 2] = a[r * cols + min(c, cols - 1)];
    if (t < 2) line[t] = a[r * cols + max(c - 2, 0)];
    if (t >= 14) line[t + 4] = a[r * cols + min(c + 2, cols - 1)];"""
IN_TILE = """__shared__ float tile[6 * 18];
    __shared__ float weights[9];
    const int x = threadIdx.x, y = threadIdx.y;
    for (int e = y * 16 + x; e < 6 * 18; e += 64) {
        const int i = blockIdx.y * 4 + e / 18 - 1, j = blockIdx.x * 16 + e % 18 - 1;
        float v = 1;
        if (i >= 0 && i < rows && j >= 0 && j < cols) v = a[i * cols + j];
        tile[e] = v;
    }
    if (y == 0 && x < 9) weights[x] = x * alpha;
    __syncthreads();
    const size_t c = blockIdx.x * 16 + x, r = blockIdx.y * 4 + y;
    float s = 0;
    for (int i = 0; i < 3; i++) for (int j = 0; j < 3; j++) s += tile[(y + i) * 18 + x + j] * weights[i * 3 + j];
    if (r < rows && c < cols) out[r * cols + c] = s;"""
EDGES = """__shared__ float tile[6][18];
    const int x = threadIdx.x, y = threadIdx.y, c = blockIdx.x * 16 + x, r = blockIdx.y * 4 + y;
    if (r < rows && c < cols) {
        tile[y + 1][x + 1] = a[r * cols + c];
        if (x == 0 && c > 0) tile[y + 1][0] = a[r * cols + c - 1];
        if (x == 15 && c < cols - 1) tile[y + 1][17] = a[r * cols + c + 1];
        if (y == 0 && r > 0) tile[0][x + 1] = a[(r - 1) * cols + c];
        if (y == 3 && r < rows - 1) tile[5][x + 1] = a[(r + 1) * cols + c];
    }
    __syncthreads();
    if (r > 0 && r < rows - 1 && c > 0 && c < cols - 1)
        out[r * cols + c] = tile[y][x + 1] + 2 * tile[y + 2][x + 1] + 3 * tile[y + 1][x] + 4 * tile[y + 1][x + 2];"""
TABLE = """extern __shared__ float table[];
    for (int j = threadIdx.x; j < cols; j += blockDim.x) table[j] = b[j] * 2;
    __syncthreads();
    const int r = blockIdx.y, c = blockIdx.x * blockDim.x + threadIdx.x;
    if (c < cols) out[r * cols + c] = a[r * cols + c] - table[cols - 1 - c];"""
TWO_STAGES = """__shared__ float pixels[8][20], slopes[6][18];
    const int x = threadIdx.x, y = threadIdx.y, left = blockIdx.x * 16, top = blockIdx.y * 4;
    for (int i = y; i < 8; i += 4) for (int j = x; j < 20; j += 16)
        pixels[i][j] = a[min(max(top + i - 2, 0), rows - 1) * cols + min(max(left + j - 2, 0), cols - 1)];
    __syncthreads();
    for (int i = y; i < 6; i += 4) for (int j = x; j < 18; j += 16) slopes[i][j] = pixels[i + 2][j] - pixels[i][j + 2];
    __syncthreads();
    if (top + y < rows && left + x < cols)
        out[(top + y) * cols + left + x] = slopes[y][x + 1] * slopes[y + 2][x] + slopes[y + 1][x + 2];"""
CASES = {
    "a stencil of a stencil": program(TWO_STAGES, TILES),
    "halos of zeros": program(IN_LINE.replace("FILL", HALOS), LINES),
    "clamped halos": program(IN_LINE.replace("FILL", CLAMPED), LINES),
    "a flat loop over a tile": program(IN_TILE, TILES),
    "edges that are left unset": program(EDGES, TILES),
    "a table of any length": program(TABLE, LINES + ", 4 * cols"),
}


def test_each_way_to_fill_a_tile_is_seen_through():
    chains = []
    for seed, (name, text) in enumerate(CASES.items()):
        after = rewritten(text, "vectorize", SIZES)
        assert "__shared__" not in after, name
        chains.append(Chain(seed, Kernel(text, True, False, False, False, False), after, (name,), ()))
    assert [outcome for outcome in judged(chains) if outcome.wrong or outcome.broken or outcome.compared < 4] == []


def test_the_diff():
    text = CASES["halos of zeros"]
    assert_golden("register_tile.staged", text, rewritten(text, "register_tile", SIZES))


@pytest.mark.parametrize(
    "fill",
    [
        HALOS.replace("c + 16 < cols", "c + 17 < cols"),
        HALOS.replace("c - 2] : 0.0f", "c - 2] : 1.0f"),
        HALOS.replace("a[r * cols + c - 2]", "b[r * cols + c - 2]"),
        HALOS.replace("c - 2]", "c - 1]"),
        "line[t] = a[c]; if (t < 4) line[t + 16] = line[t];",
    ],
)
def test_a_halo_that_differs_from_the_middle_is_not(fill):
    assert declined(program(IN_LINE.replace("FILL", fill), LINES), "vectorize", SIZES)


def test_an_index_that_its_author_computes_in_64_bits_stays_so():
    body = TABLE.replace(
        "const int r = blockIdx.y, c = blockIdx.x", "const size_t r = blockIdx.y, c = (size_t)blockIdx.x"
    )
    (axis, _) = domain_of(unstaged(view(program(body, LINES + ", 4 * cols"), scalars=SIZES))).axes
    assert axis.type.name == "long long"


def test_a_tile_stays_where_the_call_may_be_in_place():
    assert declined(CASES["halos of zeros"], "vectorize", SIZES, aliases=IN_PLACE)


IN_CHUNKS = """__shared__ float part[16];
    const long long t = (long long)blockIdx.x * 16 + threadIdx.x;
    const bool live = t < (long long)rows * cols;
    const int r = t / cols, c = t % cols;
    float s = 0;
    for (OUTER) {
        FILL
        __syncthreads();
        WORK
        __syncthreads();
    }
    if (!live) return;
    out[t] = s;"""
TERM = "s += fabsf(part[j] - c) * (r - first - j);"
BY_OFFSET, LENGTH = "int first = 0; first < cols; first += 16", "const int count = min(16, cols - first);"
SHORT_FILL = "if (first + threadIdx.x < cols) part[threadIdx.x] = b[first + threadIdx.x];"


def in_chunks(fill, work, outer=BY_OFFSET):
    body = IN_CHUNKS.replace("OUTER", outer).replace("FILL", fill).replace("WORK", work.replace("TERM", TERM))
    return program(body, "((long long)rows * cols + 15) / 16, 16")


CHUNKS = {
    "a length": in_chunks(
        LENGTH + " if (threadIdx.x < count) part[threadIdx.x] = b[first + threadIdx.x];",
        "if (live) { for (int j = 0; j < count; j++) TERM }",
    ),
    "a loop that fills": in_chunks(
        "int count = cols - first < 16 ? cols - first : 16;"
        "for (int e = threadIdx.x; e < count; e += blockDim.x) part[e] = b[first + e];",
        "for (int j = 0; j < count; j++) if (live) TERM",
    ),
    "two tests": in_chunks(SHORT_FILL, "for (int j = 0; j < blockDim.x && first + j < cols; j++) TERM"),
    "a break": in_chunks(
        "const int first = n * 16;" + SHORT_FILL,
        "for (int j = 0; j < 16; j++) { int at = first + j; if (at >= cols) break; TERM }",
        "int n = 0; n < (cols + 15) / 16; n++",
    ),
    "zeros that are skipped": in_chunks(
        "const size_t at = first + threadIdx.x; part[threadIdx.x] = at < cols ? b[at] : 0.0f;",
        "for (int j = 0; j < 16; j++) { if (first + j >= cols) continue; TERM }",
    ),
}


def test_each_way_to_end_the_last_chunk_is_seen_through():
    chains = []
    for seed, (name, text) in enumerate(CHUNKS.items()):
        after = rewritten(text, "register_tile", SIZES)
        assert "__shared__" not in after, name
        chains.append(Chain(seed, Kernel(text, True, False, False, False, False), after, (name,), ()))
    assert [outcome for outcome in judged(chains) if outcome.wrong or outcome.broken or outcome.compared < 4] == []


@pytest.mark.parametrize(
    "work",
    [
        "for (int j = 0; j < 16; j++) TERM",
        "for (int j = 0; j < 16 && first + j <= cols; j++) TERM",
        "for (int j = 0; j < 16 && first + j < rows; j++) TERM",
        "for (int j = 0; j < 16 && first + j < cols; j++) s += part[15 - j];",
        "for (int j = 0; j < 16 && first + j < cols; j++) s += part[j] * j;",
        "if (s < 9) for (int j = 0; j < 16 && first + j < cols; j++) TERM",
        "for (int j = 0; j < 16 && first + j < cols && j != r; j++) TERM",
    ],
)
def test_a_loop_that_depends_on_where_its_chunks_end_is_not(work):
    assert declined(in_chunks(SHORT_FILL, work), "register_tile", SIZES)
