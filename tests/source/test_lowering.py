"""Switches, lambdas, methods, overloads, macros and directives, as the trees that rewrites work on."""

import pytest

from optiml.core.records import Program
from optiml.source import read
from optiml.source.joined_files import joined, separated
from optiml.source.parser import parse_expression
from optiml.source.printer import show_body
from optiml.source.syntax import Call, Launch, Opaque
from optiml.source.trees import find, substitute
from tests.rewrites.support import view

ABOVE = """
struct View {
    float* data; int cols;
    __device__ float& operator()(int i, int j) { return data[i * cols + j]; }
    __device__ float& operator[](int i) { return data[2 * i]; }
    __device__ int width() const { return cols; }
    __device__ float near(int i) const { if (i < 0) i = 0; i = min(i, cols); return data[i]; }
};
class Sealed { int n; public: __device__ int size() const { return n; } };
template <class T> constexpr T one = 1;
#define N 4
#define PASTE(a, b) a##b
#define VECTOR(n) PASTE(float, n)
#define SCALE sqrtf(2.0f / M_PI)
#define AT(i) p[(i) * N]
#define CELL(i, j) (i * x + (j))
"""


def body_of(text):
    source = read(f"{ABOVE}\n__global__ void k(int x, int y, float* p, View v, Sealed s) {{\n{text}\n}}")
    return source.body(source.function("k"))


@pytest.mark.parametrize(
    ("written", "read_as"),
    [
        (
            "switch (x) { case 1: case 2: y = 1; break; default: y = 3; break; case 4: { y = 4; break; } }",
            "if (x == 1 || x == 2) { y = 1; } else if (x == 4) { y = 4; } else { y = 3; }",
        ),
        ("switch (x) { case 1: y++; case 2: y--; }", "if (x == 1) { y++; y--; } else if (x == 2) { y--; }"),
        ("auto f = [&](int i) { return p[i] * x; }; p[0] = f(y + 1);", "p[0] = p[(int)(y + 1)] * x;"),
        ("auto put = [=](int x) { p[x] = y; }; put(x + 1);", "{ int x_ = x + 1; p[x_] = y; }"),
        ("v(x, y) = v[x] + v.width();", "v.data[(int)x * v.cols + (int)y] = v.data[2 * (int)x] + (int)v.cols;"),
        ("reinterpret_cast<float4&>(p[x]).x = (int&)y;", "reinterpret_cast<float4*>(&p[x])->x = *(int*)&y;"),
        ("y = v.near(x);", "y = (float)v.data[(int)min((int)((int)x < 0 ? (int)0 : (int)x), v.cols)];"),
        ("y = s.size();", "y = s.size();"),
        ("if (not x or y) p[0] = one<float>;", "if (!x || y) p[0] = one<float>;"),
        ("VECTOR(N) u; AT(x) = SCALE;", "float4 u; AT(x) = SCALE;"),
        ("#if __CUDA_ARCH__ >= 800\ny = 1;\n#else\ny = 2;\n#endif", "y = 1;"),
        ("#define ROW (x * N)\np[ROW] = 0;\n#undef ROW", "#define ROW (x * N) p[x * N] = 0; #undef ROW"),
        ("namespace n = std; enum { A, B }; y = B;", "namespace n = std; enum { A, B }; y = B;"),
    ],
)
def test_it_is_read_as_plain_statements(written, read_as):
    body = body_of(written)
    assert not find(body, Opaque)
    assert show_body(body).split() == read_as.split()


@pytest.mark.parametrize(
    "written",
    [
        "switch (x) { case 1: if (y) break; y = 2; }",
        "switch (x++) { case 1: y = 2; }",
        "auto f = [=](int i) { return i + y; }; y = 5; p[0] = f(1);",
        "auto f = [&](int i) { return i * i; }; p[0] = f(y++);",
        "int z = 1; auto f = [&](int i) { return z; }; { int z = 2; p[0] = f(z); }",
        "auto f = [&](int i) { return x; }; { int x = 2; p[0] = f(x); }",
        "auto f = [&](int i) { return i; }; auto g = f;",
        "auto f = [&](int& i) { i = 2; return i; }; p[0] = f(y);",
        "auto f = [&](int i) { y = i; return i; }; p[0] = f(x);",
        "auto f = [&](int i) { float old = atomicAdd(p, 1); return old * old; }; p[1] = f(0);",
    ],
)
def test_what_would_change_its_meaning_stays_as_it_is_written(written):
    assert find(body_of(written), Opaque)


@pytest.mark.parametrize(
    ("name", "value", "printed"),
    [
        ("z", "y + 1", "p[CELL(y, y + 1)] = AT(y + 1) + p[y * N];"),
        ("y", "z + 1", "p[(z + 1) * x + z] = AT(z) + p[(z + 1) * N];"),
        ("x", "8", "p[y * 8 + z] = AT(z) + p[y * N];"),
    ],
)
def test_a_macro_is_printed_for_as_long_as_it_gives_the_same(name, value, printed):
    body = body_of("p[CELL(y, z)] = AT(z) + p[y * N];")
    assert show_body(substitute(body, {name: parse_expression(value)})) == printed


def test_a_call_means_the_overload_that_the_compiler_chose():
    source = read("""__device__ int f(int) { return 1; }
        __device__ int f(float) { return 2; }
        __device__ float2 min(float2 a, float2) { return a; }
        __global__ void k(int* p) { *p = f(1.f) + f(1) + min(1, 2); }""")
    callees = [source.callee(call) for call in find(source.body(source.function("k")), Call)]
    assert [callee and callee.parameters[0].type_text for callee in callees] == ["float", "int", None]


def test_the_architecture_is_the_cards():
    text = "#if __CUDA_ARCH__ >= 800\n#define NEW 1\n#endif\n"
    assert ["NEW" in read(text, arch).constants for arch in ("75", "80")] == [False, True]


def test_a_launch_in_a_macro_can_be_edited_and_the_other_uses_stay():
    text = """#define RUN(k, n) do { k<<<(n + 31) / 32, 32>>>(p, n); } while (0)
__global__ void a(float* p, int n) {}
__global__ void b(float* p, int n) {}
void go(float* p, int n) {
    RUN(a, n);
    RUN(b, n);
}
"""
    program = Program({"a.cu": text}, "a.cu", "go")
    source = read(joined(program))
    first, _ = find(source.body(source.function("go")), Launch)
    assert separated(program, source.text) == program
    edited = separated(program, source.text.replace(source.text[slice(*first.span)], "a<<<1, 64>>>(p, n);")).source
    assert edited == text.replace("RUN(a, n)", "do {\n        a<<<1, 64>>>(p, n);\n    } while (0)")


def test_a_launch_that_is_a_macros_argument_can_be_edited():
    text = """#define CHECKED(...) __VA_ARGS__; cudaGetLastError()
__global__ void a(int n) {}
void go(int n) { CHECKED(a<<<n, 32>>>(n)); CHECKED(cudaDeviceSynchronize()); }
"""
    program = Program({"a.cu": text}, "a.cu", "go")
    source = read(joined(program))
    [launch] = find(source.body(source.function("go")), Launch)
    assert source.text[slice(*launch.span)] == "a<<<n, 32>>>(n);" and "CHECKED(cuda" in source.text
    assert separated(program, source.text) == program


@pytest.mark.parametrize(
    ("member", "free", "is_read"),
    [
        ("", "V operator+(V a, V b) { a.x += twice(b.x); return a; }", True),
        ("V operator+(const V& b) { V sum; sum.x = x + b.x; return sum; }", "", True),
        ("", "void operator+=(V& a, V b) { a.x += b.x; } __device__ V operator+(V a, V b) { a += b; return a; }", True),
        ("", "V operator+(V a, V b) { calls++; return a; }", False),
        ("", "V operator+(V a, V b) { a.x = counted(b.x); return a; }", False),
        ("", "V operator+(V a, V b) { a.x += threadIdx.x; return a; }", False),
        ("", "V operator+(V a, V b) { a.x = __shfl_xor_sync(~0u, b.x, 1); return a; }", False),
        ("", "V operator+(V a, V& b) { b.x *= 2; return a; }", False),
        ("V operator+(V b) { ++x; return b; }", "", False),
        ("V operator+(V b) const { b.x = *far; return b; } float* far;", "", False),
    ],
)
def test_an_operator_is_arithmetic_only_if_it_just_computes_a_value(member, free, is_read):
    source = read(f"""
        __device__ int calls;
        __device__ float twice(float x) {{ return 2 * fabsf(x); }}
        __device__ float counted(float x) {{ return x + atomicAdd(&calls, 1); }}
        struct V {{ float x; {member and "__device__"} {member} }};
        {free and "__device__"} {free}
        __global__ void k(V* p, V a, V b) {{ int i = 1; p[i] = a + b; }}""")
    assert [isinstance(each, Opaque) for each in source.body(source.function("k"))] == [False, not is_read]


def test_a_conversion_or_a_constructor_with_an_effect_is_not_read():
    source = read("""
        __device__ int calls;
        struct Draw { __device__ operator float() const { return calls++; } };
        struct Scope { __device__ Scope(int) {} __device__ ~Scope() { __syncthreads(); } };
        __global__ void k(float* p, Draw draw) { p[0] = 2 * draw; Scope scope(1); p[1] = 0; }""")
    assert [isinstance(each, Opaque) for each in source.body(source.function("k"))] == [True, True, False]


METHODS = """
struct Span { float* data; };
struct Point {
    float x, y;
    __device__ float squared() const { return x * x + y * y; }
    __device__ float longest() const { float most = 0; for (int i = 0; i < 2; i++) most += squared(); return most; }
    __device__ float step() { float was = x; x += 1; return was; }
    __device__ float stepped() { return step(); }
    __device__ float by_lane() const { float sum = x; sum += threadIdx.x; return sum; }
    __device__ float& first(int i) { while (i) i--; return x; }
};
struct Bins {
    Span counts;
    __device__ void add(int at) const { atomicAdd(&counts.data[at], 1.0f); }
    __device__ float total() const { float sum = 0; for (int i = 0; i < 9; i++) sum += counts.data[i]; return sum; }
};
struct Twice { __device__ static float apply(float v) { return 2 * v; } };
__global__ void k(Point* points, Point p, Bins bins, float* y) { int i = threadIdx.x; STATEMENT; }
void solve(Point* points, Point p, Bins bins, float* y) { k<<<1, 32>>>(points, p, bins, y); }
"""


@pytest.mark.parametrize(
    ("statement", "buffers"),
    [
        ("y[i] = points[i].squared()", {"y", "points"}),
        ("y[i] = points[i].longest() + Twice::apply(i)", {"y", "points"}),
        ("bins.add(i)", {"bins.counts.data"}),
        *((f"y[i] = {call}", None) for call in ("p.step()", "p.stepped()", "p.by_lane()", "bins.total()")),
        ("y[i] = points->longest()", None),
        ("p.first(i) = 2", None),
    ],
)
def test_a_method_is_no_obstacle_if_all_that_it_touches_shows(statement, buffers):
    kernel = view(METHODS.replace("STATEMENT", statement))
    assert (None if kernel.scope.obstacle else {access.buffer for access in kernel.accesses}) == buffers
