"""Loops that load a row's number and then read from that row, where neighbouring points can share the first load."""

from collections.abc import Collection
from dataclasses import replace

from optiml.source.ctype import is_integer, is_pointer
from optiml.source.kernel import Domain, Scope, accesses
from optiml.source.kernel.fresh_names import claim
from optiml.source.syntax import Assign, Declare, Evaluate, Expr, For, Index, Name, Node, Stmt, Unary
from optiml.source.trees import find, has_loads, is_choice, replace_where, transform, walk


def gathers(loop: For, scope: Scope, lanes: Collection[str]) -> bool:
    """Whether the loop reads at an index that is made of a loaded value, which is the same along the axes `lanes`."""
    loaded = {d.name for d in find(loop.body, Declare) if has_loads(d.value) and d.name in scope.definitions}
    shared = {name for name in loaded if scope.depends_on(Name(name)).isdisjoint(lanes)}
    return bool(shared) and any(a.index and a.index.names & shared for a in accesses(scope, loop.body))


def with_named_rows(domain: Domain) -> Domain:
    """In loops, `table[ids[j] * n + c]` with a variable for `ids[j]`."""
    scope, taken = domain.scope, domain.taken

    def named(statement: Stmt) -> list[Stmt]:
        heads: list[Stmt] = []
        for load in dict.fromkeys(_index_loads(statement, scope)):
            if (type := scope.type_of(load)) and is_integer(type) and not find(load.index, Index):
                heads.append(Declare(replace(type, qualifiers=("const",)), name := claim("picked", taken), load))
                statement = replace_where(statement, {load: Name(name)}.get)
        return [*heads, statement]

    def change(node: Node) -> For | None:
        return replace(node, body=tuple(new for s in node.body for new in named(s))) if isinstance(node, For) else None

    body = transform(domain.body, change)
    return domain if body == domain.body else replace(domain, body=body)


def _index_loads(statement: Stmt, scope: Scope) -> list[Index]:
    """The loads within the statement's addresses, if they are certain to happen and nothing is changed before."""
    match statement:
        case Evaluate(Assign(_, target, value)):
            parts, addresses = (target, value), []
        case Declare(_, name, Expr() as value):
            parts, addresses = (value, value), [value] if is_pointer(scope.type_of(Name(name))) else []
        case _:
            return []
    if any(map(is_choice, walk(parts))) or not scope.is_pure(parts, loads=True):
        return []
    loads = find((*addresses, *(access.index for access in find(parts, Index))), Index)
    located = [node.operand for node in find(parts, Unary) if node.op == "&"]
    return [load for load in loads if load not in located]
