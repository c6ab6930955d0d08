"""Asking the catalogue's rewrites what they can do to a program, and doing it."""

import logging
from collections.abc import Callable, Iterator
from typing import TypeVar

from optiml.core.records import Edit, Move, Program, Terms
from optiml.rewrites.catalogue import REWRITES
from optiml.rewrites.rewrite import KernelRewrite, Rewrite
from optiml.source.declined import Declined
from optiml.source.joined_files import joined, separated
from optiml.source.kernel import Unit

T = TypeVar("T")
FAULT = "the rewrite itself failed"  # starts the reason when a rewrite raises something other than Declined
_log = logging.getLogger(__name__)


def moves(program: Program, terms: Terms) -> list[Move]:
    """Every legal move, the most promising first."""
    found = [move for _, _, outcome in _survey(program, terms) if isinstance(outcome, list) for move in outcome]
    return sorted(found, key=lambda move: -move.prior)


def refusals(program: Program, terms: Terms) -> dict[str, str]:
    """Why each rewrite that offers no move declined."""
    reasons: dict[str, list[str]] = {rewrite.name: [] for rewrite in REWRITES}
    for rewrite, kernel, outcome in _survey(program, terms):
        if isinstance(outcome, list):
            reasons.pop(rewrite.name, None)
        elif rewrite.name in reasons:
            reasons[rewrite.name].append(f"{kernel}: {outcome}" if kernel else outcome)
    return {name: "; ".join(found) or "no kernel was found" for name, found in reasons.items()}


def apply(program: Program, move: Move, terms: Terms) -> Edit:
    """The program after the move, or Declined if the move is not legal for it."""
    rewrite = next((rewrite for rewrite in REWRITES if rewrite.name == move.rewrite), None)
    if rewrite is None:
        raise Declined(f"there is no rewrite named {move.rewrite}", "settings")
    unit = Unit(joined(program), program.entry, terms)

    def transform() -> str:
        if not isinstance(rewrite, KernelRewrite):
            _offered(rewrite, unit, "")
            return rewrite.transform(unit, move.settings)
        if move.kernel not in unit.kernels:
            raise Declined(f"there is no kernel named {move.kernel}", "settings")
        _offered(rewrite, unit, move.kernel)
        return rewrite.transform(unit.kernels[move.kernel], move.settings)

    text = _contained(transform)
    if text == unit.text:
        raise Declined("it would change nothing", "no_gain")
    details = move.label.removeprefix(move.rewrite)
    return Edit(separated(program, text), rewrite.title + f" {details}" * (details != "()"), rewrite.rationale)


def _survey(program: Program, terms: Terms) -> Iterator[tuple[Rewrite, str, list[Move] | str]]:
    try:
        unit = _contained(lambda: Unit(joined(program), program.entry, terms))
        kernels = _contained(lambda: [name for name, kernel in unit.kernels.items() if kernel.may_be_timed])
    except Declined as refusal:
        yield from ((rewrite, "", str(refusal)) for rewrite in REWRITES)
        return
    for rewrite in REWRITES:
        for kernel in kernels if isinstance(rewrite, KernelRewrite) else [""]:
            try:
                yield rewrite, kernel, _offered(rewrite, unit, kernel)
            except Declined as refusal:
                yield rewrite, kernel, str(refusal)


def _offered(rewrite: Rewrite, unit: Unit, kernel: str) -> list[Move]:
    if isinstance(rewrite, KernelRewrite):
        options = _contained(lambda: list(rewrite.options(unit.kernels[kernel])))
    else:
        options = _contained(lambda: list(rewrite.options(unit)))
    if not options:
        raise Declined("it has nothing to gain here", "no_gain")
    return [
        Move(rewrite.name, kernel or o.kernel, o.settings, rewrite.size, round(o.prior, 3), rewrite.relieves)
        for o in options
    ]


def _contained(work: Callable[[], T]) -> T:
    """A fault in one rewrite, on source that nobody foresaw, must cost the search that rewrite and no more."""
    try:
        return work()
    except Declined:
        raise
    except Exception as fault:
        _log.debug(FAULT, exc_info=True)
        raise Declined(f"{FAULT} ({type(fault).__name__}: {fault})", "fault") from fault
