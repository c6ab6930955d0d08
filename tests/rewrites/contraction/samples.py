"""The kernels that these tests rewrite."""

from dataclasses import replace
from pathlib import Path
from string import Template

from optiml import rewrites
from tests.rewrites.support import offered, program_of, terms_of


def sample(name):
    return (Path(__file__).with_name("kernels") / f"{name}.cu").read_text()


def all_rewritten(text, rewrite, kernels, scalars, settings=None, **terms):
    """The source after the rewrite's most promising move for each of the kernels, with `settings` for its own."""
    for kernel in kernels:
        moves = [move for move in offered(text, rewrite, scalars, **terms) if move.kernel == kernel]
        assert moves, f"{rewrite} declines {kernel}"
        move = replace(moves[0], settings=moves[0].settings | (settings or {}))
        text = rewrites.apply(program_of(text), move, terms_of(scalars, **terms)).program.source
    return text


def product(**parts):
    """A plain matrix product, with some of its parts replaced."""
    plain = {"guard": "i < m && j < n", "start": "0", "loop": "int l = 0; l < k; l++"}
    return Template(sample("product")).substitute(plain | {"step": "sum += a[i * k + l] * b[l * n + j];"} | parts)
