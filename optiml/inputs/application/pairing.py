"""A target as another version of its application has it, so that the two can be checked and forecast side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from optiml.core.records import Program
from optiml.inputs.application.target import MAIN, Target, target_for
from optiml.inputs.application.units import Kernel, LeftAlone, Units, demangled
from optiml.source import saved_text
from optiml.source.excerpt import excerpt
from optiml.workers.capture.records import Launched


def counterpart(target: Target, launched: Mapping[Kernel, Sequence[Launched]], units: Units, arch: str) -> Program:
    """`launched` has the other version's kernels. That has the same kernel, or calls the stub of OptiML's patch."""
    if (program := _through_stub(target, units)) is not None:
        return program
    signatures = demangled([target.kernel.symbol, *(each.symbol for each in launched)], with_parameters=True)
    twin = next((each for each in launched if signatures[each.symbol] == signatures[target.kernel.symbol]), None)
    other = twin and target_for(twin, launched[twin], units, target.patch.namespace, arch)
    is_alike = other and (other.patch.paths, other.blocks) == (target.patch.paths, target.blocks)
    if not other or not is_alike or (target.blocks and other.launches[0].grid != target.launches[0].grid):
        raise LeftAlone(
            f"the launches of `{target.kernel.instance.name}` do not pair up with the original's. "
            "Give both programs a launcher with the same signature, and pass it as entry=."
        )
    return other.program


def _through_stub(target: Target, units: Units) -> Program | None:
    """The target's launcher, with a call of the stub in the place of its launch."""
    for unit in units.mentioning(f"namespace {target.patch.namespace} "):
        code, parsed = target.patch.code, unit.parsed
        stubs = [each for each in parsed.declarations if each.name == target.stub]
        context = {name: saved_text.plain(text) for name, text in excerpt(parsed, stubs).files.items()}
        main = "\n\n".join([code.opening, "\n".join(code.bindings), target.stub_launcher])
        return replace(target.program, files={**context, MAIN: f"{main}\n"})
    return None
