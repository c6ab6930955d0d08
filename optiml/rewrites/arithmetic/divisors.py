"""Integer division by a value that the launch knows, as a multiplication."""

from optiml.rewrites.emit.kernel_edits import Version, install
from optiml.rewrites.emit.skeleton import skeleton
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.source.ctype import is_integer, size_of
from optiml.source.declined import Declined
from optiml.source.kernel import Kernel, Scope, without_unused
from optiml.source.kernel.fresh_names import claim
from optiml.source.printer import show_type
from optiml.source.syntax import Assign, Binary, Call, Expr, For, Name, Node, Opaque, Type, TypeName
from optiml.source.trees import dotted, find, has_stores, loops_in, names, rebuild

Divisor = tuple[Expr, Type]  # over the kernel's parameters, with the type in which the division is done
_MOST_DIVISORS = 12


def _as_division(node: Node) -> Binary | None:
    match node:
        case Binary("/" | "%"):
            return node
        case Assign("/=" | "%=" as op, target, value) if not has_stores(target) and not find(target, Call):
            return Binary(op[0], target, value)
    return None


def _divisor(division: Binary, scope: Scope, kernel: Kernel) -> Divisor | None:
    type = scope.type_of(division)
    if type is None or not is_integer(type) or scope.constant(division.right) is not None:
        return None
    value = scope.resolve(division.right)
    is_plain = not find(value, Call) and not any(each.op in "/%" for each in find(value, Binary))  # the host would trap
    is_known = is_plain and scope.is_uniform(value) and names(value) <= {*kernel.parameters, *kernel.constants}
    return (value, type) if is_known and names(value) & kernel.parameters.keys() else None


def check_divisions_by_sizes(kernel: Kernel) -> list[Binary]:
    scope = kernel.scope
    found = [each for node in (*find(kernel.body, Binary), *find(kernel.body, Assign)) if (each := _as_division(node))]
    found = [each for each in found if _divisor(each, scope, kernel)]
    if not found or find(kernel.body, Opaque):
        raise Declined("it divides no integer by a value that its launch knows")
    if len({_divisor(each, scope, kernel) for each in found}) > _MOST_DIVISORS:
        raise Declined("it has too many divisors to pass them all", "resources")
    kernel.check_launches_are_known()
    return found


def options(kernel: Kernel) -> list[Option]:
    """A division costs some 25 instructions, so it matters where a thread does little else."""
    divisions = check_divisions_by_sizes(kernel)
    loops = loops_in(kernel.body)
    innermost = [loop for loop in loops if not find(loop.body, For)]
    inner = [_as_division(node) for node in (*find(tuple(innermost), Binary), *find(tuple(innermost), Assign))]
    hot = {(each.left, each.right) for each in divisions if not loops or each in inner}
    is_wide = any(size_of(kernel.scope.type_of(each)) == 8 for each in divisions)
    return [Option(prior=min(0.05 + (0.25 if is_wide else 0.15) * len(hot), 0.65))]


def transform_text(kernel: Kernel, settings: Settings) -> str:
    check_divisions_by_sizes(kernel)
    scope, taken = kernel.scope, kernel.taken | set(kernel.scope.declarations)
    struct, make, quotient, remainder = map(kernel.unit.fresh, ("Divisor", "divisor_of", "quotient_of", "remainder_of"))
    passed: dict[Divisor, str] = {}

    def change(node: Node) -> Node:
        """From the leaves up, but asking of the nodes as they were, whose types are known."""
        division, new = _as_division(node), rebuild(node, change)
        if not division or not (divisor := _divisor(division, scope, kernel)):
            return new
        if divisor not in passed:
            passed[divisor] = claim(f"by_{(dotted(division.right) or 'size').rpartition('.')[2]}", taken)
        dividend = new.target if isinstance(new, Assign) else new.left  # type: ignore[attr-defined]
        call = Call(
            quotient if division.op == "/" else remainder, (dividend, Name(passed[divisor])), (TypeName(divisor[1]),)
        )
        return Assign("=", dividend, call) if isinstance(new, Assign) else call

    body = without_unused(tuple(map(change, kernel.body)))  # type: ignore[arg-type]
    extra = {
        f"{struct}<{show_type(type)}> {name}": Call(make, (value,), (TypeName(type),))
        for (value, type), name in passed.items()
    }
    has_remainder = any(call.function == remainder for call in find(body, Call))
    preamble = skeleton(
        "divisor",
        name=struct,
        make=make,
        quotient=quotient,
        remainder=remainder if has_remainder else "",
    )
    return install(
        kernel, Version(body, "Divides by multiplying, with factors from the host.", extra=extra, preamble=preamble)
    )


REWRITE = KernelRewrite(
    name="divisors",
    title="Divide integers by multiplying",
    rationale="The hardware has no integer division. With a factor from the host, one takes five instructions.",
    size="patch",
    relieves=("compute", "latency"),
    options=options,
    transform=transform_text,
)
