"""Drop the waits between launches, and take per-call workspace from the stream-ordered pool."""

from optiml.rewrites.emit.functions import ahead_of
from optiml.rewrites.emit.kernel_edits import noted
from optiml.rewrites.emit.launch_edits import is_governed
from optiml.rewrites.emit.pool import keeps_pool, pool_keeper
from optiml.rewrites.host.launcher import Launcher, launcher_of
from optiml.rewrites.host.runtime_calls import (
    WAITS,
    allocated_by,
    is_only,
    runtime_calls,
    stream_of,
    uses_managed_variables,
)
from optiml.rewrites.rewrite import Option, ProgramRewrite, Settings
from optiml.source import Function
from optiml.source.declined import Declined, unless_declined
from optiml.source.edits import Splice, deletion, margin, splice
from optiml.source.kernel import Unit
from optiml.source.printer import reindent, show
from optiml.source.syntax import Body, Call, Declare, Evaluate, Expr, Jump, Launch, Literal, Name, Stmt
from optiml.source.tokens import closing
from optiml.source.trees import blocks_of, contains, find, has_loads, head_of

# Calls that are ordered with the launches of the default stream, with the place of the stream in those that take one.
_ORDERED = ("cudaMalloc", "cudaFree", "cudaMemset", "cudaMemcpy", "cudaMemcpyToSymbol")
_ORDERED_ON = {
    "cudaMemsetAsync": 3,
    "cudaMemcpyAsync": 4,
    "cudaMallocAsync": 2,
    "cudaFreeAsync": 1,
    "cudaStreamSynchronize": 0,
}


def check_one_stream(unit: Unit) -> tuple[Launcher, Expr]:
    """The launcher must put all of its work on one stream, and do nothing else that needs the device."""
    launcher = launcher_of(unit)
    function, body = launcher.function, launcher.body
    if uses_managed_variables(body, unit.source):
        raise Declined("the host uses a managed variable, for which the device must have finished", "host_code")
    streams = {stream_of(launch) for launch in find(body, Launch)}
    for statement in [statement for statement in _statements(body) if not isinstance(statement, Launch)]:
        head = launcher.without_own_work(head_of(statement))
        called = head.expr.function if isinstance(head, Evaluate) and isinstance(head.expr, Call) else ""
        is_harmless = called.endswith("swap") or keeps_pool(unit.source.function(called))
        calls = [] if is_harmless and not has_loads(head) else runtime_calls(head, unit.source)
        if calls is None:
            raise Declined("the host does work of its own that may need the device to have finished", "host_code")
        for call in calls:
            if call.function in _ORDERED_ON:
                at = _ORDERED_ON[call.function]
                streams.add(call.arguments[at] if at < len(call.arguments) else Literal("0"))
                if call.function == "cudaMemcpyAsync" and Name("cudaMemcpyDeviceToDevice") not in call.arguments:
                    raise Declined("it copies to or from the host asynchronously", "host_code")
            elif call.function.startswith("cudaMem") and call.function in _ORDERED:
                streams.add(Literal("0"))
            elif call.function not in (*_ORDERED, *WAITS):
                raise Declined(f"it calls {call.function}", "host_code")
    stream = streams.pop()
    if streams or not (stream == Literal("0") or show(stream) in [parameter.name for parameter in function.parameters]):
        raise Declined("it uses several streams, or one of its own", "host_code")
    return launcher, stream


def _wait_edits(unit: Unit, function: Function) -> list[Splice]:
    """Every wait goes but one that ends the function's work, which its callers may rely on."""
    source, body = unit.source, unit.source.body(function)
    launching = [at for at, statement in enumerate(body) if find(statement, Launch)]
    first, last = launching[0], launching[-1]
    waits = [s for s in _statements(body[first : last + 1]) if is_only(s, source, *WAITS)]
    waits = [wait for wait in waits if wait.span and not is_governed(source, wait.span[0])]
    waits = [wait for wait in waits if not any(other is not wait and contains(other, wait) for other in waits)]
    edits = [deletion(source.text, wait.span) for wait in waits if wait.span]
    if any(jump.kind == "return" and not contains(tuple(waits), jump) for jump in find(body[first : last + 1], Jump)):
        return []  # a wait before an early return ends the work too
    if waits and not any(is_only(s, source, *WAITS) for s in body[last + 1 :]) and not isinstance(body[last], Launch):
        if (span := body[last].span) is None:
            return []
        text = source.text[slice(*waits[-1].span or (0, 0))]
        edits.append(Splice((span[1], span[1]), f"\n{margin(source.text, span[0])}{text}"))
    return edits


def _statements(body: Body) -> list[Stmt]:
    return [statement for block in blocks_of(body) for statement in block]


def _pool_edits(unit: Unit, function: Function, stream: Expr) -> list[Splice]:
    source, body = unit.source, unit.source.body(function)
    tokens = [
        t for t in source.tokens if function.body_span[0] <= t.start < function.body_span[1] and t.kind != "comment"
    ]
    calls = [call for call in find(body, Call) if call.function in ("cudaMalloc", "cudaFree")]
    allocated = sorted(allocated_by(call) or "" for call in calls if call.function == "cudaMalloc")
    local = {d.name for d in find(body, Declare) if "static" not in d.type.qualifiers}
    places = [at for at, token in enumerate(tokens) if token.text in ("cudaMalloc", "cudaFree")]
    if not allocated or 2 * len(allocated) != len(calls) or not set(allocated) <= local or len(places) != len(calls):
        return []
    edits = []
    for at in places:
        end = tokens[closing(tokens, at + 1)].start
        edits += [Splice((tokens[at].end,) * 2, "Async"), Splice((end, end), f", {show(stream)}")]
    name, keeper = pool_keeper(unit)
    first = next(statement for statement in body if any(call in calls for call in find(statement, Call)))
    if first.span is None:
        return []
    start = first.span[0]
    edits.append(Splice((start, start), f"{name}();\n{margin(source.text, start)}"))
    return [ahead_of(source, function.span, reindent(keeper, source.indent)), *edits]


def check_needless_stalls(unit: Unit) -> tuple[list[Splice], list[Splice]]:
    launcher, stream = check_one_stream(unit)
    function = launcher.function
    waits, pool = _wait_edits(unit, function), _pool_edits(unit, function, stream)
    if not waits and not pool:
        raise Declined("it neither waits between launches nor allocates on each call", "no_gain")
    note = [noted(unit.source, function.span[0], "The stream orders the work, so the host does not wait in between.")]
    return [*note, *waits] if waits else [], pool


def options(unit: Unit) -> list[Option]:
    waits, pool = check_needless_stalls(unit)
    return [Option(prior=0.95 if pool or len(waits) > 2 else 0.7)]


def transform(unit: Unit, settings: Settings) -> str:
    waits, pool = check_needless_stalls(unit)
    return splice(unit.text, [*pool, *waits])


def without_stalls(unit: Unit, text: str) -> str:
    """Another rewrite's text after this one too, where that is legal, which saves the search a level."""
    return unless_declined(transform, unit.with_text(text), {}) or text


REWRITE = ProgramRewrite(
    name="asynchronous",
    title="Drop needless waits and per-call allocation",
    rationale="Each wait, cudaMalloc and cudaFree leaves the GPU idle, and a stream orders its work anyway.",
    size="patch",
    relieves=("launch",),
    options=options,
    transform=transform,
)
