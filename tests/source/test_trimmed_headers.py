"""A search builds with the system's headers cut down, and ships only what the user's compiler makes."""

from dataclasses import replace

import pytest

from optiml.core.events import Request, Started
from optiml.core.records import Edit, Program
from optiml.runner.evaluator import Evaluator
from optiml.runner.other_entries import Neighbours
from optiml.runner.prepare import terms_of
from optiml.search.state import Search
from optiml.search.tree import Node
from optiml.source.trimmed_headers import quick_build
from optiml.toolchain.build import build
from optiml.toolchain.declarations import declarations
from optiml.toolchain.native import BuildError
from tests.support import examiner_for, problem_of, shared_machine

PLAIN = """__global__ void k(const float* x, float* y, int n) { if (threadIdx.x < n) y[threadIdx.x] = x[threadIdx.x]; }
extern "C" void solve(const float* x, float* y, int n) { k<<<1, 64>>>(x, y, n); }
"""
RICH = """#include <algorithm>
#include <cfloat>
#include "cuda_fp16.h"
#ifdef _WIN32
#include <windows.h>
#endif
namespace {
__global__ void k(half* x, float* y, int n) { x[0] += x[1]; *y = std::abs(*y) + min(n, 3u) + pow(*y, n) + FLT_MAX; }
}
void solve(half* x, float* y, int n) { k<<<std::min(n, 8), 64>>>(x, y, n); cudaMemsetAsync(y, 0, sizeof(float)); }
"""


def both_ways(source):
    program = Program({"k.cu": source}, "k.cu", "solve")
    return quick_build(program, "90a", ""), build(program, "90a")


def test_overloads_operators_and_macros_give_the_same_code():
    quick, plain = both_ways(RICH)
    assert quick != plain
    assert quick.identity == plain.identity


@pytest.mark.parametrize(
    "source",
    [
        "#include <errno.h>\n#define SINGLE(name) name##f\n" + PLAIN.replace("= x[threadIdx.x]", "= SINGLE(cbrt)(*x)"),
        "#include <ctype.h>\n" + PLAIN.replace("<<<1,", "<<<rsqrtf(n),"),
    ],
    ids=["a pasted name", "the host's rsqrtf"],
)
def test_what_cannot_be_trimmed_is_built_whole(source):
    quick, plain = both_ways(source)
    assert quick == plain


def test_an_error_is_reported_in_the_words_of_a_whole_build():
    with pytest.raises(BuildError, match=r'k.cu\(1\): error: identifier "z" is undefined'):
        quick_build(Program({"k.cu": PLAIN.replace("= x[", "= z[")}, "k.cu", "solve"), "90a", "")


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ('extern "C" __attribute__((device)) float f(float x) noexcept(true) { return ";}"[0]; }', {"f"}),
        ("template <class T, bool = (sizeof(T) > 4)> struct A<T*> : B<T> { void g() {} };", {"A"}),
        ("A::A(int n) : first{n}, second(n) {}", {"A"}),
        ("typedef struct tag { int x; } point;", {"tag", "point"}),
        ("enum __attribute__((builtin)) kind { one = 1, two };", {"kind", "one", "two"}),
        ("using ::abs;", {"abs"}),
        ("static ios_base::Init __ioinit;", set()),
    ],
)
def test_a_declaration_is_kept_for_the_names_that_it_declares(text, names):
    *_, found, closing, rest = declarations(f"namespace std {{{text}}}")
    assert (found.text, set(found.names), closing.text, rest.text) == (text, names, "}", "")


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        ("#include <no_such_header.h>\n" + PLAIN, "no_such_header.h: No such file"),
        (
            "#if 0\n#include <sysexits.h>\n#endif\n#ifndef EX_USAGE\n#define EX_USAGE 32\n#endif\n"
            + PLAIN.replace("<<<1, 64", "<<<1, EX_USAGE"),
            "y",
        ),
    ],
    ids=["it does not compile", "it compiles to other code"],
)
def test_a_finalist_that_is_right_only_with_trimmed_headers_fails(edit, reason):
    examiner, machine = examiner_for(PLAIN, {"n": 64}), shared_machine()
    evaluator = Evaluator(examiner, Neighbours(problem_of(PLAIN), examiner.exam, machine), machine)
    program = examiner.exam.task.subject.program
    search = Search(Started(program, program.files, terms_of(examiner.exam), "predicted", ("n=64",)))
    search.nodes.append(Node(1, search.root, Edit(program.with_source(edit), "edit")))
    assert evaluator.job(search, Request(0, "measure", 1))().verdict.status == "passed"
    (forecast,) = evaluator.job(search, Request(1, "trace", 1))().forecasts
    search.nodes[1].forecasts, search.root.forecasts = (forecast,), (replace(forecast, milliseconds=1.0),)
    (finalist,) = evaluator.job(search, Request(2, "confirm", 0, finalists=(1,)))().finalists
    assert finalist.verdict.status == "failed"
    assert reason in finalist.verdict.reason
