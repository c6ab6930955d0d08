"""Short ways to write the statements that rewrites emit."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from optiml.source.syntax import Assign, Binary, Body, Call, Declare, Evaluate, Expr, For, Name, Stmt, Type, number

THREAD, BARRIER = Name("threadIdx.x"), Evaluate(Call("__syncthreads"))


def plus(a: Expr, b: Expr) -> Expr:
    return b if a == number(0) else a if b == number(0) else Binary("+", a, b)


def times(a: Expr, b: Expr) -> Expr:
    return b if a == number(1) else a if b == number(1) else Binary("*", a, b)


def is_multiple(size: Expr, width: int) -> Expr:
    return Binary("==", Binary("%", size, number(width)), number(0))


def digits_of(flat: Expr, extents: Sequence[Expr]) -> list[Expr]:
    """A flat index taken apart, the fastest digit first. It is taken to be below the product of the extents."""
    quotients = list(itertools.accumulate(extents[:-1], lambda rest, extent: Binary("/", rest, extent), initial=flat))
    return [*(Binary("%", rest, extent) for rest, extent in zip(quotients[:-1], extents, strict=False)), quotients[-1]]


def assign(target: Expr, value: Expr) -> Stmt:
    return Evaluate(Assign("=", target, value))


def constant(type: Type, name: str, value: Expr) -> Declare:
    return Declare(Type(type.name, qualifiers=("const",)), name, value)


def loop(type: Type, counter: str, start: Expr, stop: Expr, step: Expr, body: Body, pragma: str = "") -> For:
    advance = Assign("+=", Name(counter), step, spelling="++" if step == number(1) else "")
    return For((Declare(Type(type.name), counter, start),), Binary("<", Name(counter), stop), (advance,), body, pragma)


def unrolled(counter: str, values: Expr | range, body: Body) -> For:
    """Over a range, or from zero up to a count."""
    ends = (
        map(number, (values.start, values.stop, values.step))
        if isinstance(values, range)
        else (number(0), values, number(1))
    )
    start, stop, step = ends
    return loop(Type("int"), counter, start, stop, step, body, "unroll")


def under(comments: tuple[str, ...], body: Body) -> Body:
    """The statements, with more comment lines above the first."""
    return (replace(body[0], comments=comments + body[0].comments), *body[1:]) if body else body


def power_of_two_above(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()
