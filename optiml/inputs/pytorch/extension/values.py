"""The values that a launch site needs. Each becomes a parameter of the launcher, or is computed again inside it.

Sizes that follow from each other must not become separate parameters, or the tests would vary them apart.
"""

import re
from dataclasses import dataclass, field

from optiml.core.errors import InputError
from optiml.inputs.pytorch.extension.site_context import Setting
from optiml.inputs.pytorch.extension.statements import every
from optiml.inputs.pytorch.extension.tensors import LAUNCH_CHECK, Accessor
from optiml.source.edits import Span, Splice, splice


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
    copies: dict[int, str] = field(default_factory=dict)  # the code that the launcher repeats, by its offset
    copied: set[str] = field(default_factory=set)
    guards: dict[str, None] = field(default_factory=dict)  # what must hold for the launcher to be the same as the site

    def translated(self, span: Span) -> str:
        """The code with parameters in place of its accessors. All that it reads is provided for."""
        asked = self.wrapper.accessors(span)
        edits = [Splice(each.span, self._meaning(each, is_whole=each.span == span)) for each in asked]
        edits += [Splice(check.span(), "{}") for check in LAUNCH_CHECK.finditer(self.mask, *span)]
        gaps = zip([span[0], *(a.span[1] for a in asked)], [*(a.span[0] for a in asked), span[1]], strict=True)
        for name in (name for gap in gaps for name in self.wrapper.names(gap)):
            self._provide(name)
        moved = [Splice((start - span[0], end - span[0]), edit.text) for edit in edits for start, end in [edit.span]]
        return splice(self.text[slice(*span)], moved)

    def _provide(self, name: str) -> None:
        variable = self.variables.get(name)
        if variable is None or name in self.inputs or name in self.copied or self.is_inside(variable):
            return
        accessor = self.bound_accessor(variable)
        quotient = self.quotient(variable)
        if quotient and self.outer(quotient[0]) is variable:
            self.inputs[name] = Input(name, self.type_of(variable), name, quotient[0], "outer", quotient[1])
        elif accessor and self.named(accessor) is variable and not self.is_derived(accessor):
            tensor = accessor.owner if accessor.what in ("pointer", "stride") else self.shaped_like(accessor.owner)
            self.inputs[name] = Input(name, self.type_of(variable), name, tensor, accessor.what, (accessor.axis,))
        elif steps := self.definition(name):
            assert variable.declarator is not None
            self.copied.add(name)
            start, end = variable.declarator
            value = self.translated(variable.value) if variable.value else ""
            rest = f" = {value}" if value else self.translated((start + len(name), end))
            type = self.type_of(variable) if accessor and accessor.what != "pointer" else variable.type
            self.copies[start] = f"{type} {name}{rest};"
            self.copies |= {step.span[0]: self.translated(step.span) for step in steps[1:]}
        else:
            self.inputs[name] = Input(name, self.type_of(variable), name)

    def _meaning(self, accessor: Accessor, *, is_whole: bool = False) -> str:
        if self.is_derived(accessor):
            factors = self._factors(accessor)
            product = " * ".join([f"(int64_t){factors[0]}", *factors[1:]]) if factors else "1"
            return product if is_whole else f"({product})"
        name = self._name(accessor)
        is_narrow = accessor.type == "int64_t" and self.inputs[name].type not in ("int64_t", "long")
        return f"(int64_t){name}" if is_narrow and not is_whole else name

    def _name(self, accessor: Accessor) -> str:
        if accessor.what == "stream" and accessor.owner:
            self._provide(accessor.owner)
            return accessor.owner
        if variable := self.named(accessor):
            self._provide(variable.name)
            return variable.name
        written = self.text[slice(*accessor.span)]
        inside = {v.name for each in every(self.site.statements) for v in each.variables} - self.wrapper.owners
        start, end = self.site.span
        inside |= {name for name in self.variables if any(start <= at < end for at in self.wrapper.changes(name))}
        if changing := inside & set(self.wrapper.names(accessor.span)):
            raise InputError(f"`{written}` depends on `{min(changing)}`, which is set between the launches.")
        tensor = accessor.owner if accessor.what in ("pointer", "stride") else self.shaped_like(accessor.owner)
        axis = re.sub(r"\W", "", accessor.axis.replace("-", "_back"))
        names = {"pointer": tensor, "stream": "stream", "defined": f"has_{tensor}"}
        hint = names.get(accessor.what, f"{tensor}_{accessor.what}{axis}")
        new = Input(hint, accessor.type, written, tensor, accessor.what, (accessor.axis,))
        return self._added(new, by_argument=accessor.what not in ("size", "numel", "dim"))

    def _added(self, new: Input, *, by_argument: bool = False) -> str:
        for old in self.inputs.values():
            is_same = (old.tensor, old.what, old.axes) == (new.tensor, new.what, new.axes)
            if is_same and (not by_argument or old.argument.split() == new.argument.split()):
                return old.name
        taken = {*self.inputs, *self.wrapper.names(self.wrapper.function.span)} - (self.wrapper.owners - {*self.inputs})
        name = next(name for count in range(99) if (name := new.name + "_" * count) not in taken)
        self.inputs[name] = Input(name, new.type, new.argument, new.tensor, new.what, new.axes)
        return name

    def _factors(self, accessor: Accessor) -> list[str]:
        tensor = self.shaped_like(accessor.owner)
        if (shape := self.shape(tensor)) is not None:
            texts = [self.translated(size) for size in (shape if not accessor.axis else [shape[int(accessor.axis)]])]
            return [text if re.fullmatch(r"\w+", text) else f"({text})" for text in texts]
        sizes, outer = self.sizes(tensor), self.outer(tensor)
        if outer and (quotient := self.quotient(outer)) and set(quotient[1]) <= set(map(str, sizes)):
            self._provide(outer.name)
            return [outer.name, *(self._name(sizes[int(axis)]) for axis in quotient[1])]
        names = [self._name(size) for size in sizes.values()]
        if len(sizes) > 1 and list(sizes) == list(range(len(sizes))) and self.rank(tensor) in (None, len(sizes)):
            self.guards[f"{accessor.owner}.dim() == {len(sizes)}"] = None
            return names
        divisor = " * ".join(f"{accessor.owner}.size({axis})" for axis in sizes)
        argument = f"{accessor.owner}.numel() / std::max<int64_t>({divisor}, 1)"
        return [
            self._added(Input(f"{tensor}_outer", "int64_t", argument, tensor, "outer", tuple(map(str, sizes)))),
            *names,
        ]
