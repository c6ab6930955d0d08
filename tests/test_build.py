import pytest

from optiml.core.records import Program
from optiml.toolchain.build import build
from optiml.toolchain.native import BuildError, run_tool
from tests.support import SUITE


def test_leaving_out_the_special_functions_changes_no_code():
    source = (SUITE / "layernorm.cu").read_text()
    lean, whole = (build(Program({"k.cu": source + more}, "k.cu", "solve"), "90a") for more in ("", "// std\n"))
    assert lean.identity == whole.identity


def test_a_header_from_elsewhere_may_count_on_what_cmath_includes(tmp_path):
    (tmp_path / "most.h").write_text("constexpr int MOST = std::numeric_limits<short>::max();\n")
    source = '#include "most.h"\n__global__ void k(int* y) { *y = MOST; }\nvoid run(int* y) { k<<<1, 1>>>(y); }\n'
    assert "32767" in build(Program({"k.cu": source}, "k.cu", "run", (f"-I{tmp_path}",)), "90a").ptx


def test_a_compiler_that_is_killed_says_so(tmp_path):
    with pytest.raises(BuildError, match="sh was ended by SIGKILL"):
        run_tool(["sh", "-c", "kill -9 $$"], tmp_path)
