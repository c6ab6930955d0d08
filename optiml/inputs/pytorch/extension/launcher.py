"""A launch site as a launcher that takes plain values, and the wrapper that calls that launcher instead."""

import re
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import groupby

from optiml.core.errors import InputError
from optiml.inputs.pytorch.extension.sites import Site, is_allocation
from optiml.inputs.pytorch.extension.tensors import is_launch_check
from optiml.inputs.pytorch.extension.terms import checked_conditions, is_only_read
from optiml.inputs.pytorch.extension.values import Input, Values
from optiml.inputs.pytorch.extension.wrapper import span_of, words
from optiml.rewrites.emit.launch_edits import is_governed
from optiml.source.edits import Span, Splice, deletion, margin, splice
from optiml.source.printer import WIDTH, show
from optiml.source.restore import renamed
from optiml.source.syntax import Block, Body, Declare, Launch, Node, Stmt
from optiml.source.trees import find, replace_where, transform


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
    for macro in (each.function for each in site.dispatches if "DISPATCH" in each.function):
        usual = {"INTEGRAL": "int", "REDUCED": "at::Half"}
        type = next((type for word, type in usual.items() if word in macro), "float")
        found |= {"index_t": "int64_t"} if "INDEX_TYPES" in macro else {"scalar_t": type}
    return found


def write_launcher(values: Values, name: str, bindings: Mapping[str, str]) -> Launcher:
    site, text = values.site, values.wrapper.text
    indent = values.wrapper.source.indent
    moved = tuple(
        each for each in site.statements if not is_allocation(site.wrapper, each) and not is_launch_check(each)
    )
    lifted = [values.plain_text(each) for each in _whole(moved)]
    _refuse_side_effects(values)
    body = [*(values.copies[at] for at in sorted(values.copies)), *lifted]
    as_launched = transform(values.plain(moved), lambda n: replace(n, config=()) if isinstance(n, Launch) else None)
    order = [*words(as_launched), *values.inputs]
    inputs = sorted(values.inputs.values(), key=lambda each: order.index(each.name))
    inputs.sort(key=lambda each: ("*" not in each.type, each.type == "cudaStream_t"))
    inputs = [replace(each, type=f"const {each.type}") if is_only_read(values, each) else each for each in inputs]
    head = wrapped(f"static void {name}(", [f"{each.type} {each.name}" for each in inputs], "")
    definition = f"{head}) {{\n{textwrap.indent(chr(10).join(body), indent)}\n}}\n"
    bound = {generic: value for generic, value in bindings.items() if re.search(rf"\b{generic}\b", definition)}
    if unknown := [generic for generic, value in bound.items() if not value]:
        example = f"{site.wrapper.function.name}<{', '.join(bindings)}>"
        raise InputError(f"The launch depends on `{unknown[0]}`. Pass entry={example!r}, with values filled in.")
    known = set(map(show, checked_conditions(values)))
    guards = [
        f"std::is_same_v<{generic}, {value}>" if not re.fullmatch(r"\d+|true|false", value) else f"{generic} == {value}"
        for generic, value in bound.items()
    ]
    guards += [guard for guard in values.guards if guard not in known]
    arguments = [_argument(each, bound) for each in inputs]
    inputs = [replace(each, type=renamed(each.type, bound)) for each in inputs]
    patched, unguarded = (_patched(values, name, arguments, each, indent) for each in (guards, []))
    start, end = site.wrapper.function.span
    wrapper = text[start:end], patched[start : len(patched) - len(text) + end]
    return Launcher(name, renamed(definition, bound), tuple(inputs), tuple(guards), patched, unguarded, wrapper)


def _whole(statements: Iterable[Stmt]) -> list[Stmt]:
    """One for each piece of text. `int a, b;` is two statements with one span, and becomes a block of both."""
    groups = ([*group] for _, group in groupby(statements, span_of))
    return [Block(tuple(each), span=each[0].span) if each[1:] else each[0] for each in groups]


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
    later = words(tuple(each for each in find(wrapper.body, Stmt) if each.span and each.span[0] >= site.span[1]))
    later += words(tuple(each for each in site.statements if is_allocation(wrapper, each)))
    for name, variable in values.variables.items():
        is_own, is_plain = values.is_inside(variable), name not in wrapper.owners
        is_set = any(map(site.holds, wrapper.changes[name])) or (
            is_own and is_plain and not _is_constant(values, variable)
        )
        is_carried = any((variable.span or (0, 0)) <= span_of(loop) for loop in site.loops)  # into the next trip
        outlives = is_plain and not is_own and (variable.type.is_reference or "static" in variable.type.qualifiers)
        if is_set and (name in later or is_carried or outlives):
            raise InputError(
                f"`{name}` is set among the launches of `{wrapper.function.name}` and read after them. "
                "Move those launches into a function that takes device pointers, and call that."
            )


def _patched(values: Values, name: str, arguments: list[str], guards: list[str], indent: str) -> str:
    site, wrapper, text = values.site, values.wrapper, values.wrapper.text

    def written(statements: Iterable[Stmt]) -> list[str]:
        return [wrapper.written(each).replace(f"\n{margin(text, span_of(each)[0])}", "\n") for each in statements]

    outer, statements = margin(text, site.span[0]), _whole(site.statements)
    stays = {
        each.span for each in site.statements if not is_allocation(wrapper, each) and not _is_constant(values, each)
    }
    hoisted = [each for each in statements if each.span not in stays]
    checks = [each for each in find(site.statements, Stmt) if is_launch_check(each)]
    lines = [wrapped(f"{name}(", arguments, outer + indent if guards else outer) + ");", *written(checks[:1])]
    if guards:
        before = written(each for each in statements if each.span in stays)
        branches = (textwrap.indent("\n".join(branch), indent) for branch in (lines, before))
        lines = ["if ({}) {{\n{}\n}} else {{\n{}\n}}".format(" && ".join(guards), *branches)]
    dead = _dead(values, hoisted, " ".join(lines))
    new = "\n".join([*written(each for each in hoisted if each.span not in dead), *lines])
    if is_governed(wrapper.source, site.span[0]) and (checks or guards):
        new = f"{{\n{textwrap.indent(new, indent)}\n}}"
    edits = [deletion(text, span) for span in dead if not site.holds(span[0])]
    return splice(text, [*edits, Splice(site.span, textwrap.indent(new, outer).lstrip())])


def _is_constant(values: Values, statement: Stmt) -> bool:
    """A declaration that means the same if it is moved ahead of the launches."""
    is_settled = isinstance(statement, Declare) and values.is_settled(statement.name)
    return (
        isinstance(statement, Declare) and is_settled and values.is_repeatable(statement, frozenset([statement.name]))
    )


def _dead(values: Values, hoisted: list[Stmt], new_code: str) -> list[Span]:
    """The declarations that only the launches needed."""
    site, wrapper = values.site, values.wrapper
    earlier = _whole(each for each in site.earlier if isinstance(each, Declare) and each.span)
    candidates = [each for each in earlier if {own.name for own in find(each, Declare)} <= values.copied]
    candidates += [each for each in hoisted if not wrapper.obstacle(each)]
    spans = {each.span for each in candidates}

    def cut(node: Node) -> Body | None:
        is_gone = isinstance(node, Stmt) and node.span and (node.span in spans or site.holds(node.span[0]))
        return () if is_gone else None

    kept = (*replace_where(wrapper.body, cut), *(each for each in hoisted if each.span not in spans))
    live, dead = {*re.findall(r"\w+", new_code), *words(kept)}, []
    for statement in reversed(candidates):
        if live.isdisjoint(each.name for each in find(statement, Declare)):
            dead.append(span_of(statement))
        else:
            live.update(words(statement))
    return dead
