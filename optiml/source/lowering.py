"""What syntax trees have no node for, in terms of what they have: switches, lambdas and short methods."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from optiml.source.ctype import is_builtin_type, is_library_function
from optiml.source.syntax import (
    Assign,
    Binary,
    Block,
    Body,
    Call,
    Cast,
    Conditional,
    Declare,
    Evaluate,
    Expr,
    For,
    If,
    Jump,
    Member,
    Name,
    Node,
    Opaque,
    Stmt,
    Type,
    Unary,
    While,
)
from optiml.source.trees import (
    Tree,
    assigned,
    bodies,
    chain,
    declared_in,
    find,
    has_stores,
    names,
    rename,
    stored_value,
    substitute,
    transform,
    walk,
)

T = TypeVar("T", bound=Tree)
_MOST_NODES = 2000  # of a callee, with what it has taken in itself
_MOST_ASSIGNMENTS = 6  # each may triple the size of the value


@dataclass(frozen=True)
class Case:
    labels: tuple[Expr | None, ...]  # None is `default`
    body: Body


@dataclass(frozen=True)
class Callable:
    """A lambda or a method, whose body can stand in for its calls."""

    parameters: tuple[tuple[str, Type], ...]
    body: Body
    result: Type | None = None  # None if it is deduced
    fields: tuple[str, ...] = ()  # of a method's class
    position: int = 0  # of a lambda
    captures_copies: bool = False

    @property
    def definitions(self) -> Body:
        """Its body, in which a variable that is assigned is declared anew: `if (x < 0) x = 0;` defines another x."""
        types, done, left = dict(self.parameters), list[Stmt](), _MOST_ASSIGNMENTS
        for statement in self.body:
            match statement:
                case Declare(type, name):
                    types[name] = type
                case Evaluate(Assign(op, Name(name), value)) | If(_, (Evaluate(Assign(op, Name(name), value)),), ()):
                    own, value = types.get(name), stored_value(op, Name(name), value)
                    if left and own and is_builtin_type(own.name) and own == Type(own.name) != Type("auto"):
                        if isinstance(statement, If):
                            value = Conditional(statement.test, Cast(own, value), Name(name))
                        statement, left = Declare(own, name, value), left - 1
            done.append(statement)
        return tuple(done)

    def value(self, call: Call) -> Expr | None:
        result = as_expression(body := self.definitions)
        repeated = (*call.arguments, *(each.value for each in find(body, Declare) if each.value))
        if result is None or has_stores(result) or not self._takes(call) or not all(map(is_inert, repeated)):
            return None
        values = {field: Member(call.receiver, field) for field in self.fields if call.receiver}
        pairs = zip(self.parameters, call.arguments, strict=True)
        result = substitute(result, values | {name: _converted(argument, type) for (name, type), argument in pairs})
        return replace(_unplaced(_converted(result, self.result or Type("auto"))), span=call.span)

    def statement(self, call: Call, taken: set[str]) -> Block | None:
        if not self._takes(call) or any(jump.kind == "return" for jump in find(self.body, Jump)):
            return None
        fresh = {name: next(n for k in range(99) if (n := name + "_" * k) not in taken) for name, _ in self.parameters}
        pairs = zip(self.parameters, call.arguments, strict=True)
        copies = (Declare(type, fresh[name], argument) for (name, type), argument in pairs)
        return Block(_unplaced((*copies, *rename(self.body, fresh))))

    def _takes(self, call: Call) -> bool:
        is_plain = len(find(self.body, Node)) < _MOST_NODES and not find(self.body, Opaque)
        return is_plain and not call.template and len(call.arguments) == len(self.parameters)


def as_expression(body: Body) -> Expr | None:
    """The value that a function returns, if it only defines variables, branches and returns."""
    match body:
        case (Jump("return", value), *_):
            return value
        case (Declare(type, name, Expr() as value, ()), *rest) if name not in assigned(tuple(rest)):
            result = as_expression(tuple(rest))
            converted = value if type.name == "auto" or type.name == "dim3" else Cast(type.bare, value)
            return result and substitute(result, {name: converted})
        case (If(test, then, otherwise), *rest):
            a, b = as_expression((*then, *rest)), as_expression((*otherwise, *rest))
            return Conditional(test, a, b) if a and b else None
    return None


def as_branches(value: Expr, cases: Sequence[Case]) -> Body | None:
    """A switch as a chain of ifs. None if a case breaks from its middle, or the value has side effects."""
    taken: list[Case] = []
    following: Body = ()
    for case in reversed(cases):
        body = _without_break(case.body)
        if body is None:
            return None
        following = body if _ends(case.body) else (*body, *_unplaced(following))
        taken.insert(0, Case(case.labels, following))
    result: Body = next((case.body for case in taken if None in case.labels), ())
    result = result if taken[1:] or not result else (Block(result),)
    for case in reversed([case for case in taken if None not in case.labels]):
        test = chain("||", [Binary("==", value, label) for label in case.labels if label])
        result = (If(test, case.body, result, braces=True),)
    return result if is_inert(value) and len(find(result, Stmt)) < _MOST_NODES else None


def with_lambdas_inlined(body: Body, lambdas: Mapping[str, Callable]) -> Body | None:
    """None unless every use is a call that can be replaced."""
    taken = declared_in(body).union(names(body), *(names(f.body) for f in lambdas.values()))
    for name, own in reversed([*lambdas.items()]):
        inner = {*(parameter for parameter, _ in own.parameters), *(each.name for each in find(own.body, Declare))}
        free = names(own.body) - inner
        later = {each.name for each in find(body, Declare) if each.span is None or each.span[0] > own.position}
        if free & later or (own.captures_copies and free & assigned((*body, *own.body))):
            return None

        def inline(node: Node, name: str = name, own: Callable = own) -> Node | None:
            if isinstance(node, Evaluate) and isinstance(node.expr, Call) and node.expr.function == name:
                block = own.statement(node.expr, taken)
                return block and replace(block, span=node.span, comments=node.comments)
            return own.value(node) if isinstance(node, Call) and node.function == name else None

        body = transform(body, inline)
        if name in names(body) or any(call.function == name for call in find(body, Call)):
            return None
    return body


def through_pointer(node: Node) -> Expr | None:
    """`reinterpret_cast<float4&>(a[i])` as `*reinterpret_cast<float4*>(&a[i])`, which shows what a store changes."""
    if not isinstance(node, Cast) or not node.type.is_reference or isinstance(node.operand, Call):
        return None
    if node.style == "static_cast" or ("const" in node.type.qualifiers and not node.style):  # these may make a copy
        return None
    pointer = replace(node.type, pointers=node.type.pointers + 1, suffix=())
    return Unary("*", Cast(pointer, Unary("&", node.operand), style=node.style), span=node.span)


def _converted(value: Expr, type: Type) -> Expr:
    is_same = type.name == "auto" or (type.is_reference and "const" not in type.qualifiers)
    return value if is_same else Cast(type.bare if not type.pointers else replace(type, suffix=()), value)


def is_inert(expr: Expr | None) -> bool:
    """Whether it may be computed any number of times, whatever the file's own functions do."""
    return not has_stores(expr) and all(is_library_function(call.function) for call in find(expr, Call))


def _unplaced(tree: T) -> T:
    """As from a macro: its text is elsewhere, so no edit may go by its spans."""
    return transform(tree, lambda node: replace(node, span=None))


def _ends(body: Body) -> bool:
    return bool(body) and (isinstance(body[-1], Jump) or (isinstance(body[-1], Block) and _ends(body[-1].body)))


def _without_break(body: Body) -> Body | None:
    if body and body[-1] == Jump("break"):
        body = body[:-1]
    elif body and isinstance(last := body[-1], Block) and (inner := _without_break(last.body)) is not None:
        body = (*body[:-1], Block(inner)) if body[1:] or not _ends(last.body) else inner
    return None if any(map(_breaks, body)) else body


def _breaks(statement: Stmt) -> bool:
    if isinstance(statement, Opaque):
        return any("break" in node.names for node in walk(statement) if isinstance(node, Opaque))
    inner = () if isinstance(statement, For | While) else bodies(statement).values()
    return statement == Jump("break") or any(_breaks(each) for body in inner for each in body)
