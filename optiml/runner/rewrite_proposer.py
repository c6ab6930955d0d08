"""The built-in rewrites as a proposer. These run in a worker, so that they take no time from the search's thread."""

from optiml.core.events import Proposed, Request, Surveyed
from optiml.core.records import Edit, Program, Terms
from optiml.languages import language_of
from optiml.source.declined import Declined
from optiml.toolchain.build import Build


def survey(id: int, program: Program, terms: Terms, built: Build | None = None) -> Surveyed:
    return Surveyed(id, tuple(language_of(program).moves(program, terms, built)))


def propose(request: Request, program: Program, terms: Terms) -> Proposed:
    """A step that the ones before it have made illegal is left out."""
    assert request.move is not None
    edits: list[Edit] = []
    language, refusal = language_of(program), ""
    for move in request.steps or (request.move,):
        program = edits[-1].program if edits else program
        try:
            if request.steps:  # their settings were offered for other programs
                language.require_offered(program, move, terms)
            edits.append(language.apply(program, move, terms))
        except Declined as reason:
            refusal = str(reason)
    if not edits:
        return Proposed(request.id, None, refusal)
    rationales = dict.fromkeys(edit.rationale for edit in edits)
    return Proposed(request.id, Edit(edits[-1].program, "; ".join(edit.title for edit in edits), " ".join(rationales)))
