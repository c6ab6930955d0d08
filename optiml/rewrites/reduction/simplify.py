"""More normal form than other rewrites need, so that more loops show as reductions."""

import functools

from optiml.rewrites.emit.kernel_edits import with_body
from optiml.rewrites.reduction.extrema import with_library_atomics
from optiml.rewrites.reduction.inductions import without_inductions
from optiml.rewrites.reduction.pointer_loops import with_counters, with_known_distances
from optiml.rewrites.reduction.welford import in_two_passes
from optiml.source import Function
from optiml.source.kernel import Kernel, Unit
from optiml.source.kernel.inline import Inliner
from optiml.source.kernel.kernel import with_normal_body, with_timed_block
from optiml.source.syntax import Alias, Body, Call, Declare, Opaque
from optiml.source.trees import find, names, walk


@functools.lru_cache(maxsize=8)
def simplified(kernel: Kernel) -> Kernel:
    if find(kernel.written, Opaque):
        return kernel
    if any(access.space == "shared" for access in kernel.accesses):
        kernel = with_timed_block(kernel)
    pointer_steps = (with_counters, without_inductions, with_known_distances)
    for step in (with_library_atomics, _with_barrier_helpers_inlined, *pointer_steps, in_two_passes):
        if (body := step(kernel)) is not None:
            kernel = _normalised(kernel, body)
    return kernel


def _normalised(kernel: Kernel, body: Body) -> Kernel:
    unit = Unit(with_body(kernel, body, ""), kernel.unit.entry, kernel.terms)
    return with_normal_body(kernel, unit.kernels[kernel.name].body)


class _BarrierInliner(Inliner):
    def _callee(self, call: Call) -> Function | None:
        callee = self.source.function(call.function)
        if callee is None or callee.qualified_name != callee.name or len(callee.parameters) != len(call.arguments):
            return None
        body = self.source.body(callee)
        own = {parameter.name for parameter in callee.parameters} | {declare.name for declare in find(body, Declare)}
        is_plain = (
            not any(isinstance(node, Opaque | Alias) for node in walk(body)) and not (names(body) - own) & self.locals
        )
        return callee if is_plain and Call("__syncthreads") in find(body, Call) else None


def _with_barrier_helpers_inlined(kernel: Kernel) -> Body | None:
    own = {*kernel.parameters, *(declare.name for declare in find(kernel.body, Declare))}
    inliner = _BarrierInliner(kernel.source, kernel.scope.within(()).typer, kernel.taken | own, own, kernel.name)
    body = inliner.inline(kernel.body)
    return None if body == kernel.body else body
