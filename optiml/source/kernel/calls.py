"""What a call may do.

A pure call computes a value. A modelled one is a load, a store or an atomic. A private one may touch memory in
ways that cannot be told, but does the same whichever thread runs it: it pins what it may touch, not the kernel.
"""

import functools
import re
from collections.abc import Container
from typing import TypeGuard

from optiml.source import Function, Source
from optiml.source.ctype import MATH_FUNCTIONS, Typer, is_builtin_type, is_library_function
from optiml.source.syntax import Assign, Body, Call, Evaluate, Launch, Node, Opaque, Type, Unary
from optiml.source.trees import STEPS, Tree, assigned, find, has_stores, names, types_in, variable_of, walk

LOADS = frozenset({"__ldg", "__ldca", "__ldcg", "__ldcs", "__ldlu", "__ldcv"})
STORES = frozenset({"__stwb", "__stcg", "__stcs", "__stwt"})
_OUTPUT_BY_POINTER = re.compile(r"(__)?sincos(pi)?f?|modff?|frexpf?")
_COOPERATIVE = re.compile(
    r"__(sync|shfl|ballot|any|all|match|reduce|activemask|threadfence|pipeline).*|\.sync|.*wmma::.*"
)
# One instruction from registers to a register, which the compiler itself is free to move or drop.
_ARITHMETIC = re.compile(
    r'asm\s*(volatile\s*)?\(\s*"(add|sub|mul|mad|fma|div|rcp|r?sqrt|ex2|lg2|sin|cos|tanh|min|max|cvt|bfe|bfi|prmt|lop3|shf)'
    r'(?![\w.]*\.cc)[\w.]* [%\d, ]+;(\\n|\\t)*"\s*:[^:;]*:[^:;]*\)\s*;'
)
_IN_WARP = re.compile(r"__(syncwarp|(shfl|ballot|any|all|match|reduce)\w*_sync|threadfence\w*)")
_WITHOUT_EFFECT = re.compile(r"assert|__assert_fail|__builtin_(assume|expect|unreachable)\w*|__trap")  # in a right run
_THROUGH_POINTERS = re.compile(r"(std::)?(memcpy|memset)|curand(_\w+)?|skipahead\w*|__nv_atomic_\w+")
_TEXTURE, _SURFACE = re.compile(r"tex([123]D|Cubemap)\w*"), re.compile(r"surf([123]D|Cubemap)\w*")
_SINGLE_INSTRUCTIONS = {"fabs", "fmax", "fmin", "fma", "floor", "ceil", "rint", "trunc", "copysign"}
_LONG = re.compile(r"(std::)?(sin|cos|sincos|tan|pow|[lt]gamma)f?")
_HARDWARE = ("threadIdx", "blockIdx", "blockDim", "gridDim")


def is_atomic(call: Call) -> bool:
    return call.function.startswith("atomic")


def is_costly(call: Call) -> bool:
    """Whether it is a function of the maths library that takes many instructions."""
    name = call.function.rpartition("::")[2]
    return not {name, name.removesuffix("f")}.isdisjoint(MATH_FUNCTIONS - _SINGLE_INSTRUCTIONS)


def has_long_functions(body: Body, source: Source) -> bool:
    """Whether it calls one whose code, with a slow path, is so long that copying the call by unrolling costs time."""
    return any(_LONG.fullmatch(call.function) for call in find(with_helpers(body, source), Call))


def is_cooperative(call: Call) -> bool:
    """Whether it is a barrier, a fence or an exchange between threads."""
    return bool(_COOPERATIVE.fullmatch(call.function))


def is_modelled(call: Call, source: Source) -> bool:
    """Whether all that it does shows in the accesses and the assignments of the code around it."""
    known = call.function in LOADS | STORES or _OUTPUT_BY_POINTER.fullmatch(call.function) or is_atomic(call)
    return is_pure(call, source) or (bool(known) and not _definitions(call, source))


def is_output(parameter: Type) -> bool:
    return parameter.is_reference and "const" not in parameter.qualifiers


def is_private(call: Call, source: Source, in_warps: bool = False) -> bool:
    """With `in_warps`, it may also exchange values within its warp."""
    if is_modelled(call, source) or (in_warps and _IN_WARP.fullmatch(call.function)):
        return True
    if call.receiver is not None:
        return False
    if not _definitions(call, source):
        patterns = (_WITHOUT_EFFECT, _THROUGH_POINTERS, _TEXTURE, _SURFACE)
        return call.function == "printf" or any(pattern.fullmatch(call.function) for pattern in patterns)
    for callee in _definitions(call, source):
        pairs = zip(source.parameter_types(callee).values(), call.arguments, strict=False)
        changes_unseen = any(is_output(type) and variable_of(argument) for type, argument in pairs)
        if changes_unseen or not _is_private_function(callee, source, in_warps):
            return False
    return True


@functools.lru_cache(maxsize=256)
def _is_private_function(function: Function, source: Source, in_warps: bool) -> bool:
    functions = [function, *helpers_of(source.body(function), source)]
    code = sum(map(source.body, functions), ())
    types = types_in(code)
    types += [type for each in functions for type in source.parameter_types(each).values()]
    outer = [source.variables[name].type for name in names(code) & source.variables.keys()]
    outside = [call for call in find(code, Call) if not _definitions(call, source)]
    return not (
        any(isinstance(node, Launch) or (isinstance(node, Opaque) and not _is_arithmetic(node)) for node in walk(code))
        or any(name.partition(".")[0] in _HARDWARE for name in names(code))
        or any("__shared__" in type.qualifiers for type in (*types, *outer))
        or any("volatile" in type.qualifiers and not in_warps for type in (*types, *outer))
        or not all(is_private(call, source, in_warps) for call in outside)
    )


def hidden_accesses(call: Call, source: Source, typer: Typer) -> tuple[bool, bool, bool]:
    """Whether it may print, and may read and write memory other than through its pointers to numbers."""
    helpers = helpers_of((Evaluate(call),), source) if _definitions(call, source) else []
    code = sum(map(source.body, helpers), ())
    called = [each.function for each in (call, *find(code, Call))]

    def leads_further(type: Type | None) -> bool:
        is_known = type and (is_builtin_type(type.name) or source.member_types(type.name))
        return not type or not is_known or _holds_pointer(type, source, typer)

    given = [(type := typer.of(each)) and Type(type.name, max(type.pointers - 1, 0)) for each in call.arguments]
    is_open = bool(helpers) and (
        any(map(leads_further, given))
        or any(is_output(t) for f in _definitions(call, source) for t in source.parameter_types(f).values())
        or bool(names(code) & (source.variables.keys() - source.constants.keys()))
    )
    stores = [node.target if isinstance(node, Assign) else node.operand for node in walk(code) if _is_store(node)]
    is_local = all((name := variable_of(target)) and name not in source.variables for target in stores)
    changes = not is_local or any(is_output(t) for f in helpers for t in source.parameter_types(f).values())
    changes = changes or any(not is_pure(each, source) and not _definitions(each, source) for each in find(code, Call))
    uses_surface = any(map(_SURFACE.fullmatch, called))
    reads = is_open or uses_surface or any(map(_TEXTURE.fullmatch, called))
    return "printf" in called, reads, (is_open and changes) or uses_surface


def _is_store(node: Node) -> TypeGuard[Assign | Unary]:
    return isinstance(node, Assign) or (isinstance(node, Unary) and node.op in STEPS)


def is_pure(call: Call, source: Source) -> bool:
    """Whether its result depends on the values of its arguments alone, and it changes nothing."""
    if method := source.computing_method(call):
        typer = source.typer(method)
        types = (Type(method.owner), *map(typer.standard, source.parameter_types(method).values()))
        return not any(_holds_pointer(type, source, typer) for type in types)
    if call.receiver is not None:
        return False
    if definitions := _definitions(call, source):
        return all(_is_pure_function(function, source) for function in definitions)
    return is_library_function(call.function) or call.function in source.aliases


def only_computes(tree: Tree, source: Source, allowed: Container[str] = ()) -> bool:
    """Whether it changes nothing, though it may load. Calls of the `allowed` functions count as pure."""
    is_clean = not has_stores(tree) and not find(tree, Opaque)
    return is_clean and all(call.function in allowed or is_pure(call, source) for call in find(tree, Call))


def _definitions(call: Call, source: Source) -> list[Function]:
    """The file's functions that it may mean."""
    if call.function.startswith("std::"):
        return []
    return [callee] if (callee := source.callee(call)) else source.overloads(call.function.rpartition("::")[2])


@functools.lru_cache(maxsize=256)
def _is_pure_function(function: Function, source: Source) -> bool:
    functions = [function, *helpers_of(source.body(function), source)]
    code = sum(map(source.body, functions), ())
    parameters = [(type, source.typer(each)) for each in functions for type in source.parameter_types(each).values()]
    fixed = {"const", "constexpr", "__constant__"}
    changing = {name for name, variable in source.variables.items() if fixed.isdisjoint(variable.type.qualifiers)}
    return _is_private_function(function, source, False) and not (
        any(is_output(type) or _holds_pointer(typer.standard(type), source, typer) for type, typer in parameters)
        or names(code) & changing
        or assigned(code) & source.variables.keys()
        or not all(_definitions(call, source) or is_pure(call, source) for call in find(code, Call))
    )


def _holds_pointer(type: Type, source: Source, typer: Typer) -> bool:
    members = map(typer.standard, source.member_types(type.name).values())
    return type.pointers > 0 or any(_holds_pointer(member, source, typer) for member in members)


def _is_arithmetic(statement: Opaque) -> bool:
    return bool(_ARITHMETIC.fullmatch(statement.text.strip()))


def helpers_of(body: Body, source: Source) -> list[Function]:
    """Every function of the file that the statements may call."""
    reached: list[Function] = []
    pending = find(body, Call)
    while pending:
        for function in _definitions(pending.pop(), source):
            if function not in reached:
                reached.append(function)
                pending += find(source.body(function), Call)
    return reached


def with_helpers(body: Body, source: Source) -> Body:
    return sum(map(source.body, helpers_of(body, source)), body)
