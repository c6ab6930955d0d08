"""Cooperative groups and CUB's block reductions as the barriers, shuffles and trees that they stand for."""

import math
import re
from dataclasses import replace

from optiml.source.ctype import is_integer, is_number, size_of
from optiml.source.kernel.fresh_names import claim
from optiml.source.kernel.inline import always_evaluated
from optiml.source.kernel.kernel import Kernel
from optiml.source.kernel.operators import ROUNDING, exchanged, updated
from optiml.source.kernel.statements import BARRIER, THREAD, assign, plus, times, under
from optiml.source.parser import parse_expression, parse_statements
from optiml.source.syntax import (
    Alias,
    Binary,
    Body,
    Call,
    Cast,
    Declare,
    Evaluate,
    Expr,
    For,
    If,
    Index,
    Literal,
    Member,
    Name,
    Node,
    Stmt,
    Type,
    number,
)
from optiml.source.trees import declared_in, find, map_bodies, names, replace_where, transform, types_in

_ALL_LANES = Literal("0xffffffffu")
_OPERATORS = {"plus": "+", "Sum": "+", "greater": "max", "maximum": "max", "Max": "max"}
_OPERATORS |= {"less": "min", "minimum": "min", "Min": "min", "bit_and": "&", "bit_or": "|", "bit_xor": "^"}
_LIBRARIES = ("cub::", "cuda::", "::cuda::", "cg::", "cooperative_groups::")
_COORDINATES = {".group_index": "blockIdx", ".thread_index": "threadIdx", ".group_dim": "blockDim"}
_RANKS = {  # in blocks that run along x alone
    "block": {".thread_rank": "threadIdx.x", ".size": "blockDim.x", ".num_threads": "blockDim.x"},
    "warp": {".thread_rank": "threadIdx.x % 32", ".size": "32u", ".num_threads": "32u"}
    | {".meta_group_rank": "threadIdx.x / 32", ".meta_group_size": "blockDim.x / 32"},
}
_EXCHANGES = (".shfl", ".shfl_down", ".shfl_up", ".shfl_xor", ".ballot", ".any", ".all")


def with_plain_collectives(kernel: Kernel) -> Body:
    """The body itself, for each library of which it uses anything that has no plain form here."""
    return without_block_reduce(_without_groups(kernel.body, kernel), kernel)


def _operator(functor: Expr, type: Type | None, kernel: Kernel) -> str | None:
    """For a library's own functor, where the plain form's order of operations may differ from the library's."""
    name = functor.function if isinstance(functor, Call) else functor.type.name if isinstance(functor, Cast) else ""
    op = _OPERATORS.get(name.partition("<")[0].rpartition("::")[2]) if name.startswith(_LIBRARIES) else None
    is_plain = type is not None and is_number(type) and exchanged(type) == type
    must_keep_order = op in ROUNDING and not is_integer(type) and kernel.terms.precision == "exact"
    return op if type and (is_plain or (op == "+" and not size_of(type))) and not must_keep_order else None


def _halving(counter: str, first: int, body: Body) -> For:
    (loop,) = parse_statements(f"for (int {counter} = {first}; {counter} > 0; {counter} /= 2) {{}}")
    assert isinstance(loop, For)
    return replace(loop, body=body, span=None)


def _ahead(statement: Stmt, call: Call, steps: Body, result: Expr) -> Body:
    """The statement with `result` in place of the call, after the steps that compute it."""
    rest = replace_where(replace(statement, comments=()), lambda node: result if node is call else None)
    return (*under(statement.comments, steps), rest)


def _calls_of(statement: Stmt) -> list[Call]:
    return always_evaluated(statement) if isinstance(statement, Declare | Evaluate) else []


def _without_groups(body: Body, kernel: Kernel) -> Body:
    groups: dict[Expr, str] = {}
    for declare in find(body, Declare):
        match declare.value:
            case Call(function) if function.endswith("this_thread_block"):
                groups |= {Name(declare.name): "block", declare.value: "block"}
            case Call(function, _, (size,)) if (
                function.endswith("tiled_partition") and kernel.scope.constant(size) == 32
            ):
                groups[Name(declare.name)] = "warp"
    if not groups:
        return body
    is_flat = all(kernel.facts.constant(f"blockDim.{d}") == 1 for d in "yz")
    taken = kernel.taken | set(kernel.scope.declarations)

    def plain(node: Node) -> Node | Body | None:
        match node:
            case Declare(name=name) if Name(name) in groups:
                return ()
            case Call(".sync", (), _, group) | Call("cg::sync" | "cooperative_groups::sync", (group,)) if (
                group in groups
            ):
                return BARRIER.expr if groups[group] == "block" else Call("__syncwarp")
            case Member(Call(method, (), _, group), d) if group in groups and method in _COORDINATES:
                return Name(f"{_COORDINATES[method]}.{d}")
            case Call(method, (), _, group) if group in groups and is_flat and method in _RANKS[groups[group]]:
                return parse_expression(_RANKS[groups[group]][method])
            case Call(method, arguments, _, group) if group in groups and method in _EXCHANGES:
                type = kernel.scope.type_of(arguments[0])
                if is_number(type):
                    return Call(f"__{method[1:]}_sync", (_ALL_LANES, *arguments))
        return None

    def reduced(statement: Stmt) -> Body:
        for call in reversed(_calls_of(statement)):
            if (
                call.function in ("cg::reduce", "cooperative_groups::reduce")
                and groups.get(call.arguments[0]) == "warp"
            ):
                type = kernel.scope.type_of(call.arguments[1])
                if type and size_of(type) and (op := _operator(call.arguments[2], type, kernel)):
                    total, step = Name(claim("of_warp", taken)), claim("step", set(taken))
                    other = Call("__shfl_xor_sync", (_ALL_LANES, total, Name(step)))
                    steps = (
                        Declare(type, total.name, call.arguments[1]),
                        _halving(step, 16, (updated(op, total, other),)),
                    )
                    *ahead, rest = _ahead(statement, call, steps, total)
                    return (*ahead, *reduced(rest))
        return (statement,)

    new = transform(map_bodies(body, lambda inner: sum(map(reduced, inner), ())), plain)
    return body if any(Name(name) in groups for name in names(new)) else new


def without_block_reduce(body: Body, kernel: Kernel) -> Body:
    """Of the kernel or a helper. Each reduction gets an array of its own, whose first slot is its result."""
    if "BlockReduce" not in kernel.source.identifiers or kernel.block is None:
        return body
    aliases = {**kernel.source.aliases, **{alias.name: alias.type for alias in find(body, Alias)}}
    size, storage = math.prod(kernel.block), dict[str, Type]()
    for declare in find(body, Declare):
        owner = declare.type.name.removesuffix("::TempStorage")
        if found := re.fullmatch(r"cub::BlockReduce<\s*([\w ]+),.*", aliases.get(owner, Type(owner)).name):
            storage |= {declare.name: Type(found[1])} if owner != declare.type.name else {}
    if not storage or kernel.block[2] > 1 or size & (size - 1):
        return body
    taken = kernel.taken | names(body) | declared_in((*body, *kernel.body))
    rank = plus(times(Name("threadIdx.y"), number(kernel.block[0])), THREAD) if kernel.block[1] > 1 else THREAD

    def reduced(statement: Stmt) -> Body:
        for call in reversed(_calls_of(statement)):
            match call:
                case Call(".Sum" | ".Reduce", (value, *functor), _, Cast(_, Name(own)) | Call(_, (Name(own),))) if (
                    own in storage and len(functor) == (call.function == ".Reduce")
                ):
                    type = kernel.scope.typer.standard(storage[own])
                    op = _operator(functor[0] if functor else Call("cub::Sum"), type, kernel)
                    if op and not any(value == Name(each.name) for each in find(body, Declare) if each.dims):
                        array = Name(claim("partial", taken))
                        shared = Declare(
                            replace(storage[own], qualifiers=("__shared__",)), array.name, None, (number(size),)
                        )
                        steps = (shared, *_tree(array, rank, value, op, size, claim("step", set(taken))))
                        *ahead, rest = _ahead(statement, call, steps, Index(array, number(0)))
                        return (*ahead, *reduced(rest))
        return (statement,)

    def is_storage(node: Node) -> bool:
        is_alias = isinstance(node, Alias) and node.type.name.startswith("cub::BlockReduce")
        return is_alias or (isinstance(node, Declare) and node.name in storage)

    new = map_bodies(body, lambda inner: sum((reduced(each) for each in inner if not is_storage(each)), ()))
    types = [type.name.partition("::")[0] for type in types_in(new)]
    is_named = any("BlockReduce" in aliases.get(type, Type(type)).name for type in types)
    return body if is_named or names(new) & storage.keys() else new


def _tree(array: Name, rank: Expr, value: Expr, op: str, size: int, step: str) -> Body:
    own, other = Index(array, rank), Index(array, Binary("+", rank, Name(step)))
    one_round = (If(Binary("<", rank, Name(step)), (updated(op, own, other),)), BARRIER)
    return assign(own, value), BARRIER, _halving(step, size // 2, one_round)
