"""Addresses over the author's global indices, in place of the hardware's that forwarded values come with."""

from optiml.source.ctype import INT, is_integer, size_of
from optiml.source.kernel import Kernel, Poly, Scope, without_unused
from optiml.source.kernel.forms import THREAD_INDICES
from optiml.source.syntax import Binary, Body, Cast, Declare, Expr, Name, Node, Stmt, number
from optiml.source.trees import names, replace_where, substitute, transform

_THREADS = ("threadIdx.x", "threadIdx.y", "threadIdx.z")


def over_own_indices(kernel: Kernel, before: Body, body: Body, values: dict[str, Poly], tile: str = "") -> Body:
    """With `values` put in, and the author's global indices in place of the hardware's."""
    scope = kernel.scope
    hardware: dict[str, Poly] = {}
    blocks: dict[str, Poly] = {}
    for declare in before:
        if isinstance(declare, Declare) and is_index(declare, scope) and scope.are_integers(Name(declare.name)):
            form = scope.form(shaped(kernel, Name(declare.name)))
            own = [name for name in _THREADS if name in form.names]
            if str(form) in THREAD_INDICES - set(_THREADS):
                blocks.setdefault(str(form), Poly.of(declare.name))
            if len(own) == 1 and form.coefficient(own[0]) == Poly.of(1) and len(form.names & THREAD_INDICES) == 2:
                hardware.setdefault(own[0], Poly.of(declare.name) - form.without(own[0]))

    def change(node: Node) -> Node | None:
        if not isinstance(node, Binary | Name | Cast) or not is_integer(type := scope.type_of(node)):
            return None
        is_arithmetic = not isinstance(node, Binary) or node.op in "+-*"
        if not is_arithmetic or not scope.is_pure(scope.inline(node)) or names(node) & scope.mutable:
            return None
        moved = scope.form(shaped(kernel, node)).at(values)
        if type is None or (size_of(type) or 0) < 4 or moved is None:
            return None
        if (new := moved.at(hardware)) is None:  # the thread is inside a quotient, which keeps its author's name
            is_running = tile in names(node) - moved.names and scope.type_of(Name(tile)) == INT
            return transform(substitute(node, {tile: number(0)}), _without_zero) if is_running else None
        if scope.is_uniform(node) and not isinstance(node, Cast):
            return None
        new = new.at(blocks) or new
        index = new.expr(wide=True) if size_of(type) == 8 else new.narrow_expr()
        return scope.converted(index, type)

    return without_unused(replace_where(body, change))


def _without_zero(node: Node) -> Expr | None:
    if isinstance(node, Binary) and node.op in ("+", "-") and node.right == number(0):
        return node.left
    return node.right if isinstance(node, Binary) and node.op == "+" and node.left == number(0) else None


def is_index(statement: Stmt, scope: Scope) -> bool:
    if not isinstance(statement, Declare) or statement.name not in scope.definitions:
        return False
    return scope.is_pure(scope.inline(Name(statement.name)))


def shaped(kernel: Kernel, expr: Expr) -> Expr:
    """Resolved, and with the block's shape as numbers."""
    shape = {f"blockDim.{d}": number(size) for d, size in zip("xyz", kernel.block or (), strict=True)}
    return substitute(kernel.scope.resolve(expr), shape)
