"""Walking and rebuilding syntax trees. Every function takes a node or a tuple of nodes."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from optiml.source.syntax import (
    Assign,
    Binary,
    Body,
    Call,
    Cast,
    Conditional,
    Declare,
    Expr,
    For,
    Index,
    Member,
    Name,
    Node,
    Opaque,
    Stmt,
    Type,
    TypeName,
    Unary,
    While,
)

Tree = Node | tuple[Node, ...] | None
T = TypeVar("T", bound=Tree)
N = TypeVar("N", bound=Node)
S = TypeVar("S", bound=Stmt)
R = TypeVar("R")
STEPS = ("++", "--", "post++", "post--")
_ADDRESSED = (Stmt, Index, Unary, Member, Call)
_SLOTS = {
    kind: tuple(f.name for f in dataclasses.fields(kind) if "Expr" in str(f.type) or "Stmt" in str(f.type))
    for kind in (*Expr.__subclasses__(), *Stmt.__subclasses__())
}


def _remembered(compute: Callable[[Node], R]) -> Callable[[Node], R]:
    """Nodes never change, and analyses ask the same of them many times, so each keeps its answers."""
    key = compute.__name__

    def remembered(node: Node) -> R:
        answers = node.__dict__
        if key not in answers:
            answers[key] = compute(node)
        return answers[key]

    return remembered


def _roots(tree: Tree) -> tuple[Node, ...]:
    return () if tree is None else tree if isinstance(tree, tuple) else (tree,)


def children(node: Node) -> list[Node]:
    return [child for slot in _SLOTS[type(node)] for child in _roots(getattr(node, slot))]


@_remembered
def _descendants(node: Node) -> list[Node]:
    return _listed(tuple(children(node)))


def _listed(tree: Tree) -> list[Node]:
    found: list[Node] = []
    for root in _roots(tree):
        found.append(root)
        found += _descendants(root)
    return found


def walk(tree: Tree) -> Iterator[Node]:
    """Every node, parents first, in the order of the text."""
    return iter(_listed(tree))


def find(tree: Tree, kind: type[N]) -> list[N]:
    found: list[N] = []
    for root in _roots(tree):
        if isinstance(root, kind):
            found.append(root)
        if kind not in (known := _by_kind(root)):
            known[kind] = [node for node in _descendants(root) if isinstance(node, kind)]
        found += known[kind]
    return found


@_remembered
def _by_kind(_: Node) -> dict[type, list[Any]]:
    return {}


def outermost(tree: Tree, read: Callable[[Node], R | None]) -> list[R]:
    """What `read` makes of the nodes that it accepts, which are not entered."""
    found: list[R] = []
    for node in _roots(tree):
        found += outermost(tuple(children(node)), read) if (own := read(node)) is None else [own]
    return found


def rebuild(node: N, change: Callable[[Any], Any]) -> N:
    """The node with `change` applied to each child. In a body, a statement may become a tuple of statements."""
    changed: dict[str, Any] = {}
    for slot in _SLOTS[type(node)]:
        old = getattr(node, slot)
        new = _each(old, change) if isinstance(old, tuple) else old and change(old)
        if new is not old:
            changed[slot] = new
    return _with(node, changed) if changed else node


def _with(node: N, changed: Mapping[str, Any]) -> N:
    """dataclasses.replace, at a third of its cost."""
    copy = object.__new__(type(node))
    copy.__dict__.update({name: node.__dict__[name] for name in node.__dataclass_fields__}, **changed)
    return copy


def _each(nodes: tuple[Node, ...], change: Callable[[Any], Any]) -> tuple[Node, ...]:
    results = [change(node) for node in nodes]
    if all(new is old for new, old in zip(results, nodes, strict=True)):
        return nodes
    return tuple(node for result in results for node in (result if isinstance(result, tuple) else (result,)))


def transform(tree: T, change: Callable[[Any], Any]) -> T:
    """Rebuild from the leaves up. `change` returns a node's replacement, or None to keep it."""

    def visit(node: Node) -> Any:
        node = rebuild(node, visit)
        new = change(node)
        return node if new is None else new

    return _apply(tree, visit)


def replace_where(tree: T, change: Callable[[Any], Any]) -> T:
    """Rebuild from the root down. What `change` replaces is not entered."""

    def visit(node: Node) -> Any:
        new = change(node)
        return rebuild(node, visit) if new is None else new

    return _apply(tree, visit)


def _apply(tree: Any, visit: Callable[[Any], Any]) -> Any:
    return _each(tree, visit) if isinstance(tree, tuple) else tree and visit(tree)


def unshared(tree: T) -> T:
    """With a node of its own for each occurrence of a statement, a load or a call.

    Substitution puts one node in several places, and rewrites address an occurrence by its node's identity.
    """
    seen: dict[int, Node] = {}

    def visit(node: Node) -> Node:
        is_again = id(node) in seen
        seen[id(node)] = node
        new = rebuild(node, visit)
        return _with(node, {}) if is_again and new is node and isinstance(node, _ADDRESSED) else new

    return _apply(tree, visit)


def map_bodies(body: Body, change: Callable[[Body], Body]) -> Body:
    """Apply `change` to every nested list of statements, innermost first, and then to `body`."""
    return change(tuple(with_bodies(statement, lambda inner: map_bodies(inner, change)) for statement in body))


def bodies(statement: Stmt) -> dict[str, Body]:
    return {slot: getattr(statement, slot) for slot in ("then", "otherwise", "body") if hasattr(statement, slot)}


def blocks_of(body: Body) -> Iterator[Body]:
    yield body
    for statement in body:
        for inner in bodies(statement).values():
            yield from blocks_of(inner)


def with_bodies(statement: S, change: Callable[[Body], Body]) -> S:
    changed: dict[str, Any] = {slot: change(inner) for slot, inner in bodies(statement).items()}
    return _with(statement, changed) if changed else statement


def head_of(statement: S) -> S:
    """A loop or a branch without the statements in it. Any other statement is its own head."""
    return with_bodies(statement, lambda _: ())


def uncommented(statement: S) -> S:
    return dataclasses.replace(statement, comments=(), remark="")


def loops_in(tree: Tree) -> list[For | While]:
    return [*find(tree, For), *find(tree, While)]


def types_in(tree: Tree) -> list[Type]:
    """As they are written."""
    return [node.type for node in walk(tree) if isinstance(node, Declare | Cast | TypeName)]


def contains(tree: Tree, node: Node) -> bool:
    """Whether this very node is in it, and not just an equal one."""
    return any(each is node for each in walk(tree))


def is_choice(node: Node) -> bool:
    """Whether its first operand decides which of the others are evaluated."""
    return isinstance(node, Conditional) or (isinstance(node, Binary) and node.op in ("&&", "||"))


def uncast(expr: Expr) -> Expr:
    return uncast(expr.operand) if isinstance(expr, Cast) else expr


def stored_value(op: str, target: Expr, value: Expr) -> Expr:
    """What an assignment with that operator leaves in its target."""
    return value if op == "=" else Binary(op[:-1], target, value)


def dotted(expr: Node) -> str | None:
    """ "n" for a name, "p.n" for a member of one."""
    if isinstance(expr, Member):
        return (base := dotted(expr.base)) and f"{base}.{expr.name}"
    return expr.name if isinstance(expr, Name) else None


def substitute(tree: T, values: Mapping[str, Expr]) -> T:
    """Replace names (and members, by keys such as "p.n") all at once."""
    if len(values) > 200:  # listing them would cost more than the walk that it spares
        return replace_where(tree, lambda node: values.get(dotted(node) or ""))
    variables = {*values, *(key.partition(".")[0] for key in values)}

    def change(node: Node) -> Node | None:
        return node if _names(node).isdisjoint(variables) else values.get(dotted(node) or "")

    return replace_where(tree, change) if values else tree


def rename(tree: T, new_names: Mapping[str, str]) -> T:
    """Rename variables where they are declared and where they are used."""

    def change(node: Node) -> Node | None:
        if isinstance(node, Name | Declare) and node.name in new_names:
            return dataclasses.replace(node, name=new_names[node.name])
        return None

    return transform(tree, change)


@_remembered
def _names(node: Node) -> frozenset[str]:
    if isinstance(node, Name | Opaque):
        return frozenset([node.name]) if isinstance(node, Name) else node.names
    return frozenset().union(*map(_names, children(node)))


def names(tree: Tree) -> set[str]:
    """The variables and constants that are mentioned."""
    return set().union(*map(_names, _roots(tree)))


def base_of(expr: Expr | None) -> str:
    """The name from which subscripts, members, `&` and `*` lead to it, or ""."""
    match expr:
        case Index(base) | Member(base) | Unary("&" | "*", base):
            return base_of(base)
    return expr.name if isinstance(expr, Name) else ""


def with_types(type: Type, types: Mapping[str, Type]) -> Type:
    """With what a template's parameter stands for, if it names one."""
    actual = types.get(type.name)
    return dataclasses.replace(type, name=actual.name, pointers=type.pointers + actual.pointers) if actual else type


def retyped(tree: T, types: Mapping[str, Type]) -> T:
    def change(node: Node) -> Node | None:
        return (
            _with(node, {"type": with_types(node.type, types)}) if isinstance(node, Declare | Cast | TypeName) else None
        )

    return transform(tree, change)


def variable_of(target: Expr) -> str | None:
    """The variable that a store to `target` changes, unless it goes through a subscript or a pointer."""
    while isinstance(target, Member):
        target = target.base
    return target.name if isinstance(target, Name) else None


@_remembered
def _assigned(node: Node) -> frozenset[str]:
    found: Iterable[str | None] = ()
    match node:
        case Assign(target=Conditional() as either):
            found = _names(either)
        case Assign(target=target):
            found = [variable_of(target)]
        case Unary(op, operand) if op in STEPS or op == "&":
            found = [variable_of(operand)]
        case Declare(type, value=Expr() as value) if type.is_reference and "const" not in type.qualifiers:
            found = [variable_of(value)]
        case Call(function, arguments) if function.endswith("swap"):
            found = map(variable_of, arguments)
        case Opaque(names=mentioned):
            found = mentioned
    return frozenset(filter(None, found)).union(*map(_assigned, children(node)))


def declared_by(statement: Stmt) -> set[str]:
    """The name that the statement itself declares, if any."""
    return {statement.name} if isinstance(statement, Declare) else set()


def declared_in(tree: Tree) -> set[str]:
    """The names that it declares, at any depth."""
    return {declare.name for declare in find(tree, Declare)}


def assigned(tree: Tree) -> set[str]:
    """The variables that may change after their declaration: assigned, stepped, or with their address taken."""
    return set().union(*map(_assigned, _roots(tree)))


@_remembered
def _stores(node: Node) -> bool:
    return (
        isinstance(node, Assign) or (isinstance(node, Unary) and node.op in STEPS) or has_stores(tuple(children(node)))
    )


def has_stores(tree: Tree) -> bool:
    return any(map(_stores, _roots(tree)))


@_remembered
def _loads(node: Node) -> bool:
    match node:
        case Unary("&", Index(base, index)):
            return has_loads((base, index))
        case Index() | Unary("*"):
            return True
    return has_loads(tuple(children(node)))


def has_loads(tree: Tree) -> bool:
    """Whether memory is touched. `&a[i]` only computes an address."""
    return any(map(_loads, _roots(tree)))


def operands(expr: Expr, op: str) -> list[Expr]:
    """The parts of `a && b && c`, or of a chain of any other operator."""
    if isinstance(expr, Binary) and expr.op == op:
        return operands(expr.left, op) + operands(expr.right, op)
    return [expr]


def chain(op: str, parts: Iterable[Expr]) -> Expr:
    return functools.reduce(lambda left, right: Binary(op, left, right), parts)


def conjuncts(tests: Iterable[Expr]) -> list[Expr]:
    """The parts of tests that must all hold."""
    return [part for test in tests for part in operands(test, "&&")]


def all_of(tests: Iterable[Expr | None]) -> Expr | None:
    """The test that they all hold, with each once. None if there are none."""
    distinct = dict.fromkeys(conjuncts(filter(None, tests)))
    return chain("&&", distinct) if distinct else None
