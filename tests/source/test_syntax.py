import pytest

from optiml.inputs.kernel.size_expressions import size_expressions
from optiml.source import read
from optiml.source.ctype import literal_type
from optiml.source.edits import Splice, splice
from optiml.source.evaluate import evaluate
from optiml.source.host import all_launches, trace_host
from optiml.source.parser import parse_expression
from optiml.source.printer import show, show_body, show_type
from optiml.source.syntax import Binary, Declare, For, Opaque


def body_of(text, above=""):
    source = read(f"{above}\n__global__ void k(int x, int y, int w, float* p) {{\n{text}\n}}")
    return source.body(source.function("k"))


def test_a_constructor_call_is_a_variable_and_no_function():
    (declare,) = body_of("dim3 b(BX, BY);")
    assert isinstance(declare, Declare) and show(declare.value) == "dim3(BX, BY)"


def test_two_comparisons_are_no_template():
    (branch,) = body_of("if (x < w && y > (0)) return;")
    assert isinstance(branch.test, Binary) and branch.test.op == "&&"


def test_a_loop_macro_is_a_loop():
    (loop,) = body_of("EACH(i) { p[i] = 0; }", "#define EACH(v) for (int v = 0; v < w; ++v)  // all of them")
    assert isinstance(loop, For) and len(loop.body) == 1


def test_a_macro_keeps_its_name_only_if_it_is_one_value():
    above = "#define T 16  // tile\n#define AREA (T * T)\n#define SUM T + 1\n#define real float"
    assert show_body(body_of("real v = AREA * SUM;", above)) == "real v = AREA * T + 1;"


def test_what_is_not_understood_costs_only_its_own_statement():
    kinds = [type(statement) for statement in body_of('asm("trap;");\nint z = 1;')]
    assert kinds == [Opaque, Declare]


@pytest.mark.parametrize(
    "text",
    ["a - (b - c)", "(a ? b : c) ? d : e", "-(-a)", "(a + b) << 2", "(*p)[0]", "(size_t)(a * b)", "p->x++", "f<4>(a)"],
)
def test_printing_keeps_the_meaning(text):
    assert show(parse_expression(text)) == text


@pytest.mark.parametrize(
    ("text", "type"),
    [("x * 0.5", "double"), ("p[x] * 2", "float"), ("x + threadIdx.x", "unsigned"), ("exp(p[0])", "float")],
)
def test_types_follow_the_usual_conversions(text, type):
    source = read("typedef float real; __global__ void k(int x, const real* p) {}")
    assert show_type(source.typer(source.function("k")).of(parse_expression(text))) == type


def test_division_truncates_as_in_c_and_by_zero_has_no_value():
    assert [evaluate(parse_expression(text)) for text in ("-7 / 2", "-7 % 2", "1 / 0")] == [-3, -1, None]


def test_a_grid_is_followed_through_helpers_members_and_branches():
    source = read("""
        __global__ void k(int n) {}
        template <int B> int up(int a) { return (a + B - 1) / B; }
        void run(int count) { dim3 g; g.y = up<32>(count); if (g.y > 8) g.y = 8; k<<<g, 32>>>(count); }
        void solve(int n) { run(2 * n); }
    """)
    (site,) = trace_host(source, source.function("solve")).launches
    assert [[evaluate(size, {"n": n}) for size in site.grid] for n in (17, 999)] == [[1, 2, 1], [1, 8, 1]]


def test_a_launch_that_is_also_reached_where_calls_are_not_followed_is_seen_with_unknown_values():
    source = read("""
        __global__ void k(int n) {}
        void run(int count) { k<<<1, 32>>>(count); }
        struct Job { void start(int m) { k<<<2, 32>>>(m); } };
        void solve(Job job) { run(4); job.start(1); try { run(5); } catch (...) {} }
    """)
    sites = all_launches(source, "solve")
    assert [(site.root, show(site.arguments["n"])) for site in sites] == [
        ("solve", "4"),
        ("run", "count"),
        ("start", "m"),
    ]


def test_sizes_are_expressed_over_the_entry_parameters():
    source = read("""
        #define GROUP 128
        __global__ void k(float* p, int h, int win) {
            int rows = (h - win) / 2 + 1;
            p[threadIdx.x * (rows / GROUP)] = 0;
        }
        void solve(float* p, int H, int window, float scale) { k<<<1, 1>>>(p, H, window); }
    """)
    sizes = size_expressions(source, "solve")
    assert {"(H - window) // 2 + 1", "((H - window) // 2 + 1) // 128"} <= set(sizes)
    assert not any("scale" in size or "threadIdx" in size for size in sizes)


def test_overlapping_edits_are_an_error():
    with pytest.raises(ValueError, match="overlap"):
        splice("abcdef", [Splice((0, 3), ""), Splice((2, 4), "")])


@pytest.mark.parametrize(
    ("test", "holds"),
    [
        ("(1 << 4) > 8", True),
        ("defined(NONE) ? 0 : 1", True),
        ("-7 / 2 == -3", True),
        ("010 == 8", True),
        ("true && __CUDA_ARCH__ >= 800", True),
        ("!0 == 2", False),
        ("2 & 2 == 2", False),
        ("3 > 2 > 1", False),
        ("1 / 0", False),
        ("1 + UNKNOWN(3)", False),
        ("", False),
    ],
)
def test_a_conditional_directive_is_decided_as_in_c(test, holds):
    assert ("A" in read(f"#if {test}\n#define A 1\n#endif\n").constants) == holds


@pytest.mark.parametrize(
    ("text", "type"),
    [
        ("0x7fffffff", "int"),
        ("0x9E3779B9", "unsigned"),
        ("3'000'000'000", "long long"),
        ("3000000000u", "unsigned"),
        ("0x100000000", "long long"),
        ("5000000000u", "unsigned long long"),
        ("0x9E3779B97F4A7C15", "unsigned long long"),
    ],
)
def test_an_integer_literal_has_the_first_type_that_holds_it(text, type):
    assert literal_type(text).name == type
