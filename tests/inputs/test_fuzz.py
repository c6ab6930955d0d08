"""Damaged input gives a result or one of OptiML's own errors. OPTIML_FUZZ sets the rounds, for a longer run."""

import contextlib
import os
import random
import re
from pathlib import Path

import pytest

from optiml.core.errors import InputError, UnsupportedError
from optiml.core.options import Options
from optiml.core.records import Program
from optiml.emulator import ptx
from optiml.inputs.kernel.size_expressions import size_expressions
from optiml.inputs.kernel.sources import read_sources
from optiml.inputs.problem import Problem
from optiml.inputs.pytorch.extension.to_problem import reduced
from optiml.llm.replies import BadReply, read_reply
from optiml.source import read
from optiml.toolchain.build import build

ROOT = Path(__file__).parents[2]
ROUNDS = int(os.environ.get("OPTIML_FUZZ", 120))
SOURCES = [path.read_text() for path in sorted(ROOT.glob("tests/rewrites/**/kernels/*.cu"))]
SOURCES += [(ROOT / "tests/inputs/project/src/ops.cu").read_text()] * 8
DEBRIS = [*"(){}[]<>;,:#\\\"'`*&=@%.!|0\n\r\t\0é", "<<<", ">>>", "/*", "//", "```", "\n#if ", "\n#define ", "##", "::"]
DEBRIS += ["template", "struct", "else", "operator", "=======\n", "<<<<<<< SEARCH\n", "</think>", "9" * 30, "\ud800"]


def damaged(samples):
    """Each round has its own seed, so that a failure can be repeated alone."""
    for seed in range(ROUNDS):
        draw = random.Random(seed)
        words = re.findall(r"\w+|\s+|.", draw.choice(samples))
        for _ in range(draw.choice([1, 1, 2, 4, 16])):
            at, other, length = (
                draw.randrange(len(words) + 1),
                draw.randrange(len(words) + 1),
                draw.choice([0, 1, 1, 9]),
            )
            words[at : at + length] = draw.choice(
                [[], [draw.choice(DEBRIS)], words[other : other + draw.randrange(12)]]
            )
        yield "".join(words[: draw.randrange(len(words) + 1)] if draw.random() < 0.1 else words) + "\n"


def problem_of(text, entry=None):
    sources = read_sources(text)
    return Problem(sources.files, sources.main, None, Options(entry), 0, Path())


def test_the_source_reader():
    accepted = 0
    for text in damaged(SOURCES):
        with contextlib.suppress(InputError):
            program = problem_of(text).entry().program
            source = read(program.source)
            assert all(isinstance(source.body(function), tuple) for function in source.functions)
            size_expressions(source, program.entry.split("<")[0])
            accepted += 1
    assert ROUNDS / 10 < accepted < ROUNDS


@pytest.mark.parametrize(
    ("path", "entry"),
    [
        ("examples/pytorch/softmax_inline.py", None),
        ("examples/pytorch/scale_norm.cu", "forward"),
        ("tests/inputs/pytorch/extensions/wrappers.cu", "pooled"),
    ],
)
def test_the_reader_of_extensions(path, entry):
    accepted = 0
    for text in list(damaged([(ROOT / path).read_text()]))[: ROUNDS // 4]:
        with contextlib.suppress(InputError):
            problem = reduced(problem_of(text, entry), "90a")
            program = problem.entry().program
            assert problem.form.patch_back(program.with_source(program.source.replace("threadIdx.x", "(threadIdx.x)")))
            accepted += 1
    assert accepted


def test_the_ptx_parser():
    program = problem_of((ROOT / "examples" / "rms_norm.cu").read_text()).entry().program
    refused = 0
    for text in damaged([build(program, "90a").ptx.split("\t.section")[0]]):
        try:
            assert all(function.body.instructions for function in ptx.parse(text).functions.values())
        except UnsupportedError as error:
            refused += "cannot read the PTX" in str(error)
    assert 0 < refused < ROUNDS


def test_the_reply_parser():
    source = (ROOT / "benchmarks" / "suite" / "softmax.cu").read_text()
    base = problem_of(source).entry().program
    line = next(line for line in source.splitlines() if "<<<" in line)
    replies = [path.read_text() for path in sorted((ROOT / "tests" / "replies").glob("softmax*.md"))]
    replies += [f"Strategy: twice\n<<<<<<< SEARCH\n{line}\n=======\n{line}\n{line}\n>>>>>>> REPLACE\n"]
    edits = []
    for text in damaged(replies):
        with contextlib.suppress(BadReply):
            edits.append(read_reply(base, text))
    assert 0 < len(edits) < ROUNDS
    assert all(isinstance(edit.program, Program) and edit.program.source.encode() != source.encode() for edit in edits)
