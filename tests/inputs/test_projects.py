"""A source among its headers, with the flags of its Makefile and the habits of an older CUDA."""

import shutil
import subprocess
from pathlib import Path

import pytest

from optiml import rewrites
from optiml.core.errors import InputError
from optiml.core.records import Terms
from optiml.inputs.problem import read_problem
from optiml.runner.delivery import write_winner
from optiml.toolchain.build import build
from optiml.toolchain.cards import card_named
from optiml.toolchain.flags import for_compiling
from optiml.toolchain.native import BuildError

PROJECT = Path(__file__).with_name("project")
MAKEFILE = "-c -O2 -arch=sm_60 -I include -DBLOCK=64 -D USE_DOUBLE -lcublas -o ops.o"


def problem_of(source, **task):
    return read_problem(source, None, task, 0, Path())


def test_a_kernel_in_a_header_is_rewritten_there_and_the_diff_applies(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(PROJECT, tmp_path / "checkout"))
    problem = problem_of("src/ops.cu", flags=MAKEFILE, entry="sumRows")
    assert sorted(problem.files) == ["common/types.h", "include/blas/rowsum.cuh", "src/ops.cu"]
    notes = " ".join(problem.entry().notes)
    assert all(word in notes for word in ("cudaDeviceSynchronize", "__shfl_sync", "clockRate", "helper_timer.h"))

    program, terms = problem.entry().program, Terms(card_named("H100"), ({"rows": 4096, "cols": 4096},))
    move = next(move for move in rewrites.moves(program, terms) if move.rewrite == "lanes_per_row")
    winner = rewrites.apply(program, move, terms).program
    assert "__shfl_xor_sync" in winner.files["include/blas/rowsum.cuh"]
    assert build(winner, "90a").entry_type == "void (*)(double const*, double*, int, int)"

    write_winner(winner.files, problem, tmp_path / "run")
    subprocess.run(["git", "apply", tmp_path / "run" / "best.diff"], check=True, capture_output=True)
    assert {name: Path(name).read_text() for name in winner.files} == winner.files


def test_entry_points_are_listed_and_a_template_is_asked_for_its_values():
    source, flags = PROJECT / "src" / "ops.cu", "-I../include"  # beside the source, as the working folder has none
    with pytest.raises(InputError, match="several entry points: fillRamp, sumRows"):
        problem_of(source, flags=flags).entry()
    with pytest.raises(InputError, match="entry='fillRamp<T, STEP>'"):
        problem_of(source, flags=flags, entry="fillRamp").entry()
    assert problem_of(source, flags=flags, entry="fillRamp<int, 2>").entry().program.entry == "fillRamp<int, 2>"


def test_the_entry_may_be_in_a_header(tmp_path):
    (tmp_path / "all.cu").write_text('#include "fill.cuh"\n')
    (tmp_path / "fill.cuh").write_text("__global__ void k(int* p) { *p = 1; }\nvoid fill(int* p) { k<<<1, 1>>>(p); }\n")
    assert problem_of(tmp_path / "all.cu").entry().program.entry == "fill"


def test_a_missing_header_that_is_needed_is_named_first():
    source = (
        '#include "mathlib.h"\n__global__ void k(float* p) { *p = fancy(*p); }\nvoid go(float* p) { k<<<1, 1>>>(p); }'
    )
    with pytest.raises(BuildError, match=r"^mathlib\.h was not found.*-I(.|\n)*\(2\).*fancy"):
        build(problem_of(source).entry().program, "90a")


def test_only_the_flags_that_choose_a_target_or_an_output_are_dropped():
    flags = "-gencode arch=compute_70,code=sm_70 -Xcompiler -shared --use_fast_math -rdc=true -dc k.cu -std=c++20"
    assert for_compiling(flags.split()) == ["-Xcompiler", "-shared", "--use_fast_math", "-std=c++20"]
