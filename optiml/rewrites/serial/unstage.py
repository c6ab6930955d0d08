"""Undoing a kernel's own staging through shared memory, by forwarding what each shared element holds to its readers."""

from optiml.rewrites.serial.own_indices import over_own_indices
from optiml.rewrites.serial.staged_values import check_loads_stay_as_they_are, forwarded
from optiml.rewrites.serial.staging_stores import UNKNOWN
from optiml.rewrites.serial.tile_by_tile import tile_by_tile
from optiml.source.ctype import INT, SIZE
from optiml.source.declined import Declined
from optiml.source.kernel import Kernel, accesses, without_unused
from optiml.source.kernel.calls import is_costly
from optiml.source.kernel.phases import waits
from optiml.source.kernel.poly import LONG
from optiml.source.kernel.statements import BARRIER
from optiml.source.kernel.variants import with_normal_body, with_timed_block
from optiml.source.parser import parse_expression
from optiml.source.syntax import Binary, Body, Call, Declare, Evaluate, Name, Node, Stmt
from optiml.source.trees import assigned, find, names, replace_where


def unstaged(kernel: Kernel) -> Kernel:
    """The kernel as if each thread read global memory itself. Its text stays as it is.

    It must fill its shared arrays, wait and use them: once, or in a loop over tiles that then waits again.
    """
    return kernel.analysed(_unstaged)


def _unstaged(kernel: Kernel) -> Kernel:
    arrays = {d.name for d in find(kernel.body, Declare) if d.is_shared}
    at = next((at for at, s in enumerate(kernel.body) if waits(s)), None)
    if not arrays or at is None:
        return kernel
    kernel = _with_global_indices(kernel.analysed(with_timed_block))
    if kernel.body.count(BARRIER) == 2:
        kernel, arrays = _without_first_stage(kernel, arrays)
    at = next(at for at, s in enumerate(kernel.body) if waits(s))
    body = _once(kernel, arrays, at) if kernel.body[at] == BARRIER else tile_by_tile(kernel, arrays, at)
    if names(body) & arrays or any(map(waits, body)):
        raise Declined(UNKNOWN)
    return with_normal_body(kernel, without_unused(body))


def _without_first_stage(kernel: Kernel, arrays: set[str]) -> tuple[Kernel, set[str]]:
    """Of arrays that are computed from other arrays, as in a stencil of a stencil. With the arrays that are left."""
    at = kernel.body.index(BARRIER)
    before, scope = kernel.body[:at], kernel.scope
    first = {access.buffer for access in accesses(scope, before) if access.kind != "read"}
    if not first < arrays or any(map(waits, before)) or any(is_costly(call) for call in find(before, Call)):
        raise Declined(UNKNOWN)
    quotients = tuple(node.left for node in find(kernel.body, Binary) if node.op in ("/", "%"))
    if Name("blockIdx.x") in map(scope.resolve, quotients):
        raise Declined("it takes its tile's place from the digits of a block's number", "thread_index")
    check_loads_stay_as_they_are(kernel, before)
    filling = tuple(s for s in before if not (isinstance(s, Declare) and s.dims))
    after = forwarded(kernel, first, filling, kernel.body[at + 1 :], is_refilled=False)
    kept = tuple(s for s in before if isinstance(s, Declare) and s.name not in first)
    if names((*kept, *after)) & first or assigned(before) & scope.depends_on(after) & {s.name for s in kept}:
        raise Declined(UNKNOWN)
    return with_normal_body(kernel, (*kept, *after)), arrays - first


def _once(kernel: Kernel, arrays: set[str], at: int) -> Body:
    scope, before = kernel.scope, kernel.body[:at]
    if any(is_costly(call) for call in find(before, Call)):
        raise Declined("its shared memory keeps values that are costly to compute", "no_gain")
    check_loads_stay_as_they_are(kernel, before)  # the barrier also kept them ahead of other threads' stores
    filling = tuple(s for s in before if not (isinstance(s, Declare) and s.dims))
    after = forwarded(kernel, arrays, filling, kernel.body[at + 1 :], is_refilled=False)
    after = over_own_indices(kernel, before, after, {})
    if any(isinstance(s, Declare) and s.name in arrays for s in after):
        raise Declined(UNKNOWN)
    needed = scope.depends_on(after) - arrays

    def is_for_the_arrays(node: Node) -> bool:
        changed = {node.name} if isinstance(node, Declare) else assigned(node)
        return isinstance(node, Stmt) and not needed & changed & {s.name for s in before if isinstance(s, Declare)}

    kept = tuple(s for s in before if not is_for_the_arrays(s))
    return (*replace_where(kept, lambda n: () if isinstance(n, Evaluate) and names(n) & arrays else None), *after)


def _with_global_indices(kernel: Kernel) -> Kernel:
    """In case its author has none. They stand after the author's own, which are preferred."""
    if kernel.block is None:
        raise Declined(UNKNOWN)
    at = next(at for at, s in enumerate(kernel.body) if waits(s))
    wide = [node for node in find(kernel.body, Binary) if kernel.scope.type_of(node) in (LONG, SIZE)]
    indices: list[Stmt] = []
    for d, size in [(d, size) for d, size in zip("xyz", kernel.block, strict=True) if size > 1]:
        is_wide = f"blockIdx.{d}" in kernel.scope.depends_on(tuple(wide))
        value = parse_expression(f"blockIdx.{d} * {size}{'LL' if is_wide else ''} + threadIdx.{d}")
        indices.append(Declare(LONG if is_wide else INT, kernel.fresh(f"global_{d}"), value))
    return with_normal_body(kernel, (*kernel.body[:at], *indices, *kernel.body[at:]))
