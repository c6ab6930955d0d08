"""The user's keywords, which name variables of the whole application, as one target's."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np

from optiml.core.formulas import names_in
from optiml.core.options import Args, Options
from optiml.inputs.application.launcher import Launcher
from optiml.inputs.application.own_code import renamed
from optiml.inputs.application.target import Target
from optiml.inputs.problem import Problem
from optiml.runner.application.baseline import Baseline
from optiml.workers.capture.records import Snapshot

T = TypeVar("T")
Names = Mapping[str, list[str]]  # the launcher's parameters, by each name that the user may give for them


def names_of(launcher: Launcher, baseline: Baseline) -> Names:
    """The variable that is one kernel's `y` may be the next one's `x`, and says nothing of the first one's `x`."""
    own = {(symbol, path): name for symbol, path, name in launcher.parameters}
    meant = {name: [own[each] for each in found if each in own] for name, found in baseline.meanings.items()}
    return {name: [name] for name in launcher.blocks} | {n: list(dict.fromkeys(e)) for n, e in meant.items() if e}


def options_for(target: Target, first: Snapshot, given: Options, baseline: Baseline) -> Options:
    names, place = names_of(target.launcher, baseline), baseline.workspace.place
    arch, firsts = target.kernels[0].unit.compiled.oldest_arch, {name: own[0] for name, own in names.items()}
    is_older = int(arch) < int(place.card.arch.rstrip("af"))
    stays_in_cache = place.is_gpu and sum(piece.nbytes for piece in first.pieces) <= place.card.l2_bytes
    assumed = (renamed(each, firsts) for each in given.assume if names_in(each) <= names.keys())
    return Options(
        target.program.entry,
        flags=target.program.flags,
        gpu=given.gpu,
        archs=(*given.archs, arch) if is_older else given.archs,
        assume=(*assumed, *target.conditions),
        extents={name: renamed(each, firsts) for name, each in _own(given.extents, names).items()},
        scratch=tuple(
            name for name in _own(dict.fromkeys(given.scratch), names) if _is_private(name, target, baseline)
        ),
        compare=_own(given.compare, names),
        precision=given.precision,
        allow=tuple(dict.fromkeys([*given.allow, "aliasing"])),  # its stub tests for that
        cache="warm" if stays_in_cache else given.cache,
    )


def resized(problem: Problem, names: Names, wishes: list[Args]) -> Problem:
    """At other sizes the captured buffers do not fit, and new ones are inferred. The captured calls remain tests."""
    own = problem.workloads[0]
    parameters = {name for each in names.values() for name in each}

    def changed(wish: Args) -> Args:
        changes = _own(wish, {name: [name] for name in own.keys() - parameters} | {**names})
        resizes = any(isinstance(own[name], int) for name in changes)
        buffers = {name for name in parameters if resizes and isinstance(own[name], np.ndarray)}
        return {name: value for name, value in own.items() if name not in buffers} | changes

    return replace(problem, args=list(map(changed, wishes)), options=replace(problem.options, tests=problem.workloads))


def _own(given: Mapping[str, T], names: Names) -> dict[str, T]:
    return {own: value for name, value in given.items() for own in names.get(name, ())}


def _is_private(name: str, target: Target, baseline: Baseline) -> bool:
    """What is scratch to the program may still carry this target's results to another kernel."""
    leaves, symbols = [each for each in target.leaves if each.name == name], {each.symbol for each in target.kernels}
    places = {(each.command, each.places.get(leaf.address(each))) for each in target.launches for leaf in leaves}
    others = (each for each in baseline.launches if each.symbol not in symbols)
    return not any((each.command, place) in places for each in others for place in each.places.values())
