"""The hardware's approximate instructions for float functions. The checker decides whether they are close enough."""

import functools

from optiml.rewrites.declined import Declined
from optiml.rewrites.general.retouching import check_bits_may_change, device_code, splices
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.rewrites.view import Kernel, Scope, noted
from optiml.source.ctype import FLOAT, is_integer
from optiml.source.edits import Splice, splice
from optiml.source.evaluate import evaluate
from optiml.source.syntax import Assign, Binary, Call, Cast, Declare, Expr, Name, Node, Stmt
from optiml.source.trees import names, transform, walk

# Each level takes in those before it. The first is within two units in the last place; the last has absolute errors.
_LEVELS = {
    "division": (),
    "exp": ("exp", "exp10"),
    "all": ("exp", "exp10", "log", "log2", "log10", "sin", "cos", "pow"),
}


def _float_function(expr: Expr, scope: Scope) -> str | None:
    """ "exp" for expf(x), and for exp(x) of a float."""
    if not isinstance(expr, Call) or scope.type_of(expr) != FLOAT or scope.source.function(expr.function):
        return None
    return expr.function.rpartition("::")[2].removesuffix("f") if names(expr) - set(scope.constants) else None


def _quotient(top: Expr, bottom: Expr, scope: Scope) -> Expr | None:
    if not all(scope.type_of(side) == FLOAT or is_integer(scope.type_of(side)) for side in (top, bottom)):
        return None
    if isinstance(bottom, Call) and _float_function(bottom, scope) == "sqrt":
        inverse = Call("rsqrtf", bottom.arguments)
        return inverse if evaluate(top) == 1 else Binary("*", top, inverse)
    return Call("__fdividef", (top, bottom)) if (names(top) | names(bottom)) - set(scope.constants) else None


def _approximated(statement: Stmt, scope: Scope, level: str) -> Stmt:
    def change(node: Node) -> Expr | None:
        match node:
            case Binary("/", top, bottom) if scope.type_of(node) == FLOAT:
                return _quotient(top, bottom, scope)
            case Assign("/=", target, value) if scope.type_of(target) == FLOAT and scope.is_pure(target, loads=True):
                return (quotient := _quotient(target, value, scope)) and Assign("=", target, quotient)
            case Call("pow" | "powf", (_, exponent)) if (evaluate(scope.resolve(exponent)) or 0) % 1 == 0:
                return None  # __powf takes no negative base, which a whole exponent allows
            case Call(_, arguments) if (name := _float_function(node, scope)) in _LEVELS[level]:
                return Call(f"__{name}f", arguments)
        return None

    if not any(isinstance(node, Call) or getattr(node, "op", "") in ("/", "/=") for node in walk(statement)):
        return statement
    if isinstance(statement, Declare) and {"constexpr", "static"} & set(statement.type.qualifiers):
        return statement
    return transform(statement, change) if not _feeds_an_integer(statement, scope) else statement


def _feeds_an_integer(statement: Stmt, scope: Scope) -> bool:
    """An index or a bin that is computed in float would jump with the last bit."""
    for node in walk(statement):
        match node:
            case Declare(name=name) if is_integer(scope.type_of(Name(name))):
                return True
            case Cast(operand=value) | Assign(value=value) if is_integer(scope.type_of(node)):
                if scope.type_of(value) == FLOAT:
                    return True
    return False


def check_functions_to_approximate(kernel: Kernel, level: str) -> list[Splice]:
    check_bits_may_change(kernel)
    change = functools.partial(_approximated, level=level)
    return [
        edit for _, scope in device_code(kernel) for edit in splices(scope.body, functools.partial(change, scope=scope))
    ]


def options(kernel: Kernel) -> list[Option]:
    found: list[Option] = []
    previous: list[Splice] = []
    for level, prior in zip(_LEVELS, (0.35, 0.45, 0.5 if kernel.terms.precision == "fast" else 0.2), strict=True):
        edits = check_functions_to_approximate(kernel, level)
        # A reciprocal square root replaces two long routines by one instruction.
        bonus = 0.35 * any("rsqrtf" in edit.text for edit in edits) * (not found)
        found += [Option({"level": level}, prior + bonus)] * (edits != previous)
        previous = edits
    if not found:
        raise Declined("it has no float division, square root or function that the hardware approximates")
    return found


def transform_text(kernel: Kernel, settings: Settings) -> str:
    edits = check_functions_to_approximate(kernel, settings["level"])
    note = noted(kernel.source, kernel.function.span[0], "Uses the hardware's approximate float instructions.")
    return splice(kernel.source.text, [note, *edits] if edits else [])


REWRITE = KernelRewrite(
    name="intrinsics",
    title="Use approximate instructions",
    rationale="The special function unit divides, and takes roots and exponentials, in one or two instructions.",
    size="patch",
    relieves=("compute", "latency"),
    options=options,
    transform=transform_text,
)
