"""Triton functions, from their arguments to a winner. One file, since each process takes seconds to import PyTorch."""

import functools
import re
import shlex
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

import optiml
from optiml import llm
from optiml.cli import app
from optiml.core.events import Limits
from optiml.core.records import Brief, Move, Terms
from optiml.inputs.problem import read_problem
from optiml.languages import Refused, language_of
from optiml.report.check_command import recheck
from optiml.runner.candidates import build_candidate
from optiml.runner.drafts.choose import choose
from optiml.runner.drafts.draft_store import Commission, Draft, DraftStore
from optiml.runner.prepare import prepare, terms_of
from optiml.runner.stored import load_call
from optiml.toolchain.cards import card_named
from tests.support import problem_of, shared_machine

LAYERS, KERNELS = Path(__file__).parents[3] / "examples/triton/layers.py", Path(__file__).with_name("kernels.py")
CALLS = {
    "rms_norm": (LAYERS, {"x": "randn(8192, 1000)"}),
    "gate": (KERNELS, {"a": "randn(4194304)"}),
    "mean": (KERNELS, {"x": "randn(4, 1048576)"}),
    "peak": (KERNELS, {"x": "randn(8192, 4096)"}),
    "product": (KERNELS, {"a": "randn(512, 512, dtype=float16)", "b": "randn(512, 512, dtype=float16)"}),
    "Square.backward": (KERNELS, {"x": "randn(4096, 64)"}),
}


def problem(source, args, **task):
    return read_problem(source, args, task, 0, problem_of("").arrays_dir)


def studied(source, args, **task):
    given = problem(source, args, **task)
    return language_of(given).study(given, shared_machine("cpu"), with_oracle=False)


@functools.cache
def prepared(entry, device="cpu"):
    return prepare(problem(*CALLS[entry], entry=entry), shared_machine(device))


def edited(examiner, *changes):
    program = examiner.exam.task.subject.program
    text = program.source
    for old, new in changes:
        assert old in text
        text = text.replace(old, new, 1)
    return program.with_source(text)


def built(examiner, program):
    return build_candidate(examiner.exam, program, examiner.workers)


def moved(examiner, rewrite):
    program, terms = examiner.exam.task.subject.program, terms_of(examiner.exam)
    language = language_of(program)
    move = next(each for each in language.moves(program, terms, examiner.exam.original) if each.rewrite == rewrite)
    return language.apply(program, move, terms).program


def test_the_command_edits_the_users_file(device, tmp_path):
    words = [
        "optimize",
        LAYERS,
        "--arg",
        "x=randn(8192, 4096)",
        "--candidates",
        1 if device == "cpu" else 2,
        "--device",
        device,
        "--out",
        tmp_path,
    ]
    done = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    result = optiml.load(tmp_path)
    assert (done.exit_code, result.speedup > 1.05) == (0, True), done.output
    assert "# First the mean square," in result.source
    assert (tmp_path / "best.py").read_text() == result.source != LAYERS.read_text()
    assert "x=randn(8192, 4096, dtype=float32)" in shlex.split(recheck(result._search.started).commands[0])
    assert load_call(tmp_path).problem.language == "triton"


def test_a_model_is_asked_in_tritons_terms_and_answers_in_python():
    exam = prepared("rms_norm").exam
    program = exam.task.subject.program
    prompt = llm.prompt(Brief(program, terms_of(exam), "algorithm"))
    assert all(each in prompt for each in ("expert in Triton", "x = randn(8192, 1000, dtype=float32)", "```python"))
    assert "cudaMalloc" not in prompt
    text = program.source.replace("BLOCK=256", "BLOCK=1024 // 2")
    assert (
        llm.read_reply(program.with_source(text.replace("// 2", "// 4")), f"```python\n{text}```").program.source
        == text
    )


def test_a_draft_in_triton_must_match_the_reference_and_keep_to_its_libraries():
    text = LAYERS.read_text().split("\n\n\n@triton.jit\ndef linear_kernel")[0] + "\n"
    texts = (f"import os\n{text}", text.replace("x * x", "x * x * 2"), text)
    store = DraftStore(Commission("", "def rms_norm(x, eps=1e-6)", ("m",), 3), Limits())
    store.drafts = [Draft("m", "", reply=f"```python\n{each}```") for each in texts]
    blank = problem(f"import triton\n{store.commission.signature}: ...\n", CALLS["rms_norm"][1], entry="rms_norm")
    options = replace(blank.options, reference=lambda x, eps: x / (x.square().mean(1, keepdim=True) + eps).sqrt())
    choice = choose(store, replace(blank, options=options), shared_machine("cpu"))
    assert (choice.original, "imports `os`" in choice.faults[0], "reference" in choice.faults[1]) == (2, True, True)
    assert "def rms_norm(x, eps=1e-6):" in llm.draft_prompt(
        "", store.commission.signature, Terms(card_named("H100")), False, 0
    )


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("x * scale, mask=cols < n_cols)", "x * scale, mask=cols <= n_cols)", r"layers.py:24|past the end"),
        ("out, x.stride(0),", "out, n_cols,", "view_gap=[12]"),
        ("+ eps)", "+ min(eps, 1e-6))", "eps=0.11"),
        ("tl.program_id(0).to(tl.int64)", "tl.program_id(0)", r"x_dim0=\d{6}|x_dim1=\d{6}"),
    ],
)
def test_a_wrong_edit_fails_on_the_sizes_strides_or_scalars_that_show_it(old, new, reason, device):
    examiner = prepared("rms_norm", device)
    program = edited(examiner, (old, new))
    verdict = language_of(program).examine(examiner, program, built(examiner, program))
    assert verdict.status == "failed"
    assert re.search(reason, verdict.reason), verdict.reason


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ([("import torch", "import os\nimport torch")], "imports `os`"),
        ([("    return out\n", "    torch.save(out, 'x')\n    return out\n")], "uses `torch.save`"),
        ([("    return out\n", "    open('x', 'w')\n    return out\n")], "uses `open`"),
        ([("    return out\n", "    return out + a\n")], "leaves work to PyTorch"),
        ([("    return out\n", "    return out, 1\n")], "must be|must return"),
        ([("def gate(a, b=None,", "def gate(a, b,")], "changes the parameters"),
        ([("out.zero_()", "pass")], "kernels.py:24, which callers may reach"),
        ([("axis=0) / n)", "axis=0))")], "`mean_kernel`"),
        ([("x * factor,", "x * factor * two,")], r"kernels.py:16: Triton cannot compile it.*two"),
        ([("offsets < n)", "offsets < 9)")] * 3, "no longer uses its parameter `n`"),
        ([("def gate(", "def gate((")], "not valid Python"),
    ],
)
def test_an_edit_may_not_reach_outside_or_change_what_no_test_runs(changes, reason):
    with pytest.raises(Refused, match=reason):
        built(prepared("gate"), edited(prepared("gate"), *changes))


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ([("x *= tl.load", "x += tl.load")], r"with b=float32\[a_dim0\], `result"),
        ([("x * factor,", "x * (factor // 2 * 2),")], "with factor=3, `result"),
        ([("empty_like(a)", "empty_like(a, dtype=torch.float32)")], "with bfloat16 for float32, it returns"),
    ],
)
def test_an_edit_must_hold_for_other_modes_optional_tensors_and_types(changes, reason, device):
    examiner = prepared("gate", device)
    program = edited(examiner, *changes)
    verdict = language_of(program).examine(examiner, program, built(examiner, program))
    assert verdict.status == "failed"
    assert re.match(reason, verdict.reason), verdict.reason


def test_a_finite_stand_in_for_minus_infinity_fails_on_a_long_row_that_is_all_below_it():
    examiner = prepared("peak")
    program = edited(examiner, ('int64), -float("inf")', "int64), -1e4"))
    verdict = language_of(program).examine(examiner, program, built(examiner, program))
    assert verdict.status == "failed" and "only hugely negative" in verdict.reason


def test_a_new_branch_that_no_test_takes_is_refused():
    examiner = prepared("gate")
    program = edited(
        examiner, ("    return out\n", "    if a.dim() == 3:\n        out = out.view(-1)\n    return out\n")
    )
    verdict = language_of(program).examine(examiner, program, built(examiner, program))
    assert (verdict.status, "kernels.py:26" in verdict.reason) == ("unsupported", True)


def test_an_autotuner_may_not_run_a_kernel_that_accumulates_twice():
    examiner = prepared("gate")
    tuned = "@triton.autotune([triton.Config({}, num_warps=w) for w in (2, 4)], key=[])\n@triton.jit"
    changes = (
        ("@triton.jit", tuned),
        ("tl.store(out + offsets", "tl.atomic_add(out + offsets"),
        ("empty_like", "zeros_like"),
    )
    program = edited(examiner, *changes)
    first_call = language_of(program).other_ways(examiner.exam.original, built(examiner, program))[0]
    assert "restore_value" in first_call[0]
    assert examiner.screen(first_call[1])[0].status == "failed"


@pytest.mark.parametrize(
    ("entry", "rewrite", "text"),
    [
        ("rms_norm", "one_block", "block = min(triton.next_power_of_2(max(n_cols, 1)), 1024)"),
        ("rms_norm", "alignment_hints", 'math.gcd(8, args["row_stride"], args["n_cols"])'),
        ("rms_norm", "eviction_hints", 'eviction_policy="evict_last"'),
        ("gate", "launch_settings", "TILE = 2048"),
        ("mean", "split_reduction", "            BLOCK=512,\n            partials=partials,\n"),
        ("product", "grouped_order", "i, j = tl.swizzle2d(i, j, tl.num_programs(0) // across, across, 8)"),
    ],
)
def test_each_rewrite_writes_what_an_engineer_would_and_passes(entry, rewrite, text, device):
    examiner = prepared(entry, device)
    program = moved(examiner, rewrite)
    assert text in program.source
    verdict = examiner.screen(built(examiner, program))[0]
    assert (verdict.status, verdict.reason, verdict.losses) == ("passed", "", {})


def test_a_row_in_one_block_is_loaded_once():
    (launch,) = built(prepared("rms_norm"), moved(prepared("rms_norm"), "one_block")).launches
    assert launch.ptx.count("ld.global") == launch.per_thread


def test_an_autotuned_original_is_at_its_best_and_a_winner_heads_its_list():
    examiner = prepared("product")
    assert examiner.exam.original.spec.timed[0].chosen["product_kernel"]["BM"] == 64
    assert "a[a_dim0, a_dim1], b[a_dim1, b_dim1], result[a_dim0, b_dim1]" in examiner.exam.notes[0]
    program, terms = moved(examiner, "launch_settings"), terms_of(examiner.exam)
    again = Move("launch_settings", "product_kernel", {"BM": 32, "BN": 32, "BK": 32, "num_warps": 2})
    program = language_of(program).apply(program, again, terms).program
    assert program.source.count("triton.Config(") == 3
    assert '[\n        triton.Config({"BM": 32, "BN": 32, "BK": 32}, num_warps=2),  # tuned for' in program.source


def test_shapes_that_want_different_settings_get_them_by_a_test_of_their_sizes():
    found = studied(KERNELS, [{"x": "randn(4, 1048576)"}, {"x": "randn(65536, 64)"}], entry="mean")
    program, terms = found.task.subject.program, Terms(card_named("H100"))
    language = language_of(program)
    offered = language.moves(program, terms, found.original)
    for test, block in (("n > 8192", 2048), ("n <= 8192", 128)):
        move = next(
            each for each in offered if (each.settings.get("where"), each.settings.get("BLOCK")) == (test, block)
        )
        program = language.apply(program, move, terms).program
    assert "BLOCK=128 if x.shape[1] <= 8192 else 2048 if x.shape[1] > 8192 else 512," in program.source
    candidate = language.build(found.task, found.original, program, shared_machine("cpu").workers)
    assert [each.numbers["BLOCK"] for each in candidate.launches] == [2048, 128]


def test_a_listed_value_is_tried_and_changes_places_with_the_old_one():
    examiner = prepared("gate")
    program = edited(examiner, ("TILE = 128", "TILE = 128  # try: 64, 512"))
    move = Move("constants", "", {"TILE": 512}, "constants", 0.8)
    assert move in language_of(program).moves(program, terms_of(examiner.exam), examiner.exam.original)
    assert "TILE = 512  # try: 64, 128" in language_of(program).apply(program, move, None).program.source


def test_a_backward_pass_is_run_after_its_forward_and_its_gradients_are_compared(device):
    examiner = prepared("Square.backward", device)
    verdict = examiner.screen(built(examiner, edited(examiner, ("2 * tl.load(x + at", "3 * tl.load(x + at"))))[0]
    assert (verdict.status, "`grad_x[" in verdict.reason) == ("failed", True)


def test_a_backward_pass_must_take_the_strided_gradients_that_the_original_takes():
    examiner = prepared("Square.backward")
    program = edited(examiner, ("dy.contiguous()", "dy"))
    verdict = language_of(program).examine(examiner, program, built(examiner, program))
    assert (verdict.status, verdict.reason.startswith("with strided gradients")) == ("failed", True)


def test_a_file_in_a_package_has_its_own_imports(tmp_path):
    (tmp_path / "nets").mkdir()
    (tmp_path / "nets/__init__.py").write_text("")
    (tmp_path / "nets/sizes.py").write_text("TILE = 128\n")
    (tmp_path / "nets/ops.py").write_text(KERNELS.read_text().replace("TILE = 128", "from .sizes import TILE"))
    assert studied(tmp_path / "nets/ops.py", {"a": "randn(4096)"}).original.launches[0].grid == (32, 1, 1)
    assert not list(tmp_path.rglob("__pycache__"))


@pytest.mark.parametrize(
    ("change", "args", "task", "message"),
    [
        (("TILE = 128", "from nowhere import TILE"), {"a": "randn(8)"}, {}, "cannot be imported.*nowhere"),
        (("    gate_kernel[grid]", "    b and gate_kernel[grid]"), {"a": "randn(8)"}, {}, "launches no Triton kernel"),
        ((), {"x": "randn(8, 8)"}, {}, "several entry points: mean, peak, Square.backward"),
        ((), {"x": "randn(8)"}, {"entry": "mean"}, r"fails with these arguments: .*py:\d+: IndexError"),
        ((), {}, {"entry": "mean"}, "Give `x` in args"),
        ((), {}, {"entry": "mean_kernel"}, "Pass entry='mean'"),
        ((), {"a": "randn(-1)"}, {}, "is no tensor"),
        ((), {"a": object()}, {}, "is a object"),
        ((), {"a": "randn(8)"}, {"block": 32}, "block= is for CUDA"),
    ],
)
def test_bad_input_names_its_cause(change, args, task, message):
    with pytest.raises(optiml.InputError, match=message):
        studied(KERNELS.read_text().replace(*change or ("", "")), args, **task)


def test_a_missing_triton_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(optiml.UnsupportedError, match=r"needs triton.*optiml-cuda\[triton\]"):
        studied(LAYERS, {"x": "randn(8, 8)"})
