"""Float arithmetic where only a literal or a function's name made it double, and products in place of `pow`."""

from dataclasses import replace

from optiml.rewrites.arithmetic.discontinuities import STEPWISE
from optiml.rewrites.arithmetic.expression_edits import approximations, check_bits_may_change
from optiml.rewrites.arithmetic.narrowing import float_range
from optiml.rewrites.arithmetic.powers import as_product, is_power
from optiml.rewrites.emit.kernel_edits import noted
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.source import Function
from optiml.source.ctype import DOUBLE, FLOAT, MATH_FUNCTIONS, is_floating, is_integer
from optiml.source.declined import Declined
from optiml.source.edits import Splice, splice
from optiml.source.evaluate import evaluate
from optiml.source.kernel import Kernel, Scope
from optiml.source.kernel.calls import is_costly
from optiml.source.parser import parse_type
from optiml.source.syntax import (
    Assign,
    Binary,
    Call,
    Cast,
    Conditional,
    Declare,
    Expr,
    Index,
    Jump,
    Literal,
    Member,
    Node,
    Type,
    Unary,
)
from optiml.source.trees import chain, find, has_stores, names, transform, walk

_FEW_TESTS = 2
_FLOAT_FUNCTIONS = {f"{name}f" for name in MATH_FUNCTIONS} | {"__expf", "__logf", "__fdividef"}


def _narrowed(expr: Expr, scope: Scope) -> Expr | None:
    """A double expression in float, or None if a double variable or a step function is part of it. Loads convert."""
    type = scope.type_of(expr)
    if type != DOUBLE:
        return expr if type == FLOAT or is_integer(type) else None
    if not isinstance(expr, Literal) and names(expr) <= {*scope.constants, *(n for n in names(expr) if n[:2] == "M_")}:
        value = evaluate(scope.resolve(expr))
        if not find(expr, Call) and (value is None or _fits(value)):
            return Cast(FLOAT, expr)  # folded by the compiler, in double
    match expr:
        case Index() | Member(Index()):
            return Cast(FLOAT, expr)
        case Literal(text):
            return Literal(text + "f") if text[-1] not in "lL" and _fits(evaluate(expr)) else None
        case Cast(_, operand) if (inner := _narrowed(operand, scope)) and is_integer(scope.type_of(operand)):
            return Cast(FLOAT, inner)
        case Cast(_, operand) if expr.span is None and scope.type_of(operand) == FLOAT:  # a power's, not its author's
            return operand
        case Unary("-" | "+", operand) if inner := _narrowed(operand, scope):
            return replace(expr, operand=inner)
        case Binary("+" | "-" | "*" | "/", left, right) if (a := _narrowed(left, scope)) and (
            b := _narrowed(right, scope)
        ):
            return replace(expr, left=a, right=b)
        case Conditional(_, left, right) if (a := _narrowed(left, scope)) and (b := _narrowed(right, scope)):
            return replace(expr, then=a, otherwise=b)
        case Call(function, arguments) if not scope.source.function(function):
            name, parts = function.rpartition("::")[2], [_narrowed(argument, scope) for argument in arguments]
            name = f"f{name}" if name in ("min", "max", "abs") else name
            if name in MATH_FUNCTIONS and not STEPWISE.fullmatch(name) and all(parts):
                return Call(f"{name}f", tuple(part for part in parts if part))
    return None


def _fits(value: float | None) -> bool:
    return value is not None and (value == 0 or 1e-37 < abs(value) < 1e38)


def _in_float(node: Node, function: Function, scope: Scope) -> Node | None:
    def into(type: Type | None, value: Expr, is_operand: bool = False) -> Expr:
        is_narrow = type is not None and is_floating(type := scope.typer.standard(type)) and type != DOUBLE
        is_work = is_narrow and scope.type_of(value) == DOUBLE and (is_operand or scope.constant(value) is None)
        loads_doubles = any(scope.type_of(each) == DOUBLE for each in walk(value) if isinstance(each, Index | Member))
        if loads_doubles and not any(map(is_costly, find(value, Call))):  # converting them would cost what it saves
            return value
        if not is_work or not (narrow := _narrowed(value, scope)) or (tests := float_range(value, scope)) is None:
            return value
        narrow = transform(narrow, lambda inner: _multiplied(inner, scope))
        if len(tests) > _FEW_TESTS and not any(map(is_costly, find(narrow, Call))):  # they would cost what it saves
            return value
        return Conditional(chain("&&", tests), narrow, Cast(FLOAT, value)) if tests else narrow

    match node:
        case Declare(type, _, Expr() as value):
            return replace(node, value=into(type, value))
        case Assign("=", target, value):
            return replace(node, value=into(scope.type_of(target), value))
        case Assign("+=" | "-=", target, value) if scope.type_of(target) == FLOAT:
            return replace(node, value=into(FLOAT, value, is_operand=True))  # a term that is rounded first
        case Assign("*=" | "/=" as op, target, value) if scope.type_of(target) == FLOAT and not has_stores(target):
            whole = Binary(op[0], target, value)
            match into(FLOAT, whole):
                case Binary(_, _, narrow):
                    return replace(node, value=narrow)
                case guarded:
                    return Assign("=", target, guarded)
        case Cast(type, operand):
            return replace(node, operand=into(type, operand))
        case Jump(_, Expr() as value):
            return replace(node, value=into(parse_type(function.return_type), value))
        case Call(name, arguments) if name in _FLOAT_FUNCTIONS or name.startswith("__float2half"):
            node = replace(node, arguments=tuple(into(FLOAT, argument) for argument in arguments))
    return _multiplied(node, scope) or node


def _multiplied(node: Node, scope: Scope) -> Expr | None:
    """An exponent that has a name keeps it, and the compiler picks the side."""
    if not isinstance(node, Call) or not is_power(node) or not (product := as_product(node, scope)):
        return None
    exponent = node.arguments[1]
    if scope.constant(exponent) is None or not names(exponent):
        return product
    return Conditional(Binary("==", exponent, Literal(repr(scope.constant(exponent)))), product, node)


def check_float_results(kernel: Kernel) -> list[Splice]:
    """Only an expression whose result is rounded to float at once, and that reads no double variable, is changed."""
    check_bits_may_change(kernel)
    edits = approximations(kernel, _in_float)
    if not edits:
        raise Declined("it has no accidental double arithmetic, and no pow with a small constant exponent")
    return edits


def options(kernel: Kernel) -> list[Option]:
    check_float_results(kernel)
    return [Option(prior=1.0)]


def transform_text(kernel: Kernel, settings: Settings) -> str:
    note = noted(
        kernel.source, kernel.function.span[0], "Computes float results in float, and small powers as products."
    )
    return splice(kernel.source.text, [note, *check_float_results(kernel)])


REWRITE = KernelRewrite(
    name="single_precision",
    title="Keep float arithmetic in float",
    rationale="A literal without `f` makes its whole expression double, and pow is a long routine even for a square.",
    size="patch",
    relieves=("fp64", "compute", "latency"),
    options=options,
    transform=transform_text,
)
