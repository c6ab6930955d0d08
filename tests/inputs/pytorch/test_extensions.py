"""Extensions are cut down to a launcher and patched back. Only the tests marked `gpu` meet PyTorch's headers."""

import ast
import os
import re
from pathlib import Path

import numpy as np
import pytest

import optiml
from optiml import rewrites
from optiml.core.errors import InputError, UnsupportedError
from optiml.core.records import Terms
from optiml.inputs.problem import read_problem
from optiml.inputs.pytorch.extension import counterpart, torch_build
from optiml.inputs.pytorch.extension.to_problem import reduced
from optiml.toolchain.build import build
from optiml.toolchain.cards import card_named
from tests.inputs.pytorch.cutting import cut, launcher_of, patched

EXAMPLES = Path(__file__).parents[3] / "examples" / "pytorch"
EXTENSIONS = Path(__file__).with_name("extensions")
WRAPPERS = EXTENSIONS / "wrappers.cu"


def test_a_load_inline_file_comes_back_as_python_with_a_faster_kernel(tmp_path, monkeypatch):
    monkeypatch.setattr(torch_build, "torch_headers", lambda: None)
    source = EXAMPLES / "softmax_inline.py"
    result = optiml.optimize(source, {"rows": 8192, "cols": 256}, device="cpu", candidates=1, run_dir=tmp_path)
    assert result.speedup > 2
    assert (tmp_path / "best.py").read_text() == result.source
    before, after = (ast.parse(text).body for text in (source.read_text(), result.source))
    changed = [new for old, new in zip(before, after, strict=True) if ast.dump(old) != ast.dump(new)]
    assert [each.targets[0].id for each in changed] == ["cuda_source"]
    assert "launch_softmax(x.data_ptr<float>(), y.data_ptr<float>(), rows, cols);" in changed[0].value.value
    assert '"x must hold floats on a GPU\\\\n"' in result.source


@pytest.mark.parametrize(
    ("entry", "signature", "keywords"),
    [
        ("biased", "const float* x, const float* b, float* y, int64_t x_size_back1, int64_t x_outer", {}),
        ("pooled", "float* x, float* y, int64_t h, int64_t w, int k", {"assume": ("w % 2 == 0",), "allow": ()}),
        ("total", "const float* x, float* partial, float* sum, int n, cudaStream_t s", {"scratch": ("partial",)}),
        ("halve_", "half* x, int64_t x_size0, int64_t x_size1", {"allow": ()}),
    ],
)
def test_sizes_that_follow_from_each_other_are_not_separate_parameters(entry, signature, keywords):
    problem = cut(WRAPPERS, entry=entry)
    assert launcher_of(problem).startswith(f"launch_{entry}({signature})")
    assert {name: getattr(problem.options, name) for name in keywords} == keywords
    assert not re.search(r"torch/|ATen|Tensor", "".join(problem.files.values()))


def test_the_current_stream_has_several_names():
    assert "(const float* src, float* dst, int n, cudaStream_t stream)" in launcher_of(
        cut(EXTENSIONS / "stream_alias.cu")
    )


def test_a_kernel_on_packed_accessors_is_rewritten_for_contiguous_tensors():
    problem, terms = (
        cut(EXTENSIONS / "accessor.cu"),
        Terms(card_named("H100"), ({"src_size0": 4096, "src_size1": 1024},)),
    )
    program = problem.entry().program
    assert "dst[r * dst_size1 + c] = src[r * src_size1 + c] *" in program.source
    move = next(move for move in rewrites.moves(program, terms) if move.rewrite == "parallelise")
    winner = rewrites.apply(program, move, terms).program
    assert build(winner, "90a").resources
    text = problem.form.patch_back(winner)["accessor.cu"]
    assert all(line.strip() in text for line in problem.given["accessor.cu"].splitlines())
    assert "if (src.dim() == 2 && src.is_contiguous() && " in text and "launch_forward(src.data_ptr<float>()" in text


def test_tensors_give_the_pointers_the_sizes_and_the_dispatched_type():
    image = np.zeros((6, 10), np.float32).T
    args = cut(WRAPPERS, {"image": image, "k": 2}, entry="pooled").args
    assert (args["h"], args["w"], args["k"], args["x"].flags.c_contiguous) == (10, 6, 2, True)
    args = cut(WRAPPERS, {"x": np.zeros((2, 3, 5), np.float32), "bias": None}, entry="biased").args
    assert (args["x_outer"], args["x_size_back1"], args["b"]) == (6, 5, None)

    program = cut(EXAMPLES / "scale_norm.cu", {"input": np.zeros((4, 8), np.float16)}, entry="forward").entry().program
    assert "c10::Half const*, c10::Half*, long, long, double" in build(program, "90a").entry_type


def test_an_edit_of_a_kernel_alone_leaves_the_wrapper_as_it_was():
    problem = cut(WRAPPERS, entry="biased")
    files = patched(problem, (": 0.f)", ": 0.0f)"))
    assert files == {name: text.replace(": 0.f)", ": 0.0f)") for name, text in problem.given.items()}


def test_code_that_was_not_checked_keeps_the_kernels_and_constants_that_it_had():
    problem = cut(EXAMPLES / "scale_norm.cu", entry="forward")
    text = patched(problem, ("THREADS 64", "THREADS 128"))["scale_norm.cu"]
    given = problem.given["scale_norm.cu"]
    for start, end in [("template", "}  // namespace"), ("// The straight", "PYBIND11")]:
        assert given[given.index(start) : given.index(end)].strip() in text
    assert "#define THREADS 64\n" in text and "#define THREADS_TUNED 128\n" in text
    assert re.search(r"is_same_v<scalar_t, float>\) \{\s*launch_forward\(.*\s*\} else \{\s*normalise<scalar_t>", text)
    assert "normalise_tuned<float><<<grid, THREADS_TUNED," in text


def test_a_constant_that_sizes_an_allocation_changes_for_the_launcher_only():
    files = patched(cut(WRAPPERS, entry="total"), ("PART = 64", "PART = 128"))
    assert "PART = 64;" in files["kernels/sums.cuh"] and "PART_TUNED = 128;" in files["kernels/sums.cuh"]
    assert "parts = (n + PART - 1) / PART;\n\tTensor partial" in files["wrappers.cu"]


def test_a_rewritten_file_without_the_old_namespace_is_merged_too():
    problem = cut(EXAMPLES / "scale_norm.cu", entry="backward")
    text = patched(problem, ("namespace {\n", ""), ("}  // namespace\n", ""))["scale_norm.cu"]
    assert text.count("{") == text.count("}")
    assert text.index("void normalise(") < text.index("at::Tensor forward(") < text.index("rescale<float><<<")


def test_another_version_can_be_checked_only_if_its_pytorch_code_is_the_same():
    given = read_problem(EXAMPLES / "scale_norm.cu", None, {"entry": "forward"}, 0, Path())
    problem, text = reduced(given, "90a"), given.files["scale_norm.cu"]
    by_hand = text.replace("<<<grid, THREADS, 0,", "<<<grid, THREADS, 16,")
    returned = patched(problem, ("THREADS, 0,", "THREADS, 16,"))["scale_norm.cu"]
    for version in (by_hand, returned):
        program = counterpart(given, problem, {"best.cu": version}, "best.cu")
        assert program.entry == "launch_forward" and "<<<grid, THREADS, 16," in program.source
    with pytest.raises(UnsupportedError, match="changes PyTorch code in `forward`"):
        counterpart(given, problem, {"b.cu": text.replace("return output;", "return output * 2;")}, "b.cu")


HABITS = """
#include <torch/extension.h>
__global__ void k(float* x, int a, int b) { x[a] = b; }
#define LAUNCH(B) k<<<1, B>>>(x.data_ptr<float>(), n, B)
void by_macro(torch::Tensor x) { int n = x.numel(); LAUNCH(64); }
void by_sizes(torch::Tensor x) { auto s = x.sizes(); auto rows = s[0]; k<<<rows, 1>>>((float*)x.data_ptr(), 0, s[1]); }
void by_axis(torch::Tensor x, int dim) {
  int outer = 1;
  for (int i = 0; i < dim; i++) outer *= x.size(i);
  dim3 grid; grid.x = outer;
  k<<<grid, 1>>>(x.data_ptr<float>(), outer, 0);
}
void reshaped(torch::Tensor x) {
  int before = x.size(0);
  x = x.view({-1, 4});
  int after = x.size(0);
  k<<<1, 1>>>(x.data_ptr<float>(), before, after);
}
void by_case(torch::Tensor x, int d) {
  switch (d) { case 1: k<<<1, 1>>>(x.data_ptr<float>(), 0, 1); break; default: AT_ERROR("d"); }
}
void optional(torch::Tensor x, c10::optional<torch::Tensor> y, int n) {
  std::cout << x.numel() << std::endl;
  k<<<1, 1>>>(x.template data_ptr<float>(), n, 0);
}
void by_lambda(torch::Tensor x, int n) { auto go = [&](int n) { x.zero_(); k<<<1, n>>>(x.data<float>(), 0, 0); }; }
void carried(torch::Tensor x, int n) {
  for (int i = 0; i < 9; i++) { x.zero_(); k<<<1, 1>>>(x.data_ptr<float>(), n++, 0); }
}
"""


@pytest.mark.parametrize(
    ("entry", "launcher"),
    [
        ("by_macro", "(float* x, int n) { k<<<1, 64>>>(x, n, 64); }"),
        ("by_sizes", "(float* x, int64_t x_size1, int64_t rows) { k<<<rows, 1>>>(x, 0, x_size1); }"),
        ("by_axis", "(float* x, int outer) { dim3 grid; grid.x = outer; k<<<grid, 1>>>(x, outer, 0); }"),
        ("reshaped", "(float* x, int before, int after) { k<<<1, 1>>>(x, before, after); }"),
        ("optional", "(float* x, int n) { k<<<1, 1>>>(x, n, 0); }"),
        ("by_lambda", "(float* x, int n) { k<<<1, n>>>(x, 0, 0); }"),
        ("by_case", "(float* x) { k<<<1, 1>>>(x, 0, 1); }"),
    ],
)
def test_the_launcher_repeats_only_what_it_can_and_is_passed_the_rest(entry, launcher):
    assert launcher_of(cut(HABITS, entry=entry)) == f"launch_{entry}{launcher}"


PIECES = '''
import torch.utils.cpp_extension as cpp
WIDTH = 32
helpers = "__device__ float twice(float v) { return 2 * v; }\\n"
def make():
    body = f"""
    __global__ void k(float* p) {{ p[threadIdx.x] = twice(p[threadIdx.x]); }}  // caf\u00e9
    void go(at::Tensor t) {{ k<<<1, {WIDTH}>>>(t.data_ptr<float>()); }}
    """
    return cpp.load_inline("m", [helpers], helpers + body, extra_cuda_cflags=["-DFAST"])
'''


def test_strings_are_followed_through_names_sums_and_fields():
    problem = cut(PIECES)
    assert "-DFAST" in problem.options.flags
    text = patched(problem, ("p[threadIdx.x] =", "p[threadIdx.x + 0] ="))["extension.py"]
    assert 'body = """' in text and "k<<<1, 32>>>(t.data_ptr<float>()); }" in text and "+ 0] =" in text
    verdict = problem.form.confirm(patched(problem, ("2 * v", "v + v")))
    assert verdict.status == "failed" and "also uses elsewhere" in verdict.reason


@pytest.mark.parametrize(
    ("source", "entry", "complaint"),
    [
        (WRAPPERS, None, "several entry points: biased, pooled, total, halve_, cleared"),
        (HABITS, "carried", "`n` is set among the launches"),
        (WRAPPERS, "poled", "Did you mean `pooled`"),
        (WRAPPERS, "cleared", "uses `x.packed_accessor32`"),
        (PIECES.replace("helpers + body", "open('k.cu').read()"), None, "only known when the file runs"),
        (PIECES.replace("2 * v", "at::native::calc_erfinv(v)"), None, "`twice` uses `at::native`"),
        (PIECES.replace("def make():", "def make()"), None, "not valid Python"),
        (PIECES.replace("k<<<1, {WIDTH}>>>", "print"), None, "No kernel launch"),
    ],
)
def test_what_cannot_be_cut_out_is_named(source, entry, complaint):
    with pytest.raises(InputError, match=complaint):
        cut(source, entry=entry)


@pytest.mark.gpu
@pytest.mark.skipif("OPTIML_SLOW" not in os.environ, reason="PyTorch takes a minute to build it; set OPTIML_SLOW")
def test_a_patched_extension_builds_with_pytorch_and_serves_every_type(tmp_path):
    torch = pytest.importorskip("torch")
    from torch.utils.cpp_extension import load

    problem = cut(EXAMPLES / "scale_norm.cu", entry="forward")
    (tmp_path / "edited.cu").write_text(patched(problem, ("THREADS 64", "THREADS 128"))["scale_norm.cu"])
    module = load("scale_norm_edited", [str(tmp_path / "edited.cu")], build_directory=str(tmp_path))
    for dtype in (torch.float32, torch.float16, torch.float64):
        x = torch.randn(300, 50, device="cuda", dtype=dtype)
        wanted = 3 * x / x.norm(dim=1, keepdim=True)
        torch.testing.assert_close(module.forward(x, 3.0), wanted, rtol=3e-3, atol=3e-3)
        torch.testing.assert_close(module.backward(x, 3.0), 3 * x, rtol=3e-3, atol=3e-3)
