"""Edits of a Triton program that need no model."""

from optiml.core.records import Edit, Move, Program, Terms
from optiml.source.declined import Declined
from optiml.toolchain.build import Build


def moves(program: Program, terms: Terms, built: Build | None) -> list[Move]:
    return []


def require_offered(program: Program, move: Move, terms: Terms) -> None:
    """A move's settings say all that it does, so it suits any program that it can be applied to."""


def apply(program: Program, move: Move, terms: Terms) -> Edit:
    raise Declined(f"there is no rewrite named {move.rewrite}", "settings")
