"""The hardware's approximate instructions for float functions. Each is used only in its range."""

import functools
import math
from collections.abc import Mapping
from dataclasses import replace

from optiml.rewrites.arithmetic.exponents import by_exponent, timed_exponents
from optiml.rewrites.arithmetic.expression_edits import (
    approximations,
    check_bits_may_change,
    device_code,
    host_specifier,
)
from optiml.rewrites.arithmetic.float_ranges import least
from optiml.rewrites.arithmetic.powers import as_product, is_power
from optiml.rewrites.emit.kernel_edits import noted
from optiml.rewrites.emit.skeleton import skeleton
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.source import Function
from optiml.source.ctype import DOUBLE, FLOAT, is_integer
from optiml.source.declined import Declined
from optiml.source.edits import Span, Splice, above_comments, splice
from optiml.source.evaluate import evaluate
from optiml.source.kernel import Kernel, Scope
from optiml.source.printer import reindent
from optiml.source.syntax import Assign, Binary, Call, Cast, Conditional, Declare, Expr, For, Literal, Name, Node, Type
from optiml.source.trees import Tree, assigned, chain, find, loops_in, names, operands, replace_where, transform

# Each level takes in those before it. The first two have small relative errors over all floats. The last has absolute
# errors, and needs precision="fast".
_LEVELS = {
    "division": (),
    "exp": ("exp", "exp10"),
    "all": ("exp", "exp10", "log", "log2", "log10"),
}
# Each is defined in a file of its name, but for the cosine, which stands in the sine's.
# The last comes first in a program.
_DIVIDE, _ROOT, _NORMAL_RSQRT, _WIDE_POWER, _POWER, _SINE, _RECIPROCAL = _HELPERS = (
    *("fast_divide", "fast_root", "rsqrt_of_normal", "fast_power_by_double", "fast_power", "fast_sine"),
    "by_reciprocal",
)
_PERIODIC = {"sin": _SINE, "cos": "fast_cosine"}
_OWN_FUNCTIONS = {*_HELPERS, *_PERIODIC.values(), "shifted_sine", *(f"{name}_fallback" for name in _HELPERS)}
_PI, _SMALLEST_NORMAL = Literal("3.1415927f"), 1e-37


def _type_of(expr: Expr, scope: Scope) -> Type | None:
    """Also where a part is the call of a helper that is yet to be defined."""

    def like(node: Node) -> Expr | None:
        is_helper = isinstance(node, Call) and node.function in (*_HELPERS, *_PERIODIC.values())
        return (
            Literal("0.0" if node.function == _RECIPROCAL else "0.0f") if isinstance(node, Call) and is_helper else None
        )

    return scope.type_of(replace_where(expr, like))


def _float_function(expr: Expr, scope: Scope) -> str | None:
    """ "exp" for expf(x), and for exp(x) of a float."""
    if not isinstance(expr, Call) or _type_of(expr, scope) != FLOAT or scope.source.function(expr.function):
        return None
    return expr.function.rpartition("::")[2].removesuffix("f") if names(expr) - set(scope.constants) else None


def _inverse_root(value: Expr, scope: Scope) -> Expr:
    """rsqrtf scales its argument in case it is subnormal, which a sum of squares and a constant never is."""
    if scope.type_of(value) != FLOAT or (least(value, scope) or 0) < _SMALLEST_NORMAL:
        return Call("rsqrtf", (value,))
    # With the constant first, each square takes one multiply-add.
    terms = sorted(operands(value, "+"), key=lambda term: scope.constant(term) is None)
    return Call(_NORMAL_RSQRT, (chain("+", terms),))


def _quotient(top: Expr, bottom: Expr, scope: Scope) -> Expr | None:
    if not all(_type_of(side, scope) == FLOAT or is_integer(scope.type_of(side)) for side in (top, bottom)):
        return None
    if isinstance(bottom, Call) and (bottom.function == _ROOT or _float_function(bottom, scope) == "sqrt"):
        inverse = _inverse_root(bottom.arguments[0], scope)
        return inverse if evaluate(top) == 1 else Binary("*", top, inverse)
    return Call(_DIVIDE, (top, bottom)) if (names(top) | names(bottom)) - set(scope.constants) else None


def _double_quotient(top: Expr, bottom: Expr, scope: Scope) -> Expr | None:
    """The hardware has no quick division of doubles, so only a reciprocal that serves many quotients gains."""
    is_root = isinstance(bottom, Call) and bottom.function.rpartition("::")[2] == "sqrt"
    if isinstance(bottom, Call) and is_root and scope.type_of(bottom) == DOUBLE and not scope.source.function("sqrt"):
        inverse = Call("rsqrt", (each if scope.type_of(each := bottom.arguments[0]) == DOUBLE else Cast(DOUBLE, each),))
        return inverse if evaluate(top) == 1 else Binary("*", top, inverse)
    if evaluate(top) == 1 or not names(top) - set(scope.constants) or not scope.is_pure(bottom):
        return None
    if (known := scope.constant(bottom)) is not None:
        is_exact = abs(math.frexp(known)[0]) == 0.5  # so the compiler multiplies already
        return (
            None
            if is_exact or (scope.is_uniform(top) and scope.depends_on(scope.body) & scope.varying)
            else Call(_RECIPROCAL, (top, bottom))
        )

    def quotients(tree: Tree) -> int:
        by_operator = [node.right for node in find(tree, Binary) if node.op == "/"]
        return [*by_operator, *(node.value for node in find(tree, Assign) if node.op == "/=")].count(bottom)

    loops = [loop for loop in loops_in(scope.body) if quotients(loop)]
    changing = [{*assigned(loop), *(declare.name for declare in find(loop, Declare))} for loop in loops]
    is_hoisted = any(each.isdisjoint(names(bottom)) and not each.isdisjoint(names(top)) for each in changing)
    is_repeated = quotients(scope.body) > 1 and names(bottom).isdisjoint(scope.mutable)
    return Call(_RECIPROCAL, (top, bottom)) if is_hoisted or is_repeated else None


def _power(call: Call, exponents: Mapping[float, Expr], scope: Scope) -> Expr:
    """A product with a root takes a fifth of the instructions of any routine that serves all exponents."""
    is_float = _float_function(call, scope) == "pow"
    if isinstance(base := call.arguments[0], Call) and base.function == _DIVIDE:
        # The exponent magnifies the base's error without bound, as in a mean of ones to the power 1 / 0.
        call = replace(call, arguments=(Binary("/", *base.arguments), call.arguments[1]))

    def fast(node: Node) -> Expr | None:
        return Call(_ROOT, node.arguments) if isinstance(node, Call) and node.function == "sqrtf" else None

    return transform(by_exponent(call, exponents, Call(_POWER, call.arguments) if is_float else call, scope), fast)


def _rounded_power(value: Expr, scope: Scope) -> Expr | None:
    """For a double power of a float, whose result is rounded to float at once."""
    if not isinstance(value, Call) or not is_power(value) or scope.type_of(value) != DOUBLE or as_product(value, scope):
        return None
    base, exponent = value.arguments
    base = base.operand if isinstance(base, Cast) and scope.type_of(base) == DOUBLE else base
    return Call(_WIDE_POWER, (base, exponent)) if _type_of(base, scope) == FLOAT else None


def _approximated(
    node: Node, function: Function, scope: Scope, level: str, exponents: Mapping[Span, Mapping[float, Expr]]
) -> Node | None:
    if function.name in _OWN_FUNCTIONS:
        return None
    name = _float_function(node, scope) if isinstance(node, Call) else None
    divided = {FLOAT: _quotient, DOUBLE: _double_quotient}
    match node:
        case Binary("/", top, bottom) if (type := _type_of(node, scope)) and type in divided:
            return divided[type](top, bottom, scope)
        case Assign("/=", target, value) if (type := scope.type_of(target)) and type in divided:
            quotient = divided[type](target, value, scope) if scope.is_pure(target, loads=True) else None
            return quotient and Assign("=", target, quotient)
        case Assign("=", _, Expr() as value) | Declare(_, _, Expr() as value) if level != "division":
            type = scope.type_of(Name(node.name) if isinstance(node, Declare) else node.target)
            return replace(node, value=power) if type == FLOAT and (power := _rounded_power(value, scope)) else None
        case Call(_, (value,)) if name == "sqrt":
            return Call(_ROOT, (value,))
        case Call(_, (value,)) if name == "rsqrt":
            return root if (root := _inverse_root(value, scope)) != Call("rsqrtf", (value,)) else None
        case Call() if is_power(node) and level != "division" and not as_product(node, scope):
            return _power(node, exponents.get(node.span or (0, 0), {}), scope)
        case Call(_, (value,)) if name in _PERIODIC and level != "division":
            precise = Call(_PERIODIC[name], (value,))
            if level != "all" or not scope.is_pure(value, loads=True):
                return precise
            return Conditional(Binary("<=", Call("fabsf", (value,)), _PI), Call(f"__{name}f", (value,)), precise)
        case Call(_, (value,)) if name in _LEVELS[level]:
            return Call(f"__{name}f", (value,))
    return None


def check_functions_to_approximate(kernel: Kernel, level: str) -> list[Splice]:
    check_bits_may_change(kernel)
    if level == "all" and kernel.terms.precision != "fast":
        raise Declined('logarithms and sines have absolute errors, which need precision="fast"', "precision")
    for name in _HELPERS:
        if name in kernel.source.identifiers and _definition(name) not in " ".join(kernel.source.text.split()):
            raise Declined(f"the program has a `{name}` of its own")
    exponents = kernel.analysed(timed_exponents)
    return approximations(kernel, functools.partial(_approximated, level=level, exponents=exponents))


def _helpers_in(edit: Splice) -> set[str]:
    return {name for name in _HELPERS if name in edit.text.replace(_PERIODIC["cos"], _SINE)}


def _definition(helper: str) -> str:
    return " ".join(skeleton(helper).split())


def _is_in_a_loop(kernel: Kernel, edits: list[Splice]) -> bool:
    """Whether one of the edits is in an innermost loop of the kernel, or in a helper that such a loop calls."""
    loops = loops_in(kernel.written)
    loops = [loop for loop in loops if not any(inner.pragma == "" for inner in find(loop.body, For))]
    helpers = [kernel.source.function(call.function) for call in find(tuple(loops), Call)]
    spans = [part.span for part in (*loops, *helpers) if part and part.span]
    return any(start <= edit.span[0] < end for start, end in spans for edit in edits)


def options(kernel: Kernel) -> list[Option]:
    found: list[Option] = []
    previous: list[Splice] = []
    is_hot = False
    priors = {"division": 0.35, "exp": 0.45} | ({"all": 0.5} if kernel.terms.precision == "fast" else {})
    for level, prior in priors.items():
        edits = check_functions_to_approximate(kernel, level)
        # A reciprocal square root replaces two long routines by one instruction.
        bonus = 0.35 if not found and any("rsqrt" in edit.text for edit in edits) else 0.0
        costly = edits if level == "division" else [edit for edit in edits if {_POWER, _SINE} & _helpers_in(edit)]
        is_hot |= _is_in_a_loop(kernel, costly)
        if edits != previous:
            found.append(Option({"level": level}, min(prior + bonus + (0.35 if is_hot else 0.0), 1.0)))
        previous = edits
    if not found:
        raise Declined("it has no float division, square root or function that the hardware approximates")
    return found


def transform_text(kernel: Kernel, settings: Settings) -> str:
    edits = check_functions_to_approximate(kernel, settings["level"])
    note = noted(kernel.source, kernel.function.span[0], "Uses the hardware's approximate float instructions.")
    source, notes = kernel.source, [note]
    first = min(function.span[0] for function, _ in device_code(kernel))
    top = above_comments(source.text, first)
    for name in [name for name in _HELPERS if any(name in _helpers_in(edit) for edit in edits)]:
        if (known := source.function(name)) is None:
            notes.insert(0, Splice((top, top), reindent(skeleton(name), source.indent) + "\n\n"))
        elif known.span[0] > first:  # an earlier move defined it further down
            own = [known, *filter(None, [source.function(_PERIODIC["cos"]) if name == _SINE else None])]
            heads = "".join(f"{source.text[each.span[0] : each.body_span[0]].rstrip()};\n" for each in own)
            notes.insert(0, Splice((top, top), f"{heads}\n"))
    helpers = [function for function, _ in device_code(kernel)]
    both = [span for helper in helpers if (span := host_specifier(source, helper))]
    if any(h.span[0] <= edit.span[0] < h.span[1] for edit in edits for h in helpers if host_specifier(source, h)):
        notes += [Splice(span, "") for span in both]  # no host code calls them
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
