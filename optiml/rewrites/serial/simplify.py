"""More normal form than other rewrites need, so that more loops show as reductions."""

from collections.abc import Callable
from dataclasses import replace

from optiml.rewrites.atomics.float_extrema import with_library_atomics
from optiml.rewrites.loops.bounds import with_counted_loops, with_exits_in_tests, with_last_trips_finished
from optiml.rewrites.loops.compensated import in_double
from optiml.rewrites.loops.pointer_loops import with_counters, with_known_distances
from optiml.rewrites.loops.welford import in_two_passes
from optiml.rewrites.serial.shared_tables import without_table
from optiml.source.ctype import INT
from optiml.source.kernel import Kernel, accesses
from optiml.source.kernel.calls import with_helpers
from optiml.source.kernel.inductions import without_inductions
from optiml.source.kernel.phases import with_cooperation_inlined
from optiml.source.kernel.variants import normalised, with_normal_body, with_timed_block
from optiml.source.syntax import Binary, Body, For, If, Index, Literal, Name, Node, Opaque, Stmt, number
from optiml.source.trees import find, replace_where, transform


def simplified(kernel: Kernel) -> Kernel:
    return kernel.analysed(_simplified)


def _simplified(kernel: Kernel) -> Kernel:
    if find(kernel.written, Opaque):
        return kernel
    if kernel.scope.obstacle:
        kernel = _with_likely_block(with_timed_block(kernel))
    if (body := with_library_atomics(kernel)) != kernel.written:
        kernel = normalised(kernel, body)
    kernel = _after(kernel, lambda k: with_cooperation_inlined(k, True), with_last_trips_finished, with_exits_in_tests)
    if any(not loop.init for loop in find(kernel.body, For)):
        # A `while` can take in its counter's declaration only once the normal form has given later loops their own.
        kernel = normalised(kernel, kernel.body)
    kernel = _after(kernel, with_counted_loops, with_counters, lambda k: without_inductions(k.body, k.scope))
    return without_table(_after(kernel, with_known_distances, _with_ends_by_index, in_two_passes, in_double))


def _after(kernel: Kernel, *steps: Callable[[Kernel], Body]) -> Kernel:
    for step in steps:
        kernel = kernel if (body := step(kernel)) == kernel.body else normalised(kernel, body)
    return kernel


def _with_likely_block(kernel: Kernel) -> Kernel:
    """Where a host loop finds the size, large inputs will get the largest that it mentions. A launch tests that."""
    if kernel.block or not kernel.launches or any(kernel.facts.constant(Name(f"blockDim.{d}")) != 1 for d in "yz"):
        return kernel
    code = with_helpers(kernel.source.body(kernel.launches[0].host), kernel.source)
    values = {kernel.facts.constant(node) for node in (*find(code, Literal), *find(code, Name))}
    size = next((size for size in (1024, 512, 256, 128, 64) if size in values), 1024)
    return with_normal_body(kernel, kernel.body, Binary("==", Name("blockDim.x"), number(size)), block=(size, 1, 1))


def _with_ends_by_index(kernel: Kernel) -> Body:
    """`if (i == 0) s += y[0]` reads `y[i]`, as the other trips do."""
    scope = kernel.scope

    def change(node: Node) -> Stmt | None:
        match node:
            case If(Binary("==", Name(name) as index, end), then) if name in scope.counters | scope.definitions.keys():
                loads = [each.node for each in accesses(scope, then) if each.kind == "read" and each.space == "global"]
                ends = {
                    each: replace(each, index=index) for each in loads if isinstance(each, Index) and each.index == end
                }
                others = [each for each in find(node.otherwise, Index) if each in ends.values()]
                if others and scope.type_of(index) == scope.type_of(end) == INT and scope.is_uniform(end):
                    return replace(node, then=replace_where(then, ends.get))
        return None

    return transform(kernel.body, change)
