"""Finding the launch sites of an extension: the runs of statements that launch kernels and need only plain values."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from optiml.inputs.pytorch.extension.statements import Statement
from optiml.inputs.pytorch.extension.tensors import FACTORY, METADATA
from optiml.inputs.pytorch.extension.wrapper import Wrapper
from optiml.source.edits import Span

_DEVICE_WORK = re.compile(r"\bcuda(Memset\w*|MemcpyToSymbol\w*|Malloc(Async)?|Free(Async)?|FuncSetAttribute)\s*\(")
_CONDITIONAL = re.compile(r"(?m)^[ \t]*#[ \t]*(if|el|endif)")


@dataclass(frozen=True)
class Site:
    wrapper: Wrapper
    statements: tuple[Statement, ...]
    earlier: tuple[Statement, ...]  # those before it, in its own block and in the blocks around that
    around: tuple[Statement, ...]  # those that hold it, the outermost first
    obstacle: str = ""

    @property
    def span(self) -> Span:
        return self.statements[0].span[0], self.statements[-1].span[1]

    @property
    def loops(self) -> list[Statement]:
        """The loops and lambdas that may run it more than once, the outermost first."""
        return [each for each in self.around if each.may_repeat]

    def always_follows(self, statement: Statement) -> bool:
        """False if an #if may leave that earlier statement out, and keep the site."""
        depth = 0
        for word in _CONDITIONAL.findall(self.wrapper.mask, statement.span[1], self.span[0]):
            if word != "if" and not depth:
                return False
            depth += (word == "if") - (word == "endif")
        return True

    @property
    def launched(self) -> list[str]:
        """The kernels and plain launchers that it names."""
        code = self.wrapper.mask[slice(*self.span)]
        kernels = re.findall(r"(\w+)\s*(?:<[^;(){}]*?>\s*)?<<\s*<", code)
        called = [name for name in self.wrapper.names(self.span) if name in self.wrapper.launching]
        return list(dict.fromkeys([*kernels, *called]))

    def is_allocation(self, statement: Statement) -> bool:
        return _is_allocation(self.wrapper, statement)


def sites(wrapper: Wrapper) -> list[Site]:
    return list(_sites(wrapper, wrapper.body, (), ()))


def _sites(
    wrapper: Wrapper, body: tuple[Statement, ...], earlier: tuple[Statement, ...], around: tuple[Statement, ...]
) -> Iterator[Site]:
    run: list[int] = []  # the statements of the site so far that give the device work

    def leading_to(at: int) -> tuple[Statement, ...]:
        """A switch jumps over what stands before a label."""
        return *earlier, *body[max((place for place in range(at) if body[place].is_label), default=0) : at]

    def finished() -> Iterator[Site]:
        if any(wrapper.launches(body[at].span) for at in run):
            yield Site(wrapper, body[run[0] : run[-1] + 1], leading_to(run[0]), around)
        run.clear()

    for at, statement in enumerate(body):
        obstacle, launches = wrapper.obstacle(statement.span), wrapper.launches(statement.span)
        if _CONDITIONAL.match(statement.keyword):  # what it leaves out would be lost with the site
            yield from finished()
        elif not obstacle:
            run += [at] * bool(launches or _DEVICE_WORK.search(wrapper.mask, *statement.span))
        elif not _is_allocation(wrapper, statement):
            yield from finished()
            before = leading_to(at)
            if launches and not any(wrapper.launches(each.span) for inner in statement.blocks for each in inner):
                yield Site(wrapper, (statement,), before, around, obstacle)
            for inner in statement.blocks if launches else ():
                yield from _sites(wrapper, inner, before, (*around, statement))
    yield from finished()


def _is_allocation(wrapper: Wrapper, statement: Statement) -> bool:
    """A new tensor that reads nothing which earlier launches wrote may as well be made before them."""

    def is_new(value: Span) -> bool:
        factory = FACTORY.match(wrapper.mask, value[0])
        if not factory:
            return False
        rest = (factory.end() - 1, value[1])
        chain = wrapper.mask[slice(*rest)]
        while (shorter := re.sub(r"\([^()]*\)", "@", chain)) != chain:
            chain = shorter
        calls = {re.split(r"\W", name)[-1] for name in wrapper.impure_calls(value)}
        calls.discard(re.findall(r"\w+", factory[0])[-1])
        is_alone = re.fullmatch(r"@(\s*\.\w+@)*", chain)
        return bool(is_alone) and all(map(METADATA.fullmatch, calls))

    return statement.is_declaration and all(each.value and is_new(each.value) for each in statement.variables)
