"""The values that a launch site needs. Each becomes a parameter of the launcher, or is computed again inside it.

Sizes that follow from each other must not become separate parameters, or the tests would vary them apart.
"""

import re
from dataclasses import dataclass, field, replace

from optiml.core.errors import InputError
from optiml.inputs.pytorch.extension.setting import Setting
from optiml.inputs.pytorch.extension.tensors import Accessor, is_launch_check
from optiml.inputs.pytorch.extension.wrapper import span_of, words
from optiml.source.edits import Splice, margin, splice
from optiml.source.kernel.fresh_names import fresh
from optiml.source.parser import parse_type
from optiml.source.printer import show_body, show_operand
from optiml.source.syntax import Alias, Cast, Declare, Expr, Name, Node, Stmt, Type, number
from optiml.source.trees import T, chain, find, names, outermost, replace_where

_INT64 = Type("int64_t")


@dataclass(frozen=True)
class Input:
    """A parameter of the launcher."""

    name: str
    type: str
    argument: str  # what the wrapper passes
    tensor: str = ""  # the tensor that it is taken from
    what: str = ""  # an accessor's, or "outer": the number of elements over the sizes along `axes`
    axes: tuple[str, ...] = ()


@dataclass
class Values(Setting):
    inputs: dict[str, Input] = field(default_factory=dict)
    copies: dict[tuple[int, int], str] = field(default_factory=dict)  # the code that the launcher repeats, by its place
    copied: set[str] = field(default_factory=set)
    guards: dict[str, None] = field(default_factory=dict)  # what must hold for the launcher to be the same as the site

    def plain(self, tree: T) -> T:
        """With parameters in place of its accessors. All that it reads is provided for."""
        new = replace_where(tree, lambda node: (found := self.wrapper.accessor(node)) and self._meaning(found))
        for name in words(self.wrapper.without_accessors(tree)):
            self._provide(name)
        return new

    def plain_text(self, statement: Stmt) -> str:
        """The same in its author's spelling, from the margin."""

        def edit(node: Node) -> Splice | None:
            if found := self.wrapper.accessor(node):
                return Splice(span_of(node), show_operand(self._meaning(found)))
            return Splice(span_of(node), "{}") if is_launch_check(node) else None

        self.plain(statement)
        text, (start, end) = self.wrapper.text, span_of(statement)
        return splice(text[:end], outermost(statement, edit))[start:].replace(f"\n{margin(text, start)}", "\n")

    def _provide(self, name: str) -> None:
        variable = self.variables.get(name)
        if name in self.inputs or name in self.copied or (variable and self.is_inside(variable)):
            return
        if variable is None:
            aliases = (each for each in self.site.earlier if isinstance(each, Alias) and each.name == name)
            self.copies |= {(span_of(each)[0], 0): self.plain_text(each) for each in aliases}
            return
        accessor, quotient = self.bound_accessor(variable), self.quotient(variable)
        if quotient and self.outer(quotient[0]) is variable:
            self.inputs[name] = Input(name, self.type_of(variable), name, quotient[0], "outer", quotient[1])
        elif accessor and self.named(accessor) is variable and not self.is_derived(accessor):
            tensor = self._tensor(accessor)
            self.inputs[name] = Input(name, self.type_of(variable), name, tensor, accessor.what, (accessor.axis,))
        elif steps := self.definition(name):
            self.copied.add(name)
            copy = replace(self.plain(variable), comments=(), joined=False)
            if accessor and accessor.what != "pointer":
                copy = replace(copy, type=parse_type(self.type_of(variable)))
            self.copies[span_of(variable)[0], list(self.variables).index(name)] = show_body((copy,))
            self.copies |= {(span_of(step)[0], 0): self.plain_text(step) for step in steps[1:]}
        else:
            self.inputs[name] = Input(name, self.type_of(variable), name)

    def _tensor(self, accessor: Accessor) -> str:
        return accessor.owner if accessor.what in ("pointer", "stride") else self.shaped_like(accessor.owner)

    def _meaning(self, accessor: Accessor) -> Expr:
        if self.is_derived(accessor):
            first, *others = self._factors(accessor) or [number(1)]
            return chain("*", [Cast(_INT64, first), *others])
        name = self._name(accessor)
        is_narrow = accessor.type == _INT64.name and self.inputs[name].type not in (_INT64.name, "long")
        return Cast(_INT64, Name(name)) if is_narrow else Name(name)

    def _name(self, accessor: Accessor) -> str:
        variable = self.variables[accessor.owner] if accessor.what == "stream" and accessor.owner else None
        if variable := variable or self.named(accessor):
            self._provide(variable.name)
            return variable.name
        written, tensor = self.wrapper.written(accessor.node), self._tensor(accessor)
        inside = {each.name for each in find(self.site.statements, Declare)} - self.wrapper.owners
        inside |= {name for name in self.variables if any(map(self.site.holds, self.wrapper.changes[name]))}
        if changing := inside & names(accessor.node):
            raise InputError(f"`{written}` depends on `{min(changing)}`, which is set between the launches.")
        axis = re.sub(r"\W", "", accessor.axis.replace("-", "_back"))
        hints = {"pointer": tensor, "stream": "stream", "defined": f"has_{tensor}"}
        hint = hints.get(accessor.what, f"{tensor}_{accessor.what}{axis}")
        new = Input(hint, accessor.type, written, tensor, accessor.what, (accessor.axis,))
        return self._added(new, by_argument=accessor.what not in ("size", "numel", "dim"))

    def _added(self, new: Input, *, by_argument: bool = False) -> str:
        for old in self.inputs.values():
            is_same = (old.tensor, old.what, old.axes) == (new.tensor, new.what, new.axes)
            if is_same and (not by_argument or old.argument.split() == new.argument.split()):
                return old.name
        own = {*words(self.wrapper.body), *(each.name for each in self.wrapper.variables)} - self.wrapper.owners
        name = fresh(new.name, own | self.inputs.keys())
        self.inputs[name] = replace(new, name=name)
        return name

    def _factors(self, accessor: Accessor) -> list[Expr]:
        tensor = self.shaped_like(accessor.owner)
        if (shape := self.shape(tensor)) is not None:
            return list(self.plain((shape[int(accessor.axis)],) if accessor.axis else shape))
        sizes, outer = self.sizes(tensor), self.outer(tensor)
        if outer and (quotient := self.quotient(outer)) and set(quotient[1]) <= set(map(str, sizes)):
            self._provide(outer.name)
            return [Name(outer.name), *(Name(self._name(sizes[int(axis)])) for axis in quotient[1])]
        known: list[Expr] = [Name(self._name(size)) for size in sizes.values()]
        if len(sizes) > 1 and list(sizes) == list(range(len(sizes))) and self.rank(tensor) in (None, len(sizes)):
            self.guards[f"{accessor.owner}.dim() == {len(sizes)}"] = None
            return known
        divisor = " * ".join(f"{accessor.owner}.size({axis})" for axis in sizes)
        argument = f"{accessor.owner}.numel() / std::max<int64_t>({divisor}, 1)"
        rest = Input(f"{tensor}_outer", _INT64.name, argument, tensor, "outer", tuple(map(str, sizes)))
        return [Name(self._added(rest)), *known]
