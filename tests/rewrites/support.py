"""Applying one rewrite to one source, for tests."""

import difflib
import os
import textwrap
from pathlib import Path

from optiml import rewrites
from optiml.core.records import Move, Program, Terms
from optiml.source.kernel import Kernel, Unit
from optiml.toolchain.cards import card_named

GOLDEN = Path(__file__).with_name("golden")


def program_of(text):
    return Program({"kernel.cu": textwrap.dedent(text).lstrip("\n")}, "kernel.cu", "solve")


def terms_of(scalars=None, **terms):
    return Terms(card_named("H100"), (scalars or {},), **terms)


def view(text, name=None, scalars=None, **terms) -> Kernel:
    kernels = Unit(program_of(text).source, "solve", terms_of(scalars, **terms)).kernels
    return kernels[name] if name else next(iter(kernels.values()))


def offered(text, rewrite, scalars=None, **terms) -> list[Move]:
    return [move for move in rewrites.moves(program_of(text), terms_of(scalars, **terms)) if move.rewrite == rewrite]


def rewritten(text, rewrite, scalars=None, settings=None, **terms) -> str:
    """The source after the rewrite's most promising move, with `settings` in place of its own."""
    program, given = program_of(text), terms_of(scalars, **terms)
    moves = offered(text, rewrite, scalars, **terms)
    assert moves, rewrites.refusals(program, given)[rewrite]
    move = Move(rewrite, moves[0].kernel, moves[0].settings | (settings or {}))
    return rewrites.apply(program, move, given).program.source


def declined(text, rewrite, scalars=None, **terms) -> list[rewrites.Declined]:
    """Why the rewrite declines each kernel. It must not offer a move, nor decline by failing."""
    moves, refused = rewrites.survey(program_of(text), terms_of(scalars, **terms))
    assert all(move.rewrite != rewrite for move in moves), f"{rewrite} offers a move"
    assert all(each.code != "fault" for each in refused[rewrite]), refused[rewrite]
    return refused[rewrite]


def refusal(text, rewrite, scalars=None, **terms) -> str:
    return "; ".join(map(str, declined(text, rewrite, scalars, **terms)))


def assert_golden(name, before, after):
    """The change equals golden/NAME.diff. UPDATE_GOLDEN=1 writes that file first."""
    lines = [program_of(text).source.splitlines(keepends=True) for text in (before, after)]
    diff, path = "".join(difflib.unified_diff(*lines, "before", "after")), GOLDEN / f"{name}.diff"
    if os.environ.get("UPDATE_GOLDEN"):
        GOLDEN.mkdir(exist_ok=True)
        path.write_text(diff)
    assert diff == path.read_text()
