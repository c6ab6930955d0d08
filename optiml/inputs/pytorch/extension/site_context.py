"""What can be known of the variables and tensors in force at a launch site, without running the wrapper."""

import re
from dataclasses import dataclass

from optiml.core.errors import InputError
from optiml.inputs.pytorch.extension.sites import Site
from optiml.inputs.pytorch.extension.statements import Statement, Variable
from optiml.inputs.pytorch.extension.tensors import FACTORY, SAME_SHAPE, Accessor, without
from optiml.source.ctype import Typer
from optiml.source.edits import Span, Splice, splice
from optiml.source.expressions import ParseError
from optiml.source.parser import parse_expression, parse_type
from optiml.source.printer import show_type
from optiml.source.tokens import closing, code_only, listed

_CAST = re.compile(r"\s*(?:\([\w\s:]+\)|static_cast\s*<[\w\s:]+>\s*\()?\s*\)?\s*")
_INTEGER = re.compile(r"auto|\w*int\w*|long|size_t|unsigned")


@dataclass
class Setting:
    site: Site
    ranks: dict[str, int]  # of the arrays that the user gave

    def __post_init__(self) -> None:
        self.wrapper, self.text, self.mask = self.site.wrapper, self.site.wrapper.text, self.site.wrapper.mask
        self.homes = {
            v: s for s in (*self.site.earlier, *self.site.statements) if s.is_declaration for v in s.variables
        }
        loops = [variable for statement in self.site.around if statement.is_loop for variable in statement.variables]
        self._declared = [*self.wrapper.parameters, *loops, *self.homes]
        self.variables = {each.name: each for each in self._declared}

    def is_settled(self, name: str, since: int = 0) -> bool:
        """Whether the name keeps its value from that offset on, or from its declaration."""
        declarations = sum(each.name == name for each in self._declared)
        if not declarations:
            return not self.wrapper.flow.is_changing_global(name)
        return declarations == 1 and all(at < since for at in self.wrapper.changes(name))

    def made_by(self, tensor: str) -> tuple[str, list[Span]]:
        """The factory that made a tensor ("empty", "zeros_like"), and its arguments."""
        variable = self.variables.get(tensor)
        found = variable and variable.value and self.is_settled(tensor) and FACTORY.match(self.mask, variable.value[0])
        if not (variable and variable.value and found):
            return "", []
        tokens = code_only(self.wrapper.tokens((found.end() - 1, variable.value[1])))
        if closing(tokens, 0) != len(tokens) - 1:
            return "", []
        name = (found["how"] or found["new"]) + (found["like"] or "")
        return name, [(each[0].start, each[-1].end) for each in listed(tokens[1:-1])]

    def shaped_like(self, tensor: str) -> str:
        """The earliest tensor that is known to have this one's shape."""
        factory, arguments = self.made_by(tensor)
        other = (
            self.mask[slice(*arguments[0])] if factory.endswith("_like") and arguments else self.derived_from(tensor)
        )
        since = self.homes[self.variables[tensor]].span[0] if other != tensor else 0
        is_tensor = other in self.wrapper.owners and other != tensor
        return self.shaped_like(other) if is_tensor and self.is_settled(other, since) else tensor

    def rank(self, tensor: str) -> int | None:
        """The number of axes that the tensor is likely to have: that of the user's array, or one that is checked."""
        checked = re.search(rf"\b{tensor}\.dim\(\)\s*[=>]=\s*(\d+)", self.mask[slice(*self.wrapper.function.span)])
        return self.ranks.get(tensor, int(checked[1]) if checked else None)

    def derived_from(self, tensor: str) -> str:
        """`x` for a tensor that is `x.contiguous()` or the like."""
        variable = self.variables.get(tensor)
        found = (
            variable and variable.value and self.is_settled(tensor) and SAME_SHAPE.fullmatch(self.mask, *variable.value)
        )
        return found[1] if found else tensor

    def shape(self, tensor: str) -> list[Span] | None:
        """The sizes that a tensor was made with, if they are plain values."""
        factory, arguments = self.made_by(self.shaped_like(tensor))
        if not arguments or factory.endswith("_like") or self.mask[arguments[0][0]] != "{":
            return None
        tokens = code_only(self.wrapper.tokens(arguments[0]))
        sizes = [(each[0].start, each[-1].end) for each in listed(tokens[1:-1])]
        return sizes if all(self.is_repeatable(size) for size in sizes) else None

    def is_repeatable(self, span: Span, trusted: frozenset[str] = frozenset()) -> bool:
        """Whether the code does the same if the launcher runs it instead, at the time of the launch."""
        asked = self.wrapper.accessors(span)
        if any(each.what == "dim" or not re.fullmatch(r"-?\d*", each.axis) for each in asked):
            return False  # it works on the shape as a list
        if self.wrapper.obstacle(span) or self.wrapper.impure_calls(span) or "[" in without(asked, self.mask, span):
            return False
        names = set(self.wrapper.names(span)) - trusted
        return all(self.is_settled(name, span[0]) or (trusted and self.definition(name, trusted)) for name in names)

    def definition(self, name: str, trusted: frozenset[str] = frozenset()) -> list[Statement]:
        """The statements that give a variable its value, if the launcher can repeat them all."""
        variable = self.variables.get(name)
        home = variable and self.homes.get(variable)
        if not variable or not home or variable.declarator is None or re.search(r"\bstatic\b(?! const)", variable.type):
            return []
        if sum(each.name == name for each in self._declared) > 1 or name in self.wrapper.owners:
            return []
        trusted |= {name}
        steps = [home]
        for position in self.wrapper.changes(name):
            step = next((each for each in self.site.earlier if each.span[0] <= position < each.span[1]), None)
            if step is None and self.site.span[0] <= position < self.site.span[1]:
                continue
            others = set(self.wrapper.names(step.span)) - {name} if step else set()
            if step is None or step.is_declaration or not all(self.is_settled(n, step.span[0]) for n in others):
                return []
            steps += [step] * (step not in steps)
        # A step inside a loop builds on the trip before, which the launcher knows nothing of.
        is_carried = any(home.span[0] < loop.span[0] < step.span[0] for loop in self.site.loops for step in steps)
        if is_carried or not all(map(self.site.always_follows, steps)):
            return []
        spans = [variable.declarator, *(step.span for step in steps[1:])]
        return steps if all(self.is_repeatable(span, trusted) for span in spans) else []

    def is_inside(self, variable: Variable) -> bool:
        return variable in self.homes and self.homes[variable] in self.site.statements

    def type_of(self, variable: Variable) -> str:
        if self.wrapper.is_stream(variable.name):
            return "cudaStream_t"
        type = re.sub(r"\b(?:static|constexpr)\b|&", "", variable.type).strip()
        type = type if "*" in type else re.sub(r"\bconst\b", "", type).strip()
        if "auto" not in type:
            return type
        if accessor := self.bound_accessor(variable):
            return accessor.type
        if variable.value:
            asked = self.wrapper.accessors(variable.value)
            start = variable.value[0]
            casts = [Splice((a.span[0] - start, a.span[1] - start), f"(({a.type})0)") for a in asked]
            typer = Typer({}, lambda _: {}, lambda _: None)
            for name in set(self.wrapper.names(variable.value)) & set(self.variables) - self.wrapper.owners:
                if self.variables[name] is not variable:
                    typer.declare(name, parse_type(self.type_of(self.variables[name])))
            try:
                if found := typer.of(parse_expression(splice(self.mask[slice(*variable.value)], casts))):
                    return show_type(found)
            except ParseError:
                pass
        raise InputError(f"The type of `{variable.name}` cannot be told without PyTorch. Write it in place of `auto`.")

    def bound_accessor(self, variable: Variable) -> Accessor | None:
        """The accessor that is all of a variable's value, if both stay as they are."""
        asked = self.wrapper.accessors(variable.value) if variable.value else []
        if len(asked) != 1 or not variable.value or not self.is_settled(variable.name):
            return None
        (start, end), (first, last) = variable.value, asked[0].span
        is_all = _CAST.fullmatch(self.mask[start:first] + self.mask[last:end])
        is_size = asked[0].what in ("size", "numel", "stride", "dim")
        fits = not is_size or _INTEGER.search(variable.type)
        is_current = all(self.is_settled(name, start) for name in self.wrapper.names(asked[0].span))
        return asked[0] if is_all and fits and is_current else None

    def _key(self, accessor: Accessor) -> tuple[str, ...]:
        if accessor.what in ("size", "numel", "dim"):
            return self.shaped_like(accessor.owner), accessor.what, accessor.axis
        return ("".join(self.mask[slice(*accessor.span)].split()),)

    def _bindings(self) -> list[tuple[Variable, Accessor]]:
        outside = (each for each in self.homes if not self.is_inside(each))
        return [(each, accessor) for each in outside if (accessor := self.bound_accessor(each))]

    def named(self, accessor: Accessor) -> Variable | None:
        """The first variable that holds the accessor's value."""
        return next((each for each, bound in self._bindings() if self._key(bound) == self._key(accessor)), None)

    def sizes(self, tensor: str) -> dict[int, Accessor]:
        """The sizes of a tensor that the wrapper has read. `size(-1)` may be `size(1)`, so one kind counts."""
        spans = [each.span for each in (*self.site.earlier, *self.site.statements) if each.is_declaration]
        spans += [self.site.span]
        asked = (each for span in spans if not self.wrapper.obstacle(span) for each in self.wrapper.accessors(span))
        found = {
            int(each.axis): each
            for each in asked
            if each.what == "size" and re.fullmatch(r"-?\d+", each.axis) and self.shaped_like(each.owner) == tensor
            if self.is_settled(tensor, each.span[0])
        }
        last = {axis: each for axis, each in found.items() if axis < 0}
        return dict(sorted((last or found).items()))

    def quotient(self, variable: Variable) -> tuple[str, tuple[str, ...]] | None:
        """The tensor and the axes, if the variable is that tensor's number of elements over some of its sizes."""
        if not variable.value or not self.is_settled(variable.name) or self.is_inside(variable):
            return None
        code = self.mask[slice(*variable.value)]
        terms: list[Accessor] = []
        for each in reversed(self.wrapper.accessors(variable.value)):
            terms.insert(0, each)
            code = code[: each.span[0] - variable.value[0]] + "@" + code[each.span[1] - variable.value[0] :]
        code = re.sub(r"\((?:int|long|int64_t)\)|static_cast<\w+>|\s", "", code)
        if not re.fullmatch(r"\(?[\w@]+\)?/(?:[\w@]+|\([\w@*]+\))\)?", code):
            return None
        parts = [terms.pop(0) if word == "@" else self._held(word) for word in re.findall(r"\w+|@", code)]
        keys = [self._key(part) for part in parts if part and self.is_settled(part.owner, part.span[0])]
        axes = tuple(key[2] for key in keys[1:] if key[:2] == (keys[0][0], "size"))
        is_quotient = len(keys) == len(parts) == len(set(axes)) + 1 and keys[0][1:2] == ("numel",)
        return (keys[0][0], axes) if is_quotient and self.shape(keys[0][0]) is None else None

    def _held(self, name: str) -> Accessor | None:
        return self.bound_accessor(self.variables[name]) if name in self.variables else None

    def outer(self, tensor: str) -> Variable | None:
        return next((each for each in self.homes if (found := self.quotient(each)) and found[0] == tensor), None)

    def is_derived(self, accessor: Accessor) -> bool:
        """Whether it follows from other values."""
        shape = self.shape(accessor.owner) if accessor.what in ("size", "numel") else None
        if accessor.what == "size":
            return shape is not None and accessor.axis in map(str, range(-len(shape), len(shape)))
        return accessor.what == "numel" and (shape is not None or bool(self.sizes(self.shaped_like(accessor.owner))))
