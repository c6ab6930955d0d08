"""What can be known of the variables and tensors in force at a launch site, without running the wrapper."""

from dataclasses import dataclass

from optiml.core.errors import InputError
from optiml.inputs.pytorch.extension.changes import is_changing_global
from optiml.inputs.pytorch.extension.sites import Site
from optiml.inputs.pytorch.extension.tensors import Accessor, factory_of, origin
from optiml.inputs.pytorch.extension.wrapper import span_of, words
from optiml.source.ctype import is_integer, standard_name
from optiml.source.evaluate import evaluate
from optiml.source.parser import parse_type
from optiml.source.printer import show, show_type
from optiml.source.syntax import Binary, Braces, Call, Cast, Declare, Expr, Lambda, Name, Node, Stmt, Type
from optiml.source.trees import find, has_loads, names, operands

_MEASURES = ("size", "numel", "dim")


@dataclass
class Setting:
    site: Site
    ranks: dict[str, int]  # of the arrays that the user gave

    def __post_init__(self) -> None:
        self.wrapper, statements = self.site.wrapper, (*self.site.earlier, *self.site.statements)
        self._declared = [*self.wrapper.parameters, *(each for each in statements if isinstance(each, Declare))]
        self.variables = {each.name: each for each in self._declared}

    def is_settled(self, name: str, since: int = 0) -> bool:
        """Whether the name keeps its value from that offset on, or from its declaration."""
        declarations = sum(each.name == name for each in self._declared)
        if not declarations:
            return not is_changing_global(name, self.wrapper.reading[0])
        return declarations == 1 and all(at < since for at in self.wrapper.changes[name])

    def is_inside(self, variable: Declare) -> bool:
        return variable.span is not None and self.site.holds(variable.span[0])

    def value_of(self, name: str) -> Expr | None:
        """That of a variable which keeps it."""
        variable = self.variables.get(name)
        return variable.value if variable and variable.span and self.is_settled(name) else None

    def derived_from(self, tensor: str) -> str:
        """`x` for a tensor that is `x.contiguous()` or the like."""
        return (isinstance(value := self.value_of(tensor), Call) and origin(value)) or tensor

    def shaped_like(self, tensor: str) -> str:
        """The earliest tensor that is known to have this one's shape."""
        value, other = self.value_of(tensor), self.derived_from(tensor)
        if isinstance(value, Call) and factory_of(value).endswith("_like") and value.arguments:
            other = origin(value.arguments[0], ())
        is_other = other != tensor and other in self.wrapper.owners
        return (
            self.shaped_like(other)
            if is_other and self.is_settled(other, span_of(self.variables[tensor])[0])
            else tensor
        )

    def shape(self, tensor: str) -> tuple[Expr, ...] | None:
        """The sizes that a tensor was made with, if they are plain values."""
        match self.value_of(self.shaped_like(tensor)):
            case Call(arguments=(Braces(sizes), *_)) as made if factory_of(made):
                return sizes if all(map(self.is_repeatable, sizes)) else None
        return None

    def rank(self, tensor: str) -> int | None:
        """The number of axes that the tensor is likely to have: that of the user's array, or one that is checked."""
        asks = Call(".dim", receiver=Name(tensor))
        tests = (each for each in find(self.wrapper.body, Binary) if each.op in ("==", ">=") and each.left == asks)
        checked = next((evaluate(each.right) for each in tests), None)
        return self.ranks.get(tensor, checked if isinstance(checked, int) else None)

    def is_repeatable(self, node: Node, trusted: frozenset[str] = frozenset()) -> bool:
        """Whether the code does the same if the launcher runs it instead, at the time of the launch."""
        wrapper = self.wrapper
        if any(each.what == "dim" or (each.axis and _number(each) is None) for each in wrapper.accessors(node)):
            return False  # it works on the shape as a list
        plain = wrapper.without_accessors(node)
        if not node.span or find(node, Lambda):
            return False
        if wrapper.obstacle(node) or wrapper.impure_calls(node) or has_loads(plain):
            return False
        start, used = span_of(node)[0], set(words(node)) - trusted
        return all(self.is_settled(name, start) or (trusted and self.definition(name, trusted)) for name in used)

    def definition(self, name: str, trusted: frozenset[str] = frozenset()) -> list[Stmt]:
        """The statements that give a variable its value, if the launcher can repeat them all."""
        home = self.variables.get(name)
        if not home or not home.span or home.dims or name in self.wrapper.owners:
            return []
        is_static = {*home.type.qualifiers} & {"static", "const", "constexpr"} == {"static"}
        if is_static or sum(each.name == name for each in self._declared) > 1:
            return []
        steps: dict[int, Stmt] = {home.span[0]: home}
        for at in (at for at in self.wrapper.changes[name] if not self.site.holds(at)):
            step = next((each for each in self.site.earlier if each.span and each.span[0] <= at < each.span[1]), None)
            if step is None or isinstance(step, Declare):
                return []
            if not all(self.is_settled(other, span_of(step)[0]) for other in set(words(step)) - {name}):
                return []
            steps[span_of(step)[0]] = step
        # A step inside a loop builds on the trip before, which the launcher knows nothing of.
        is_carried = any(home.span[0] < span_of(loop)[0] < at for loop in self.site.loops for at in steps)
        can_repeat = all(
            self.site.always_follows(s) and self.is_repeatable(s, trusted | {name}) for s in steps.values()
        )
        return list(steps.values()) if can_repeat and not is_carried else []

    def type_of(self, variable: Declare) -> str:
        """That of a parameter which takes its value."""
        type = variable.type
        if variable.name in self.wrapper.streams:
            return "cudaStream_t"
        if type.name != "auto":
            pointers = type.pointers + len(variable.dims)
            return show_type(Type(type.name, pointers, ("const",) if pointers and "const" in type.qualifiers else ()))
        if accessor := self.bound_accessor(variable):
            return accessor.type
        typer = self.wrapper.reading[0].typer()
        for name in names(variable.value) & self.variables.keys() - self.wrapper.owners - {variable.name}:
            typer.declare(name, parse_type(self.type_of(self.variables[name])))
        if variable.value and (found := typer.of(self.wrapper.without_accessors(variable.value))):
            return show_type(found)
        raise InputError(f"The type of `{variable.name}` cannot be told without PyTorch. Write it in place of `auto`.")

    def bound_accessor(self, variable: Declare) -> Accessor | None:
        """The accessor that is all of a variable's value, if both stay as they are."""
        value = self.value_of(variable.name)
        found = value and self.wrapper.accessor(_uncast(value))
        if not found or not all(self.is_settled(name, span_of(variable)[0]) for name in names(found.node)):
            return None
        holds_numbers = variable.type.name == "auto" or is_integer(Type(standard_name(variable.type.name)))
        return found if holds_numbers or found.what not in (*_MEASURES, "stride") else None

    def key(self, accessor: Accessor) -> tuple[str, ...]:
        """Equal for two that give the same value."""
        is_measure = accessor.what in _MEASURES
        return (
            (self.shaped_like(accessor.owner), accessor.what, accessor.axis) if is_measure else (show(accessor.node),)
        )

    def named(self, accessor: Accessor) -> Declare | None:
        """The first variable that holds the accessor's value."""
        bound = ((each, self.bound_accessor(each)) for each in self._declared if not self.is_inside(each))
        return next((each for each, held in bound if held and self.key(held) == self.key(accessor)), None)

    def sizes(self, tensor: str) -> dict[int, Accessor]:
        """The sizes of a tensor that the wrapper has read. `size(-1)` may be `size(1)`, so one kind counts."""
        statements = (*(each for each in self.site.earlier if isinstance(each, Declare)), *self.site.statements)
        found = {
            axis: each
            for each in self.wrapper.accessors(tuple(s for s in statements if not self.wrapper.obstacle(s)))
            if each.what == "size" and (axis := _number(each)) is not None and self.shaped_like(each.owner) == tensor
            if self.is_settled(tensor, span_of(each.node)[0])
        }
        last = {axis: each for axis, each in found.items() if axis < 0}
        return dict(sorted((last or found).items()))

    def quotient(self, variable: Declare) -> tuple[str, tuple[str, ...]] | None:
        """The tensor and the axes, if the variable is that tensor's number of elements over some of its sizes."""
        value = None if self.is_inside(variable) else self.value_of(variable.name)
        if not value or not isinstance(value := _uncast(value), Binary) or value.op != "/":
            return None
        parts = [self._measured(each) for each in (value.left, *operands(_uncast(value.right), "*"))]
        keys = [self.key(part) for part in parts if part and self.is_settled(part.owner, span_of(part.node)[0])]
        axes = tuple(key[2] for key in keys[1:] if key[:2] == (keys[0][0], "size"))
        is_quotient = len(keys) == len(parts) == len(set(axes)) + 1 and keys[0][1:2] == ("numel",)
        return (keys[0][0], axes) if is_quotient and self.shape(keys[0][0]) is None else None

    def _measured(self, value: Expr) -> Accessor | None:
        if isinstance(value := _uncast(value), Name) and value.name in self.variables:
            return self.bound_accessor(self.variables[value.name])
        return self.wrapper.accessor(value)

    def outer(self, tensor: str) -> Declare | None:
        return next((each for each in self._declared if (found := self.quotient(each)) and found[0] == tensor), None)

    def is_derived(self, accessor: Accessor) -> bool:
        """Whether it follows from other values."""
        shape = self.shape(accessor.owner) if accessor.what in ("size", "numel") else None
        if accessor.what == "size":
            return shape is not None and _number(accessor) in range(-len(shape), len(shape))
        return accessor.what == "numel" and (shape is not None or bool(self.sizes(self.shaped_like(accessor.owner))))


def _number(accessor: Accessor) -> int | None:
    return int(accessor.axis) if accessor.axis.removeprefix("-").isdigit() else None


def _uncast(value: Expr) -> Expr:
    """Without a conversion between integers."""
    is_cast = isinstance(value, Cast) and is_integer(Type(standard_name(value.type.name), value.type.pointers))
    return _uncast(value.operand) if isinstance(value, Cast) and is_cast else value
