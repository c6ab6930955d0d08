"""A target as another version of its application has it, so that the two can be checked and forecast side by side."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from optiml.core.records import Program
from optiml.inputs.application.launcher import MAIN
from optiml.inputs.application.rows import row_of
from optiml.inputs.application.target import Target, target_for
from optiml.inputs.application.units import Kernel, LeftAlone, Units
from optiml.source import saved_text
from optiml.source.excerpt import excerpt
from optiml.toolchain.names import demangled
from optiml.workers.capture.records import Launched


def counterpart(target: Target, kernels: Iterable[Kernel], launches: Sequence[Launched], units: Units) -> Program:
    """The other version has these. It has the same kernels as the target, or OptiML's patch for them."""
    if (program := _through_patch(target, units)) is not None:
        return program
    others = {each.symbol: each for each in kernels}
    signatures = demangled([*(each.symbol for each in target.kernels), *others], with_parameters=True)
    named = {signatures[symbol]: kernel for symbol, kernel in others.items()}
    twins = [named[name] for each in target.kernels if (name := signatures[each.symbol]) in named]
    if row := len(twins) == len(target.kernels) and row_of(twins, launches, units):
        other = target_for(row, units, target.patch.namespace, twins[0].unit.card.arch)
        if _interface(other) == _interface(target):
            return other.program
    raise LeftAlone(
        f"the launches of `{target.kernels[0].instance.name}` do not pair up with the original's. "
        "Give both programs a launcher with the same signature, and pass it as entry=."
    )


def _interface(target: Target) -> object:
    return target.patch.paths, target.launcher.shape(target.launches[0])


def _through_patch(target: Target, units: Units) -> Program | None:
    """The target's launcher, which calls the stub, or else the winner's launcher, in the place of its launches."""
    launcher, namespace = target.launcher, target.patch.namespace
    for unit in units.mentioning(f"namespace {namespace} "):
        code, declarations = target.patch.code, unit.parsed.declarations
        stubs = [each for each in declarations if each.name == target.stub.name]
        roots = stubs or [
            each for each in declarations if each.qualified_name.endswith(f"{namespace}::{launcher.entry}")
        ]
        context = {name: saved_text.plain(text) for name, text in excerpt(unit.parsed, roots).files.items()}
        calling = launcher.text(target.stub) if stubs else launcher.forwarding(namespace)
        main = "\n\n".join([code.opening, "\n".join(code.bindings), calling])
        return replace(target.program, files={**context, MAIN: f"{main}\n"})
    return None
