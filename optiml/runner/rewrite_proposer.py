"""The built-in rewrites as a proposer. These run in a worker, so that they take no time from the search's thread."""

from collections.abc import Sequence

from optiml import rewrites
from optiml.core.events import Proposed, Surveyed
from optiml.core.records import Edit, Move, Program, Terms


def survey(id: int, program: Program, terms: Terms) -> Surveyed:
    return Surveyed(id, tuple(rewrites.moves(program, terms)))


def propose(id: int, program: Program, steps: Sequence[Move], terms: Terms) -> Proposed:
    """A step that the ones before it have made illegal is left out."""
    edits: list[Edit] = []
    refusal = ""
    for move in steps:
        try:
            edits.append(rewrites.apply(edits[-1].program if edits else program, move, terms))
        except rewrites.Declined as reason:
            refusal = str(reason)
    if not edits:
        return Proposed(id, None, refusal)
    rationales = dict.fromkeys(edit.rationale for edit in edits)
    return Proposed(id, Edit(edits[-1].program, "; ".join(edit.title for edit in edits), " ".join(rationales)))
