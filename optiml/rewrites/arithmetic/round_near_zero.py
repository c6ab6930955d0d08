"""A quotient that is rounded to a whole number, without the division where it is plainly zero.

That is how periodic distances and phases are wrapped, and most need no wrapping. Results keep their bits.
"""

import functools

from optiml.rewrites.arithmetic.expression_edits import device_code, splices
from optiml.rewrites.emit.kernel_edits import noted
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.source.ctype import DOUBLE, FLOAT
from optiml.source.declined import Declined
from optiml.source.edits import Splice, splice
from optiml.source.kernel import Kernel, Scope
from optiml.source.parser import parse_expression
from optiml.source.syntax import Binary, Call, Conditional, Expr, Node
from optiml.source.trees import loops_in, replace_where, substitute

_ROUNDING = {f"{name}{suffix}" for name in ("round", "rint", "nearbyint") for suffix in ("", "f")}
_SHORTCUTS = {  # the factor stays clear of a half by more than the test's own rounding, subnormals included
    FLOAT: parse_expression("fabsf(top) < 0.25f * fabsf(bottom) ? copysignf(0.0f, top * bottom) : whole"),
    DOUBLE: parse_expression("fabs(top) < 0.25 * fabs(bottom) ? copysign(0.0, top * bottom) : whole"),
}


def _shortened(node: Node, scope: Scope) -> Expr | None:
    match node:
        case Conditional(_, Call("copysignf" | "copysign")):  # it has its shortcut
            return node
        case Call(function, (Binary("/", top, bottom),)) if function.removeprefix("std::") in _ROUNDING:
            type, *others = {scope.type_of(each) for each in (node, top, bottom)}
            is_plain = scope.is_pure((top, bottom), loads=True) and not scope.source.function(function)
            if is_plain and type and not others and (shortcut := _SHORTCUTS.get(type)):
                return substitute(shortcut, {"top": top, "bottom": bottom, "whole": node})
    return None


def check_quotients_are_rounded(kernel: Kernel) -> list[Splice]:
    if kernel.function.template_parameters or not loops_in(kernel.written):
        raise Declined("it has no loop, or may be instantiated for other types", "no_gain")
    edits = [
        edit
        for _, scope in device_code(kernel)
        for edit in splices(
            scope.body, functools.partial(replace_where, change=functools.partial(_shortened, scope=scope))
        )
    ]
    if not edits:
        raise Declined("it rounds no quotient to a whole number")
    return edits


def options(kernel: Kernel) -> list[Option]:
    check_quotients_are_rounded(kernel)
    return [Option(prior=0.75)]


def transform(kernel: Kernel, settings: Settings) -> str:
    note = noted(kernel.source, kernel.function.span[0], "A quotient that plainly rounds to zero is not computed.")
    return splice(kernel.source.text, [note, *check_quotients_are_rounded(kernel)])


REWRITE = KernelRewrite(
    name="round_near_zero",
    title="Skip the division where a quotient rounds to zero",
    rationale="Most periodic distances need no wrapping, and a comparison tells that sooner than a division does.",
    size="patch",
    relieves=("compute", "fp64", "latency"),
    options=options,
    transform=transform,
)
