"""Asking the catalogue's rewrites what they can do to a program, and doing it."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

from optiml.core.records import Edit, Move, Program, Terms
from optiml.rewrites.catalogue import REWRITES
from optiml.rewrites.rewrite import LIKELIEST, THEN, KernelRewrite, Option, Rewrite
from optiml.rewrites.serial.unstage import unstaged
from optiml.source.declined import Declined, accepted
from optiml.source.joined_files import joined, separated
from optiml.source.kernel import Kernel, Unit, domain_of
from optiml.source.kernel.variants import instances, out_of_place

T = TypeVar("T")
_INSTANCE = "instance"  # a setting of a move on one instance of a template: its arguments
_ARITHMETIC, _LIKELY = "single_precision+wide_sums+intrinsics+round_near_zero", 0.85
_log = logging.getLogger(__name__)


def survey(program: Program, terms: Terms) -> tuple[list[Move], dict[str, list[Declined]]]:
    """Every legal move, the most promising first, and by rewrite the refusals, each of which names its kernel."""
    found: list[Move] = []
    refused: dict[str, list[Declined]] = {rewrite.name: [] for rewrite in REWRITES}
    try:
        unit = _contained(lambda: Unit(joined(program), program.entry, terms))
        kernels = _contained(lambda: [name for name, kernel in unit.kernels.items() if kernel.may_be_timed])
    except Declined as refusal:
        return [], {name: [refusal] for name in refused}
    for rewrite in REWRITES:
        for kernel in kernels if isinstance(rewrite, KernelRewrite) else [""]:
            try:
                found += _offered(rewrite, unit, kernel)
            except Declined as refusal:
                refused[rewrite.name].append(Declined(f"{kernel}: {refusal}", refusal.code) if kernel else refusal)
    return sorted(found, key=lambda move: -move.prior), refused


def moves(program: Program, terms: Terms) -> list[Move]:
    """Every legal move, the most promising first."""
    return survey(program, terms)[0]


def refusals(program: Program, terms: Terms) -> dict[str, str]:
    """Why each rewrite that offers no move declined."""
    found, refused = survey(program, terms)
    silent = [name for name in refused if all(move.rewrite != name for move in found)]
    return {name: "; ".join(map(str, refused[name])) or "no kernel was found" for name in silent}


def apply(program: Program, move: Move, terms: Terms) -> Edit:
    """The program after the move, or Declined if the move is not legal for it.

    The setting `then` names further rewrites. The most promising move of each is made on the kernel that was written
    last. At least one must apply.
    """
    rewrite, before = _named(move.rewrite), Unit(joined(program), program.entry, terms)
    unit = alone = _contained(lambda: _after(before, rewrite, move))
    followers = str(move.settings[THEN]).split("+") if THEN in move.settings else []
    for name in followers:
        with contextlib.suppress(Declined):
            unit = _after_best(unit, name, _written(before, unit))
    if followers and unit is alone:
        raise Declined(f"{move.settings[THEN]} cannot follow it", "settings")
    details = move.label.removeprefix(move.rewrite)
    title = rewrite.title if details == "()" else f"{rewrite.title} {details}"
    return Edit(separated(program, unit.text), title, rewrite.rationale)


def _written(before: Unit, after: Unit) -> str:
    old = {before.text[slice(*kernel.function.body_span)] for kernel in before.kernels.values()}
    for kernel in after.kernels.values():
        if kernel.may_be_timed and after.text[slice(*kernel.function.body_span)] not in old:
            return kernel.name
    raise Declined("it wrote no kernel", "settings")


def _after_best(unit: Unit, name: str, kernel: str) -> Unit:
    rewrites: list[Rewrite] = [
        each for each in REWRITES if isinstance(each, KernelRewrite) and each.size == "algorithm"
    ]
    offers = accepted(lambda each: _offered(each, unit, kernel), rewrites if name == LIKELIEST else [_named(name)], "")
    best = max((move for moves in offers for move in moves if THEN not in move.settings), key=lambda move: move.prior)
    return _contained(lambda: _after(unit, _named(best.rewrite), best))


def require_offered(program: Program, move: Move, terms: Terms) -> None:
    """Declined unless a survey of the program would find the move."""
    rewrite, unit = _named(move.rewrite), Unit(joined(program), program.entry, terms)
    kernel = move.kernel if isinstance(rewrite, KernelRewrite) else ""
    offered = _offered(rewrite, unit, kernel) if kernel in ("", *unit.kernels) else []
    if all(each.settings != move.settings for each in offered):
        raise Declined(f"{move.label} is not offered here", "settings")


def _named(name: str) -> Rewrite:
    rewrite = next((rewrite for rewrite in REWRITES if rewrite.name == name), None)
    if rewrite is None:
        raise Declined(f"there is no rewrite named {name}", "settings")
    return rewrite


def _after(unit: Unit, rewrite: Rewrite, move: Move) -> Unit:
    settings = {name: value for name, value in move.settings.items() if name not in (THEN, _INSTANCE)}
    if isinstance(rewrite, KernelRewrite) and move.kernel not in unit.kernels:
        raise Declined(f"there is no kernel named {move.kernel}", "settings")
    if isinstance(rewrite, KernelRewrite):
        views = legal_views(rewrite, unit.kernels[move.kernel])
        if (instance := str(move.settings.get(_INSTANCE, ""))) not in views:
            raise Declined(f"{move.kernel}<{instance}> is not launched", "settings")
        text = rewrite.transform(views[instance][0], settings)
    else:
        _offered(rewrite, unit, "")
        text = rewrite.transform(unit, settings)
    if text == unit.text:
        raise Declined("it would change nothing", "no_gain")
    after = unit.with_text(text)
    added = [kernel for name, kernel in after.kernels.items() if name not in unit.kernels]
    if added and not any(kernel.may_be_timed for kernel in added) and _timed(after) == _timed(unit):
        raise Declined("the new kernel would not run at the timed sizes", "no_gain")
    return after


def _timed(unit: Unit) -> list[str]:
    """The text of each kernel that the timed calls may launch."""
    return [unit.text[slice(*kernel.function.span)] for kernel in unit.kernels.values() if kernel.may_be_timed]


def _offered(rewrite: Rewrite, unit: Unit, kernel: str) -> list[Move]:
    if isinstance(rewrite, KernelRewrite):
        options = [
            replace(option, settings={**option.settings, _INSTANCE: instance}) if instance else option
            for instance, (_, own) in _contained(lambda: legal_views(rewrite, unit.kernels[kernel])).items()
            for option in (*own, *_with_cheaper_arithmetic(rewrite, unit.kernels[kernel], own))
        ]
    else:
        options = _contained(lambda: list(rewrite.options(unit)))
    if not options:
        raise Declined("it has nothing to gain here", "no_gain")
    return [
        Move(rewrite.name, kernel or o.kernel, o.settings, rewrite.size, round(o.prior, 3), rewrite.relieves)
        for o in options
    ]


def _with_cheaper_arithmetic(rewrite: KernelRewrite, kernel: Kernel, options: list[Option]) -> list[Option]:
    """A likely new design once more. Its arithmetic bounds it next, and a short search would not get that far."""
    best = max(options, key=lambda option: option.prior, default=Option(prior=0))
    is_planned = any("intrinsics" in option.settings for option in options)
    if rewrite.size != "algorithm" or best.prior < _LIKELY or is_planned or not kernel.analysed(_has_dear_arithmetic):
        return []
    return [Option({**best.settings, THEN: _ARITHMETIC}, best.prior - 0.01)]


def _has_dear_arithmetic(kernel: Kernel) -> bool:
    for name in _ARITHMETIC.split("+"):
        with contextlib.suppress(Declined):
            return bool(_offered(_named(name), kernel.unit, kernel.name))
    return False


def legal_views(rewrite: KernelRewrite, kernel: Kernel) -> dict[str, tuple[Kernel, list[Option]]]:
    """By instance. A new kernel need not serve all: the original stays for other instances and in-place calls."""
    try:
        return {"": (kernel, list(rewrite.options(kernel)))}
    except Declined as refusal:
        narrower = kernel.analysed(instances)
        if not narrower and refusal.code == "dependence" and (apart := kernel.analysed(out_of_place)):
            narrower = {"": apart}
        found = {}
        for instance, view in (narrower or {"": kernel}).items() if rewrite.size == "algorithm" else ():
            for reading in _readings(view, is_new=view is not kernel):
                with contextlib.suppress(Declined):
                    found[instance] = (reading, list(rewrite.options(reading)))
                    break
        if not found:
            raise
        return found


def _readings(kernel: Kernel, is_new: bool) -> Iterator[Kernel]:
    """As it stands, unless that has been tried, and then without its own staging in shared memory."""
    if is_new:
        yield kernel
    with contextlib.suppress(Declined):
        domain_of(direct := unstaged(kernel))
        yield from [direct] if direct is not kernel else []


def _contained(work: Callable[[], T]) -> T:
    """A fault in one rewrite, on source that nobody foresaw, must cost the search that rewrite and no more."""
    try:
        return work()
    except Declined:
        raise
    except Exception as fault:
        _log.debug("a rewrite failed", exc_info=True)
        raise Declined(f"the rewrite itself failed ({type(fault).__name__}: {fault})", "fault") from fault
