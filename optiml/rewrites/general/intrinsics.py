"""The hardware's approximate instructions for float functions. The checker decides whether they are close enough."""

import functools

from optiml.rewrites.emit.kernel_edits import above_comments, noted
from optiml.rewrites.general.expression_edits import check_bits_may_change, device_code, splices
from optiml.rewrites.general.roots import DEFINITION, NORMAL_RSQRT, normal_rsqrt
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.source.ctype import FLOAT, is_integer
from optiml.source.declined import Declined
from optiml.source.edits import Splice, splice
from optiml.source.evaluate import evaluate
from optiml.source.kernel import Kernel, Scope
from optiml.source.printer import reindent
from optiml.source.syntax import Assign, Binary, Call, Cast, Declare, Expr, For, Literal, Name, Node, Stmt, While
from optiml.source.trees import find, names, transform, walk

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


def _approximated(statement: Stmt, scope: Scope, level: str, may_use_assembly: bool) -> Stmt:
    def unscaled(node: Node) -> Expr | None:
        is_root = may_use_assembly and isinstance(node, Call) and _float_function(node, scope) == "rsqrt"
        return normal_rsqrt(node.arguments[0], scope) if isinstance(node, Call) and is_root else None

    def change(node: Node) -> Expr | None:
        match node:
            case Binary("/", top, bottom) if scope.type_of(node) == FLOAT:
                return _quotient(top, bottom, scope)
            case Assign("/=", target, value) if scope.type_of(target) == FLOAT and scope.is_pure(target, loads=True):
                return (quotient := _quotient(target, value, scope)) and Assign("=", target, quotient)
            case Call("pow" | "powf", (_, exponent)) if (evaluate(scope.resolve(exponent)) or 0) % 1 == 0:
                return None  # __powf takes no negative base, which a whole exponent allows
            case Call(_, (value,)) if level == "all" and _float_function(node, scope) == "log1p":
                return Call("__logf", (Binary("+", Literal("1.0f"), value),))
            case Call(_, arguments) if (name := _float_function(node, scope)) in _LEVELS[level]:
                return Call(f"__{name}f", arguments)
        return None

    if not any(isinstance(node, Call) or getattr(node, "op", "") in ("/", "/=") for node in walk(statement)):
        return statement
    if isinstance(statement, Declare) and {"constexpr", "static"} & set(statement.type.qualifiers):
        return statement
    return transform(transform(statement, change), unscaled) if not _feeds_an_integer(statement, scope) else statement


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
    # Assembly would hide a kernel's domain from later rewrites, so it waits until the threads cooperate.
    is_free = NORMAL_RSQRT not in kernel.source.identifiers
    change = functools.partial(_approximated, level=level, may_use_assembly=is_free and bool(kernel.scope.obstacle))
    return [
        edit for _, scope in device_code(kernel) for edit in splices(scope.body, functools.partial(change, scope=scope))
    ]


def _is_in_a_loop(kernel: Kernel, edits: list[Splice]) -> bool:
    """Whether one of the edits is in an innermost loop of the kernel, or in a helper that such a loop calls."""
    loops: list[For | While] = [*find(kernel.written, For), *find(kernel.written, While)]
    loops = [loop for loop in loops if not any(inner.pragma == "" for inner in find(loop.body, For))]
    helpers = [kernel.source.function(call.function) for call in find(tuple(loops), Call)]
    spans = [part.span for part in (*loops, *helpers) if part and part.span]
    return any(start <= edit.span[0] < end for start, end in spans for edit in edits)


def has_a_hot_root(kernel: Kernel) -> bool:
    """Whether an inner loop would gain a reciprocal square root."""
    try:
        edits = check_functions_to_approximate(kernel, "division")
    except Declined:
        return False
    return _is_in_a_loop(kernel, [edit for edit in edits if "rsqrt" in edit.text])


def options(kernel: Kernel) -> list[Option]:
    found: list[Option] = []
    previous: list[Splice] = []
    is_hot = False
    for level, prior in zip(_LEVELS, (0.35, 0.45, 0.5 if kernel.terms.precision == "fast" else 0.2), strict=True):
        edits = check_functions_to_approximate(kernel, level)
        # A reciprocal square root replaces two long routines by one instruction.
        bonus = 0.35 * any("rsqrt" in edit.text for edit in edits) * (not found)
        is_hot |= level == "division" and _is_in_a_loop(kernel, edits)
        found += [Option({"level": level}, min(prior + bonus + 0.35 * is_hot, 1.0))] * (edits != previous)
        previous = edits
    if not found:
        raise Declined("it has no float division, square root or function that the hardware approximates")
    return found


def transform_text(kernel: Kernel, settings: Settings) -> str:
    edits = check_functions_to_approximate(kernel, settings["level"])
    note = noted(kernel.source, kernel.function.span[0], "Uses the hardware's approximate float instructions.")
    source, notes = kernel.source, [note]
    if any(NORMAL_RSQRT in edit.text for edit in edits):
        top = above_comments(source.text, min(function.span[0] for function, _ in device_code(kernel)))
        notes.insert(0, Splice((top, top), reindent(DEFINITION.strip("\n"), source.indent) + "\n\n"))
    return splice(source.text, [*notes, *edits] if edits else [])


REWRITE = KernelRewrite(
    name="intrinsics",
    title="Use approximate instructions",
    rationale="The special function unit divides, and takes roots and exponentials, in one or two instructions.",
    size="patch",
    relieves=("compute", "latency"),
    options=options,
    transform=transform_text,
)
