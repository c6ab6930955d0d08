"""The values that a launch site needs. Each becomes a parameter of the launcher, or is computed again inside it.

Sizes that follow from each other must not become separate parameters, or the tests would vary them apart.
"""

import re
from dataclasses import dataclass, field

from optiml.errors import InputError
from optiml.forms.extension.sites import Site, every
from optiml.forms.extension.statements import Statement, Variable, listed
from optiml.forms.extension.tensors import FACTORY, LAUNCH_CHECK, SAME_SHAPE, Accessor
from optiml.source import read
from optiml.source.ctype import Typer, is_library_function
from optiml.source.edits import Span, Splice, splice
from optiml.source.expressions import ParseError
from optiml.source.parser import parse_expression, parse_type
from optiml.source.printer import show_type
from optiml.source.tokens import between, closing, code_only

_CAST = re.compile(r"\s*(?:\([\w\s:]+\)|static_cast\s*<[\w\s:]+>\s*\()?\s*\)?\s*")
_INTEGER = re.compile(r"auto|\w*int\w*|long|size_t|unsigned")
_PURE = {"dim3", "sizeof", "if", "while", "for", "ceil_div", "static_cast", "reinterpret_cast"}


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
class Values:
    site: Site
    inputs: dict[str, Input] = field(default_factory=dict)
    copies: dict[int, str] = field(default_factory=dict)  # the code that the launcher repeats, by its offset
    copied: set[str] = field(default_factory=set)
    guards: dict[str, None] = field(default_factory=dict)  # what must hold for the launcher to be the same as the site

    def __post_init__(self) -> None:
        self.wrapper, self.text, self.mask = self.site.wrapper, self.site.wrapper.text, self.site.wrapper.mask
        self.homes = {
            v: s for s in (*self.site.earlier, *self.site.statements) if s.is_declaration for v in s.variables
        }
        loops = [variable for statement in self.site.around if statement.is_loop for variable in statement.variables]
        self._declared = [*self.wrapper.parameters, *loops, *self.homes]
        self.variables = {each.name: each for each in self._declared}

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

    def is_settled(self, name: str) -> bool:
        """Whether the name means the same value everywhere after its declaration."""
        declarations = sum(each.name == name for each in self._declared)
        return declarations == 0 or (declarations == 1 and not self.wrapper.changes(name))

    def made_by(self, tensor: str) -> tuple[str, list[Span]]:
        """The factory that made a tensor ("empty", "zeros_like"), and its arguments."""
        variable = self.variables.get(tensor)
        found = variable and variable.value and self.is_settled(tensor) and FACTORY.match(self.mask, variable.value[0])
        if not (variable and variable.value and found):
            return "", []
        tokens = code_only(between(read(self.text).tokens, found.end() - 1, variable.value[1]))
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
        return self.shaped_like(other) if other in self.wrapper.owners - {tensor} and self.is_settled(other) else tensor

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
        tokens = code_only(between(read(self.text).tokens, *arguments[0]))
        sizes = [(each[0].start, each[-1].end) for each in listed(tokens[1:-1])]
        return sizes if all(self.is_repeatable(size) for size in sizes) else None

    def is_repeatable(self, span: Span, trusted: frozenset[str] = frozenset()) -> bool:
        """Whether the code does the same if the launcher runs it instead, at the time of the launch."""
        code = list(self.mask[slice(*span)])
        for start, end in (each.span for each in self.wrapper.accessors(span)):
            code[start - span[0] : end - span[0]] = " " * (end - start)
        calls = set(re.findall(r"(\w+)\s*(?:<[\w\s:*,]*>\s*)?\(", "".join(code))) - set(self.variables)
        if self.wrapper.obstacle(span) or not all(map(self._is_pure, calls)) or "[" in code:
            return False
        names = set(self.wrapper.names(span)) - trusted
        return all(self.is_settled(name) or (trusted and self._definition(name, trusted)) for name in names)

    def _is_pure(self, name: str, depth: int = 0) -> bool:
        source = self.wrapper.unit
        if function := source.function(name):
            takes_memory = any(re.search(r"[*&]", each.type_text) for each in function.parameters)
            return depth < 4 and not takes_memory and all(self._is_pure(call, depth + 1) for call in function.calls)
        return name in _PURE or is_library_function(name) or name in source.macros.definitions

    def _definition(self, name: str, trusted: frozenset[str] = frozenset()) -> list[Statement]:
        """The statements that give a variable its value, if the launcher can repeat them all."""
        variable = self.variables[name]
        home = self.homes.get(variable)
        if home is None or variable.declarator is None or re.search(r"\bstatic\b(?! const)", variable.type):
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
            if step is None or step.is_declaration or not all(map(self.is_settled, others)):
                return []
            steps += [step] * (step not in steps)
        spans = [variable.declarator, *(step.span for step in steps[1:])]
        return steps if all(self.is_repeatable(span, trusted) for span in spans) else []

    def _provide(self, name: str) -> None:
        variable = self.variables.get(name)
        if variable is None or name in self.inputs or name in self.copied or self._is_inside(variable):
            return
        accessor = self._bound_accessor(variable)
        quotient = self._quotient(variable)
        if quotient and self._outer(quotient[0]) is variable:
            self.inputs[name] = Input(name, self._type(variable), name, quotient[0], "outer", quotient[1])
        elif accessor and self._named(accessor) is variable and not self._is_derived(accessor):
            tensor = accessor.owner if accessor.what in ("pointer", "stride") else self.shaped_like(accessor.owner)
            self.inputs[name] = Input(name, self._type(variable), name, tensor, accessor.what, (accessor.axis,))
        elif steps := self._definition(name):
            assert variable.declarator is not None
            self.copied.add(name)
            start, end = variable.declarator
            value = self.translated(variable.value) if variable.value else ""
            rest = f" = {value}" if value else self.translated((start + len(name), end))
            type = self._type(variable) if accessor and accessor.what != "pointer" else variable.type
            self.copies[start] = f"{type} {name}{rest};"
            self.copies |= {step.span[0]: self.translated(step.span) for step in steps[1:]}
        else:
            self.inputs[name] = Input(name, self._type(variable), name)

    def _is_inside(self, variable: Variable) -> bool:
        return variable in self.homes and self.homes[variable] in self.site.statements

    def _type(self, variable: Variable) -> str:
        if self.wrapper.is_stream(variable.name):
            return "cudaStream_t"
        type = re.sub(r"\b(?:static|constexpr)\b|&", "", variable.type).strip()
        type = type if "*" in type else re.sub(r"\bconst\b", "", type).strip()
        if "auto" not in type:
            return type
        if accessor := self._bound_accessor(variable):
            return accessor.type
        if variable.value:
            asked = self.wrapper.accessors(variable.value)
            start = variable.value[0]
            casts = [Splice((a.span[0] - start, a.span[1] - start), f"(({a.type})0)") for a in asked]
            typer = Typer({}, lambda _: {}, lambda _: None)
            for name in set(self.wrapper.names(variable.value)) & set(self.variables) - self.wrapper.owners:
                if self.variables[name] is not variable:
                    typer.declare(name, parse_type(self._type(self.variables[name])))
            try:
                if found := typer.of(parse_expression(splice(self.mask[slice(*variable.value)], casts))):
                    return show_type(found)
            except ParseError:
                pass
        raise InputError(f"The type of `{variable.name}` cannot be told without PyTorch. Write it in place of `auto`.")

    # Accessors

    def _bound_accessor(self, variable: Variable) -> Accessor | None:
        """The accessor that is all of a variable's value, if both stay as they are."""
        asked = self.wrapper.accessors(variable.value) if variable.value else []
        if len(asked) != 1 or not variable.value or not self.is_settled(variable.name):
            return None
        (start, end), (first, last) = variable.value, asked[0].span
        is_all = _CAST.fullmatch(self.mask[start:first] + self.mask[last:end])
        is_size = asked[0].what in ("size", "numel", "stride", "dim")
        fits = not is_size or _INTEGER.search(variable.type)
        return asked[0] if is_all and fits and all(map(self.is_settled, self.wrapper.names(asked[0].span))) else None

    def _key(self, accessor: Accessor) -> tuple[str, ...]:
        if accessor.what in ("size", "numel", "dim"):
            return self.shaped_like(accessor.owner), accessor.what, accessor.axis
        return ("".join(self.mask[slice(*accessor.span)].split()),)

    def _bindings(self) -> list[tuple[Variable, Accessor]]:
        outside = (each for each in self.homes if not self._is_inside(each))
        return [(each, accessor) for each in outside if (accessor := self._bound_accessor(each))]

    def _named(self, accessor: Accessor) -> Variable | None:
        """The first variable that holds the accessor's value."""
        return next((each for each, bound in self._bindings() if self._key(bound) == self._key(accessor)), None)

    def _sizes(self, tensor: str) -> dict[int, Accessor]:
        """The sizes of a tensor that the wrapper has read. `size(-1)` may be `size(1)`, so one kind counts."""
        spans = [each.span for each in (*self.site.earlier, *self.site.statements) if each.is_declaration]
        spans += [self.site.span]
        asked = (each for span in spans if not self.wrapper.obstacle(span) for each in self.wrapper.accessors(span))
        found = {
            int(each.axis): each
            for each in asked
            if each.what == "size" and re.fullmatch(r"-?\d+", each.axis) and self.shaped_like(each.owner) == tensor
        }
        last = {axis: each for axis, each in found.items() if axis < 0}
        return dict(sorted((last or found).items())) if self.is_settled(tensor) else {}

    def _quotient(self, variable: Variable) -> tuple[str, tuple[str, ...]] | None:
        """The tensor and the axes, if the variable is that tensor's number of elements over some of its sizes."""
        if not variable.value or not self.is_settled(variable.name) or self._is_inside(variable):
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
        keys = [self._key(part) for part in parts if part and self.is_settled(part.owner)]
        axes = tuple(key[2] for key in keys[1:] if key[:2] == (keys[0][0], "size"))
        is_quotient = len(keys) == len(parts) == len(set(axes)) + 1 and keys[0][1:2] == ("numel",)
        return (keys[0][0], axes) if is_quotient and self.shape(keys[0][0]) is None else None

    def _held(self, name: str) -> Accessor | None:
        return self._bound_accessor(self.variables[name]) if name in self.variables else None

    def _outer(self, tensor: str) -> Variable | None:
        return next((each for each in self.homes if (found := self._quotient(each)) and found[0] == tensor), None)

    def _is_derived(self, accessor: Accessor) -> bool:
        """Whether it follows from other values."""
        shape = self.shape(accessor.owner) if accessor.what in ("size", "numel") else None
        if accessor.what == "size":
            return shape is not None and accessor.axis in map(str, range(-len(shape), len(shape)))
        return accessor.what == "numel" and (shape is not None or bool(self._sizes(self.shaped_like(accessor.owner))))

    def _meaning(self, accessor: Accessor, *, is_whole: bool = False) -> str:
        if self._is_derived(accessor):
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
        if variable := self._named(accessor):
            self._provide(variable.name)
            return variable.name
        written = self.text[slice(*accessor.span)]
        inside = {v.name for each in every(self.site.statements) for v in each.variables} - self.wrapper.owners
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
        sizes, outer = self._sizes(tensor), self._outer(tensor)
        if outer and (quotient := self._quotient(outer)) and set(quotient[1]) <= set(map(str, sizes)):
            self._provide(outer.name)
            return [outer.name, *(self._name(sizes[int(axis)]) for axis in quotient[1])]
        names = [self._name(size) for size in sizes.values()]
        if len(sizes) > 1 and list(sizes) == list(range(len(sizes))):
            self.guards[f"{accessor.owner}.dim() == {len(sizes)}"] = None
            return names
        divisor = " * ".join(f"{accessor.owner}.size({axis})" for axis in sizes)
        argument = f"{accessor.owner}.numel() / std::max<int64_t>({divisor}, 1)"
        return [
            self._added(Input(f"{tensor}_outer", "int64_t", argument, tensor, "outer", tuple(map(str, sizes)))),
            *names,
        ]
