"""The expressions and statements of a function, as frozen values that compare by meaning and not by place."""

from dataclasses import dataclass, field

from optiml.source.edits import Span


@dataclass(frozen=True)
class Type:
    name: str  # as written: "unsigned int", "real_t", "wmma::fragment<...>"
    pointers: int = 0
    qualifiers: tuple[str, ...] = ()  # before the name: const, volatile, static, constexpr, extern, __shared__
    suffix: tuple[str, ...] = ()  # after the stars: const, __restrict__, &

    @property
    def element(self) -> "Type":
        """What it points to, without qualifiers."""
        return Type(self.name, max(self.pointers - 1, 0))

    @property
    def bare(self) -> "Type":
        return Type(self.name, self.pointers)

    @property
    def is_reference(self) -> bool:
        return "&" in self.suffix


@dataclass(frozen=True)
class Node:
    # None for a new node, and for a part of a macro's expansion
    span: Span | None = field(default=None, compare=False, repr=False, kw_only=True)


@dataclass(frozen=True)
class Expr(Node):
    # the macro that wrote it, by which it is printed for as long as it keeps that form
    macro: "MacroForm | None" = field(default=None, compare=False, repr=False, kw_only=True)


@dataclass(frozen=True)
class MacroForm:
    name: str
    parameters: tuple[str, ...]
    value: Expr
    bare: frozenset[str]  # the parameters that stand beside an operator without parentheses


@dataclass(frozen=True)
class Literal(Expr):
    text: str


@dataclass(frozen=True)
class Name(Expr):
    name: str  # with its scope, if any. `threadIdx.x` and its kin are names too


@dataclass(frozen=True)
class TypeName(Expr):
    """A type as the argument of a template or of `sizeof`."""

    type: Type


@dataclass(frozen=True)
class Unary(Expr):
    op: str  # - + ! ~ & * ++ -- post++ post--
    operand: Expr


@dataclass(frozen=True)
class Binary(Expr):
    op: str
    left: Expr
    right: Expr


@dataclass(frozen=True)
class Assign(Expr):
    """An `i++` whose value is unused is read as `i += 1`, and printed as it was written."""

    op: str  # = += -= and so on
    target: Expr
    value: Expr
    spelling: str = field(default="", compare=False, repr=False, kw_only=True)


@dataclass(frozen=True)
class Conditional(Expr):
    test: Expr
    then: Expr
    otherwise: Expr


@dataclass(frozen=True)
class Call(Expr):
    function: str
    arguments: tuple[Expr, ...] = ()
    template: tuple[Expr, ...] = ()
    receiver: Expr | None = None  # of a method, whose `function` starts with . or ->
    # where the overload that it means is defined; see Source.callee
    target: int | None = field(default=None, compare=False, repr=False, kw_only=True)


@dataclass(frozen=True)
class Index(Expr):
    base: Expr
    index: Expr


@dataclass(frozen=True)
class Member(Expr):
    base: Expr  # `p->x` is read as `(*p).x`
    name: str


@dataclass(frozen=True)
class Cast(Expr):
    type: Type
    operand: Expr
    # "" for (T)x, "function" for T(x), or the keyword
    style: str = field(default="", compare=False, repr=False, kw_only=True)


@dataclass(frozen=True)
class Braces(Expr):
    items: tuple[Expr, ...]


@dataclass(frozen=True)
class Stmt(Node):
    # the lines above it; "" is a blank line
    comments: tuple[str, ...] = field(default=(), compare=False, repr=False, kw_only=True)
    # the comment at the end of its line
    remark: str = field(default="", compare=False, repr=False, kw_only=True)


Body = tuple[Stmt, ...]


@dataclass(frozen=True)
class Lambda(Expr):
    """Only in the host code of extensions. In other code it is inlined, or its statement is Opaque."""

    parameters: Body
    body: Body


@dataclass(frozen=True)
class Declare(Stmt):
    """One variable. `int a, b;` gives two, with the same span, and the second is `joined`."""

    type: Type
    name: str
    value: Expr | None = None  # `dim3 b(x, y)` has the value `dim3(x, y)`, and is `direct`
    dims: tuple[Expr, ...] = ()  # `[]` is Literal("")
    direct: bool = field(default=False, compare=False, repr=False, kw_only=True)
    joined: bool = field(default=False, compare=False, repr=False, kw_only=True)

    @property
    def is_shared(self) -> bool:
        return "__shared__" in self.type.qualifiers


@dataclass(frozen=True)
class Alias(Stmt):
    """A name for a type. Without a name, any other declaration that does nothing when run, and is kept as `text`."""

    name: str
    type: Type
    text: str = ""


@dataclass(frozen=True)
class Evaluate(Stmt):
    expr: Expr


@dataclass(frozen=True)
class If(Stmt):
    test: Expr
    then: Body
    otherwise: Body = ()
    constexpr: bool = False
    braces: bool = field(default=False, compare=False, repr=False, kw_only=True)


@dataclass(frozen=True)
class For(Stmt):
    init: Body
    test: Expr | None
    step: tuple[Expr, ...]
    body: Body
    pragma: str = ""  # "unroll 4"
    braces: bool = field(default=False, compare=False, repr=False, kw_only=True)


@dataclass(frozen=True)
class While(Stmt):
    test: Expr
    body: Body
    test_last: bool = False


@dataclass(frozen=True)
class Block(Stmt):
    body: Body


@dataclass(frozen=True)
class Jump(Stmt):
    kind: str  # return, break or continue
    value: Expr | None = None


@dataclass(frozen=True)
class Launch(Stmt):
    kernel: str
    template: tuple[Expr, ...]
    config: tuple[Expr, ...]  # grid, block, then shared bytes and stream if given
    arguments: tuple[Expr, ...]


@dataclass(frozen=True)
class Opaque(Stmt):
    """What the parser does not model: asm, goto, a lambda that is passed on. It may do anything to what it names."""

    text: str
    names: frozenset[str] = frozenset()


BUILTINS = frozenset(f"{name}.{d}" for name in ("threadIdx", "blockIdx", "blockDim", "gridDim") for d in "xyz")
PRECEDENCE = {",": 1, "||": 4, "&&": 5, "|": 6, "^": 7, "&": 8, "==": 9, "!=": 9, "<": 10, "<=": 10, ">": 10, ">=": 10}
PRECEDENCE |= {"<<": 11, ">>": 11, "+": 12, "-": 12, "*": 13, "/": 13, "%": 13}
COMPARISONS = frozenset({"<", "<=", ">", ">=", "==", "!="})


def number(value: int) -> Expr:
    return Literal(str(value)) if value >= 0 else Unary("-", Literal(str(-value)))
