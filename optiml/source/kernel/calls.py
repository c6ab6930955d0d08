"""What a call may do."""

import functools
import re

from optiml.source import Function, Source
from optiml.source.ctype import is_library_function
from optiml.source.syntax import BUILTINS, Body, Call, Declare, Launch, Opaque
from optiml.source.trees import assigned, find, names, walk

LOADS = frozenset({"__ldg", "__ldca", "__ldcg", "__ldcs", "__ldlu", "__ldcv"})
STORES = frozenset({"__stwb", "__stcg", "__stcs", "__stwt"})
_OUTPUT_BY_POINTER = re.compile(r"(__)?sincos(pi)?f?|modff?|frexpf?")
_COOPERATIVE = re.compile(
    r"__(sync|shfl|ballot|any|all|match|reduce|activemask|threadfence|pipeline).*|\.sync|.*wmma::.*"
)


# One instruction from registers to a register, which the compiler itself is free to move or drop.
_ARITHMETIC = re.compile(
    r'asm\s*\(\s*"(add|sub|mul|mad|fma|div|rcp|r?sqrt|ex2|lg2|sin|cos|tanh|min|max|cvt|bfe|bfi|prmt|lop3|shf)'
    r'(?![\w.]*\.cc)[\w.]* [%\d, ]+;(\\n|\\t)*"\s*:[^:;]*:[^:;]*\)\s*;'
)


def is_atomic(call: Call) -> bool:
    return call.function.startswith("atomic")


def is_cooperative(call: Call) -> bool:
    """Whether it is a barrier, a fence or an exchange between threads."""
    return bool(_COOPERATIVE.fullmatch(call.function))


def is_modelled(call: Call, source: Source) -> bool:
    """Whether all that it does shows in the accesses and the assignments of the code around it."""
    known = call.function in LOADS | STORES or _OUTPUT_BY_POINTER.fullmatch(call.function) or is_atomic(call)
    return is_pure(call, source) or (bool(known) and not _definitions(call, source))


def is_pure(call: Call, source: Source, depth: int = 0) -> bool:
    """Whether its result depends on the values of its arguments alone, and it changes nothing."""
    if call.receiver is not None:
        return False
    if definitions := _definitions(call, source):
        return depth < 8 and all(_is_pure_function(function, source, depth) for function in definitions)
    return is_library_function(call.function) or call.function in source.aliases


def _definitions(call: Call, source: Source) -> list[Function]:
    own = not call.function.startswith("std::")
    return [function for function in source.functions if own and function.name == call.function.rpartition("::")[2]]


@functools.lru_cache(maxsize=256)
def _is_pure_function(function: Function, source: Source, depth: int) -> bool:
    typer, body = source.typer(function), source.body(function)
    for type in source.parameter_types(function).values():
        standard = typer.standard(type)
        holds_pointer = standard.pointers or any(t.pointers for t in source.member_types(standard.name).values())
        if holds_pointer or (type.is_reference and "const" not in type.qualifiers):
            return False
    fixed = {"const", "constexpr", "__constant__"}
    changing = {name for name, variable in source.variables.items() if fixed.isdisjoint(variable.type.qualifiers)}
    return not (
        any(isinstance(node, Launch) or (isinstance(node, Opaque) and not _is_arithmetic(node)) for node in walk(body))
        or names(body) & (BUILTINS | changing)
        or assigned(body) & set(source.variables)
        or any("__shared__" in declare.type.qualifiers for declare in find(body, Declare))
        or not all(is_pure(call, source, depth + 1) for call in find(body, Call))
    )


def _is_arithmetic(statement: Opaque) -> bool:
    return bool(_ARITHMETIC.fullmatch(statement.text.strip()))


def helpers_of(body: Body, source: Source) -> list[Function]:
    """Every function of the file that the statements may call."""
    reached: list[Function] = []
    pending = [call.function.rpartition("::")[2].lstrip(".->") for call in find(body, Call)]
    while pending:
        for function in source.overloads(pending.pop()):
            if function not in reached:
                reached.append(function)
                pending += function.calls
    return reached


def with_helpers(body: Body, source: Source) -> Body:
    return sum(map(source.body, helpers_of(body, source)), body)
