"""A host function that uses PyTorch: what its code needs from PyTorch, and where its variables may change."""

import functools
import re
from dataclasses import dataclass, field
from itertools import groupby, pairwise

from optiml.inputs.pytorch.extension.statements import Statement, Variable, block, every, masked
from optiml.inputs.pytorch.extension.tensors import LAUNCH_CHECK, Accessor, accessors, torch_name, without
from optiml.inputs.pytorch.extension.unit import Unit
from optiml.source import Function, Source, read
from optiml.source.ctype import is_library_function
from optiml.source.edits import Span, Splice, splice
from optiml.source.tokens import Token, between, code_only, spell, tokenize

_ASSIGNS = r"(?:\s*\.\s*\w+|\s*\[[^\]]*\])*\s*(?:(?:[-+*/%&|^]|<<|>>)?=(?!=)|\+\+|--)"
_RESHAPES = r"\s*\.\s*(?:resize|resize_as|squeeze|unsqueeze|transpose|t|set|as_strided)_\s*\("
_JUMPS = r"return|goto|break|continue|case|default"
_NAME = re.compile(r"(?<![\w.])(?<!->)(?<!::)[A-Za-z_]\w*")
CALL = re.compile(r"(\w+)\s*(?:<[\w\s:*,]*>\s*)?\(")
_CALLEE = re.compile(r"(?:(\w+)(?:\.|->)|((?:\w+::)*))(\w+)\s*(?:<[^;(){}]*>\s*)?\Z")
_PURE = {"dim3", "sizeof", "if", "while", "for", "switch", "return", "ceil_div", "static_cast", "reinterpret_cast"}
_TAKES_VALUES = re.compile(
    r"cu(da|blas|dnn|rand|fft|sparse|solver|[A-Z])\w*|\w*printf|assert|\w+_cast|(std|thrust)::.*"
)
_SETTERS = ("swap", "tie", "ref", "exchange")
_MOST_DEPTH = 4
_LONGEST_CALLEE = 160  # characters, with its scope and template arguments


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
    def by_reference(self) -> frozenset[str]:
        """The functions that may change their arguments."""
        functions = (each for _, each in self.extension.functions)
        return frozenset(
            f.name for f in functions if any(re.match(r"(?!.*const).*&", p.type_text) for p in f.parameters)
        )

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

    def changes(self, name: str) -> list[int]:
        """Where a variable may change after its declaration. The function's end stands for any place at all."""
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
        found = [
            each.start() for each in pattern.finditer(self.mask, start, end) if each.start() not in declared | harmless
        ]
        found += self._handed_over(name)
        return found + [end] * self._has_alias(name, found)

    def _handed_over(self, name: str) -> list[int]:
        """Where code that cannot be seen here gets a plain variable, perhaps by reference."""
        types = [each.type for each in self.variables if each.name == name]
        if name in self.owners or all(re.fullmatch(r"[^*]*\bconst(expr)?\b[^*]*", type) for type in types):
            return []
        start, end = self.function.body_span
        whole = rf"{name}(?:\.\w+|\[[^\]]*\])*"
        methods = re.compile(rf"(?<![\w.>]){whole}(?:\.|->)\w+\s*\(").finditer(self.mask, start, end)
        arguments = re.compile(rf"(?<=[(,])\s*{whole}\s*(?=[,)])").finditer(self.mask, start, end)
        return [each.start() for each in (*methods, *(e for e in arguments if not self._takes_values(e.start())))]

    def _takes_values(self, position: int) -> bool:
        """Whether the brackets around that offset are known to leave what they hold as it is."""
        start, depth, argument = self.function.body_span[0], 0, position
        while depth >= 0 and position > start:
            position -= 1
            depth += (self.mask[position] in ")]}") - (self.mask[position] in "([{")
        before = self.mask[max(start, position - _LONGEST_CALLEE) : position]
        callee = self.mask[position] == "(" and not re.search(r">>\s*>\s*\Z", before) and _CALLEE.search(before)
        if not callee:
            return True
        owner, scope, name = callee.groups("")
        if owner or before[: callee.start()].endswith((".", "->")):
            return not owner or owner in self.owners
        if history := self.unit.macros.definitions.get(name):
            code = " ".join(spell(macro.body) for macro in history)
            words = {word for macro in history for word in macro.parameters or ()} - {"..."}
            is_set = any(re.search(rf"\b{word}\)*{_ASSIGNS}|(?:\+\+|--)[\s(]*{word}\b", code) for word in words)
            return not is_set and not {*_SETTERS, *self.by_reference} & set(CALL.findall(code))
        if name in (*_SETTERS, *self.by_reference):
            return False
        if scope.startswith("cub::"):  # it sets the size of its temporary storage
            return self.mask.count(",", position, argument) != 1
        # The parameters of a prototype or a lambda. A variable without a value is being constructed.
        heads = [self.unit.text[slice(*span)] for span in self.unit.prototypes(name)]
        heads += [self.mask[slice(*each.value or (0, 0))] for each in self.variables if each.name == name]
        if heads:
            return not any("&" in each.partition("(")[2].partition(")")[0] for each in heads)
        is_known = self.unit.overloads(name) or torch_name(scope + name) or _TAKES_VALUES.fullmatch(scope + name)
        return bool(is_known) or self.is_pure(name)

    def _has_alias(self, name: str, changes: list[int]) -> bool:
        """Whether a reference, a pointer or a lambda with a name may change it later."""
        for statement in (each for each in every(self.body) if each.is_declaration):
            is_own = any(v.name == name for inner in statement.blocks for s in every(inner) for v in s.variables)
            if statement.blocks and not is_own and any(statement.span[0] <= at < statement.span[1] for at in changes):
                return True
            references = (each for each in statement.variables if "&" in each.type and "const" not in each.type)
            if name not in self.owners and any(
                name in self.names(each.declarator or (0, 0))[1:] for each in references
            ):
                return True
        return bool(re.compile(rf"=\s*&\s*{name}\b(?!\s*\[)").search(self.mask, *self.function.body_span))

    def is_changing_global(self, name: str) -> bool:
        if name not in self.unit.variables or name in self.unit.constants:
            return False
        pattern = re.compile(rf"(?<![\w.>]){name}\b{_ASSIGNS}|(?:\+\+|--|&)\s*{name}\b")
        return any(pattern.search(self.unit.text, *each.body_span) for each in self.unit.functions)

    def is_pure(self, name: str, depth: int = 0) -> bool:
        """Whether a function or a macro gives the same for the same arguments, whenever and however often it runs."""
        source = self.unit
        if function := source.function(name):
            if any(re.search(r"[*&]", each.type_text) for each in function.parameters):
                return False
            code = spell(code_only(between(source.tokens, *function.body_span)))
            calls = list(function.calls)
        elif history := source.macros.definitions.get(name):
            code = " ".join(spell(macro.body) for macro in history)
            calls = CALL.findall(code)
        else:
            return name in _PURE or is_library_function(name)
        has_state = re.search(r"\bstatic\b(?! const)", code) or any(map(self.is_changing_global, _NAME.findall(code)))
        return depth < _MOST_DEPTH and not has_state and all(self.is_pure(call, depth + 1) for call in calls)

    def calls(self, span: Span) -> set[str]:
        """The functions and macros that the code uses, accessors aside."""
        macros = self.unit.macros.definitions.keys() & self.names(span)
        return macros.union(CALL.findall(without(self.accessors(span), self.mask, span)))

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
