"""A launcher that only copies its caller's buffers to the device and back, as one that takes device pointers.

Its other work moves to a function of its own, which is then searched like any launcher, host code and all. The copies
stay around that function, for callers with host memory, and are not timed.
"""

from collections.abc import Sequence
from dataclasses import replace

from optiml.core.errors import InputError
from optiml.core.records import Program, Terms
from optiml.inputs.application.program import whole_program
from optiml.inputs.problem import Problem
from optiml.rewrites.host.direct_buffers import check_buffers_are_staged, inner_name, with_inner_launcher
from optiml.source.declined import Declined
from optiml.source.joined_files import joined, separated
from optiml.source.kernel import Unit
from optiml.toolchain.cards import card_named

Version = tuple[dict[str, str], str]  # its files, and the main one's name
_TERMS = Terms(card_named("H100"))  # host code is the same for any card


def apart_from_copies(problem: Problem, versions: Sequence[Version] = ()) -> tuple[Problem, list[Version]]:
    """The problem and the versions to compare with it. All stay as they are, unless all can be taken apart."""
    options, unchanged = problem.options, (problem, list(versions))
    names_buffers = options.scratch or options.compare or options.tests  # these then speak of the launcher's own
    if problem.language != "cuda" or names_buffers or "cudaMemcpy" not in "".join(problem.files.values()):
        return unchanged
    try:
        whole = whole_program(problem, prefers_launcher=bool(versions))
        if whole is None or whole.entry == "main":
            return unchanged
        inner = inner_name(_unit((problem.files, problem.main), whole.entry, problem))
        files, _ = _apart((problem.files, problem.main), whole.entry, problem)
        others = [
            each if inner in "".join(each[0].values()) else _apart(each, whole.entry, problem) for each in versions
        ]
    except (Declined, InputError):
        return unchanged
    note = f"The copies that `{whole.entry}` makes of its buffers are not timed. The rest of its work is `{inner}`."
    options, notes = replace(options, entry=inner), (*problem.notes, note)
    return replace(problem, files=files, saved=problem.given, options=options, notes=notes), others


def _unit(version: Version, entry: str, problem: Problem) -> Unit:
    return Unit(joined(Program(*version, entry, problem.options.flags)), entry, _TERMS)


def _apart(version: Version, entry: str, problem: Problem) -> Version:
    unit = _unit(version, entry, problem)
    launcher, staged, _ = check_buffers_are_staged(unit)
    pointers = [type for type in unit.source.parameter_types(launcher.function).values() if type.pointers]
    if len(staged) < len(pointers):
        raise Declined("it does more with host memory than copy it whole", "host_code")
    program = separated(Program(*version, entry, problem.options.flags), with_inner_launcher(unit))
    return dict(program.files), program.main
