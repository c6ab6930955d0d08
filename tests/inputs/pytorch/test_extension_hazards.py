"""A patched extension is never run, so the launcher must mean what the wrapper's launches meant, by reading alone."""

import pytest

from optiml.core.errors import InputError
from tests.inputs.pytorch.cutting import cut, launcher_of, patched

ABOVE = """
#include <torch/extension.h>
__global__ void k(float* x, int a) { x[a] = 1; }
__global__ void h(at::Half* x, int a) { x[a] = 1; }
int counter = 0, tile = 16;
int drawn() { return ++counter; }
int ticket() { static int last; return last++; }
void by_value(int a);
void by_reference(int a, int& b);
#define RANDOM (rand())
#define ROUND_UP(v) v = (v + 3) / 4 * 4
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
"""
LAUNCH = "k<<<1, 1>>>(x.data_ptr<float>(), a);"


UNUSUAL = [
    "for (auto size : x.sizes()) TORCH_CHECK(size < n, n);",
    "switch (n) { case 1: x.view(at::IntArrayRef{n, -1}); }",
    'AT_DISPATCH_ALL_TYPES(x.scalar_type(), "f", [&] { x.data_ptr<at::Half>(); by_value(n); });',
]


def wrapper(body, **task):
    body = body.replace("LAUNCH", LAUNCH)
    return cut(f"{ABOVE}void f(torch::Tensor x, int n, int& out) {{\n{body}\n}}\n", entry="f", **task)


@pytest.mark.parametrize(
    "body",
    [
        "int a = 0; for (int i = 0; i < 9; i++) { x.zero_(); a += n; LAUNCH }",
        "int a = 0; auto go = [&] { x.zero_(); a += n; LAUNCH }; go(); go();",
        "int a = 0; switch (n) { case 1: a = 4; x.zero_(); break; case 2: LAUNCH }",
        "int a = 0;\n#ifndef WIDE\na = 4;\n#endif\nLAUNCH",
        "int a = 0, b; std::tie(a, b) = sizes(); LAUNCH",
        "int a = 0; by_reference(n, a); LAUNCH",
        "int a = 0; from_a_library(a); LAUNCH",
        "int a = 0; Plan plan; plan.fill(a); LAUNCH",
        "size_t a = 0; cub::DeviceReduce::Sum(nullptr, a, 0, 0, 9); LAUNCH",
        "int a = 0; int& same = a; same = n; LAUNCH",
        "int* p = &n; int a = n / 2; *p = 3; LAUNCH",
        "auto grow = [&] { n *= 2; }; int a = n / 2; grow(); LAUNCH",
        "int a = counter; counter += n; LAUNCH",
        "int a = drawn(); LAUNCH",
        "int a = ticket(); LAUNCH",
        "int a = RANDOM; LAUNCH",
        "int a = 0; for (auto size : x.sizes()) a += size; LAUNCH",
        "int a = 0; try { a = x.item<int>(); } catch (...) { x.zero_(); } LAUNCH",
        "int a = 0; auto [p, q] = sizes(a); LAUNCH",
    ],
)
def test_a_value_that_the_launcher_could_not_compute_again_is_passed(body):
    assert launcher_of(wrapper(body)).endswith(" a) { k<<<1, 1>>>(x, a); }")


def test_a_macro_that_sets_a_variable_is_repeated_with_it():
    assert "{ int a = n; ROUND_UP(a); k<<<" in launcher_of(wrapper("int a = n; ROUND_UP(a); LAUNCH"))


@pytest.mark.parametrize(
    "use", ["by_value(n);", 'printf("%d", n);', "x.narrow(0, 0, n);", "std::to_string(n);", *UNUSUAL]
)
def test_a_call_that_takes_values_does_not_keep_the_launcher_from_computing_its_own(use):
    launcher = launcher_of(wrapper(f"int a = CEIL_DIV(n, tile); {use} LAUNCH"))
    assert launcher.startswith("launch_f(float* x, int n) { int a = CEIL_DIV(n, tile);")


@pytest.mark.parametrize(
    ("between", "launches"),
    [
        ("auto y = torch::empty({x.size(0), CEIL_DIV(n, 2)}, x.options()).cuda();", 2),
        ("auto y = torch::empty({x.item<int>()});", 1),
        ("auto y = torch::zeros_like(x) + x;", 1),
        ("auto y = torch::empty_like(x).copy_(x);", 1),
        ("\n#ifdef EXTRA\nLAUNCH\n#endif\n", 1),
    ],
)
def test_two_launches_share_a_launcher_only_if_what_is_between_them_can_move(between, launches):
    assert launcher_of(wrapper(f"int a = n; LAUNCH {between} LAUNCH")).count("<<<") == launches


@pytest.mark.parametrize(
    "body",
    [
        "static int a = 0; k<<<1, 1>>>(x.data_ptr<float>(), a++);",
        "k<<<1, 1>>>(x.data_ptr<float>(), out++);",
        "int a = 0; auto go = [&] { x.zero_(); k<<<1, 1>>>(x.data_ptr<float>(), a++); }; go(); go();",
        "while (n--) { int a = 0; while (rand()) { x.zero_(); k<<<1, 1>>>(x.data_ptr<float>(), a++); } }",
    ],
)
def test_a_change_that_would_be_lost_in_the_launcher_is_refused(body):
    with pytest.raises(InputError, match="is set among the launches"):
        wrapper(body)


def test_the_call_asks_nothing_of_a_tensor_that_only_one_branch_may_ask():
    with pytest.raises(InputError, match="Choose one with entry=: h, k"):
        wrapper("int a = 0; if (n) h<<<1, 1>>>(x.data_ptr<at::Half>(), a); else LAUNCH")
    body = "int a = x.dim(); if (a == 2) k<<<1, 1>>>(x.data_ptr<float>(), x.size(1)); else LAUNCH"
    assert "if (a == 2) launch_f(" in wrapper(body).form.launcher.patched


def test_a_check_in_another_case_is_no_precondition():
    body = "switch (n) { case 1: TORCH_CHECK(n == 1); break; case 2: k<<<1, 1>>>(x.data_ptr<float>(), n); }"
    assert wrapper(body).options.assume == ()


@pytest.mark.parametrize(("flags", "grid"), [("", 1), ("-DWIDE", 2)])
def test_the_flags_decide_which_launch_is_compiled(flags, grid):
    body = "int a = 0;\n#ifdef WIDE\nk<<<2, 1>>>(x.data_ptr<float>(), a);\n#else\nLAUNCH\n#endif"
    assert f"k<<<{grid}, 1>>>" in launcher_of(wrapper(body, flags=flags))


SHARED = """#include <torch/extension.h>
#include <deque>
using namespace std;
#define BIAS 1
__device__ float2 operator+(float2 a, float2 b) { return {a.x + b.x, a.y + b.y + BIAS}; }
__device__ float4 operator-(float4 x, float4 y) { return {x.x - y.x}; }
__global__ void k(float2* x) { x[0].x = (x[1] + x[2]).x + (float4{} - float4{}).x; }
__global__ void other(float2* x) { x[0] = x[1] + x[2]; }
void f(torch::Tensor x) { k<<<1, 1>>>((float2*)x.data_ptr()); }
void g(torch::Tensor x) { deque<int> q; other<<<1, 1>>>((float2*)x.data_ptr()); }
"""


@pytest.mark.parametrize("change", [("a.y + b.y", "0"), ("BIAS 1", "BIAS 2")])
def test_an_operator_that_unchecked_code_may_use_must_stay_as_it_is(change):
    problem = cut(SHARED, entry="f")
    assert problem.form.confirm(patched(problem, change)).status == "failed"
    assert problem.origin.frozen.keys() == {"operator+", "BIAS"}


def test_an_operator_of_a_type_that_no_other_code_has_may_change():
    change = ("x.x - y.x", "0")
    assert patched(cut(SHARED, entry="f"), change) == {"kernel.cu": SHARED.replace(*change)}


def test_headers_that_an_edit_drops_stay_for_the_code_that_it_did_not_see():
    dropped = ("#include <deque>\nusing namespace std;\n", "")
    assert patched(cut(SHARED, entry="f"), dropped) == {"kernel.cu": SHARED}


@pytest.mark.parametrize(
    ("flags", "unread"),
    [("['-O3', level()]", "level()"), ("base + ['-DX']", "base + ['-DX']"), ("base", "base.append('-DY')")],
)
def test_flags_that_cannot_be_read_are_named(flags, unread):
    python = f"import torch\nbase = ['-O3']\nbase.append('-DY')\nsource = {SHARED!r}\n"
    problem = cut(f"{python}load_inline('m', '', source, extra_cuda_cflags={flags})\n", entry="f")
    assert f"`{unread}`. Pass that as flags=." in problem.notes[-1]
