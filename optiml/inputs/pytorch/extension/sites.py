"""Finding the launch sites of an extension: the runs of statements that launch kernels and need only plain values."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from optiml.inputs.pytorch.extension.tensors import called, factory_of, is_metadata
from optiml.inputs.pytorch.extension.wrapper import Wrapper, span_of, words
from optiml.source.edits import Span
from optiml.source.syntax import Block, Body, Call, Declare, Evaluate, For, If, Jump, Lambda, Opaque, Stmt
from optiml.source.trees import bodies, find, outermost, with_bodies

_DEVICE_WORK = re.compile(r"cuda(Memset\w*|MemcpyToSymbol\w*|Malloc(Async)?|Free(Async)?|FuncSetAttribute)")
_CONDITIONAL = re.compile(r"#\s*(if|el|endif)")


@dataclass(frozen=True)
class Site:
    wrapper: Wrapper
    statements: Body
    earlier: Body  # those before it in its own block and in the blocks around that, with their headers' variables
    around: Body  # those that hold it, the outermost first
    obstacle: str = ""

    @property
    def span(self) -> Span:
        return span_of(self.statements[0])[0], span_of(self.statements[-1])[1]

    def holds(self, position: int) -> bool:
        return self.span[0] <= position < self.span[1]

    @property
    def dispatches(self) -> list[Call]:
        """The macros around it that choose a type or a constant, and then call their lambda once."""
        return [call for each in self.around if (call := _dispatch(each))]

    @property
    def loops(self) -> list[Stmt]:
        """The loops and lambdas that may run it more than once, the outermost first."""
        return [each for each in self.around if not isinstance(each, If | Block) and not _dispatch(each)]

    def always_follows(self, statement: Stmt) -> bool:
        """False if an #if may leave that earlier statement out, and keep the site."""
        start, turns = span_of(statement)[0], self.wrapper.source.directives
        return not any(each.group and each.group[0] < start < each.span[0] < self.span[0] for each in turns)

    @property
    def launched(self) -> list[str]:
        """The kernels and then the plain launchers that it names."""
        extension, named = self.wrapper.extension, [each.rpartition("::")[2] for each in words(self.statements)]
        kernels = {each.name for _, each in extension.functions if each.kind == "global"}
        return list(dict.fromkeys(each for own in (kernels, extension.launching) for each in named if each in own))


def sites(wrapper: Wrapper, body: Body, earlier: Body = (), around: Body = ()) -> Iterator[Site]:
    run: list[int] = []  # the statements of the site so far that give the device work

    def finished() -> Iterator[Site]:
        if any(wrapper.launches(body[at]) for at in run):
            yield Site(wrapper, body[run[0] : run[-1] + 1], earlier + body[: run[0]], around)
        run.clear()

    for at, statement in enumerate(body):
        obstacle, launches = wrapper.obstacle(statement), wrapper.launches(statement)
        if isinstance(statement, Opaque) and _CONDITIONAL.match(statement.text):  # what it leaves out would be lost
            yield from finished()
        elif not obstacle:
            if launches or any(_DEVICE_WORK.fullmatch(called(each)) for each in find(statement, Call)):
                run.append(at)
        elif not is_allocation(wrapper, statement):
            yield from finished()
            blocks = [(header, inner) for header, inner in _blocks(statement) if wrapper.launches(inner)]
            if launches and not blocks:
                yield Site(wrapper, (statement,), earlier + body[:at], around, obstacle)
            for header, inner in blocks:
                yield from sites(wrapper, inner, earlier + body[:at] + header, (*around, statement))
    yield from finished()


def _dispatch(statement: Stmt) -> Call | None:
    match statement:
        case Evaluate(Call() as call) | Jump(_, Call() as call) if re.search("DISPATCH|SWITCH", call.function):
            return call
    return None


def _blocks(statement: Stmt) -> Iterator[tuple[Body, Body]]:
    """The bodies of its branches, loops and lambdas, each after what its header declares."""
    yield from ((statement.init if isinstance(statement, For) else (), each) for each in bodies(statement).values())
    for each in outermost(with_bodies(statement, lambda _: ()), lambda n: n if isinstance(n, Lambda) else None):
        yield each.parameters, each.body


def is_allocation(wrapper: Wrapper, statement: Stmt) -> bool:
    """A new tensor that reads nothing which earlier launches wrote may as well be made before them."""
    made = statement.value if isinstance(statement, Declare) else None
    while isinstance(made, Call) and not factory_of(made):
        made = made.receiver
    others = (each for each in wrapper.impure_calls(statement) if isinstance(each, Opaque) or not factory_of(each))
    return bool(factory_of(made)) and all(isinstance(each, Call) and is_metadata(each) for each in others)
