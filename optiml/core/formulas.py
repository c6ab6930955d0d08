"""Integer formulas over the entry's scalars: preconditions, extents and launch sizes, in C or Python spelling."""

import ast
import functools
import keyword
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from optiml.core.errors import InputError

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: a // b if isinstance(a + b, int) else a / b,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: lambda a, b: a ** min(b, 128),
    ast.LShift: lambda a, b: a << min(b, 128),
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda a, b: a in b,
    ast.NotIn: lambda a, b: a not in b,
}
_C_OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "/",
    ast.Mod: "%",
}
_C_OPERATORS |= {ast.LShift: "<<", ast.RShift: ">>", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.Invert: "~"}
_C_OPERATORS |= {ast.USub: "-", ast.UAdd: "+", ast.Not: "!", ast.And: "&&", ast.Or: "||"}
_C_OPERATORS |= {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
# Names that C allows and Python reserves. `in` is an operator only before a bracket.
_RESERVED = sorted(set(keyword.kwlist) - {"and", "or", "not", "in", "True", "False"})
_C_NAMES, _MARK = re.compile(rf"\b({'|'.join(_RESERVED)})\b|\bin\b(?!\s*[(\[{{])"), "__name"
_FUNCTIONS: dict[str, Callable[..., Any]] = {"min": min, "max": max, "abs": abs}


def with_python_logic(formula: str) -> str:
    """With `and`, `or` and `not` in place of C's operators."""
    return " ".join(re.sub(r"!(?!=)", " not ", formula.replace("&&", " and ").replace("||", " or ")).split())


@functools.lru_cache(4096)
def _parse(formula: str) -> ast.expr:
    try:
        tree = ast.parse(_C_NAMES.sub(rf"\g<0>{_MARK}", with_python_logic(formula)), mode="eval")
    except (SyntaxError, ValueError, RecursionError):
        raise InputError(f"`{formula}` is not a formula. Write one such as `K % 128 == 0` or `2 * n + 1`.") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = node.id.removesuffix(_MARK)
    return tree.body


@functools.lru_cache(4096)
def names_in(formula: str) -> frozenset[str]:
    nodes = list(ast.walk(_parse(formula)))
    called = [node.func for node in nodes if isinstance(node, ast.Call)]
    return frozenset(node.id for node in nodes if isinstance(node, ast.Name) and node not in called)


def constants_in(formula: str) -> set[int]:
    constants = (node.value for node in ast.walk(_parse(formula)) if isinstance(node, ast.Constant))
    return {value for value in constants if isinstance(value, int)}


def in_c(formula: str) -> str:
    """A condition as C++ has it. Every operation is in brackets, since the two languages rank operators differently."""

    def spelled(node: ast.expr) -> str:
        match node:
            case ast.BinOp(left, ast.Pow(), right):
                return f"(long long)pow({spelled(left)}, {spelled(right)})"
            case ast.BinOp(left, op, right):
                return f"({spelled(left)} {_C_OPERATORS[type(op)]} {spelled(right)})"
            case ast.UnaryOp(op, operand):
                return f"({_C_OPERATORS[type(op)]}{spelled(operand)})"
            case ast.BoolOp(op, values):
                return "(" + f" {_C_OPERATORS[type(op)]} ".join(map(spelled, values)) + ")"
            case ast.Compare(
                left, [ast.In() | ast.NotIn() as op], [ast.Tuple(items) | ast.List(items) | ast.Set(items)]
            ):
                is_among = ast.BoolOp(ast.Or(), [ast.Compare(left, [ast.Eq()], [each]) for each in items])
                return spelled(is_among if isinstance(op, ast.In) else ast.UnaryOp(ast.Not(), is_among))
            case ast.Compare(left, ops, rights):
                pairs = zip([left, *rights], ops, rights, strict=False)
                return (
                    "(" + " && ".join(f"{spelled(a)} {_C_OPERATORS[type(op)]} {spelled(b)}" for a, op, b in pairs) + ")"
                )
        return ast.unparse(node)

    return spelled(_parse(formula))


def evaluate(formula: str, scalars: Mapping[str, int | float]) -> Any:
    """The formula's value, or None where it has none (a division by zero)."""

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int() | float() as constant):
                return constant
            case ast.Name(id=name) if name in scalars:
                return scalars[name]
            case ast.Name(id=name):
                known = ", ".join(scalars) or "none"
                raise InputError(f"`{formula}` uses `{name}`, which is not a scalar parameter (those are: {known}).")
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](value(left), value(right))
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](value(operand))
            case ast.BoolOp(op, values):
                # Each is evaluated, so that a wrong name shows. One without a value counts only if it is reached.
                decisive = isinstance(op, ast.Or)
                for term in [attempt(each) for each in values]:
                    if term is None:
                        raise ArithmeticError
                    if bool(term) == decisive:
                        return decisive
                return not decisive
            case ast.Compare(left, ops, rights) if all(type(op) in _OPERATORS for op in ops):
                terms = [value(term) for term in (left, *rights)]
                return all(_OPERATORS[type(op)](a, b) for op, a, b in zip(ops, terms, terms[1:], strict=False))
            case ast.Tuple(elts) | ast.List(elts) | ast.Set(elts):
                return [value(each) for each in elts]
            case ast.Call(ast.Name(id=name), arguments, []) if name in _FUNCTIONS:
                return _FUNCTIONS[name](*map(value, arguments))
        raise InputError(f"`{formula}` may use only numbers, scalar parameters, operators, min, max and abs.")

    def attempt(node: ast.expr) -> Any:
        try:
            return value(node)
        except InputError:
            raise
        except (ArithmeticError, ValueError, TypeError):
            return None

    return attempt(_parse(formula))


def broken(conditions: tuple[str, ...], scalars: Mapping[str, int | float]) -> list[str]:
    return [condition for condition in conditions if not evaluate(condition, scalars)]
