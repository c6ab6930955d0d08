import pytest

from optiml import rewrites
from optiml.core.records import Move, Program
from optiml.rewrites import Declined
from optiml.rewrites.emit.kernel_edits import Version, install
from optiml.source.joined_files import joined
from optiml.source.kernel import Poly, as_update, carried, counted, domain_of
from optiml.source.parser import parse_statements
from optiml.source.printer import show, show_body
from optiml.source.syntax import For
from optiml.source.trees import find
from tests.rewrites.support import terms_of, view

GID = "blockIdx.x * blockDim.x + threadIdx.x"


def kernel(body, launch="k<<<(n + 63) / 64, 64>>>(x, y, m, n);", above="", **terms):
    parameters = "const float* x, float* y, int m, int n"
    text = (
        f'{above}\n__global__ void k({parameters}) {{ {body} }}\nextern "C" void solve({parameters}) {{ {launch} }}\n'
    )
    return view(text, "k", **terms)


def bounds(domain):
    return [(axis.name, str(axis.lower), str(axis.upper)) for axis in domain.axes]


def indices(domain):
    return [(access.buffer, access.index) for access in domain.accesses]


@pytest.mark.parametrize(
    ("above", "body"),
    [
        ("", f"int i = {GID}; if (i < n) y[i] = x[i];"),
        ("", "int t = threadIdx.x, i; i = t + 64 * blockIdx.x; if (n <= i) return; y[i] = x[i];"),
        ("", f"const auto i = {GID}; bool inside = i <= n - 1; if (inside) *(y + i) = *(x + i);"),
        ("", f"for (int i = {GID}; i < n; i += blockDim.x * gridDim.x) y[i] = x[i];"),
        ("", f"int i = {GID}; x += i; y += i; if (i < n) *y = x[0];"),
        ("", f"int i = {GID}; if (i >= n) {{ return; }} else {{ float& out = y[i]; out = __ldg(&x[i]); }}"),
        (
            f"#define EACH(i, n) for (int i = {GID}; i < (n); i += gridDim.x * blockDim.x)",
            "EACH(i, n) { y[i] = x[i]; }",
        ),
        (
            f"__device__ int id() {{ return {GID}; }} __device__ void put(float* p, int j, float v) {{ p[j] = v; }}",
            "int i = id(); if (i < n) put(y, i, x[i]);",
        ),
    ],
)
def test_every_spelling_of_a_copy_has_one_domain(above, body):
    domain = domain_of(kernel(body, above=above))
    assert bounds(domain) == [("i", "0", "n")]
    assert indices(domain) == [("x", Poly.of("i")), ("y", Poly.of("i"))]


@pytest.mark.parametrize(
    "digits",
    [
        "if (t >= m * n) return; int r = t / n, c = t % n;",
        "int r = t / n, c = t - r * n; if (r >= m || c >= n) return;",
        "if (t >= m * n) return; int r = t; int c = r % n; r /= n;",
    ],
)
def test_a_flat_index_splits_into_its_digits(digits):
    body = f"int t = {GID}; {digits} y[c * m + r] = x[t];"
    domain = domain_of(kernel(body, "k<<<(m * n + 63) / 64, 64>>>(x, y, m, n);")).split
    c, r = (Poly.of(axis.name) for axis in domain.axes)
    assert [str(axis.upper) for axis in domain.axes] == ["n", "m"]
    assert indices(domain) == [("x", r * Poly.of("n") + c), ("y", c * Poly.of("m") + r)]


def test_a_batch_axis_takes_its_extent_from_the_launch():
    body = f"int i = {GID}, b = blockIdx.y; if (i > 0 && i < n - 1) y[b * n + i] = 0;"
    domain = domain_of(kernel(body, "k<<<dim3(n / 64 + 1, m), 64>>>(x, y, m, n);"))
    assert bounds(domain) == [("i", "1", "n - 1"), ("b", "0", "m")]


@pytest.mark.parametrize("grid", ["n / 64", "min((n + 63) / 64, 65535)"])
def test_points_past_the_end_of_a_short_grid_stay_out_of_the_domain(grid):
    found = kernel(f"int i = {GID}; if (i < n) y[i] = 0;", f"k<<<{grid}, 64>>>(x, y, m, n);")
    assert bounds(domain_of(found)) == [("i", "0", "i_count")]
    assert not found.facts.equal("i_count", "n") and found.facts.at_most("i_count", "n")


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (f"for (int i = {GID}; i < n; i += blockDim.x * gridDim.x) y[i + 64] = y[i];", "one trip of its stride loop"),
        (f"float s = 0; for (int i = {GID}; i < n; i += blockDim.x * gridDim.x) y[i] = s++;", "around its stride loop"),
        ("y[blockIdx.x] = 0;", "several threads do the same work"),
        (f'int i = {GID}; asm volatile("exit;"); y[i] = 0;', "not understood"),
        (f"int i = {GID}; for (int j = 0; j < m; j++) if (x[j] > 0) return; y[i] = 0;", "returns from inside a loop"),
        (f"int i = {GID}; mystery(y + i);", "mystery"),
    ],
)
def test_a_kernel_without_independent_points_has_no_domain(body, reason):
    with pytest.raises(Declined, match=reason):
        _ = domain_of(kernel(body, "k<<<8, 64>>>(x, y, m, n);"))


def test_a_kernel_whose_address_is_taken_keeps_its_launch():
    launch = "cudaFuncSetCacheConfig(k, cudaFuncCachePreferL1); k<<<n, 64>>>(x, y, m, n);"
    with pytest.raises(Declined, match="not a plain launch"):
        kernel("", launch).check_launches_are_known()


def test_a_temporary_is_not_substituted_past_a_change_of_its_inputs():
    found = kernel("int j = 0; while (x[j] > 0) { int k = j + 1; j = m; y[k] = 0; }")
    assert str(found.accesses[-1].index) == "k"


def test_inner_names_no_longer_hide_outer_ones():
    found = kernel("int i = m; { int i = n; y[i] = 0; } y[i] = 1;")
    assert [str(access.index) for access in found.accesses] == ["n", "m"]


@pytest.mark.parametrize(
    ("text", "op", "value"),
    [
        ("s = a + s + b;", "+", "a + b"),
        ("s -= a;", "+", "-a"),
        ("s = fmaf(a, b, s);", "+", "a * b"),
        ("if (a > s) s = a;", "max", "a"),
        ("s = s < a ? s : a;", "min", "a"),
        ("s = fmaxf(a, s);", "max", "a"),
    ],
)
def test_accumulations_are_read_in_any_spelling(text, op, value):
    update = as_update(parse_statements(text)[0])
    assert (show(update.target), update.op, show(update.value)) == ("s", op, value)


@pytest.mark.parametrize(
    ("statement", "aliases", "is_carried"),
    [
        ("y[j] = x[j + 1];", (), False),
        ("y[j] = x[j + 1];", (("x", "y"),), True),
        ("y[j] = x[j];", (("x", "y"),), False),
        ("y[2 * j] = y[2 * j + 1];", (), False),
        ("y[j] += y[j - 1];", (), True),
        ("y[m] += x[j];", (), True),
    ],
)
def test_dependences_between_trips_follow_indices_and_aliases(statement, aliases, is_carried):
    found = kernel(f"for (int j = 1; j < n; j++) {statement}", aliases=aliases)
    loop = counted(find(found.body, For)[0], found.scope)
    assert bool(carried(loop, found.scope, found.facts)) == is_carried


def test_aliasing_is_followed_through_the_host():
    assert kernel("", "k<<<n, 1>>>(y + 1, y, m, n);").facts.may_alias("x", "y")
    assert not kernel("", "float* t; cudaMalloc(&t, 4); k<<<n, 1>>>(t, y, m, n);").facts.may_alias("x", "y")


def test_a_guarded_version_keeps_the_stream_and_the_old_kernel():
    found = kernel("y[0] = 0;", "if (m) k<<<n, 1, 0, cudaStreamPerThread>>>(x, y, m + 1, n); else return;")
    text = install(found, Version("y[0] = 1;", "A note.", grid=("m * 2",), when="m % 2 == 0"))
    launcher = " ".join(text[text.index("if (m)") :].split())
    assert launcher.startswith(
        "if (m) { if ((m + 1) % 2 == 0) { if ((m + 1) * 2 > 0) "
        "k_fast<<<(m + 1) * 2, 1, 0, cudaStreamPerThread>>>(x, y, m + 1, n); } "
        "else { k<<<n, 1, 0, cudaStreamPerThread>>>(x, y, m + 1, n); } } else return;"
    )


def test_a_grid_that_could_be_too_tall_falls_back_on_the_old_kernel():
    text = install(kernel("y[0] = 0;"), Version("y[0] = 1;", "A note.", grid=(1, "n")))
    assert "if (n <= 65535)" in text and "y[0] = 0;" in text


def test_comments_survive_normalisation():
    body = "\n// why\nint i;\ni = n;  // what\n\n/* how */ y[i] = y[i] + 1;\n"
    assert show_body(kernel(body).body) == "// why\nint i = n;  // what\n\n/* how */\ny[i] += 1;"


def test_a_kernel_in_a_header_changes_with_its_launch_and_keeps_its_line_ends():
    header = f"__global__ void k(float* y, int n) {{\r\n  int i = {GID};\r\n  if (i < n) y[i] = 0;\r\n}}\r\n"
    main = '#include "k.cuh"\r\nvoid solve(float* y, int n) {\r\n  k<<<(n + T - 1) / T, T>>>(y, n);\r\n}\r\n'
    program = Program({"main.cu": main, "k.cuh": header}, "main.cu", "solve", ("-DT=32",))
    files = rewrites.apply(program, Move("block_shape", "k", {"block": "128"}), terms_of()).program.files
    assert files["main.cu"] == main.replace("(n + T - 1) / T, T", "((long long)n + 127) / 128, 128")
    assert files["k.cuh"] == "// Runs in blocks of 128 threads.\r\n" + header


@pytest.mark.parametrize(
    "text", ["", "__global__ void k(", "void solve() { k<<<1, 1>>>(); } __global__ void k() { @ }"]
)
def test_odd_source_gets_no_moves_and_no_fault(text):
    program = Program({"a.cu": text}, "a.cu", "solve")
    assert rewrites.moves(program, terms_of()) == []
    assert not any("failed" in reason for reason in rewrites.refusals(program, terms_of()).values())


def test_definitions_from_flags_keep_their_whole_value():
    flags = ("-DT=unsigned char", "-DEMPTY=", "-O3", "-D", "N=2", "--define-macro=ON")
    lines = joined(Program({"a.cu": ""}, "a.cu", "solve", flags)).splitlines()
    assert lines[1:-1] == ["#define T unsigned char", "#define EMPTY ", "#define N 2", "#define ON 1"]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("float s; unsigned a; s -= a;", "-(float)a"),
        ("unsigned s, a; s -= a;", "-a"),
        ("float s; half a, b; s = fmaf(a, b, s);", "(float)a * (float)b"),
        ("float s, a, b; s = fmaf(a, b, s);", "a * b"),
        ("long long s; int a, b; s = s + a + b;", "(long long)a + (long long)b"),
        ("float s, a; s = s + a + 1;", "a + 1"),
    ],
)
def test_the_value_of_an_accumulation_keeps_the_type_that_it_was_computed_in(text, value):
    found = kernel(text)
    assert show(as_update(found.written[-1], found.written_scope).value) == value


@pytest.mark.parametrize(
    ("head", "moves"),
    [
        ("int j = min(m, 4); y[0] = 0;", True),
        ("int j = m++; y[m] = 0;", False),
        ("int j = atomicAdd(y, 1); if (m) return;", False),
        ("int j = __ldg(y); y[0] = 0;", False),
        ("m = 0; if (x[0] > 0) break;", False),
    ],
)
def test_a_counter_s_first_value_moves_into_its_loop_only_past_what_cannot_tell(head, moves):
    counter = "j" if "j" in head else "m"
    found = kernel(f"for (;;) {{ {head} while ({counter} < n) {{ y[{counter}] += 1; {counter}++; }} }}")
    assert bool(find(found.body, For)[1].init) == moves


@pytest.mark.parametrize(
    ("type", "offset", "is_bound"), [("int", 300, True), ("unsigned", 1, True), ("unsigned", 300, False)]
)
def test_a_guard_stays_as_written_if_its_bound_would_wrap_round(type, offset, is_bound):
    domain = domain_of(kernel(f"{type} i = {GID}; if (i + {offset} < n) y[i] = x[i + {offset}];"))
    assert (bounds(domain) == [("i", "0", f"n - {offset}")]) == is_bound
    assert (f"if (i + {offset} < n)" in show_body(domain.body)) != is_bound
