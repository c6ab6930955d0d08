"""Where a kernel has one launch, which the source shows to be the launcher's, the winner takes the place of both."""

import contextlib
import difflib
import itertools
import re
from dataclasses import dataclass

from optiml.core.application import Change, patched
from optiml.core.errors import InputError
from optiml.core.records import Program, Terms
from optiml.inputs.application.launch_sites import CONFIGURATION, sites_of
from optiml.inputs.application.launcher import Launcher
from optiml.inputs.application.own_code import renamed
from optiml.inputs.application.rows import arguments_of, is_plain
from optiml.inputs.application.units import Kernel, Unit, Units
from optiml.rewrites.emit.launch_edits import without_dead_variables
from optiml.source import kernel as normalised
from optiml.source import read
from optiml.source.clang import LaunchSite, reach
from optiml.source.declined import Declined
from optiml.source.host import ALLOCATED
from optiml.source.joined_files import joined
from optiml.source.kernel.facts import Quantity, as_expr
from optiml.source.syntax import Binary, Name
from optiml.source.tokens import code_only, tokenize


@dataclass(frozen=True)
class InPlace:
    definition: Change  # the kernel's
    launcher: str  # as the search is given it. If it stays so, the launch does too
    call: tuple[Change, ...]  # else the launch becomes a call of it, and the variables that only it read go


def in_place(launcher: Launcher, units: Units, namespace: str) -> InPlace | None:
    kernel = launcher.steps[0].kernel
    is_simple = len(launcher.steps) == 1 and not (launcher.blocks or launcher.likeness.nulls or launcher.likeness.twins)
    is_simple = is_simple and not any(each.is_sealed and "." in each.path for each in launcher.leaves)
    site = _only_site(kernel, units) if is_simple and not kernel.instance.template_arguments else None
    if site is None:
        return None
    unit, texts = kernel.unit, arguments_of(site, kernel.unit)
    configuration, arguments = texts[: len(CONFIGURATION)], texts[len(CONFIGURATION) :]
    if len(arguments) != len(kernel.instance.parameters) or _is_configurable(configuration[:-1], site, unit):
        return None
    members = [re.sub(r"^\w+", "", leaf.path) for leaf in launcher.leaves]
    passed = [(arguments[leaf.argument], member) for leaf, member in zip(launcher.leaves, members, strict=True)]
    if any(member and not re.fullmatch(r"[\w.]+", whole) for whole, member in passed) or not _is_launchers(
        launcher, site
    ):
        return None
    scope = unit.parsed.files[site.place.file][site.place.start : site.kernel_at.start]
    call = f"{scope}{namespace}::{launcher.entry}({', '.join([*map(''.join, passed), configuration[-1]])})"
    change = Change(kernel.file, *site.place.span, call)
    definition = Change(kernel.file, *kernel.definition.place.span, "")
    return InPlace(definition, launcher.text(), (change, *_dead_lines(unit.parsed.files[site.place.file], change)))


def _only_site(kernel: Kernel, units: Units) -> LaunchSite | None:
    """Others may include a header, and a branch that was not compiled may hold another launch."""
    unit, name, file = kernel.unit, kernel.definition.name, kernel.definition.place.file
    sites = {site.place: site for site in sites_of(kernel, unit)}
    tokens = (token for text in unit.parsed.files.values() for token in tokenize(text))
    mentions = sum(len(re.findall(rf"\b{name}\b", each.text)) for each in tokens if each.kind in ("name", "directive"))
    if file != unit.sources.main or len(sites) != 1 or mentions != 2 or list(units.mentioning(name)) != [unit]:
        return None
    [site] = sites.values()
    is_for_others = not kernel.symbol.startswith("_")  # it has C linkage
    return site if site.place.file == file and is_plain(site, unit) and not is_for_others else None


def _is_configurable(configuration: list[str], site: LaunchSite, unit: Unit) -> bool:
    """Whether a macro or a constant may have a say in it. Only a stub would follow a later change of that."""
    host = next((each for each in unit.parsed.declarations if each.body and each.place.holds(site.place)), None)
    if host is None or any(host.place.holds(each) for each in unit.parsed.skipped):
        return True
    tokens = code_only(tokenize(unit.parsed.files[site.place.file][host.place.start : site.place.start]))
    statements = " ".join(token.text for token in tokens).split(";")
    words = list(dict.fromkeys(re.findall(r"[A-Za-z_]\w*", " ".join(configuration))))
    for word in (each for each in words if each in host.locals):
        setting = (each for each in statements if re.search(rf"\b{word} (\. [xyz] )?(\S?=|[({{]) ", each))
        words += sorted({new for each in setting for new in re.findall(r"[A-Za-z_]\w*", each)} - {*words, host.name})
    reached = reach(unit.parsed, [], set(words) - host.locals)
    macros = {each.name for each in (*unit.parsed.macros, *unit.parsed.macro_uses)}
    return bool(macros & reached.words) or any(each.kind in ("variable", "enumerator") for each in reached.declarations)


def _is_launchers(launcher: Launcher, site: LaunchSite) -> bool:
    """Whether what a stub would test is true at every size."""
    kernel, [geometry] = launcher.steps[0].kernel, launcher.geometries
    sources, paths = kernel.unit.sources, {leaf.name: leaf.path for leaf in launcher.leaves}
    with contextlib.suppress(Declined, InputError, KeyError):
        text = joined(Program(sources.files, sources.main, "", sources.flags))
        view = normalised.Unit(text, site.host, Terms(kernel.unit.card)).kernels[kernel.definition.name]

        def is_always(quantity: Quantity, formula: str) -> bool:
            return view.facts.proves(Binary("==", as_expr(quantity), as_expr(renamed(formula, paths))))

        grids = zip("xyz", geometry.grid, strict=True)
        pointers = [leaf.path for leaf in launcher.leaves if leaf.is_pointer]
        return (
            view.block == tuple(map(int, geometry.block))
            and all(is_always(f"gridDim.{axis}", formula or "") for axis, formula in grids)
            and all(is_always(each.shared_bytes, geometry.shared_bytes) for each in view.launches)
            and all(_are_apart([each.arguments.get(path) for path in pointers]) for each in view.launches)
        )
    return False


def _are_apart(pointers: list[object]) -> bool:
    allocations = {each for each in pointers if isinstance(each, Name) and each.name.endswith(ALLOCATED)}
    return len(pointers) in (1, len(allocations))


def _dead_lines(text: str, change: Change) -> list[Change]:
    edited = patched({change.file: text}, [change])[change.file]
    old, new = (each.splitlines(keepends=True) for each in (edited, without_dead_variables(read(text), edited)))
    starts = [0, *itertools.accumulate(map(len, old))]
    edits = [
        each for each in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes() if each[0] != "equal"
    ]
    if any(kind != "delete" or starts[end] > change.start for kind, _, end, _, _ in edits):
        return []
    return [Change(change.file, starts[start], starts[end], "") for _, start, end, _, _ in edits]
