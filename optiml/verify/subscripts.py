"""Subscripts that certainly lie outside a local array.

The compiler keeps such an array in registers and drops the stray access, so no run shows it. The next compiler may not.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from optiml.core.records import Program
from optiml.source import Source, read
from optiml.source.evaluate import Number, evaluate
from optiml.source.joined_files import joined
from optiml.source.syntax import (
    Assign,
    Binary,
    Block,
    Body,
    Call,
    Conditional,
    Declare,
    Expr,
    For,
    If,
    Index,
    Jump,
    Name,
    Node,
    Opaque,
    Unary,
    While,
)
from optiml.source.trees import assigned, children, walk

_MOST_TRIPS = 1024


@dataclass(frozen=True)
class _Known:
    constants: dict[str, Number]
    counters: dict[str, Number] = field(default_factory=dict)  # values that this place is sure to meet
    arrays: dict[str, list[int]] = field(default_factory=dict)

    def value(self, expr: Expr | None) -> Number | None:
        return None if expr is None else evaluate(expr, self.constants | self.counters)

    def without(self, name: str) -> "_Known":
        constants, counters = ({n: v for n, v in each.items() if n != name} for each in (self.constants, self.counters))
        return _Known(constants, counters, {n: dims for n, dims in self.arrays.items() if n != name})


def stray_subscript(original: Program, program: Program) -> str:
    """One that the edit brought in."""
    found = _strays(read(joined(program)))
    return min(found and found - _strays(read(joined(original))), default="")


def _strays(source: Source) -> set[str]:
    constants: dict[str, Number] = {}
    for name, expr in source.constants.items():
        constants |= {} if (value := evaluate(expr, constants)) is None else {name: value}
    found: set[str] = set()
    for function in source.functions:
        hidden = {*source.parameter_types(function), *(name for _, name, _ in function.template_parameters)}
        known = _Known({name: value for name, value in constants.items() if name not in hidden})
        found |= {f"`{function.name}` {text}" for text in _in_body(source.body(function), known)}
    return found


def _in_body(body: Body, known: _Known) -> Iterator[str]:
    for statement in body:
        yield from _in(statement, known)
        if isinstance(statement, Declare):
            known = _after(statement, known)


def _after(declared: Declare, known: _Known) -> _Known:
    dims, value = [known.value(each) for each in declared.dims], known.value(declared.value)
    known, qualifiers = known.without(declared.name), set(declared.type.qualifiers)
    if dims and all(dims) and "__shared__" not in qualifiers:
        return replace(known, arrays=known.arrays | {declared.name: [int(each or 0) for each in dims]})
    if isinstance(value, int) and qualifiers & {"const", "constexpr"} and "int" in declared.type.name:
        is_fixed = declared.value is not None and evaluate(declared.value, known.constants) is not None
        (known.constants if is_fixed else known.counters)[declared.name] = value
    return known


def _in(node: Node, known: _Known) -> Iterator[str]:
    unsure = replace(known, counters={})
    match node:
        case For(init=(Declare(name=name),), body=body) if values := _counted(node, known):
            inner = known.without(name)
            for value in {values[0], values[-1]}:
                yield from _in_body(body, replace(inner, counters=inner.counters | {name: value}))
        case For(init=init, body=body):
            yield from _in_body((*init, Block(body)), unsure)
        case While(body=body):
            yield from _in_body(body, unsure)
        case Block(body):
            yield from _in_body(body, known)
        case If(test, then, otherwise) if (holds := known.value(test)) is not None:
            yield from _in_body(then if holds else otherwise, known)
        case If(_, then, otherwise):
            yield from _in_body((Block(then), Block(otherwise)), unsure)
        case Conditional(first) | Binary("&&" | "||", first):
            yield from _in(first, known)
        case Unary("&") | Call("sizeof" | "decltype"):
            pass
        case _:
            yield from _outside(node, known) if isinstance(node, Index) else ()
            for child in (each for each in children(node) if isinstance(each, Expr)):
                yield from _in(child, known)


def _counted(loop: For, known: _Known) -> list[Number]:
    """Its counter's values, if nothing but its head decides them."""
    (counter,) = loop.init
    assert isinstance(counter, Declare)
    may_leave = any(isinstance(each, Jump | Opaque) for each in walk(loop.body))
    if may_leave or counter.name in assigned(loop.body) or len(loop.step) != 1:
        return []
    step, value, values = loop.step[0], known.value(counter.value), list[Number]()
    if not (isinstance(step, Assign) and step.target == Name(counter.name) and step.op != "="):
        return []
    while value is not None and (value >= 0 or counter.type.name == "int") and len(values) < _MOST_TRIPS:
        here = replace(known, counters=known.counters | {counter.name: value})
        if not (holds := here.value(loop.test)):
            return [] if holds is None else values
        values.append(value)
        value = here.value(Binary(step.op[:-1], step.target, step.value))
    return []


def _outside(access: Index, known: _Known) -> Iterator[str]:
    """An array of several dimensions counts as one row."""
    base, subscripts = access.base, [known.value(access.index)]
    while isinstance(base, Index):
        subscripts.insert(0, known.value(base.index))
        base = base.base
    dims = known.arrays.get(base.name, []) if isinstance(base, Name) else []
    if isinstance(base, Name) and len(dims) == len(subscripts) and None not in subscripts:
        offset = sum((each or 0) * math.prod(dims[at + 1 :]) for at, each in enumerate(subscripts))
        if not 0 <= offset < math.prod(dims):
            yield f"uses element {offset} of `{base.name}`, which has {math.prod(dims)}"
