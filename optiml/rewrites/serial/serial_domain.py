"""A kernel as points that each run serial loops, however its author spread those over threads."""

import contextlib

from optiml.rewrites.reduction.repeats import without_repeats
from optiml.rewrites.serial.block_reductions import has_block_reductions, with_marks
from optiml.rewrites.serial.serialise_block import raised, repeated_by_each
from optiml.rewrites.serial.simplify import simplified
from optiml.rewrites.serial.unstage import unstaged
from optiml.rewrites.serial.warp_points import of_warps
from optiml.source.ctype import is_integer
from optiml.source.declined import Declined, first_of, unless_declined
from optiml.source.kernel import ONE, ZERO, Domain, Kernel, Scope, domain_of, without_returns, without_unused
from optiml.source.kernel.forms import THREAD_INDICES
from optiml.source.kernel.numberings import extent_of
from optiml.source.kernel.variants import normalised, with_normal_body
from optiml.source.syntax import (
    BUILTINS,
    Binary,
    Body,
    Cast,
    Declare,
    Expr,
    If,
    Literal,
    Name,
    Node,
    Stmt,
    Unary,
    number,
)
from optiml.source.trees import chain, names, operands, replace_where, substitute


def serial_domain(kernel: Kernel) -> Domain:
    return kernel.analysed(_find_serial_domain)


def serial_points(kernel: Kernel) -> Domain:
    """Without the kernel's own staging, and with one thread in place of those that share a sum."""
    return first_of(lambda: domain_of(unstaged(kernel)), lambda: serial_domain(kernel))


def _find_serial_domain(kernel: Kernel) -> Domain:
    kernel = simplified(kernel)
    if not kernel.scope.obstacle:
        if body := _of_first_thread(kernel):
            return _of_one_point(kernel, body)
        with contextlib.suppress(Declined):  # a block for each point, whose threads stride or leave it to the first
            if kernel.block != (1, 1, 1):
                return _of_blocks(kernel, raised(kernel, kernel.body))
        return domain_of(kernel).split
    return unless_declined(lambda: of_warps(kernel)) or _of_cooperating_blocks(kernel)


def _of_cooperating_blocks(kernel: Kernel) -> Domain:
    body = with_marks(kernel) if has_block_reductions(kernel) else kernel.body
    return first_of(lambda: _of_blocks(kernel, raised(kernel, body)), lambda: _of_threads(kernel, body))


def _of_threads(kernel: Kernel, body: Body) -> Domain | None:
    """Where every block repeats one reduction, ahead of work that is each thread's own."""
    alone = domain_of(normalised(kernel, repeated_by_each(kernel, body))).split
    return None if (domain := without_repeats(alone)) is alone else domain


def _varying(kernel: Kernel) -> set[str]:
    return {index for index in THREAD_INDICES if kernel.facts.constant(extent_of(index)) != 1}


def _of_first_thread(kernel: Kernel) -> Body | None:
    """The body of a kernel in which only the first thread of the grid works."""
    body, scope = without_returns(kernel.body, kernel.scope.typer) or (), kernel.scope
    left, kept = _varying(kernel), list[Stmt]()
    while left and body:
        match body:
            case (Declare(value=value) as declare, *rest) if scope.is_pure(value, loads=True):
                kept, body = [*kept, declare], tuple(rest)
            case (If(test, then, ()),):
                tests = {each: _zero_indices(each, kernel) for each in operands(test, "&&")}
                others = [each for each, indices in tests.items() if not indices]
                left -= set().union(*tests.values())
                body = (If(chain("&&", others), then),) if others else then
                if others and left:
                    return None
            case _:
                return None
    sizes = {name: kernel.facts.constant(Name(name)) for name in BUILTINS - THREAD_INDICES}
    values = {name: number(size) for name, size in sizes.items() if size} | dict.fromkeys(THREAD_INDICES, number(0))
    body = without_unused((*kept, *body))
    body = without_unused(substitute(_with_zeros(body, scope), values))
    return None if left or names(body) & BUILTINS else body


def _zero_indices(test: Expr, kernel: Kernel) -> set[str]:
    """The hardware indices, if the test is that they are all zero."""
    match test:
        case (
            Unary("!", value)
            | Binary("==" | "<=", value, Literal("0"))
            | Binary("==", Literal("0"), value)
            | Binary("<", value, Literal("1"))
        ):
            form = kernel.scope.form(value) if is_integer(kernel.scope.type_of(value)) else ONE
            is_sum = all(
                factor > 0 and {*monomial} <= BUILTINS and len({*monomial} & THREAD_INDICES) == 1
                for monomial, factor in form.terms
            )
            return set(form.names & THREAD_INDICES) if is_sum else set()
    return set()


def _with_zeros(body: Body, scope: Scope) -> Body:
    """With 0 for the sums of products that each have a hardware index."""

    def change(node: Node) -> Expr | None:
        is_index = isinstance(node, Binary) and names(node) & THREAD_INDICES and is_integer(type := scope.type_of(node))
        if (
            isinstance(node, Binary)
            and is_index
            and type
            and scope.form(node).at(dict.fromkeys(THREAD_INDICES, 0)) == ZERO
        ):
            return Cast(type, number(0))
        return None

    return replace_where(body, change)


def _of_blocks(kernel: Kernel, body: Body) -> Domain:
    """The domain in which each block is a point that runs `body`."""
    if any(index.startswith("block") for index in _varying(kernel)):
        return domain_of(with_normal_body(kernel, normalised(kernel, body).body, block=(1, 1, 1))).split
    return _of_one_point(kernel, substitute(body, {name: number(int("Dim" in name)) for name in BUILTINS}))


def _of_one_point(kernel: Kernel, body: Body) -> Domain:
    kernel.check_launches_are_known()
    alone = normalised(kernel, body)
    plain = without_returns(alone.body, alone.scope.typer)
    alone.scope.check_threads_are_independent()
    if plain is None or alone.scope.mutable & kernel.parameters.keys():
        raise Declined("it changes a parameter, or returns from inside a loop", "parameter")
    kernel.check_nothing_is_volatile()
    return Domain(alone, (), (), plain)
