"""A host function that uses PyTorch, and what its code needs from PyTorch."""

import functools
import re
from collections.abc import Container
from dataclasses import dataclass
from itertools import groupby, pairwise

from optiml.inputs.pytorch.extension.changes import Changes, is_stateless
from optiml.inputs.pytorch.extension.host_parser import host_statements
from optiml.inputs.pytorch.extension.tensors import Accessor, as_accessor, called, is_current_stream, is_launch_check
from optiml.inputs.pytorch.extension.unit import Unit
from optiml.source import Function, Source
from optiml.source.edits import Span, Splice, splice
from optiml.source.kernel.tidy import own_jumps
from optiml.source.parser import parse_type
from optiml.source.printer import show_type
from optiml.source.syntax import (
    Alias,
    Block,
    Body,
    Call,
    Cast,
    Conditional,
    Declare,
    If,
    Launch,
    Literal,
    Name,
    Node,
    Opaque,
    Stmt,
    TypeName,
    While,
)
from optiml.source.tokens import between, code_only, spell, tokenize
from optiml.source.trees import T, Tree, find, names, outermost, replace_where, walk

_JUMPS = {"return", "goto", "break", "continue", "case"}


@dataclass(frozen=True)
class Wrapper:
    """The spans of its trees are in its own file."""

    file: str
    function: Function
    extension: Unit
    whole: Source  # the file with its headers

    @property
    def text(self) -> str:
        """Of the whole file."""
        return self.extension.sources[self.file]

    @property
    def source(self) -> Source:
        return self.extension.read(self.text)

    @functools.cached_property
    def reading(self) -> tuple[Source, int]:
        """The function as flags and headers make it, and how much later it stands in that text than in its file."""
        at = self.whole.text.find(self.text[slice(*self.function.span)])
        return (self.whole, at - self.function.span[0]) if at >= 0 else (self.source, 0)

    @functools.cached_property
    def body(self) -> Body:
        """A use of a macro is a call."""
        return self._parsed(expand=False)

    @functools.cached_property
    def expanded(self) -> Body:
        return self._parsed(expand=True)

    def _parsed(self, *, expand: bool) -> Body:
        (source, shift), (start, end) = self.reading, self.function.body_span
        tokens = between(source.tokens, start + 1 + shift, end - 1 + shift)
        tokens = source.macros.expand(tokens) if expand else tokens
        moved = [each._replace(start=each.start - shift, end=each.end - shift) for each in tokens]
        types = [name for kind, name, _ in self.function.template_parameters if kind in ("typename", "class")]
        return host_statements(self.text, moved, [*types, *source.aliases], [each.name for each in self.parameters])

    def written(self, node: Node) -> str:
        return self.text[slice(*span_of(node))]

    @functools.cached_property
    def parameters(self) -> list[Declare]:
        """Like the variables of loops and lambdas, they have no span."""
        return [Declare(parse_type(each.type_text), each.name) for each in self.function.parameters if each.name]

    @functools.cached_property
    def variables(self) -> list[Declare]:
        """Its parameters, and all that it declares in any block."""
        return [*self.parameters, *find(self.body, Declare)]

    @functools.cached_property
    def owners(self) -> frozenset[str]:
        """Its variables that have one of PyTorch's types."""
        found = {each.name for each in self.parameters if "std::vector" in each.type.name}
        for each in self.variables:
            is_deduced = each.type.name == "auto" and (each.name in self.streams or self._obstacle(each.value, found))
            if is_deduced or self.extension.foreign(show_type(each.type)):
                found.add(each.name)
        return frozenset(found)

    @functools.cached_property
    def shapes(self) -> set[str]:
        return {
            each.name for each in self.variables if isinstance(each.value, Call) and each.value.function == ".sizes"
        }

    @functools.cached_property
    def streams(self) -> set[str]:
        return {each.name for each in self.variables if "CUDAStream" in each.type.name or is_current_stream(each.value)}

    @functools.cached_property
    def changes(self) -> dict[str, list[int]]:
        """Where each variable may change after its declaration."""
        return Changes(self.reading[0], self.expanded, self.variables, self.owners).positions(self.function.span[1])

    def accessor(self, node: Node) -> Accessor | None:
        return as_accessor(node, self.owners, self.shapes)

    def accessors(self, tree: Tree) -> list[Accessor]:
        return outermost(tree, self.accessor)

    def without_accessors(self, tree: T, owners: Container[str] | None = None) -> T:
        """With a zero of its type for each, and without the checks of launches."""

        def blank(node: Node) -> Node | None:
            found = as_accessor(node, self.owners if owners is None else owners, self.shapes)
            return Cast(parse_type(found.type), Literal("0")) if found else Block(()) if is_launch_check(node) else None

        return replace_where(tree, blank)

    def impure_calls(self, node: Node) -> list[Call | Opaque]:
        """What may give something else when it runs again, in the node or in its macros. Accessors do not."""
        start, end = span_of(node)
        return [each for each in self._impure if each.span and start <= each.span[0] < end]

    @functools.cached_property
    def _impure(self) -> list[Call | Opaque]:
        code = self.without_accessors(self.expanded)
        return [*find(code, Opaque), *(each for each in find(code, Call) if not is_stateless(each, self.reading[0]))]

    def launches(self, tree: Tree) -> bool:
        calls = [called(each) for each in find(tree, Call)] + [w for each in find(tree, Opaque) for w in each.names]
        is_direct = find(tree, Launch) or any(t.text == "<<<" for o in find(tree, Opaque) for t in tokenize(o.text))
        return bool(is_direct) or any(
            each.startswith("cudaLaunch") or each in self.extension.launching for each in calls
        )

    def obstacle(self, tree: Tree) -> str:
        """What keeps this code from being compiled without PyTorch, or ""."""
        return self._obstacle(tree, self.owners)

    def _obstacle(self, tree: Tree, owners: frozenset[str] | set[str]) -> str:
        plain = self.without_accessors(tree, owners)
        if used := [each for each in words(plain) if each in owners and each not in self.streams]:
            methods = (each.function for each in find(plain, Call) if each.receiver == Name(used[0]))
            return used[0] + next(methods, "")
        # A launcher's arguments are all evaluated, so none may be one that a test protects.
        if any(isinstance(node, If | Conditional | While) for node in walk(plain)):
            asked = outermost(tree, lambda node: as_accessor(node, owners, self.shapes))
            if protected := [each for each in asked if self._may_be_protected(each, tree)]:
                return self.written(protected[0].node)
        jumps = [each.kind for each in own_jumps((tree,))] if isinstance(tree, Stmt) else []
        jumps += [word for each in find(tree, Opaque) for word in sorted(each.names & _JUMPS)]
        return self.extension.foreign(" ".join(words(plain))) or next(iter(jumps), "")

    def _may_be_protected(self, accessor: Accessor, tree: Tree) -> bool:
        """Whether it may throw in a call that does not take its branch."""
        asked = {called(each) for each in find(self.body, Call) if each.receiver == Name(accessor.owner)}
        if accessor.what == "dim" or (asked & {"defined", "has_value"} and not isinstance(accessor.node, Conditional)):
            return True
        if accessor.what == "pointer":
            own = (each for each in find(tree, Call) if each.template and accessor.owner in names(each.receiver))
            return len({each.template for each in own}) > 1
        ranks = {v.name for v in self.variables if {"dim", "ndimension"} & set(map(called, find(v.value, Call)))}
        return accessor.what in ("size", "stride") and not ranks.isdisjoint(names(tree))


def span_of(node: Node) -> Span:
    assert node.span is not None
    return node.span


def words(tree: Tree) -> list[str]:
    """The variables, functions and types that it mentions, in order and with their scopes."""
    texts = []
    for node in walk(tree):
        match node:
            case Name(text) | Call(text, receiver=None) | Launch(text) | Opaque(text) | Alias("", _, text):
                texts.append(text)
            case Declare(type) | Cast(type) | TypeName(type) | Alias(_, type):
                texts.append(type.name)
    return re.findall(r"\w+(?:::\w+)*", " ".join(texts))


def with_macros_expanded(wrapper: Wrapper) -> str:
    """The file, with those macros written out in the wrapper that launch kernels or reach for its variables."""
    (source, shift), text = wrapper.reading, wrapper.text
    local = {each.name for each in wrapper.variables}

    def is_harmless(name: str) -> bool:
        history = source.macros.definitions[name]
        used = {token.text for macro in history for token in macro.body if token.text not in (macro.parameters or ())}
        own = {
            b.text for macro in history for a, b in pairwise(macro.body) if a.kind == "name" or a.text in (".", "->")
        }
        return not ({"<<<", *wrapper.extension.launching} & used or (local & used) - own)

    start, end = wrapper.function.body_span
    tokens = source.macros.expand(code_only(between(source.tokens, start + shift, end + shift)), is_harmless)
    edits = []
    for span, group in groupby(tokens, lambda token: (token.start - shift, token.end - shift)):
        own = list(group)
        if len(own) > 1 or own[0].text != text[slice(*span)].replace(" ", ""):
            is_faithful = [each.text for each in tokenize(spell(own))] == [each.text for each in own]
            new = spell(own) if is_faithful else " ".join(each.text for each in own)
            edits += [Splice(span, new)] if own[0].kind != "string" or len(own) > 1 else []
    return splice(text, edits)
