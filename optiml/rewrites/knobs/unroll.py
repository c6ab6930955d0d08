"""Unroll innermost loops further than the compiler does, so that more loads are in flight."""

from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.source.declined import Declined
from optiml.source.edits import Splice, line_start, margin, splice
from optiml.source.kernel import Kernel, counted
from optiml.source.kernel.tidy import own_jumps
from optiml.source.syntax import For
from optiml.source.trees import find, has_loads, loops_in


def check_long_inner_loops(kernel: Kernel) -> list[int]:
    """Where the innermost loops start that load from memory and have no pragma."""
    scope, text = kernel.written_scope, kernel.source.text
    starts = []
    for statement in find(kernel.written, For):
        loop, span = counted(statement, scope), statement.span
        if (
            not span
            or statement.pragma
            or own_jumps(statement.body)
            or text[line_start(text, span[0]) : span[0]].strip()
        ):
            continue
        trips = kernel.facts.timed(scope.form(loop.stop) - scope.form(loop.start)) if loop else None
        is_innermost = not loops_in(statement.body)
        if is_innermost and has_loads(statement.body) and (trips is None or abs(trips) > 16):
            starts.append(span[0])
    if not starts:
        raise Declined("it has no long innermost loop that loads and has no pragma yet")
    return starts


def options(kernel: Kernel) -> list[Option]:
    check_long_inner_loops(kernel)
    return [Option({"factor": 8}, 0.2), Option({"factor": 16}, 0.1)]


def transform(kernel: Kernel, settings: Settings) -> str:
    text = kernel.source.text
    pragma = f"#pragma unroll {settings['factor']}\n"
    return splice(text, [Splice((at, at), pragma + margin(text, at)) for at in check_long_inner_loops(kernel)])


REWRITE = KernelRewrite(
    name="unroll",
    title="Unroll the innermost loops",
    rationale="More trips at once put more independent loads in flight and spend less on the loop itself.",
    size="constants",
    relieves=("latency", "compute"),
    options=options,
    transform=transform,
)
