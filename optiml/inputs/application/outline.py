"""Writing a region as a launcher: a function of its buffers and sizes, which computes its own grids."""

import re
from dataclasses import dataclass, field, replace

from optiml.inputs.application.host_slice import Definition, definition_of
from optiml.inputs.application.regions import Region
from optiml.rewrites import Declined
from optiml.source import Source
from optiml.source.ctype import is_floating, is_integer
from optiml.source.edits import Splice, margin, splice
from optiml.source.evaluate import evaluate
from optiml.source.kernel.calls import is_pure
from optiml.source.kernel.fresh_names import claim
from optiml.source.printer import show, show_body, show_type
from optiml.source.syntax import (
    Alias,
    Call,
    Declare,
    Expr,
    Index,
    Launch,
    Member,
    Name,
    Node,
    Stmt,
    Type,
    TypeName,
    Unary,
)
from optiml.source.tokens import tokenize
from optiml.source.trees import dotted, find, has_stores, names, replace_where
from optiml.verify.frozen import dependencies

_DIM3 = Type("dim3")
_ACCESSORS = re.compile(r"(\.|->)(data|get|size|length)|.*raw_pointer_cast")
_FILLERS = ("this", "thrust", "raw_pointer_cast", "get")
_SMALLEST_SIZE = 65  # a smaller constant in a grid is a tile or a count of items per thread


@dataclass(frozen=True)
class Value:
    """Something that the host passes to a launcher."""

    name: str
    argument: str  # as the host writes it
    declared: str  # its type, or "" where only the compiler knows
    members: tuple[str, ...] = ("",)  # a struct is captured by its parts: ".rows", ".shape.width"


@dataclass(frozen=True)
class Launcher:
    region: Region
    values: tuple[Value, ...]
    body: str
    name: str = "launch"

    @property
    def call(self) -> str:
        return f"{self.name}({', '.join(each.argument for each in self.values)});"

    @property
    def leaves(self) -> list[tuple[Value, str]]:
        return [(value, member) for value in self.values for member in value.members]


def outline(source: Source, region: Region) -> Launcher:
    """Raises Declined, with a reason that ends a sentence about the region."""
    if region.host.template_parameters:
        raise Declined(f"`{region.host.name}` is a template; pass one instantiation of it as entry=")
    if has_stores(tuple(find(region.statements, Launch))):
        raise Declined("its arguments have side effects")
    return _Outliner(source, region).launcher()


@dataclass
class _Outliner:
    source: Source
    region: Region
    values: dict[str, Value] = field(default_factory=dict)  # by the host's expression
    copied: set[int] = field(default_factory=set)  # the places of the statements that the launcher repeats

    def __post_init__(self) -> None:
        source, host = self.source, self.region.host
        self.launches = tuple(find(self.region.statements, Launch))
        self.typer = source.typer(host)
        self.declared = {name: each.type for name, each in source.variables.items() if not each.dims}
        self.declared |= {p.name: type for p in host.parameters if (type := source.parameter_types(host).get(p.name))}
        for each in self.region.before:
            if isinstance(each, Declare):
                self.typer.declare(each.name, each.type, each.value, len(each.dims))
                self.declared[each.name] = Type("auto") if each.dims else each.type
        self.locals = {each.name for each in self.region.before if isinstance(each, Declare)}
        self.locals |= {each.name for each in host.parameters}
        constants = {name: value for name, value in source.constants.items() if name not in self.locals}
        declarations = (Declare(self._constant_type(name), name, value) for name, value in constants.items())
        self.constants, self.before = constants, (*declarations, *self.region.before)
        self.declared |= {name: self._constant_type(name) for name in constants}
        device_code = [each.name for each in source.functions if each.kind != "host"]
        # What the kernels have compiled in, and what shapes a block, must stay a constant.
        shaping = (part for each in self.launches for part in (*each.template, *each.config[1:2]))
        self.fixed = dependencies(source, device_code) & set(constants) | self._closure(names(tuple(shaping)))
        self.passed = self._closure(names(tuple(part for each in self.launches for part in each.arguments)))
        whole = (part.name for each in self.launches for part in each.arguments if isinstance(part, Name))
        self.structs = {name for name in whole if self._members(self.typer.of(Name(name)) or Type("auto")) != ("",)}
        self.grids = {each.config[0] for each in self.launches}
        self.in_grids = self._closure(names(tuple(self.grids)))
        self.taken = {*source.macros.definitions, *names(self.region.statements), *self.locals, *source.variables}
        self.taken |= {each.name for each in source.functions}
        self.renamed: dict[str, str] = {}  # macros that become variables
        self.argument_types: dict[Expr, Type] = {}  # for arguments whose type the host code does not tell
        for launch in self.launches:
            if (kernel := source.function(launch.kernel)) and not kernel.template_parameters:
                self.argument_types |= zip(launch.arguments, source.parameter_types(kernel).values(), strict=False)

    def launcher(self) -> Launcher:
        indent = self.source.indent
        texts = list({each.span: self._text(each) for each in self.region.statements}.values())
        prelude = tuple(self._over_values(self.before[at]) for at in sorted(self.copied))
        words = {token.text for text in (*texts, show_body(prelude)) for token in tokenize(text)}
        aliases = tuple(each for each in self.region.before if isinstance(each, Alias) and each.name in words)
        head = show_body(tuple(replace(each, comments=(), remark="") for each in (*aliases, *prelude)), indent, 1)
        body = "\n".join(filter(None, [head, *texts]))
        edits = (Splice((t.start, t.end), self.renamed[t.text]) for t in tokenize(body) if t.text in self.renamed)
        values = sorted(self.values.values(), key=lambda value: not self._is_buffer(value))
        return Launcher(self.region, tuple(values), splice(body, edits))

    def _is_buffer(self, value: Value) -> bool:
        return value.declared.endswith("*") or not value.declared or value.members != ("",)

    def _text(self, statement: Stmt) -> str:
        source = self.source
        changed = self._over_values(statement)
        assert statement.span is not None
        if changed != statement and isinstance(statement, Launch):
            text = show_body((replace(changed, comments=(), remark=""),), source.indent, 1).lstrip()
        else:
            text = source.text[slice(*statement.span)]
            text = text.replace(f"\n{margin(source.text, statement.span[0])}", f"\n{source.indent}")
        is_last = statement.span == self.region.spans[-1]  # its line stays with the host, and so does its comment
        remark = source.text[statement.span[1] :].partition("\n")[0].rstrip() * (not is_last)
        return source.indent + text + (remark if remark.lstrip().startswith("//") else "")

    def _over_values(self, statement: Stmt) -> Stmt:
        """The statement over the launcher's parameters and its own variables, which are collected on the way."""
        own = {each.name for each in find(statement, Declare)}

        def change(node: Node) -> Node | None:
            match node:
                case Name(name) if name not in own:
                    self._need(name)
                    return node
                case Member(base) if self.typer.of(base) == _DIM3 and isinstance(base, Name):
                    return None
                case Member() if (dotted(node) or "").partition(".")[0] in self.structs:
                    self._need((dotted(node) or "").partition(".")[0])
                    return node
                case Unary("&", Index(base, index) as element):
                    return Unary("&", replace(element, base=visit(base), index=visit(index)))
                case Call("sizeof", (TypeName(),)):
                    return node
                case Call("sizeof") | Member() | Index() | Unary("*" | "&"):
                    return self._passed(node)
                case Call(function) if isinstance(statement, Launch) and function != "dim3":
                    if is_pure(node, self.source):
                        return None
                    if not all(_ACCESSORS.fullmatch(call.function) for call in find(node, Call)):
                        raise Declined(f"its arguments call `{function.lstrip('.->')}`; keep that in a variable")
                    return self._passed(node)
            return None

        def visit(expr: Expr) -> Expr:
            return replace_where(expr, change)

        return replace_where(statement, change)

    def _need(self, name: str) -> None:
        if name in self.values:
            return
        if name in self.constants and not self._varies(name):
            return
        if name in self.constants or name in self.locals or self._is_host_variable(name):
            if name in self.source.macros.definitions and name not in self.renamed:
                self.renamed[name] = claim(name.lower(), self.taken)
            definition = self._definition(name)
            if definition is None or self._is_size(name, definition):
                self.values[name] = self._value(self.renamed.get(name, name), Name(name))
            elif not self.copied.issuperset(definition.places):
                self.copied.update(definition.places)
                for at in definition.places:
                    self._over_values(self.before[at])

    def _is_host_variable(self, name: str) -> bool:
        if name in self.source.variables:
            return not {"__device__", "__constant__"} & set(self.source.variables[name].type.qualifiers)
        is_method = "::" in self.source.text[self.region.host.span[0] : self.region.host.name_span[0]][-2:]
        return is_method and not re.fullmatch(r"cuda.*|[A-Z_\d]+|.*::.*|nullptr|true|false|stderr", name)

    def _varies(self, name: str) -> bool:
        """Whether a constant of the file is a size, follows from one, or is out of the launcher's sight."""
        start, end = self.region.host.span
        if any(start <= macro.start < end for macro in self.source.macros.definitions.get(name, ())):
            return True
        definition = self._definition(name)
        if name in self.fixed or definition is None:
            return False
        return self._is_size(name, definition) or any(map(self._varies, definition.operands & set(self.constants)))

    def _definition(self, name: str) -> Definition | None:
        type = self.typer.of(Name(name))
        is_number = is_integer(type) or is_floating(type) or type == _DIM3
        return definition_of(name, self.before, self.source) if is_number else None

    def _is_size(self, name: str, definition: Definition) -> bool:
        """A plain number that says how large the problem is becomes a parameter, so that tests can vary it."""
        statements = [self.before[at] for at in definition.places]
        if definition.operands or name in self.fixed or not is_integer(self.typer.of(Name(name))):
            return False
        if name in self.source.constants and name not in (*self.source.variables, *self.source.macros.definitions):
            return False  # an enumerator
        value = evaluate(each.value) if isinstance(each := statements[0], Declare) and each.value else None
        if name in self.passed:
            return True
        return name in self.in_grids and Name(name) not in self.grids and (value is None or value >= _SMALLEST_SIZE)

    def _closure(self, wanted: set[str]) -> set[str]:
        found = list(wanted)
        for name in found:
            definition = self._definition(name)
            roots = {each.partition(".")[0] for each in definition.operands} if definition else set()
            found += roots - set(found)
        return set(found)

    def _passed(self, expr: Expr) -> Expr:
        """Something in the host's memory: the host reads it, and passes it."""
        text = show(expr)
        if text not in self.values:
            hint = "_".join(each for each in re.findall(r"\w+", text) if each not in _FILLERS)
            self.values[text] = self._value(claim(hint, self.taken), expr)
        return Name(self.values[text].name)

    def _value(self, name: str, expr: Expr) -> Value:
        written = self.declared.get(dotted(expr) or "")
        type = self.typer.of(expr) or self.typer.standard(self.argument_types.get(expr, Type("auto")))
        members = self._members(type)
        if written is None or written.name == "auto" or any(a.name == written.name for a in find(self.before, Alias)):
            return Value(name, show(expr), type.name if members != ("",) else "", members)
        is_const = "const" in written.qualifiers and written.pointers
        return Value(name, show(expr), show_type(Type(written.name, written.pointers, ("const",) * is_const)), members)

    def _members(self, type: Type) -> tuple[str, ...]:
        if type == _DIM3:
            return ".x", ".y", ".z"
        members = {} if type.pointers else self.source.member_types(type.name)
        if not members or re.search(rf"\bclass\s+{re.escape(type.name)}\b", self.source.text):
            return ("",)
        inner = {name: self._members(self.typer.standard(each)) for name, each in members.items()}
        return tuple(f".{name}{rest}" for name, parts in inner.items() for rest in parts)

    def _constant_type(self, name: str) -> Type:
        variable = self.source.variables.get(name)
        return variable.type if variable else replace(self.typer.of(Name(name)) or Type("auto"), qualifiers=("const",))
