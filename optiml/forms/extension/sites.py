"""Finding the launch sites of an extension: the runs of statements that launch kernels and need only plain values."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby, pairwise

from optiml.forms.extension.statements import Statement, Variable, block, masked
from optiml.forms.extension.tensors import FACTORY, LAUNCH_CHECK, Accessor, accessors, torch_name
from optiml.source import Function, Source, read
from optiml.source.edits import Span, Splice, splice
from optiml.source.tokens import between, code_only, spell, tokenize

_DEVICE_WORK = re.compile(r"\bcuda(Memset\w*|MemcpyToSymbol\w*|Malloc(Async)?|Free(Async)?|FuncSetAttribute)\s*\(")
_ASSIGNS = r"(?:\s*\.\s*\w+|\s*\[[^\]]*\])*\s*(?:(?:[-+*/%&|^]|<<|>>)?=(?!=)|\+\+|--)"
_RESHAPES = r"\s*\.\s*(?:resize|resize_as|squeeze|unsqueeze|transpose|t|set|as_strided)_\s*\("
_JUMPS = r"return|goto|break|continue|case|default"
_NAME = re.compile(r"(?<![\w.])(?<!->)(?<!::)[A-Za-z_]\w*")


@dataclass(frozen=True)
class Wrapper:
    """A host function that uses PyTorch."""

    file: str
    text: str  # of the whole file
    function: Function
    unit: Source  # the file with its headers
    launching: frozenset[str]  # the plain functions and macros that launch kernels
    tainted: frozenset[str]  # the file-level names that need PyTorch
    by_reference: frozenset[str]  # the functions that may change their arguments
    _changes: dict[str, list[int]] = field(default_factory=dict)

    @functools.cached_property
    def mask(self) -> str:
        return masked(self.text, tokenize(self.text))

    @functools.cached_property
    def body(self) -> tuple[Statement, ...]:
        start, end = self.function.body_span
        tokens = between(read(self.text).tokens, start + 1, end - 1)
        return block(self.text, [token for token in tokens if token.kind != "comment"])

    @functools.cached_property
    def parameters(self) -> list[Variable]:
        return [Variable(each.name, each.type_text) for each in self.function.parameters if each.name]

    @functools.cached_property
    def owners(self) -> frozenset[str]:
        """Its variables that have one of PyTorch's types."""
        found = {each.name for each in self.parameters if self._foreign(each.type) or "std::vector" in each.type}
        for each in (variable for statement in every(self.body) for variable in statement.variables):
            is_deduced = "auto" in each.type and each.value is not None
            is_foreign = is_deduced and each.value and (self._obstacle(each.value, found) or self.is_stream(each.name))
            if is_foreign or self._foreign(each.type):
                found.add(each.name)
        return frozenset(found)

    @functools.cached_property
    def shapes(self) -> list[str]:
        return re.findall(r"(\w+)\s*=\s*\w+\.sizes\(\)\s*[;,]", self.mask[slice(*self.function.span)])

    def accessors(self, span: Span) -> list[Accessor]:
        return accessors(self.mask, span, self.owners, self.shapes)

    def names(self, span: Span) -> list[str]:
        return _NAME.findall(self.mask, *span)

    def launches(self, span: Span) -> bool:
        called = re.findall(r"(\w+)\s*(?:<[^;(){}]*>\s*)?\(", self.mask[slice(*span)])
        return bool(re.search(r"<<\s*<|\bcudaLaunch\w+", self.mask[slice(*span)]) or self.launching & {*called})

    def obstacle(self, span: Span) -> str:
        """What keeps this code from being compiled without PyTorch, or ""."""
        return self._obstacle(span, self.owners)

    def changes(self, name: str) -> list[int]:
        """Where a variable may change after its declaration."""
        if name not in self._changes:
            self._changes[name] = self._find_changes(name)
        return self._changes[name]

    def _find_changes(self, name: str) -> list[int]:
        declared = {v.declarator[0] for s in every(self.body) for v in s.variables if v.declarator}
        callers = "|".join(("swap", *self.by_reference))
        pattern = re.compile(
            rf"(?<![\w.>]){name}\b(?:{_ASSIGNS}|{_RESHAPES})"
            rf"|(?:\+\+|--|[(,)=]\s*&)\s*{name}\b|\b(?:{callers})\s*\([^;]*?\b{name}\s*[,)]"
        )
        start, end = self.function.body_span
        layout_read = re.compile(rf"\b{name}\.\w*(?:data|stride)").search(self.mask, start, end)
        packings = re.compile(rf"\b{name}\s*=\s*{name}\.contiguous\(\)\s*;")
        harmless = {
            each.start() for each in packings.finditer(self.mask, start, layout_read.start() if layout_read else end)
        }
        return [
            each.start() for each in pattern.finditer(self.mask, start, end) if each.start() not in declared | harmless
        ]

    def is_stream(self, name: str) -> bool:
        pattern = rf"CUDAStream\s*&?\s*{name}\b|\b{name}\s*=\s*[\w:]*getCurrentCUDAStream"
        return bool(re.search(pattern, self.mask[slice(*self.function.span)]))

    def _foreign(self, code: str) -> str:
        return torch_name(code) or next((name for name in re.findall(r"\w+", code) if name in self.tainted), "")

    def _obstacle(self, span: Span, owners: frozenset[str] | set[str]) -> str:
        code = list(self.mask[slice(*span)])
        asked = accessors(self.mask, span, owners, self.shapes)
        for start, end in (each.span for each in asked):
            code[start - span[0] : end - span[0]] = " " * (end - start)
        plain = LAUNCH_CHECK.sub(";", "".join(code))
        for found in _NAME.finditer(plain):
            if found[0] in owners and not self.is_stream(found[0]):
                return "".join(re.findall(r"^\w+(?:(?:\.|->)\w+)?", plain[found.start() :]))
        # A launcher's arguments are all evaluated, so none may be one that a test protects.
        for each in asked if re.search(r"\bif\b|\?", plain) else ():
            written = self.mask[slice(*each.span)]
            is_optional = re.search(rf"\b{each.owner}\.(defined|has_value)\(", self.mask[slice(*self.function.span)])
            if each.what == "dim" or (each.owner and is_optional and "?" not in written):
                return written
        jumps = r"return|goto" if re.search(r"\b(for|while|switch)\b", plain) else _JUMPS
        return self._foreign(plain) or "".join(re.findall(rf"\b({jumps})\b", plain)[:1])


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
    def line(self) -> int:
        return self.wrapper.text.count("\n", 0, self.span[0]) + 1

    @property
    def launched(self) -> list[str]:
        """The kernels and plain launchers that it names."""
        code = self.wrapper.mask[slice(*self.span)]
        kernels = re.findall(r"(\w+)\s*(?:<[^;(){}]*?>\s*)?<<\s*<", code)
        called = [name for name in self.wrapper.names(self.span) if name in self.wrapper.launching]
        return list(dict.fromkeys([*kernels, *called]))

    def is_allocation(self, statement: Statement) -> bool:
        return _is_allocation(self.wrapper, statement)


def every(body: tuple[Statement, ...]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        for inner in statement.blocks:
            yield from every(inner)


def with_macros_expanded(wrapper: Wrapper) -> str:
    """The file, with those macros written out in the wrapper that launch kernels or reach for its variables."""
    source, text = read(wrapper.text), wrapper.text
    local = {each.name for statement in every(wrapper.body) for each in statement.variables}
    local |= {each.name for each in wrapper.parameters}

    def is_harmless(name: str) -> bool:
        history = source.macros.definitions[name]
        words = {token.text for macro in history for token in macro.body if token.text not in (macro.parameters or ())}
        own = {
            b.text for macro in history for a, b in pairwise(macro.body) if a.kind == "name" or a.text in (".", "->")
        }
        return not ({"<<<", *wrapper.launching} & words or (local & words) - own)

    tokens = code_only(between(source.tokens, *wrapper.function.body_span))
    edits = []
    for span, group in groupby(source.macros.expand(tokens, is_harmless), lambda token: (token.start, token.end)):
        words = list(group)
        if len(words) > 1 or words[0].text != text[slice(*span)].replace(" ", ""):
            is_faithful = [each.text for each in tokenize(spell(words))] == [each.text for each in words]
            new = spell(words) if is_faithful else " ".join(each.text for each in words)
            edits += [Splice(span, new)] * (words[0].kind != "string" or len(words) > 1)
    return splice(text, edits)


def sites(wrapper: Wrapper) -> list[Site]:
    return list(_sites(wrapper, wrapper.body, (), ()))


def _sites(
    wrapper: Wrapper, body: tuple[Statement, ...], earlier: tuple[Statement, ...], around: tuple[Statement, ...]
) -> Iterator[Site]:
    run: list[int] = []  # the statements of the site so far that give the device work

    def finished() -> Iterator[Site]:
        if any(wrapper.launches(body[at].span) for at in run):
            yield Site(wrapper, body[run[0] : run[-1] + 1], (*earlier, *body[: run[0]]), around)
        run.clear()

    for at, statement in enumerate(body):
        obstacle, launches = wrapper.obstacle(statement.span), wrapper.launches(statement.span)
        if not obstacle:
            run += [at] * bool(launches or _DEVICE_WORK.search(wrapper.mask, *statement.span))
        elif not _is_allocation(wrapper, statement):
            yield from finished()
            before = (*earlier, *body[:at])
            if launches and not any(wrapper.launches(each.span) for inner in statement.blocks for each in inner):
                yield Site(wrapper, (statement,), before, around, obstacle)
            for inner in statement.blocks if launches else ():
                yield from _sites(wrapper, inner, before, (*around, statement))
    yield from finished()


def _is_allocation(wrapper: Wrapper, statement: Statement) -> bool:
    """A new tensor does not depend on earlier launches, so it may as well be made before them."""
    values = [variable.value for variable in statement.variables]
    return statement.is_declaration and all(value and FACTORY.match(wrapper.mask, value[0]) for value in values)
