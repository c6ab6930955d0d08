"""Every load, store and atomic in a body, traced back through pointer temporaries to its buffer."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal

from optiml.source.ctype import is_pointer, size_of
from optiml.source.kernel.calls import LOADS, STORES, hidden_accesses, is_atomic, is_pure
from optiml.source.kernel.poly import ONE, ZERO, Poly
from optiml.source.kernel.scope import Scope
from optiml.source.kernel.tidy import negated, own_jumps
from optiml.source.syntax import (
    Assign,
    Binary,
    Body,
    Call,
    Cast,
    Conditional,
    Declare,
    Expr,
    For,
    If,
    Index,
    Jump,
    Member,
    Name,
    Node,
    Opaque,
    Type,
    Unary,
    While,
)
from optiml.source.trees import STEPS, children, dotted, find

Kind = Literal["read", "write", "atomic"]
UNKNOWN_BUFFER = "?"  # it may be any buffer
CONSOLE = "$console"  # the buffer that printf writes
AFTER_JUMP = Name("$not_left")  # among the conditions of an access that a break, continue or return may skip


@dataclass(frozen=True)
class Access:
    """`a[i] += x` is two of these, a read and a write, with the same node."""

    buffer: str  # a pointer parameter ("x", or "p.x" in a struct), an array, or UNKNOWN_BUFFER
    index: Poly | None  # in elements of the buffer, with all of an array's subscripts; None if it cannot be told
    kind: Kind
    node: Expr  # the subscript, the `*p`, or the call
    type: Type | None  # of the value that moves
    space: Literal["global", "shared", "local", "constant"]
    loops: tuple[For | While, ...]  # around it, outermost first
    conditions: tuple[Expr, ...]  # all true when it happens; the tests of loops are not among them
    width: int = 1  # in elements of the buffer: 4 for a float4 that is read from floats
    member: Member | None = None  # of the element, if it touches only that


def accesses(scope: Scope, body: Body | None = None) -> list[Access]:
    """The accesses of the scope's body, or of a part of it, in the order in which one trip makes them."""
    collector = _Collector(scope)
    collector.body(scope.body if body is None else body, _Place())
    return collector.found


def always_happen(uses: list[Access], scope: Scope) -> bool:
    """Whether one of them is made whichever way the branches go, so that moving it cannot leave its buffer."""

    def covers(paths: set[tuple[Expr, ...]]) -> bool:
        def beyond(test: Expr) -> set[tuple[Expr, ...]]:
            return {path[1:] for path in paths if path[0] == test}

        tests = {path[0] for path in paths if path}
        return () in paths or any(covers(beyond(test)) and covers(beyond(negated(test, scope.typer))) for test in tests)

    return covers({use.conditions for use in uses if not use.loops})


def address(scope: Scope, pointer: Expr, seen: frozenset[str] = frozenset()) -> tuple[str, Poly | None]:
    """The buffer that a pointer points into, and its offset in that buffer's elements."""
    match pointer:
        case Name(name) if name in scope.definitions and scope.is_pure(scope.definitions[name]):
            return address(scope, scope.definitions[name], seen)
        case Name(name) if name in scope.mutable or _is_pointer_variable(scope, name):
            return _root_of_variable(scope, name, seen), None
        case Name() | Member() if buffer := dotted(pointer):
            is_own = isinstance(pointer, Member) and buffer.partition(".")[0] in {*scope.declarations, *scope.mutable}
            return (UNKNOWN_BUFFER, None) if is_own else (buffer, ZERO)
        case Cast(_, inner) | Unary("&", Unary("*", inner)):
            return address(scope, inner, seen)
        case Unary("&", Name(name)):
            return name, ZERO
        case Unary(op, inner) if op in STEPS:
            return address(scope, inner, seen)[0], None
        case Unary("&", Member(Index() as element)):
            return address(scope, Unary("&", element), seen)[0], None
        case Unary("&", Index(base, index)):
            return _advanced(scope, base, scope.form(index), seen)
        case Index(base, index) if _rank(scope, pointer):  # a row of an array
            return _advanced(scope, base, scope.form(index), seen)
        case Binary("+" | "-" as op, left, right):
            base, index = (left, right) if is_pointer(scope.type_of(left)) else (right, left)
            return _advanced(scope, base, scope.form(index) * (-1 if op == "-" else 1), seen)
        case Conditional(_, then, otherwise):
            roots = {address(scope, side, seen)[0] for side in (then, otherwise)}
            return roots.pop() if len(roots) == 1 else UNKNOWN_BUFFER, None
    return UNKNOWN_BUFFER, None


def _is_pointer_variable(scope: Scope, name: str) -> bool:
    declare = scope.declarations.get(name)
    return declare is not None and not declare.dims


def _root_of_variable(scope: Scope, name: str, seen: frozenset[str]) -> str:
    if name in seen:
        return name
    values = [a.value for a in find(scope.body, Assign) if a.op == "=" and a.target == Name(name)]
    declared = [d for d in (*find(scope.body, Declare), scope.declarations.get(name)) if d and d.name == name]
    values += [declare.value for declare in declared if declare.value and not declare.dims]
    roots = {address(scope, value, seen | {name})[0] for value in values} - {name}
    roots |= {name} if not declared or declared[0].dims else set()
    return roots.pop() if len(roots) == 1 else UNKNOWN_BUFFER


def _array(scope: Scope, name: str) -> Declare | None:
    declare = scope.declarations.get(name) or scope.source.variables.get(name)
    return declare if declare and declare.dims else None


def _rank(scope: Scope, expr: Expr) -> int:
    """How many subscripts an array expression still takes."""
    if isinstance(expr, Index):
        return max(_rank(scope, expr.base) - 1, 0)
    return len(array.dims) if isinstance(expr, Name) and (array := _array(scope, expr.name)) else 0


def _width(scope: Scope, pointer: Expr, buffer: str) -> Poly | None:
    """How many of the buffer's elements one step of the pointer passes."""
    array, rank = _array(scope, buffer), _rank(scope, pointer)
    if array and rank:
        return math.prod((scope.form(dim) for dim in array.dims[len(array.dims) - rank + 1 :]), start=ONE)
    base, _, member = buffer.partition(".")
    own, through = scope.type_of(Member(Name(base), member) if member else Name(buffer)), scope.type_of(pointer)
    if own is None or through is None:
        return None
    element = Type(own.name) if array else own.element
    if element == through.element:
        return ONE
    step, size = size_of(through.element), size_of(element)
    return Poly.of(step // size) if step and size and step % size == 0 else None


def _advanced(scope: Scope, base: Expr, steps: Poly, seen: frozenset[str]) -> tuple[str, Poly | None]:
    buffer, offset = address(scope, base, seen)
    width = _width(scope, base, buffer)
    if offset is None or width is None:
        return buffer, None
    is_summed_as_address = (offset.atoms and steps.atoms) or width != ONE  # so in 64 bits
    return buffer, (offset + steps * width).widened(bool(is_summed_as_address) and not _array(scope, buffer))


@dataclass(frozen=True)
class _Place:
    loops: tuple[For | While, ...] = ()
    conditions: tuple[Expr, ...] = ()

    def under(self, condition: Expr) -> "_Place":
        return replace(self, conditions=(*self.conditions, condition))


@dataclass
class _Collector:
    scope: Scope
    found: list[Access] = field(default_factory=list)

    def body(self, body: Body, place: _Place) -> None:
        for statement in body:
            match statement:
                case If(test, then, otherwise):
                    self.visit(test, place)
                    self.body(then, place.under(test))
                    self.body(otherwise, place.under(negated(test, self.scope.typer)))
                case For() | While():
                    self.body(statement.init if isinstance(statement, For) else (), place)
                    inside = replace(place, loops=(*place.loops, statement))
                    self.visit(statement.test, inside)
                    self.body(statement.body, inside)
                    for step in statement.step if isinstance(statement, For) else ():
                        self.visit(step, inside)
                case Opaque():
                    self.found.append(Access(UNKNOWN_BUFFER, None, "write", Name(""), None, "global", place.loops, ()))
                case _ if hasattr(statement, "body"):
                    self.body(statement.body, place)
                case _:
                    self.visit(statement, place)
            match statement:
                case If(test, (Jump(),), ()):
                    place = place.under(negated(test, self.scope.typer))
                case _ if own_jumps((statement,)):
                    place = place.under(AFTER_JUMP)

    def visit(self, node: Node | None, place: _Place, kinds: tuple[Kind, ...] = ("read",)) -> None:
        match node:
            case None:
                return
            case Assign(op, target, value):
                self.visit(value, place)
                self.visit(target, place, ("write",) if op == "=" else ("read", "write"))
            case Unary(op, target) if op in STEPS or op == "&":
                self.visit(target, place, () if op == "&" else ("read", "write"))
            case Member(base):
                first = len(self.found)
                self.visit(base, place, kinds)
                self.found[first:] = [replace(a, member=node) if a.node is base else a for a in self.found[first:]]
            case Index(base) | Unary("*", base):
                for child in children(node):
                    self.visit(child, place)
                if not _rank(self.scope, node):
                    self.record(Unary("&", node), base, node, kinds, place)
            case Name(name) if name in self.scope.source.variables and not _array(self.scope, name):
                if name not in self.scope.constants and name not in self.scope.declarations:
                    self.record(Unary("&", node), Unary("&", node), node, kinds, place)
            case Conditional(test, then, otherwise):
                self.visit(test, place)
                self.visit(then, place.under(test), kinds)
                self.visit(otherwise, place.under(negated(test, self.scope.typer)), kinds)
            case Binary("&&" | "||" as op, left, right):
                self.visit(left, place)
                self.visit(right, place.under(left if op == "&&" else negated(left, self.scope.typer)))
            case Call("sizeof"):
                return
            case _:
                for child in children(node):
                    self.visit(child, place)
                if isinstance(node, Call) and not is_pure(node, self.scope.source):
                    self.call(node, place)

    def call(self, call: Call, place: _Place) -> None:
        if is_atomic(call) or call.function in LOADS | STORES:
            kind: Kind = "atomic" if is_atomic(call) else "read" if call.function in LOADS else "write"
            for pointer in call.arguments[:1]:
                self.record(pointer, pointer, call, (kind,), place)
            return
        prints, reads, writes = hidden_accesses(call, self.scope.source, self.scope.typer)
        hidden: list[tuple[str, Kind, bool]] = [(CONSOLE, "read", prints), (CONSOLE, "write", prints)]
        hidden += [(UNKNOWN_BUFFER, "read", reads), (UNKNOWN_BUFFER, "write", writes)]
        for buffer, kind, _ in filter(lambda each: each[2], hidden):
            self.found.append(Access(buffer, None, kind, call, None, "global", place.loops, place.conditions))
        for argument in call.arguments if call.function not in ("printf", "assert", "__builtin_assume_aligned") else ():
            if is_pointer(self.scope.type_of(argument)) and not (
                isinstance(argument, Unary) and dotted(argument.operand)
            ):
                first = len(self.found)
                self.record(argument, argument, call, ("read", "write"), place)
                self.found[first:] = [replace(access, index=None) for access in self.found[first:]]

    def record(self, pointer: Expr, through: Expr, node: Expr, kinds: tuple[Kind, ...], place: _Place) -> None:
        buffer, index = address(self.scope, pointer)
        declare = self.scope.declarations.get(buffer) or self.scope.source.variables.get(buffer)
        points_elsewhere = declare and declare.type.pointers and buffer not in self.scope.declarations
        qualifiers = declare.type.qualifiers if declare and not points_elsewhere else ()
        space: Literal["global", "shared", "local", "constant"] = "global"
        if "__shared__" in qualifiers or "__constant__" in qualifiers:
            space = "shared" if "__shared__" in qualifiers else "constant"
        elif buffer in self.scope.declarations:
            space = "local"
        width = _width(self.scope, through, buffer) if declare is None or declare.dims else ONE
        type = (pointee := self.scope.type_of(pointer)) and pointee.element
        index = index if width else None
        for kind in kinds:
            elements = (width and width.constant) or 1
            self.found.append(Access(buffer, index, kind, node, type, space, place.loops, place.conditions, elements))
