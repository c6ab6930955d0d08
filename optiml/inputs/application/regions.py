"""Finding the regions of a host function: runs of launches, with nothing between them that the host cares about.

Loops stay outside of regions. An edit therefore never sees how often the program repeats its work, and cannot cut that.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from optiml.rewrites.general.host_code import WAITS, runtime_calls, stream_of
from optiml.source import Function, Source
from optiml.source.edits import Span
from optiml.source.kernel.calls import is_pure
from optiml.source.syntax import Body, Call, Declare, Expr, For, If, Jump, Launch, Member, Name, Stmt, While
from optiml.source.trees import assigned, bodies, find, has_loads, has_stores, names, walk

_FILLS = ("cudaMemset", "cudaMemsetAsync")
_COPIES = ("cudaMemcpy", "cudaMemcpyAsync")


@dataclass(frozen=True)
class Region:
    host: Function
    statements: Body  # launches, and the waits, checks and memsets between them
    before: Body  # what leads to it: earlier statements of the blocks around it, and the loops and tests that it is in

    @property
    def spans(self) -> list[Span]:
        return list(dict.fromkeys(each.span for each in self.statements if each.span))

    @property
    def stream(self) -> Expr:
        return stream_of(find(self.statements, Launch)[0])

    @property
    def kernels(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(each.kernel.rpartition("::")[2] for each in find(self.statements, Launch)))


def regions_of(source: Source, host: Function) -> list[Region]:
    body = source.body(host)
    own = {each.name for each in find(body, Declare)} | {each.name for each in host.parameters}
    return list(_regions(source, host, body, (), own))


def _regions(source: Source, host: Function, block: Body, before: Body, variables: set[str]) -> Iterator[Region]:
    at = 0
    while at < len(block):
        statement = block[at]
        if _is_written_launch(statement, source):
            run = _run(source, block[at:], variables)
            moved = tuple(_with_semicolon(each, source) for each in run if not isinstance(each, Declare))
            yield Region(host, moved, (*before, *block[:at], *(each for each in run if isinstance(each, Declare))))
            at += len(run)
            continue
        around = (*before, *block[:at], *_on_entering(statement))
        for inner in bodies(statement).values():
            yield from _regions(source, host, inner, around, variables)
        at += 1


def _on_entering(statement: Stmt) -> Body:
    """What of it may have run before a statement inside it does: all of a loop, and the test of an `if`."""
    if isinstance(statement, If):
        return (replace(statement, then=(), otherwise=()),)
    if isinstance(statement, For):
        return *statement.init, statement
    return (statement,) if isinstance(statement, While) else ()


def _run(source: Source, block: Body, variables: set[str]) -> Body:
    """The longest start of the block that ends with a launch and can move to a function of its own."""
    end, has_waited, stream = 1, False, stream_of(find(block[0], Launch)[0])
    for at, statement in enumerate(block[1:], 1):
        if statement.span is None or "#" in source.text[(block[at - 1].span or statement.span)[1] : statement.span[0]]:
            break
        if isinstance(statement, Launch):
            if not _is_written_launch(statement, source) or stream_of(statement) != stream:
                break
            if has_waited and _looks_at_memory(statement, source):  # it may take a kernel's result from managed memory
                break
            end = at + 1
        elif isinstance(statement, Declare):
            if _looks_at_memory(statement, source) or has_stores(statement) or statement.name in names(block[:at]):
                break
        elif _can_move(statement, source, variables):
            has_waited = True
        else:
            break
    return block[:end]


def _with_semicolon(statement: Stmt, source: Source) -> Stmt:
    """The one after a macro that expands to a block is a statement of its own."""
    start, end = statement.span or (0, 0)
    return replace(statement, span=(start, end + 1)) if source.text[end - 1 : end + 1] == ");" else statement


def _is_written_launch(statement: Stmt, source: Source) -> bool:
    return isinstance(statement, Launch) and statement.span is not None and "<<" in source.text[slice(*statement.span)]


def _looks_at_memory(statement: Stmt, source: Source) -> bool:
    calls = (call for call in find(statement, Call) if call.function != "dim3")
    return has_loads(statement) or not all(is_pure(call, source) for call in calls)


def _can_move(statement: Stmt, source: Source, variables: set[str]) -> bool:
    calls = runtime_calls(statement, source)
    own = {each.name for each in find(statement, Declare)}  # of an error-checking macro
    if calls is None or any(isinstance(each, Jump | Member) for each in walk(statement)) or assigned(statement) - own:
        return False
    needed = set[str]()
    for call in calls:
        on_device = call.function in _COPIES and Name("cudaMemcpyDeviceToDevice") in call.arguments
        if not (on_device or call.function in (*WAITS, *_FILLS)):
            return False
        needed |= names(call)
    return bool(find(statement, Call)) and (names(statement) - own) & variables <= needed
