"""A file's `__device__` and `__constant__` variables, and which of them a caller sees."""

from collections.abc import Iterator

from optiml.source import Function, Source
from optiml.source.syntax import Assign, Body, Call, Declare, Evaluate, Name, Unary
from optiml.source.trees import base_of, find, names

_SPACES = {"__device__", "__constant__", "__managed__"}


def device_variables(source: Source) -> dict[str, Declare]:
    """All but the tables whose values stand in the source and never change."""
    on_host = {name for each in source.functions if each.kind == "host" for name in names(source.body(each))}

    def is_table(variable: Declare) -> bool:
        qualifiers = set(variable.type.qualifiers)
        is_fixed = "__constant__" in qualifiers and variable.name not in on_host
        return variable.value is not None and (is_fixed or bool(qualifiers & {"const", "constexpr"}))

    declared = source.variables.items()
    return {name: each for name, each in declared if _SPACES.intersection(each.type.qualifiers) and not is_table(each)}


def interface_variables(source: Source, entry: Function) -> set[str]:
    """Those that carry data into or out of a call. The others are the entry's own workspace."""
    inside = source.reachable(entry)
    kernels = tuple(statement for each in inside if each.kind != "host" for statement in source.body(each))
    own = {name for each in inside if each.kind == "host" for name in names(source.body(each))}
    outside = {name for each in source.functions if each not in inside for name in names(source.body(each))}
    chosen = set()
    for name, variable in device_variables(source).items():
        if name in names(kernels) and name not in own and not variable.type.pointers:
            uses = sum(each.name == name for each in find(kernels, Name))
            stores = list(_stored(kernels)).count(name)
            is_input = variable.value is None and not stores and name not in _escaping(kernels)
            chosen |= {name} if name in outside or is_input or stores == uses else set()
    return chosen


def _stored(body: Body) -> Iterator[str]:
    yield from (base_of(each.target) for each in find(body, Assign))
    calls = (each.expr for each in find(body, Evaluate) if isinstance(each.expr, Call))
    yield from (base_of(call.arguments[0]) for call in calls if call.function.startswith("atomic") and call.arguments)


def _escaping(body: Body) -> set[str]:
    """Those whose address is taken, so that they may be written through it."""
    taken = {base_of(each.operand) for each in find(body, Unary) if each.op == "&"}
    return taken | {name for each in find(body, Declare) if each.type.pointers for name in names(each.value)}
