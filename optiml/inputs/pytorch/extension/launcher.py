"""A launch site as a launcher that takes plain values, and the wrapper that calls that launcher instead."""

import re
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, replace

from optiml.core.errors import InputError
from optiml.inputs.pytorch.extension.sites import Site
from optiml.inputs.pytorch.extension.statements import Statement, every
from optiml.inputs.pytorch.extension.tensors import LAUNCH_CHECK
from optiml.inputs.pytorch.extension.terms import checked_conditions, is_only_read
from optiml.inputs.pytorch.extension.values import Input, Values
from optiml.source import read
from optiml.source.edits import Splice, deletion, margin, splice
from optiml.source.printer import WIDTH
from optiml.source.restore import renamed


@dataclass(frozen=True)
class Launcher:
    name: str
    text: str
    inputs: tuple[Input, ...]
    guards: tuple[str, ...]  # where one of these fails, the wrapper launches as it did before
    patched: str  # the wrapper's file with the call in it, and without the launcher's definition
    unguarded: str  # the same, with the call alone in place of the launches
    wrapper: tuple[str, str]  # its text as given, and as patched


def generic_names(site: Site) -> dict[str, str]:
    """The template parameters in force at the site, each with what it is taken to be, or "" if nothing is usual."""
    found = {
        name: default or ("float" if kind in ("typename", "class") else "")
        for kind, name, default in site.wrapper.function.template_parameters
    }
    for macro in (statement.keyword for statement in site.around if "DISPATCH" in statement.keyword):
        usual = {"INTEGRAL": "int", "REDUCED": "at::Half"}
        type = next((type for word, type in usual.items() if word in macro), "float")
        found |= {"index_t": "int64_t"} if "INDEX_TYPES" in macro else {"scalar_t": type}
    return found


def write_launcher(values: Values, name: str, bindings: Mapping[str, str]) -> Launcher:
    site, text = values.site, values.text
    indent = read(text).indent
    lifted = [_lifted(values, each) for each in site.statements if not _stays(site, each)]
    _refuse_side_effects(values)
    body = [*(_dedented(values.copies[at], margin(text, at)) for at in sorted(values.copies)), *lifted]
    order = [*re.findall(r"\w+", re.sub(r"(?s)<<\s*<.*?>>\s*>", "", " ".join(lifted))), *values.inputs]  # as launched
    inputs = sorted(values.inputs.values(), key=lambda each: order.index(each.name))
    inputs.sort(key=lambda each: ("*" not in each.type, each.type == "cudaStream_t"))
    inputs = [replace(each, type=f"const {each.type}") if is_only_read(values, each) else each for each in inputs]
    head = wrapped(f"static void {name}(", [f"{each.type} {each.name}" for each in inputs], "")
    definition = f"{head}) {{\n{textwrap.indent(chr(10).join(body), indent)}\n}}\n"
    bound = {generic: value for generic, value in bindings.items() if re.search(rf"\b{generic}\b", definition)}
    if unknown := [generic for generic, value in bound.items() if not value]:
        example = f"{site.wrapper.function.name}<{', '.join(bindings)}>"
        raise InputError(f"The launch depends on `{unknown[0]}`. Pass entry={example!r}, with values filled in.")
    known = {"".join(each.split()) for each in checked_conditions(values).values()}
    guards = [
        f"std::is_same_v<{generic}, {value}>" if not re.fullmatch(r"\d+|true|false", value) else f"{generic} == {value}"
        for generic, value in bound.items()
    ]
    guards += [guard for guard in values.guards if "".join(guard.split()) not in known]
    arguments = [_argument(each, bound) for each in inputs]
    inputs = [replace(each, type=renamed(each.type, bound)) for each in inputs]
    patched, unguarded = (_patched(values, name, arguments, each, indent) for each in (guards, []))
    start, end = site.wrapper.function.span
    wrapper = text[start:end], patched[start : len(patched) - len(text) + end]
    return Launcher(name, renamed(definition, bound), tuple(inputs), tuple(guards), patched, unguarded, wrapper)


def _stays(site: Site, statement: Statement) -> bool:
    return site.is_allocation(statement) or bool(LAUNCH_CHECK.fullmatch(site.wrapper.mask, *statement.span))


def _lifted(values: Values, statement: Statement) -> str:
    return _dedented(values.translated(statement.span), margin(values.text, statement.span[0]))


def _dedented(code: str, outer: str) -> str:
    return code.replace(f"\n{outer}", "\n")


def wrapped(head: str, items: list[str], outer: str, separator: str = ",") -> str:
    lines = [head]
    for at, item in enumerate(items):
        item += separator if at < len(items) - 1 else ""
        if at and len(outer + lines[-1] + item) + 4 > WIDTH:
            lines.append(" " * len(head) + item)
        else:
            lines[-1] += f" {item}" if at else item
    return "\n".join(lines)


def _argument(input: Input, bound: dict[str, str]) -> str:
    """A dispatch macro compiles the call for each of its types, though only one reaches it."""
    argument, type = renamed(input.argument, bound), renamed(input.type, bound)
    return f"({type}){argument}" if "*" in type and type != input.type and input.argument == input.name else argument


def _refuse_side_effects(values: Values) -> None:
    """The launcher works on copies, so what the site assigns must not be read outside of it."""
    site, wrapper = values.site, values.wrapper
    start, end = site.span
    later = set(wrapper.names((end, wrapper.function.span[1])))
    later |= {name for each in site.statements if site.is_allocation(each) for name in wrapper.names(each.span)}
    for name, variable in values.variables.items():
        home = values.homes.get(variable)
        is_set = any(start <= position < end for position in wrapper.changes(name))
        is_computed = home in site.statements and name not in wrapper.owners
        if is_computed and variable.declarator and not values.is_repeatable(variable.declarator, frozenset([name])):
            is_set = True
        is_carried = any(not home or home.span[0] <= loop.span[0] for loop in site.loops)  # into the next trip
        outlives = home not in site.statements and re.search(r"&|\bstatic\b", variable.type)
        if is_set and (name in later or is_carried or (outlives and name not in wrapper.owners)):
            raise InputError(
                f"`{name}` is set among the launches of `{wrapper.function.name}` and read after them. "
                "Move those launches into a function that takes device pointers, and call that."
            )


def _patched(values: Values, name: str, arguments: list[str], guards: list[str], indent: str) -> str:
    site, text, mask = values.site, values.text, values.mask
    outer = margin(text, site.span[0])
    own = {each: _dedented(text[slice(*each.span)], margin(text, each.span[0])) for each in site.statements}
    declarations = [each for each in site.statements if site.is_allocation(each) or _is_constant(values, each)]
    lines = [wrapped(f"{name}(", arguments, outer + indent if guards else outer) + ");"]
    if checks := LAUNCH_CHECK.findall(mask, *site.span):
        lines.append(checks[0])
    if guards:
        before = [own[each] for each in site.statements if each not in declarations]
        branches = (textwrap.indent("\n".join(branch), indent) for branch in (lines, before))
        lines = ["if ({}) {{\n{}\n}} else {{\n{}\n}}".format(" && ".join(guards), *branches)]
    dead = _dead(values, declarations, " ".join(lines))
    new = "\n".join([*(own[each] for each in declarations if each not in dead), *lines])
    if site.statements[0].is_governed and (checks or guards):
        new = f"{{\n{textwrap.indent(new, indent)}\n}}"
    edits = [deletion(text, each.span) for each in dead if each not in declarations]
    return splice(text, [*edits, Splice(site.span, textwrap.indent(new, outer).lstrip())])


def _is_constant(values: Values, statement: Statement) -> bool:
    """A declaration that means the same if it is moved ahead of the launches."""
    return statement.is_declaration and all(
        each.declarator
        and values.is_settled(each.name)
        and values.is_repeatable(each.declarator, frozenset([each.name]))
        for each in statement.variables
    )


def _dead(values: Values, hoisted: list[Statement], new_code: str) -> list[Statement]:
    """The declarations that only the launches needed."""
    site, wrapper = values.site, values.wrapper
    moved = [each for each in site.earlier if each.is_declaration and {v.name for v in each.variables} <= values.copied]
    candidates = [*moved, *(each for each in hoisted if not site.is_allocation(each))]
    outside = [each for each in every(wrapper.body) if each in candidates and each not in hoisted]
    cuts = sorted([site.span, *(each.span for each in outside)])
    start, end = wrapper.function.body_span
    gaps = zip([start, *(cut[1] for cut in cuts)], [*(cut[0] for cut in cuts), end], strict=True)
    live = {*re.findall(r"\w+", new_code), *(name for gap in gaps for name in wrapper.names(gap))}
    live |= {name for each in hoisted if site.is_allocation(each) for name in wrapper.names(each.span)}
    dead = []
    for statement in reversed(candidates):
        if live & {each.name for each in statement.variables}:
            live |= set(wrapper.names(statement.span))
        else:
            dead.append(statement)
    return dead
