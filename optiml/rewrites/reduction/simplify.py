"""More normal form than other rewrites need, so that more loops show as reductions."""

from optiml.rewrites.reduction.extrema import with_library_atomics
from optiml.rewrites.reduction.pointer_loops import with_counters, with_known_distances
from optiml.rewrites.reduction.spans import with_counted_loops, with_exits_in_tests
from optiml.rewrites.reduction.welford import in_two_passes
from optiml.source.kernel import Kernel
from optiml.source.kernel.inductions import without_inductions
from optiml.source.kernel.kernel import with_normal_body, with_timed_block
from optiml.source.kernel.normalise import in_normal_form
from optiml.source.kernel.phases import with_cooperation_inlined
from optiml.source.syntax import Body, Declare, Opaque
from optiml.source.trees import find


def simplified(kernel: Kernel) -> Kernel:
    return kernel.analysed(_simplified)


def _simplified(kernel: Kernel) -> Kernel:
    if find(kernel.written, Opaque):
        return kernel
    if kernel.scope.obstacle:
        kernel = with_timed_block(kernel)
    pointer_steps = (with_counters, _without_inductions, with_known_distances)
    loop_steps = (with_exits_in_tests, with_counted_loops, *pointer_steps, in_two_passes)
    for step in (with_library_atomics, _with_barrier_helpers_inlined, *loop_steps):
        if (body := step(kernel)) is not None:
            kernel = normalised(kernel, body)
    return kernel


def _without_inductions(kernel: Kernel) -> Body | None:
    body = without_inductions(kernel.body, kernel.scope)
    return None if body == kernel.body else body


def normalised(kernel: Kernel, body: Body) -> Kernel:
    taken = kernel.taken | {declare.name for declare in find(body, Declare)}
    return with_normal_body(
        kernel, in_normal_form(body, kernel.source, kernel.function, kernel.typer, kernel.constants, taken)
    )


def _with_barrier_helpers_inlined(kernel: Kernel) -> Body | None:
    body = with_cooperation_inlined(kernel, only_barriers=True)
    return None if body == kernel.body else body
