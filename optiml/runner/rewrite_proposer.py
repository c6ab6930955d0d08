"""The built-in rewrites as a proposer. These run in a worker, so that they take no time from the search's thread."""

from optiml import rewrites
from optiml.core.events import Proposed, Surveyed
from optiml.core.records import Move, Program, Terms


def survey(id: int, program: Program, terms: Terms) -> Surveyed:
    return Surveyed(id, tuple(rewrites.moves(program, terms)))


def propose(id: int, program: Program, move: Move, terms: Terms) -> Proposed:
    try:
        return Proposed(id, rewrites.apply(program, move, terms))
    except rewrites.Declined as reason:
        return Proposed(id, None, str(reason))
