"""The float values that reach a step: a floor, a conversion to an integer or a comparison.

There a change of the last bit can move the result by a whole step, so none of them may be approximated.
"""

import re
from collections.abc import Collection, Iterator

from optiml.source import Function
from optiml.source.ctype import is_floating, is_integer, is_number, is_pointer
from optiml.source.kernel import Scope, as_update
from optiml.source.parser import parse_type
from optiml.source.syntax import (
    COMPARISONS,
    Assign,
    Binary,
    Call,
    Cast,
    Conditional,
    Declare,
    Evaluate,
    Expr,
    If,
    Index,
    Jump,
    Member,
    Name,
    Node,
    Unary,
)
from optiml.source.trees import children, find, names, operands, walk

STEPWISE = re.compile(
    r"(std::)?(floor|ceil|l*round|l*rint|nearbyint|trunc|fmod|remainder|modf|frexp)f?|__\w+(2|_as_)u?(int|ll)\w*"
)
Place = tuple[str, ...]  # a variable, and the members of it that are meant


def reaching_steps(code: list[tuple[Function, Scope]], later: Collection[str] = ()) -> dict[Function, set[Node]]:
    """For a kernel and its helpers, the expressions of each that must keep their bits.

    `later` are the kernel's parameters whose contents reach a step in another kernel.
    """
    helpers = {function.name: (function, scope) for function, scope in code[1:]}
    exact = {function: set(_step_inputs(function, scope)) for function, scope in code}
    exact[code[0][0]] |= {Name(name) for name in later}

    def wanted_in(function: Function, scope: Scope) -> set[Place]:
        places = (place for node in exact[function] for place in _read(node, scope, helpers))
        return {held for place in places for held in _holders(place, scope)}

    count = -1
    while count != (count := sum(map(len, exact.values()))):
        for function, scope in code:
            own, wanted = exact[function], wanted_in(function, scope)
            own |= {value for place, value in _flows(scope) if _meets(_holders(place, scope), wanted)}
            for helper, inner in filter(None, (helpers.get(call.function) for call in find(tuple(own), Call))):
                exact[helper] |= {jump.value for jump in find(inner.body, Jump) if jump.value}
            for call in [call for call in find(scope.body, Call) if call.function in helpers]:
                helper, needed = helpers[call.function][0], wanted_in(*helpers[call.function])
                formal = scope.source.parameter_types(helper).items()
                for (name, type), value in zip(formal, call.arguments, strict=False):
                    own |= {_part(value, place[1:], scope) for place in needed if place[0] == name}
                    is_changed = (type.pointers or type.is_reference) and "const" not in type.qualifiers
                    if is_changed and any(_meets(_holders(place, scope), wanted) for place in _read(value, scope, ())):
                        exact[helper].add(Name(name))
    return exact


def _part(value: Expr, members: Place, scope: Scope) -> Expr:
    return Member(value, members[0]) if members and _place(value, scope) else value


def _place(expr: Node, scope: Scope) -> Place:
    """Empty if it names no memory. Members of a union or of an unknown type may overlap, so they are not told apart."""
    match expr:
        case Name(name):
            return (name,)
        case Member(base, member) if (owner := _place(base, scope)) and (type := scope.type_of(base)):
            return (*owner, member) if member in (scope.source.struct_fields(type.name) or ()) else owner
        case Member(base) | Index(base) | Unary("*" | "&", base):
            return _place(base, scope)
    return ()


def _read(node: Node, scope: Scope, helpers: Collection[str]) -> Iterator[Place]:
    """What one of the helpers needs of its arguments is found from its body."""
    if place := _place(node, scope):
        yield place
    elif not (isinstance(node, Call) and node.function in helpers):
        yield from (place for child in children(node) for place in _read(child, scope, helpers))


def _holders(place: Place, scope: Scope) -> set[Place]:
    """The place in terms of the buffers that its variable may lead into, if that is a pointer or a reference."""
    name, declare = place[0], scope.declarations.get(place[0])
    if declare and (referred := _referred(declare, scope)):
        return _holders((*referred, *place[1:]), scope) if referred[0] != name else {place}
    if not declare or not is_pointer(scope.type_of(Name(name))) or declare.dims:
        return {place}
    return {(each,) for each in scope.depends_on(Name(name)) if not is_number(scope.type_of(Name(each)))}


def _referred(declare: Declare, scope: Scope) -> Place:
    """What a reference stands for, or the array whose elements a pointer stays with. Empty for any other variable."""
    match declare.value:
        case Expr() as value if declare.type.is_reference:
            return _place(value, scope)
        case Unary("&", Index(array)) | Binary("+", array) | (Name() as array) if declare.name not in scope.mutable:
            array = operands(array, "+")[0]
            is_same = is_pointer(type := scope.type_of(array)) and type == scope.type_of(Name(declare.name))
            return _place(array, scope) if is_same else ()
    return ()


def _meets(some: set[Place], others: set[Place]) -> bool:
    return any(a[: len(b)] == b[: len(a)] for a in some for b in others)


def _flows(scope: Scope) -> Iterator[tuple[Place, Node]]:
    """Each value that is stored, with where to. A reference holds no value of its own."""
    for node in walk(scope.body):
        if isinstance(node, Declare) and node.value and not _referred(node, scope):
            yield (node.name,), node.value
        elif isinstance(node, Assign):
            places = [place] if (place := _place(node.target, scope)) else [(name,) for name in names(node.target)]
            yield from ((place, node) for place in places)


def _step_inputs(function: Function, scope: Scope) -> Iterator[Node]:
    def is_float(value: Expr) -> bool:
        return scope.type_of(value) is None or is_floating(scope.type_of(value))

    # An extreme is continuous, though it is spelled with a comparison.
    extremes = {node.test for node in find(scope.body, If) if as_update(node)}
    extremes |= {n.test for n in find(scope.body, Conditional) if as_update(Evaluate(Assign("=", n.then, n)))}
    for node in walk(scope.body):
        match node:
            case Binary(op, left, right) if (
                op in COMPARISONS and node not in extremes and not _is_untouched_test(node, scope)
            ):
                yield from filter(is_float, (left, right))
            case Cast(operand=value) | Assign(value=value) if is_integer(scope.type_of(node)) and is_float(value):
                yield value
            case Declare(_, name, Expr() as value) if is_integer(scope.type_of(Name(name))) and is_float(value):
                yield value
            case Jump(_, Expr() as value) if is_integer(scope.typer.standard(parse_type(function.return_type))):
                yield from filter(is_float, (value,))
            case Call(called, arguments) if STEPWISE.fullmatch(called):
                yield from arguments
            case Call(called, arguments) if callee := scope.source.function(called):
                formal = map(scope.typer.standard, scope.source.parameter_types(callee).values())
                yield from (v for type, v in zip(formal, arguments, strict=False) if is_integer(type) and is_float(v))


def _is_untouched_test(test: Binary, scope: Scope) -> bool:
    """Whether it asks if an accumulator is still zero or at the end of the floats, or is a NaN."""
    is_accumulator = test.op in ("==", "!=") and isinstance(test.left, Name) and test.left.name in scope.mutable
    value = scope.constant(test.right)
    is_far = "INFINITY" in names(test.right) if value is None else value == 0 or abs(value) > 1e38
    return is_accumulator and (is_far or test.left == test.right)
