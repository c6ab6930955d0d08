"""Sending a kernel's launches through a stub. That changes tokens alone, so it holds in macros and templates too."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from optiml.core.application import Change
from optiml.inputs.application.units import Kernel, LeftAlone, Unit, Units
from optiml.source.clang import Declaration, LaunchSite
from optiml.source.clang.facts import Macro
from optiml.source.edits import Splice, splice
from optiml.source.kernel.fresh_names import fresh
from optiml.source.tokens import Token, closing, code_only, tokenize

_CONFIGURATION = {"grid": "dim3", "block": "dim3", "shared_bytes": "size_t", "stream": "cudaStream_t"}
_MOST_CHARACTERS = 2000  # of a launch's configuration


@dataclass(frozen=True)
class Stub:
    """It takes a launch's configuration, and then the kernel's own parameters."""

    name: str
    configuration: tuple[str, ...]  # the names of those first four

    def head(self, parameters: Sequence[str], prefix: str, specialization: str = "") -> str:
        ours = (f"{type} {name}" for name, type in zip(self.configuration, _CONFIGURATION.values(), strict=True))
        opening = f"{prefix}void {self.name}{specialization}("
        return (
            opening + ", ".join(ours) + (f",\n{' ' * len(opening)}" if parameters else "") + ", ".join(parameters) + ")"
        )

    def mirroring(self, declaration: Declaration, unit: Unit, names: Sequence[str] = ()) -> str:
        """A head with the template, the linkage and the parameters of one of the kernel's declarations."""
        template = ", ".join(unit.parsed.text(part.place) for part in declaration.template)
        parameters = [re.sub(r"__grid_constant__\s*", "", unit.parsed.text(part.place)) for part in declaration.parts]
        for at, name in enumerate(names):
            parameters[at] += "" if declaration.parts[at].name else f" {name}"
        is_inline = "inline" in unit.parsed.files[declaration.place.file][declaration.place.start : declaration.name_at]
        linkage = "static " if declaration.is_static else "inline " if is_inline else ""
        return (f"template <{template}>\n" if template else "") + self.head(parameters, linkage)


def stub_for(kernel: Kernel, units: Units) -> Stub:
    """The same for all its instances and overloads."""
    name, taken = kernel.definition.name, set[str]()
    for unit in units.mentioning(name):
        taken.update(word for text in unit.sources.files.values() for word in re.findall(r"\w+", text))
    parsed = kernel.unit.parsed
    near = {part.name for each in parsed.declarations if each.name == name for part in (*each.parts, *each.template)}
    near |= {name, *(macro.name for macro in parsed.macros)}
    return Stub(fresh(f"launch_{name}", taken), tuple(fresh(each, near) for each in _CONFIGURATION))


def redirections(kernel: Kernel, stub: Stub, units: Units) -> list[Change]:
    """For each launch that can be changed, and the stub's declaration wherever the kernel has one."""
    changes: list[Change] = []
    for unit in units.mentioning(kernel.definition.name):
        own = [site for site in unit.parsed.launches if _launches(site, unit, kernel)]
        others = {site.kernel_at for site in unit.parsed.launches if site not in own}
        on_host = {each.qualified_name for each in unit.parsed.declarations if each.space == "host"}
        sites = [site for site in own if site.kernel_at not in others and site.host in on_host]
        prototypes = [each for each in unit.parsed.declarations if _is_prototype(each, kernel)]
        if all(unit.is_editable(each.place.file) for each in prototypes):
            found = [change for site in sites for change in _redirected(site, unit, kernel.definition.name, stub)]
            changes += found
            for each in prototypes if found else ():
                changes.append(after(unit, each.place.file, each.place.end, f"\n{stub.mirroring(each, unit)};"))
    if not changes:
        raise LeftAlone("it has no `<<<...>>>` launch that can be changed")
    return list(dict.fromkeys(changes))


def after(unit: Unit, file: str, position: int, text: str, order: int = 0) -> Change:
    """An insertion, behind any comment that ends the line."""
    rest = re.compile(r";?[ \t]*(//[^\r\n]*)?").match(unit.parsed.files[file], position)
    end = rest.end() if rest else position
    return Change(unit.name(file), end, end, text, order)


def _launches(site: LaunchSite, unit: Unit, kernel: Kernel) -> bool:
    """Whether it launches any instance of the kernel's definition."""
    instance, definition = unit.parsed.instance(site.symbol), kernel.definition
    if instance is None or instance.place is None:  # another unit defines it, where a template's stub is out of reach
        return instance is not None and not definition.template and site.symbol == kernel.instance.symbol
    is_here = unit.path(instance.place.file) == kernel.unit.path(definition.place.file)
    return is_here and instance.place.span == definition.place.span


def _is_prototype(declaration: Declaration, kernel: Kernel) -> bool:
    definition = kernel.definition
    is_alike = (len(declaration.parts), len(declaration.template)) == (len(definition.parts), len(definition.template))
    return declaration.qualified_name == definition.qualified_name and declaration.body is None and is_alike


def _redirected(site: LaunchSite, unit: Unit, name: str, stub: Stub) -> Iterator[Change]:
    named, chevrons, files = site.kernel_at, site.chevrons_at, unit.parsed.files
    if chevrons is None or not (unit.is_editable(named.file) and unit.is_editable(chevrons.file)):
        return
    call = _as_call(files[chevrons.file], chevrons.start)
    if not call or not files[named.file].startswith(name, named.start):
        return
    renaming = Change(unit.name(named.file), named.start, named.start + len(name), stub.name)
    macro = next((each for each in unit.parsed.macros if each.place.holds(chevrons)), None)
    if macro is None or macro.place.holds(named):
        yield renaming
        yield from (Change(unit.name(chevrons.file), *each.span, each.text) for each in call)
    elif re.match(rf"{macro.name}\b", unit.parsed.text(site.place)) and site.place.holds(named):
        yield renaming
        yield from _through_twin(macro, call, site, unit)


def _through_twin(macro: Macro, call: list[Splice], site: LaunchSite, unit: Unit) -> Iterator[Change]:
    """A macro that is given its kernel serves others too, so it gets a twin that is given a stub."""
    text, start = unit.parsed.text(macro.place), macro.place.start
    if len(re.findall(r"<<\s*<", text)) > 1:
        raise LeftAlone(f"the macro `{macro.name}` holds several launches")
    twin = f"{macro.name}_STUB"
    edits = [Splice((each.span[0] - start, each.span[1] - start), each.text) for each in call]
    body = splice(text, [Splice((0, len(macro.name)), twin), *edits])
    yield after(unit, macro.place.file, macro.place.end, f"\n#define {body}")
    yield Change(unit.name(site.place.file), site.place.start, site.place.start + len(macro.name), twin)


def _as_call(text: str, at: int) -> list[Splice]:
    """What turns `<<<grid, block>>>(x)` into `(grid, block, 0, 0, x)`, or nothing if a macro hides its parts."""
    tokens = code_only(tokenize(text[at : at + _MOST_CHARACTERS], at))
    end = closing(tokens, 0) if tokens and tokens[0].text == "<<<" else len(tokens)
    if end + 2 >= len(tokens) or tokens[end + 1].text != "(":
        return []
    missing = len(_CONFIGURATION) - _items(tokens[1:end])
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
