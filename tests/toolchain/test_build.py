import pytest

from optiml.core.errors import UnsupportedError
from optiml.core.records import Program
from optiml.toolchain.build import build
from optiml.toolchain.find import toolchain
from optiml.toolchain.flags import target_for
from optiml.toolchain.native import BuildError, run_tool
from tests.support import SUITE
from tests.toolchain.test_toolkits import script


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


def empty_kernel(*flags, body=""):
    source = f"__global__ void k(int* y) {{ {body} }}\nvoid run(int* y) {{ k<<<1, 1>>>(y); }}\n"
    return Program({"k.cu": source}, "k.cu", "run", flags)


def test_the_users_host_compiler_is_kept(tmp_path):
    script(tmp_path / "own-g++", f'exec {toolchain().cxx} -DOWN=12321 "$@"')
    assert "12321" in build(empty_kernel("-ccbin", str(tmp_path / "own-g++"), body="*y = OWN;"), "90a").ptx


def test_the_users_suffix_is_kept_for_the_architecture_that_it_names():
    flags = ["-O2", "-gencode", "arch=compute_100f,code=sm_100f", "-arch=sm_120"]
    assert [target_for(arch, flags) for arch in ("100a", "120a", "80")] == ["100f", "120a", "80"]
    assert ".target sm_90a" in build(empty_kernel("-arch", "sm_90a"), "90").ptx


def test_no_source_is_blamed_for_a_toolkit_that_can_build_nothing(tmp_path):
    with pytest.raises(UnsupportedError, match="does not know sm_250"):
        build(empty_kernel(), "250")
    script(tmp_path / "new-g++", f'exec {toolchain().cxx} -w -U__GNUC__ -D__GNUC__=99 "$@"')
    with pytest.raises(UnsupportedError, match=r"(?s)not in your source.*unsupported GNU version"):
        build(empty_kernel(f"-ccbin={tmp_path}/new-g++"), "90a")
