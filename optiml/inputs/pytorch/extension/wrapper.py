"""A host function that uses PyTorch, and what its code needs from PyTorch."""

import functools
import re
from dataclasses import dataclass, field
from itertools import groupby, pairwise

from optiml.inputs.pytorch.extension.flow import Flow
from optiml.inputs.pytorch.extension.statements import Statement, Variable, block, every, masked
from optiml.inputs.pytorch.extension.tensors import LAUNCH_CHECK, Accessor, accessors, without
from optiml.inputs.pytorch.extension.unit import Unit
from optiml.source import Function, Source, read
from optiml.source.edits import Span, Splice, splice
from optiml.source.syntax import Call
from optiml.source.tokens import Token, between, code_only, spell, tokenize

_JUMPS = r"return|goto|break|continue|case|default"
_NAME = re.compile(r"(?<![\w.])(?<!->)(?<!::)[A-Za-z_]\w*")


@dataclass(frozen=True)
class Wrapper:
    file: str
    function: Function
    extension: Unit
    unit: Source  # the file with its headers
    _changes: dict[str, list[int]] = field(default_factory=dict)

    @property
    def text(self) -> str:
        """Of the whole file."""
        return self.extension.sources[self.file]

    @property
    def launching(self) -> frozenset[str]:
        return self.extension.launching

    @functools.cached_property
    def mask(self) -> str:
        return masked(self.text, tokenize(self.text))

    @functools.cached_property
    def reading(self) -> tuple[Source, int]:
        """The function as flags and headers make it, and how much later it stands in that text than in its file."""
        at = self.unit.text.find(self.text[slice(*self.function.span)])
        return (self.unit, at - self.function.span[0]) if at >= 0 else (read(self.text), 0)

    def tokens(self, span: Span) -> list[Token]:
        """Those in force, without comments."""
        source, shift = self.reading
        found = (each for each in between(source.tokens, span[0] + shift, span[1] + shift) if each.kind != "comment")
        return [each._replace(start=each.start - shift, end=each.end - shift) for each in found]

    @functools.cached_property
    def body(self) -> tuple[Statement, ...]:
        start, end = self.function.body_span
        return block(self.text, self.tokens((start + 1, end - 1)))

    @functools.cached_property
    def variables(self) -> list[Variable]:
        """Its parameters, and all that it declares in any block."""
        return [*self.parameters, *(variable for statement in every(self.body) for variable in statement.variables)]

    @functools.cached_property
    def parameters(self) -> list[Variable]:
        return [Variable(each.name, each.type_text) for each in self.function.parameters if each.name]

    @functools.cached_property
    def owners(self) -> frozenset[str]:
        """Its variables that have one of PyTorch's types."""
        found = {
            each.name for each in self.parameters if self.extension.foreign(each.type) or "std::vector" in each.type
        }
        for each in (variable for statement in every(self.body) for variable in statement.variables):
            is_deduced = "auto" in each.type and each.value is not None
            is_foreign = is_deduced and each.value and (self._obstacle(each.value, found) or self.is_stream(each.name))
            if is_foreign or self.extension.foreign(each.type):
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

    @functools.cached_property
    def flow(self) -> Flow:
        return Flow(*self.reading, self.body, tuple(self.variables), self.owners, self.function.body_span[1])

    def changes(self, name: str) -> list[int]:
        if name not in self._changes:
            self._changes[name] = self.flow.changes(name)
        return self._changes[name]

    def impure_calls(self, span: Span) -> set[str]:
        """Their names, accessors aside. A statement that is not understood has none."""
        asked = [each.span for each in self.accessors(span)]
        steps = (each for each in self.flow.impure_calls(span) if not any(a <= each.position < b for a, b in asked))
        return {each.node.function if isinstance(each.node, Call) else "" for each in steps}

    def is_stream(self, name: str) -> bool:
        pattern = rf"CUDAStream\s*&?\s*{name}\b|\b{name}\s*=\s*[\w:]*getCurrentCUDAStream"
        return bool(re.search(pattern, self.mask[slice(*self.function.span)]))

    def _obstacle(self, span: Span, owners: frozenset[str] | set[str]) -> str:
        asked = accessors(self.mask, span, owners, self.shapes)
        plain = LAUNCH_CHECK.sub(";", without(asked, self.mask, span))
        for found in _NAME.finditer(plain):
            if found[0] in owners and not self.is_stream(found[0]):
                return "".join(re.findall(r"^\w+(?:(?:\.|->)\w+)?", plain[found.start() :]))
        # A launcher's arguments are all evaluated, so none may be one that a test protects.
        for each in asked if re.search(r"\b(if|switch)\b|\?", plain) else ():
            if self._may_be_protected(each, span):
                return self.mask[slice(*each.span)]
        jumps = r"return|goto" if re.search(r"\b(for|while|switch)\b", plain) else _JUMPS
        return self.extension.foreign(plain) or "".join(re.findall(rf"\b({jumps})\b", plain)[:1])

    def _may_be_protected(self, accessor: Accessor, span: Span) -> bool:
        """Whether it may throw in a call that does not take its branch."""
        code, owner = self.mask[slice(*self.function.span)], accessor.owner
        is_optional = owner and re.search(rf"\b{owner}\.(defined|has_value)\(", code)
        if accessor.what == "dim" or (is_optional and "?" not in self.mask[slice(*accessor.span)]):
            return True
        if accessor.what == "pointer":
            types = re.findall(rf"\b{owner}\b[\w.()]*data(?:_ptr)?\s*<([^<>]+)>", self.mask[slice(*span)])
            return len({"".join(each.split()) for each in types}) > 1
        ranks = re.findall(r"(\w+)\s*=(?!=)[^;,]*\.(?:dim|ndimension)\(\)", code)
        return accessor.what in ("size", "stride") and not set(ranks).isdisjoint(self.names(span))


def with_macros_expanded(wrapper: Wrapper) -> str:
    """The file, with those macros written out in the wrapper that launch kernels or reach for its variables."""
    (source, shift), text = wrapper.reading, wrapper.text
    local = {each.name for each in wrapper.variables}

    def is_harmless(name: str) -> bool:
        history = source.macros.definitions[name]
        words = {token.text for macro in history for token in macro.body if token.text not in (macro.parameters or ())}
        own = {
            b.text for macro in history for a, b in pairwise(macro.body) if a.kind == "name" or a.text in (".", "->")
        }
        return not ({"<<<", *wrapper.launching} & words or (local & words) - own)

    start, end = wrapper.function.body_span
    tokens = source.macros.expand(code_only(between(source.tokens, start + shift, end + shift)), is_harmless)
    edits = []
    for span, group in groupby(tokens, lambda token: (token.start - shift, token.end - shift)):
        words = list(group)
        if len(words) > 1 or words[0].text != text[slice(*span)].replace(" ", ""):
            is_faithful = [each.text for each in tokenize(spell(words))] == [each.text for each in words]
            new = spell(words) if is_faithful else " ".join(each.text for each in words)
            edits += [Splice(span, new)] * (words[0].kind != "string" or len(words) > 1)
    return splice(text, edits)
