"""Where a wrapper's variables may change, and which of its calls may not be repeated. It errs on the side of yes."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from optiml.inputs.pytorch.extension.statements import Statement, Variable, every
from optiml.inputs.pytorch.extension.tensors import torch_name
from optiml.source import Source
from optiml.source.edits import Span
from optiml.source.kernel.calls import helpers_of, is_pure
from optiml.source.parser import Parser
from optiml.source.syntax import Assign, Body, Call, Declare, Expr, Index, Member, Name, Node, Opaque, Type, Unary
from optiml.source.tokens import Token, between, closing, code_only
from optiml.source.trees import STEPS, assigned, children, find

_RESHAPES = {f".{name}_" for name in ("resize", "resize_as", "squeeze", "unsqueeze", "transpose", "t", "set")}
_RESHAPES |= {".as_strided_"}
_TAKES_VALUES = re.compile(r"cu(da|blas|dnn|rand|fft|sparse|solver|[A-Z])\w*|\w*printf|assert|(std|thrust|cub)::.*")
_SETTERS = ("swap", "tie", "ref", "exchange")
_AS_PLAIN = {"switch": "if", "throw": "return"}  # which does as much to the variables


@dataclass(frozen=True)
class Step:
    """A node of one of the wrapper's statements, with macros expanded."""

    node: Node
    span: Span  # in the wrapper's file; for a part of a macro, that of the nearest node around it that has one

    @property
    def is_exact(self) -> bool:
        return self.node.span is not None and not isinstance(self.node, Opaque)

    @property
    def position(self) -> int:
        return self.span[0] if self.is_exact else self.span[1] - 1

    def may_lie_in(self, span: Span) -> bool:
        if self.is_exact:
            return span[0] <= self.span[0] and self.span[1] <= span[1]
        return self.span[0] < span[1] and span[0] < self.span[1]


class _LooseParser(Parser):
    """Any lambda is a name, since its statements are read apart."""

    def primary(self) -> Expr:
        if self.peek().text != "[":
            return super().primary()
        while self.peek().text != "{":
            self.take()
        self.at = closing(self.tokens, self.at) + 1
        return Name("$lambda")


@dataclass(frozen=True)
class Flow:
    source: Source
    shift: int  # how much later the wrapper stands in the source than in its file
    body: tuple[Statement, ...]
    variables: tuple[Variable, ...]
    owners: frozenset[str]  # the variables that have one of PyTorch's types
    end: int

    @functools.cached_property
    def steps(self) -> list[Step]:
        statements = (each for each in every(self.body) if not each.is_label and each.keyword != "try")
        return [step for each in statements for tree in self._trees(each) for step in self._steps(tree, each.span)]

    def changes(self, name: str) -> list[int]:
        """Where a variable may change after its declaration. The function's end stands for any place at all."""
        found = [step.position for step in self.steps if name in self._changed_by(step)]
        return found + ([self.end] if self._has_alias(name, found) else [])

    def impure_calls(self, span: Span) -> list[Step]:
        """Those that may give something else when they run again, or later."""
        within = (step for step in self.steps if step.may_lie_in(span))
        return [step for step in within if isinstance(step.node, Opaque) or not self._is_pure(step.node)]

    def is_changing_global(self, name: str) -> bool:
        if name not in self.source.variables or name in self.source.constants:
            return False
        bodies = [self.source.body(each) for each in self.source.functions]
        return any(name in assigned(body) or name in {_root(a.target) for a in find(body, Assign)} for body in bodies)

    def _trees(self, statement: Statement) -> Body:
        """Without the statements inside it."""
        start, end = (at + self.shift for at in statement.span)
        tokens = code_only(between(self.source.tokens, start, end))
        for first, last in ((inner[0].span[0], inner[-1].span[1]) for inner in statement.blocks if inner):
            kept = [each for each in tokens if not first <= each.start - self.shift < last]
            tokens = sorted([*kept, Token("punct", ";", first + self.shift, last + self.shift)], key=lambda t: t.start)
        tokens = [each._replace(text=_AS_PLAIN.get(each.text, each.text)) for each in self.source.macros.expand(tokens)]
        words = [each.text for each in tokens]
        if statement.keyword == "for" and ":" in words[: closing(tokens, 1)] and ";" not in words[: closing(tokens, 1)]:
            colon, last = words.index(":"), closing(tokens, 1)  # a range's loop, as the declaration that it holds
            tokens = [*tokens[2:colon], tokens[colon]._replace(text="="), *tokens[colon + 1 : last]]
            tokens.append(tokens[-1]._replace(kind="punct", text=";"))
        names = [each.name for each in self.variables]
        return _LooseParser(self.source.text, tokens, (), names).statements()

    def _steps(self, node: Node, around: Span) -> Iterator[Step]:
        span = (node.span[0] - self.shift, node.span[1] - self.shift) if node.span else around
        if isinstance(node, Declare) and node.direct and isinstance(node.value, Call):  # a constructor takes values
            inner: list[Node] = [*node.value.arguments]
        else:
            inner = children(node)
        yield Step(node, span)
        for child in inner:
            yield from self._steps(child, span)

    def _changed_by(self, step: Step) -> set[str]:
        match step.node:
            case Assign("=", Name(name), Call(".contiguous", (), _, Name(same))) if name == same:
                return {name} if self._layout_is_read_before(name, step.position) else set()
            case Assign(_, target):
                return {_root(target)}
            case Unary(op, operand) if op in (*STEPS, "&"):
                return {_root(operand)}
            case Call(function, arguments, _, receiver) as call:
                handed = {_root(each) for at, each in enumerate(arguments) if self._may_set(call, at)}
                if function in _RESHAPES or function.rpartition("::")[2] in _SETTERS or self.source.overloads(function):
                    return handed | {_root(receiver)}
                return (handed | {_root(receiver)}) & self._plain
            case Opaque(text, names):
                is_setting = "=" in text or any(each[1:] in names for each in _RESHAPES)
                return {*(names & self._plain), *(names & self.owners if is_setting else ())}
        return set()

    @functools.cached_property
    def _plain(self) -> set[str]:
        """The variables that are neither constants nor PyTorch's."""
        changeable = (each for each in self.variables if not re.fullmatch(r"[^*]*\bconst(expr)?\b[^*]*", each.type))
        return {each.name for each in changeable} - self.owners

    def _may_set(self, call: Call, at: int) -> bool:
        """Whether it may take that argument by reference."""
        name = call.function.rpartition("::")[2]
        if call.receiver is not None:
            return isinstance(call.receiver, Name) and call.receiver.name not in self.owners
        if name in _SETTERS or (call.function.startswith("cub::") and at == 1):  # the size of its temporary storage
            return True
        if functions := self.source.overloads(name):
            listed = ([*self.source.parameter_types(each).values()] for each in functions)
            return any(_is_output(type) for types in listed for type in types[at : at + 1])
        heads = [*self.source.prototypes(name)]
        heads += [
            (v.value[0] + self.shift, v.value[1] + self.shift) for v in self.variables if v.name == name and v.value
        ]
        if heads:  # of a prototype or a lambda
            return any("&" in self.source.text[slice(*each)].partition("(")[2].partition(")")[0] for each in heads)
        return not (torch_name(call.function) or _TAKES_VALUES.fullmatch(call.function) or self._is_pure(call))

    def _layout_is_read_before(self, name: str, position: int) -> bool:
        calls = (step.node for step in self.steps if step.position < position and isinstance(step.node, Call))
        return any(each.receiver == Name(name) and re.search("data|stride", each.function) for each in calls)

    def _has_alias(self, name: str, changes: list[int]) -> bool:
        """Whether a reference, a pointer or a lambda with a name may change it later."""
        for statement in (each for each in every(self.body) if each.is_declaration and each.blocks):
            is_own = any(v.name == name for inner in statement.blocks for s in every(inner) for v in s.variables)
            if not is_own and any(statement.span[0] <= at < statement.span[1] for at in changes):
                return True
        for node in (step.node for step in self.steps if isinstance(step.node, Declare | Assign)):
            is_reference = isinstance(node, Declare) and _is_output(node.type) and name not in self.owners
            if node.value == Unary("&", Name(name)) or (is_reference and Name(name) in find(node.value, Name)):
                return True
        return False

    def _is_pure(self, node: Node) -> bool:
        if not isinstance(node, Call) or node.function.rpartition("::")[2] == "ceil_div":
            return True
        helpers = helpers_of((Declare(Type("auto"), "", node),), self.source)
        declared = (each for helper in helpers for each in find(self.source.body(helper), Declare))
        has_state = any({*each.type.qualifiers} & {"static", "const", "constexpr"} == {"static"} for each in declared)
        return is_pure(node, self.source) and not has_state


def _root(expr: Expr | None) -> str:
    while isinstance(expr, Member | Index):
        expr = expr.base
    return expr.name if isinstance(expr, Name) else ""


def _is_output(type: Type) -> bool:
    return type.is_reference and "const" not in type.qualifiers
