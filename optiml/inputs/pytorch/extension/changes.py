"""Where a wrapper's variables may change. It errs on the side of yes."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from optiml.inputs.pytorch.extension.tensors import called, torch_name
from optiml.source import Source
from optiml.source.kernel.calls import helpers_of, is_output, is_pure
from optiml.source.syntax import (
    Assign,
    Body,
    Call,
    Declare,
    Evaluate,
    Expr,
    Lambda,
    Name,
    Node,
    Opaque,
    Unary,
)
from optiml.source.trees import STEPS, assigned, base_of, find, walk

_RESHAPES = {"resize_", "resize_as_", "squeeze_", "unsqueeze_", "transpose_", "t_", "set_", "as_strided_"}
_TAKES_VALUES = re.compile(r"cu(da|blas|dnn|rand|fft|sparse|solver|[A-Z])\w*|\w*printf|assert|(std|thrust|cub)::.*")
_SETTERS = ("swap", "tie", "ref", "exchange")


@dataclass(frozen=True)
class Changes:
    source: Source
    body: Body  # with macros expanded
    variables: list[Declare]
    owners: frozenset[str]  # the variables that have one of PyTorch's types

    def positions(self, end: int) -> dict[str, list[int]]:
        """By variable. `end`, the function's, stands for any place at all."""
        found = defaultdict[str, list[int]](list)
        for node in walk(self.body):
            for name in self._changed_by(node) if node.span else ():
                found[name].append(node.span[0] if node.span else end)
            for name in self._aliased_by(node):
                found[name].append(end)
        return found

    def _changed_by(self, node: Node) -> set[str]:
        match node:
            case Assign("=", Name(name), Call(".contiguous", (), _, Name(same))) if name == same:
                return {name} if self._layout_is_read_before(name, node) else set()
            case Assign(_, target):
                return {base_of(target)}
            case Unary(op, operand) if op in (*STEPS, "&"):
                return {base_of(operand)}
            case Call(function, arguments, _, receiver):
                given = {
                    base_of(receiver),
                    *(base_of(each) for at, each in enumerate(arguments) if self._may_set(node, at)),
                }
                sets_tensors = called(node) in (*_RESHAPES, *_SETTERS) or self.source.overloads(function)
                return given if sets_tensors else given & self._plain()
            case Opaque(text, names):
                return {*(names & self._plain()), *(names & self.owners if "=" in text or names & _RESHAPES else ())}
        return set()

    def _aliased_by(self, node: Node) -> Iterator[str]:
        """Those that a reference, a pointer or a lambda with a name may change later."""
        match node:
            case Declare(value=Unary("&", Name(name))) | Assign(value=Unary("&", Name(name))):
                yield name
            case Declare(type, value=value) if is_output(type):
                yield from {each.name for each in find(value, Name)} - self.owners
            case Declare(value=Expr() as value):
                for function in find(value, Lambda):
                    own = {each.name for each in find(function, Declare)}
                    yield from {name for each in walk(function) for name in self._changed_by(each)} - own

    def _plain(self) -> set[str]:
        """The variables that are neither constants nor PyTorch's."""
        fixed = {"const", "constexpr"}
        changeable = (each for each in self.variables if each.type.pointers or fixed.isdisjoint(each.type.qualifiers))
        return {each.name for each in changeable} - self.owners

    def _may_set(self, call: Call, at: int) -> bool:
        """Whether it may take that argument by reference."""
        name, source = called(call), self.source
        if call.receiver is not None:
            return isinstance(call.receiver, Name) and call.receiver.name not in self.owners
        if name in _SETTERS or (call.function.startswith("cub::") and at == 1):  # the size of its temporary storage
            return True
        lambdas = (each.value for each in self.variables if each.name == name and isinstance(each.value, Lambda))
        listed = [[*source.parameter_types(each).values()] for each in source.overloads(name)]
        listed += [[each.type for each in find(function.parameters, Declare)] for function in lambdas]
        if listed:
            return any(is_output(type) for types in listed for type in types[at : at + 1])
        if prototypes := source.prototypes(name):
            return any("&" in source.text[slice(*each)].partition("(")[2] for each in prototypes)
        return not (torch_name(call.function) or _TAKES_VALUES.fullmatch(call.function) or is_stateless(call, source))

    def _layout_is_read_before(self, name: str, node: Node) -> bool:
        earlier = (each for each in find(self.body, Call) if each.span and node.span and each.span < node.span)
        return any(each.receiver == Name(name) and re.search("data|stride", each.function) for each in earlier)


def is_stateless(call: Call, source: Source) -> bool:
    """Whether it gives the same when it runs again, or later."""
    declared = find(sum(map(source.body, helpers_of((Evaluate(call),), source)), ()), Declare)
    has_state = any({*each.type.qualifiers} & {"static", "const", "constexpr"} == {"static"} for each in declared)
    return called(call) == "ceil_div" or (is_pure(call, source) and not has_state)


def is_changing_global(name: str, source: Source) -> bool:
    if name not in source.variables or name in source.constants:
        return False
    code = sum(map(source.body, source.functions), ())
    return name in assigned(code) or name in {base_of(each.target) for each in find(code, Assign)}
