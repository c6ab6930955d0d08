"""Sending a kernel's launches through a stub. That changes tokens alone, so it holds in macros and templates too."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from optiml.core.application import Change
from optiml.inputs.application.units import Kernel, LeftAlone, Unit, Units
from optiml.source.clang import Declaration, LaunchSite
from optiml.source.clang.facts import Macro
from optiml.source.edits import Splice, splice
from optiml.source.kernel.fresh_names import claim, fresh
from optiml.source.tokens import Token, closing, code_only, tokenize

CONFIGURATION = {"grid": "dim3", "block": "dim3", "shared_bytes": "size_t", "stream": "cudaStream_t"}
_MOST_CHARACTERS = 2000  # of a launch's configuration
LATER = ("next", "last")  # tell the names of a later launch in a row from the first one's
WINNER = 1  # the order of a winner and its stub among the insertions after a kernel


@dataclass(frozen=True)
class Stub:
    """For each launch that it stands for, it takes the configuration and then the kernel's own parameters."""

    name: str
    configurations: tuple[tuple[str, ...], ...]  # the names of those four

    def head(self, parameters: Sequence[Sequence[str]], prefix: str, specialization: str = "") -> str:
        opening, lines = f"{prefix}void {self.name}{specialization}(", []
        for names, own in zip(self.configurations, parameters, strict=True):
            lines += [[f"{type} {name}" for name, type in zip(names, CONFIGURATION.values(), strict=True)], own]
        return opening + f",\n{' ' * len(opening)}".join(", ".join(line) for line in lines if line) + ")"

    def launches(self, kernels: Sequence[str], names: Sequence[Sequence[str]]) -> list[str]:
        """Of these kernels, as it was told to."""
        rows = zip(kernels, self.configurations, names, strict=True)
        return [f"{kernel}<<<{', '.join(configuration)}>>>({', '.join(own)});" for kernel, configuration, own in rows]

    def mirroring(self, declaration: Declaration, unit: Unit, parameters: Sequence[Sequence[str]] = ()) -> str:
        """A head with the template and the linkage of one of the kernel's declarations; by default its parameters."""
        template = ", ".join(unit.parsed.text(part.place) for part in declaration.template)
        own = [re.sub(r"__grid_constant__\s*", "", unit.parsed.text(part.place)) for part in declaration.parts]
        for at, name in enumerate(names_of(declaration) if declaration.body else ()):
            own[at] += "" if declaration.parts[at].name else f" {name}"
        is_inline = "inline" in unit.parsed.files[declaration.place.file][declaration.place.start : declaration.name_at]
        linkage = "static " if declaration.is_static else "inline " if is_inline else ""
        return (f"template <{template}>\n" if template else "") + self.head(parameters or [own], linkage)


def stub_for(kernels: Sequence[Kernel], units: Units) -> Stub:
    """For launches of these in a row. It is the same for all their instances and overloads."""
    names, taken, parsed = [each.definition.name for each in kernels], set[str](), kernels[0].unit.parsed
    for unit in units.mentioning(names[0]):
        taken.update(word for text in unit.sources.files.values() for word in re.findall(r"\w+", text))
    alike = (each for each in parsed.declarations if each.name in names and each.space == "global")
    near = {part.name for each in alike for part in (*each.parts, *each.template)}
    near |= {*names, *(macro.name for macro in parsed.macros)}
    configurations = tuple(tuple(claim(each, near, LATER) for each in CONFIGURATION) for _ in kernels)
    return Stub(fresh("_".join(["launch", *names]), taken, ()), configurations)


def names_of(declaration: Declaration) -> list[str]:
    return [part.name or f"unnamed{at}" for at, part in enumerate(declaration.parts)]


def with_own_arguments(template: Declaration) -> str:
    """Its name, as it would launch itself. Parameters without a name are left to their defaults."""
    names = ", ".join(itertools.takewhile(bool, (part.name for part in template.template)))
    return template.name + (names and f"<{names}>")


def redirections(kernel: Kernel, stub: Stub, units: Units) -> list[Change]:
    """For each launch that can be changed, and a stub for whatever else those launch, which launches just that."""
    changes: list[Change] = []
    for unit in units.mentioning(kernel.definition.name):
        on_host = {each.qualified_name for each in unit.parsed.declarations if each.space == "host"}
        prototypes = [each for each in unit.parsed.declarations if _is_prototype(each, kernel)]
        own = [site for site in sites_of(kernel, unit) if site.host in on_host]
        found = [change for site in own for change in _with_passing(site, own, unit, kernel, stub)]
        if found and all(unit.is_editable(each.place.file) for each in prototypes):
            declared = (after(unit, e.place.file, e.place.end, f"\n{stub.mirroring(e, unit)};") for e in prototypes)
            changes += [*found, *declared]
    if not changes:
        raise LeftAlone("it has no `<<<...>>>` launch that can be changed")
    return list(dict.fromkeys(changes))


def sites_of(kernel: Kernel, unit: Unit) -> list[LaunchSite]:
    """Where any instance of its definition, or of the template that it specializes, is launched or pointed to."""
    return [site for site in unit.parsed.launches if _launches(site, unit, kernel)]


def _with_passing(site: LaunchSite, own: list[LaunchSite], unit: Unit, kernel: Kernel, stub: Stub) -> list[Change]:
    """In a template, one launch may be of several instances and overloads."""
    changes = list(_redirected(site, own, unit, kernel.definition.name, stub))
    for other in (each for each in unit.parsed.launches if each.kernel_at == site.kernel_at and changes):
        instance = unit.parsed.instance(other.symbol)
        general = instance and unit.general(instance)
        if other in own and not (general and general.template):
            continue
        if not general or general.name != kernel.definition.name or not unit.is_editable(general.place.file):
            return []
        [launch] = stub.launches([with_own_arguments(general)], [names_of(general)])
        text = f"\n\n{stub.mirroring(general, unit)} {{\n    {launch}\n}}"
        passing = after(unit, general.place.file, general.place.end, text)
        changes.append(passing if general.template else replace(passing, order=WINNER, gives_way=True))
    return changes


def after(unit: Unit, file: str, position: int, text: str, order: int = 0) -> Change:
    """An insertion, behind any comment that ends the line."""
    rest = re.compile(r";?[ \t]*(//[^\r\n]*)?").match(unit.parsed.files[file], position)
    end = rest.end() if rest else position
    return Change(unit.name(file), end, end, text, order)


def _launches(site: LaunchSite, unit: Unit, kernel: Kernel) -> bool:
    instance, own = unit.parsed.instance(site.symbol), kernel.unit.general(kernel.instance)
    if instance is None or own is None:
        return False
    if (general := unit.general(instance)) is None:  # another unit defines it, where a template's stub is out of reach
        return not own.template and site.symbol == kernel.instance.symbol
    return unit.path(general.place.file) == kernel.unit.path(own.place.file) and general.place.span == own.place.span


def _is_prototype(declaration: Declaration, kernel: Kernel) -> bool:
    definition = kernel.unit.general(kernel.instance) or kernel.definition
    is_alike = (len(declaration.parts), len(declaration.template)) == (len(definition.parts), len(definition.template))
    return declaration.qualified_name == definition.qualified_name and declaration.body is None and is_alike


def _redirected(site: LaunchSite, own: list[LaunchSite], unit: Unit, name: str, stub: Stub) -> Iterator[Change]:
    named, chevrons, files = site.kernel_at, site.chevrons_at, unit.parsed.files
    if chevrons is None or not (unit.is_editable(named.file) and unit.is_editable(chevrons.file)):
        return
    call = as_call(files[chevrons.file], chevrons.start)
    if not call or not files[named.file].startswith(name, named.start):
        return
    renaming = Change(unit.name(named.file), named.start, named.start + len(name), stub.name)
    macro = next((each for each in unit.parsed.macros if each.place.holds(chevrons)), None)
    if macro is None or macro.place.holds(named):
        yield renaming
        yield from (Change(unit.name(chevrons.file), *each.span, each.text) for each in call)
    elif re.match(rf"{macro.name}\b", unit.parsed.text(site.place)) and site.place.holds(named):
        yield renaming
        yield from _through_twin(macro, site, own, unit)


def _through_twin(macro: Macro, site: LaunchSite, own: list[LaunchSite], unit: Unit) -> Iterator[Change]:
    """A macro that is given its kernel serves others too, so it gets a twin that is given a stub."""
    text, start = unit.parsed.text(macro.place), macro.place.start
    starts = {each.chevrons_at.start for each in own if each.chevrons_at and each.kernel_at == site.kernel_at}
    calls = [as_call(unit.parsed.files[macro.place.file], at) for at in sorted(starts)]
    if not all(calls) or len(calls) != len(re.findall(r"<<\s*<", text)):
        raise LeftAlone(f"the macro `{macro.name}` launches other kernels too")
    twin = f"{macro.name}_STUB"
    edits = [Splice((each.span[0] - start, each.span[1] - start), each.text) for call in calls for each in call]
    body = splice(text, [Splice((0, len(macro.name)), twin), *edits])
    yield after(unit, macro.place.file, macro.place.end, f"\n#define {body}")
    yield Change(unit.name(site.place.file), site.place.start, site.place.start + len(macro.name), twin)


def as_call(text: str, at: int) -> list[Splice]:
    """What turns `<<<grid, block>>>(x)` into `(grid, block, 0, 0, x)`, or nothing if a macro hides its parts."""
    tokens = code_only(tokenize(text[at : at + _MOST_CHARACTERS], at))
    end = closing(tokens, 0) if tokens and tokens[0].text == "<<<" else len(tokens)
    if end + 2 >= len(tokens) or tokens[end + 1].text != "(":
        return []
    missing = len(CONFIGURATION) - _items(tokens[1:end])
    if not 0 <= missing <= 2 or any(token.text == "__VA_ARGS__" for token in tokens[:end]):
        return []
    joint = ", 0" * missing + ("" if tokens[end + 2].text == ")" else ", ")
    start = len(text[: tokens[0].start].rstrip(" \t"))
    return [Splice((start, tokens[0].end), "("), Splice((tokens[end].start, tokens[end + 1].end), joint)]


def _items(tokens: list[Token]) -> int:
    count, at = 1, 0
    while at < len(tokens):
        count += tokens[at].text == ","
        at = closing(tokens, at) + 1 if tokens[at].text in ("(", "[", "{") else at + 1
    return count
