import os

import pytest

from optiml.core.errors import InputError
from optiml.inputs.kernel.size_expressions import size_expressions
from optiml.inputs.kernel.sources import read_sources
from optiml.source import read
from optiml.source.syntax import Evaluate, Opaque


def kernel(body):
    return f"__global__ void k(float* x, int n) {{\n{body}\n}}\nvoid go(float* x, int n) {{ k<<<1, n>>>(x, n); }}\n"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (kernel(" " * 5_000_000), r"5\.0 MB, and the limit is 5 MB"),
        (kernel("\nx[0] = " + "(" * 101), "more than 100 deep on line 3"),
        ("".join(f"#define A{i} A{i + 1} A{i + 1}\n" for i in range(64)) + kernel("A0;"), "`A0` expands to more than"),
        (kernel("\0"), "null or a broken character"),
    ],
    ids=["size", "brackets", "doubling macros", "null"],
)
def test_source_past_a_limit_is_refused_with_the_limit(text, complaint):
    with pytest.raises(InputError, match=complaint):
        read(read_sources(text).files["kernel.cu"])


def test_headers_count_towards_the_size_and_a_pipe_is_not_waited_for(tmp_path):
    (tmp_path / "table.h").write_text("1," * 1_500_000)
    (tmp_path / "k.cu").write_text('#include "table.h"\n' + "//" * 1_500_000)
    with pytest.raises(InputError, match=r"k\.cu with its headers has 6\.0 MB"):
        read_sources(tmp_path / "k.cu")
    os.mkfifo(tmp_path / "pipe.cu")
    with pytest.raises(InputError, match="not a plain file"):
        read_sources(tmp_path / "pipe.cu")


@pytest.mark.parametrize(
    "statement",
    ["x[0] = " + "n + " * 2000 + "1;", "x[0] = " + "- " * 2000 + "1;", "if (n) x[0] = 1; else " * 400 + ";"],
    ids=["sum", "signs", "branches"],
)
def test_a_statement_too_deep_to_walk_is_left_as_it_is_and_the_rest_is_read(statement):
    source = read(kernel(f"{statement}\nx[1] = n + 1;"))
    body = source.body(source.function("k"))
    assert (type(body[0]), type(body[-1])) == (Opaque, Evaluate)
    assert "n" in size_expressions(source, "go")
