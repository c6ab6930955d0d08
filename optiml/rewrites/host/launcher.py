"""The function that launches the kernels: its statements, its copies, and the arrays that it keeps on the host."""

import functools
import re
from dataclasses import dataclass, replace

from optiml.rewrites.emit.launch_edits import replace_statement
from optiml.rewrites.host.runtime_calls import only_call
from optiml.source import Function, Source
from optiml.source.ctype import is_builtin_type, size_of
from optiml.source.declined import Declined
from optiml.source.edits import Splice, deletion
from optiml.source.kernel import Poly, Scope, Unit
from optiml.source.parser import parse_statements
from optiml.source.syntax import (
    Binary,
    Body,
    Braces,
    Call,
    Declare,
    Evaluate,
    Expr,
    Index,
    Launch,
    Literal,
    Name,
    Node,
    Opaque,
    Stmt,
    Type,
    TypeName,
    Unary,
    number,
)
from optiml.source.trees import assigned, chain, find, names, replace_where, transform, uncast, uncommented

_VECTOR = re.compile(r"(?:std::)?vector<\s*([\w ]+?)\s*>")
_BY_VALUE = re.compile(r"cuda\w+|malloc|calloc|free")
# What the parser leaves opaque, in words that it knows.
_PLAIN_SPELLINGS = (
    (r"^([\w\s]+\*\s*\w+)\s*=\s*new\s+([\w ]+)\[(.+)\]\s*;$", r"\1 = (\2*)malloc((\3) * sizeof(\2));"),
    (r"^([\w\s]+\*\s*\w+)\s*=\s*new\s+([\w ]+)\[(.+)\]\s*(?:\(\)|\{\})\s*;$", r"\1 = (\2*)calloc(\3, sizeof(\2));"),
    (r"^delete\s*\[\s*\]\s*(\w+)\s*;$", r"free(\1);"),
    (
        r"^for\s*\(([\w\s]+?)\s(\w+)\s*:\s*(\w+)\s*\)(.*)$",
        r"for (long long \2_at = 0; \2_at < \3.size(); ++\2_at) { \1 \2 = \3[\2_at]; \4 }",
    ),
)


@dataclass(frozen=True)
class HostArray:
    """Pageable memory of the launcher's own, which the device sees only through copies."""

    element: Type
    count: Expr
    fill: Expr | None  # what it starts with


@dataclass(frozen=True)
class Copy:
    to: Expr
    source: Expr
    bytes: Expr
    kind: str


@dataclass(frozen=True, eq=False)
class Launcher:
    unit: Unit
    function: Function

    @property
    def source(self) -> Source:
        return self.unit.source

    @functools.cached_property
    def body(self) -> Body:
        """Its statements keep their spans. A vector stands for its data, and its size is spelled out."""
        body = transform(self.source.body(self.function), _in_plain_words)
        counts = {each.name: array.count for each in body if isinstance(each, Declare) and (array := _as_vector(each))}

        def change(node: Node) -> Expr | None:
            match node:
                case Call(".data", (), _, Name(name)) | Unary("&", Index(Name(name), Literal("0"))) if name in counts:
                    return Name(name)
                case Call(".size", (), _, Name(name)) if name in counts and not names(counts[name]) & assigned(body):
                    return counts[name]
            return None

        return transform(body, change)

    @functools.cached_property
    def scope(self) -> Scope:
        def by_value(node: Node) -> Call | None:
            """A scope fears that a function which it does not know takes references."""
            if isinstance(node, Call) and (_BY_VALUE.fullmatch(node.function) or _VECTOR.fullmatch(node.function)):
                return replace(node, arguments=(Braces(node.arguments),))
            return None

        return Scope(
            self.source, transform(self.body, by_value), self.source.typer(self.function), self.source.constants
        )

    @functools.cached_property
    def arrays(self) -> dict[str, HostArray]:
        """Those that are only subscripted, copied whole and freed."""
        own = [each for each in self.body if isinstance(each, Declare) and "static" not in each.type.qualifiers]
        found = {each.name: array for each in own if (array := _as_vector(each) or _as_array(each, self.scope))}

        def without_plain_use(node: Node) -> Node | None:
            match node:
                case Unary("&", Index()):
                    return node
                case Index(Name(name), index) if name in found:
                    return replace_where(index, without_plain_use)
                case Call("free" | "sizeof", (Name(),)) | Call("cudaMemcpy", (Name(), Name(), _, _)):
                    return replace(node, arguments=node.arguments[2:])
            return None

        escaped = names(replace_where(self.body, without_plain_use))
        return {name: array for name, array in found.items() if name not in escaped}

    def without_own_work(self, statement: Stmt) -> Stmt:
        """With no mention of the host's arrays, so that what is left shows whether it needs the device."""

        def change(node: Node) -> Node | None:
            match node:
                case Declare(name=name) | Evaluate(Call("free", (Name(name),))) if name in self.arrays:
                    return Evaluate(self.arrays[name].count)
                case Index(Name(name), index) if name in self.arrays:
                    return index
                case Call("sizeof"):
                    return number(1)
            return None

        return transform(statement, change)

    def only_call(self, statement: Stmt) -> Call | None:
        """Its arguments may be the host's arrays."""
        call = only_call(self.without_own_work(statement), self.source)
        return call and next(each for each in find(statement, Call) if each.function == call.function)

    def as_copy(self, statement: Stmt) -> Copy | None:
        match self.only_call(statement):
            case Call("cudaMemcpy", (to, source, bytes, Name(kind))):
                return Copy(uncast(to), uncast(source), bytes, kind)
        return None

    def is_size_of(self, bytes: Expr, count: Expr, element: Type) -> bool:
        """Whether they are the bytes of so many elements, here and wherever else their variables are in scope."""

        def change(node: Node) -> Expr | None:
            match node:
                case Call("sizeof", (Name(name),)) if name in self.arrays and self.scope.declarations[name].dims:
                    return Binary("*", self.arrays[name].count, Call("sizeof", (TypeName(self.arrays[name].element),)))
                case Call("sizeof", (Expr() as value,)) if not isinstance(value, TypeName):
                    own = self.scope.type_of(value)
                    return Call("sizeof", (TypeName(own),)) if own else None
            return None

        form, size = self.scope.form(transform(bytes, change)), size_of(self.scope.typer.standard(element))
        return bool(size) and form == self.scope.form(count) * Poly.of(size or 0) and self.scope.is_stable(form)

    def written_type(self, name: str) -> Type | None:
        declare = self.scope.declarations.get(name)
        type = declare.type if declare else self.source.parameter_types(self.function).get(name)
        return self.scope.type_of(Name(name)) if type and type.name == "auto" else type

    def without(self, statements: list[Stmt]) -> list[Splice]:
        """The edits that delete them, though a declaration may share its text with others."""
        edits = []
        for span in dict.fromkeys(statement.span for statement in statements):
            left = [each for each in self.body if each.span == span and not any(each is own for own in statements)]
            if left:
                left = [uncommented(each) for each in left]
                edits.append(replace_statement(self.source, left[0], tuple(left)))
            elif span:
                edits.append(deletion(self.source.text, span))
        return edits


def launcher_of(unit: Unit) -> Launcher:
    hosts = {site.host for site in unit.launches if site.root == unit.entry.rpartition("::")[2]}
    if len(hosts) != 1:
        raise Declined("its launches are not all in one function", "host_code")
    return Launcher(unit, hosts.pop())


def may_write(launcher: Launcher, statement: Stmt, pointer: str) -> bool:
    """Whether the statement may change what the pointer leads to."""

    def without_reads(node: Node) -> Node | None:
        if isinstance(node, Launch) and (kernel := launcher.unit.kernels.get(node.kernel)):
            written = {access.buffer for access in kernel.accesses if access.kind != "read"}
            pairs = zip(kernel.parameters.items(), node.arguments, strict=False)
            is_known = written <= {*kernel.parameters, *kernel.scope.declarations}
            risky = [
                value
                for (name, type), value in pairs
                if not type.pointers or ("const" not in type.qualifiers and (name in written or not is_known))
            ]
            return replace(node, arguments=tuple(risky))
        if isinstance(node, Call) and node.function == "cudaMemcpy":
            return replace(node, arguments=node.arguments[:1])
        return None

    partners = {name for pair in launcher.unit.terms.aliases if pointer in pair for name in pair}
    return bool({pointer, *partners} & names(replace_where(statement, without_reads)))


def _in_plain_words(node: Node) -> Stmt | None:
    for pattern, plain in _PLAIN_SPELLINGS if isinstance(node, Opaque) else ():
        if isinstance(node, Opaque) and (match := re.match(pattern, node.text.strip(), re.DOTALL)):
            (statement, *others) = transform(
                parse_statements(match.expand(plain)), lambda each: replace(each, span=None)
            )
            return None if others else replace(statement, span=node.span, comments=node.comments)
    return None


def _as_vector(declare: Declare) -> HostArray | None:
    match declare.value:
        case Call(function, (count, *first)) if (vector := _VECTOR.fullmatch(function)) and len(first) < 2:
            if is_builtin_type(vector[1]) and not any(isinstance(each, Call) for each in (count, *first)):
                return HostArray(Type(vector[1]), count, first[0] if first else number(0))
    return None


def _as_array(declare: Declare, scope: Scope) -> HostArray | None:
    element = declare.type.element
    size = size_of(scope.typer.standard(element))
    match declare.value and uncast(declare.value):
        case Call("malloc" | "calloc" as function, factors) if size and declare.name not in scope.mutable:
            count = scope.form(chain("*", factors)).divided(size)
            return HostArray(element, count.expr(), number(0) if function == "calloc" else None) if count else None
        case None if size and len(declare.dims) == 1 and not declare.type.pointers:
            return HostArray(element, declare.dims[0], None)
    return None
