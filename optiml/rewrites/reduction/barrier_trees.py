"""Finding the reductions that a block does in shared memory.

A tree has many spellings, so candidates are run for every thread of the block, on sets of leaves in place of values.
"""

import itertools
from dataclasses import dataclass, field

from optiml.rewrites.reduction.blocks import Array, Block, is_barrier
from optiml.rewrites.reduction.serial_trees import with_serial_trees
from optiml.source.ctype import is_floating, is_integer, is_pointer
from optiml.source.declined import Declined
from optiml.source.evaluate import Number
from optiml.source.kernel import Kernel, Poly, accesses, as_update
from optiml.source.kernel.accesses import UNKNOWN_BUFFER
from optiml.source.kernel.kernel import with_normal_body
from optiml.source.kernel.operators import IDEMPOTENT, ROUNDING, WORDS
from optiml.source.syntax import Assign, Binary, Body, Call, Declare, Evaluate, Expr, For, If, Name, Stmt, Type, While
from optiml.source.trees import assigned, bodies, find, map_bodies, names, substitute, with_bodies

_MOST_ROUNDS = 1025


@dataclass(frozen=True)
class Tree:
    """Statements that leave in the first slot of each array the reduction of all of its slots."""

    statements: Body
    arrays: dict[Array, tuple[str, Type]]  # each with its operator and type


def check_trees(kernel: Kernel) -> tuple[Block, list[Tree]]:
    """Declines unless there is a tree, and nothing reads the partial results that trees leave behind."""
    return kernel.analysed(_find_trees)


def _find_trees(kernel: Kernel) -> tuple[Block, list[Tree]]:
    if not any(access.space == "shared" for access in kernel.accesses):
        raise Declined("it has no reduction in shared memory")
    block = Block(kernel)
    if (body := map_bodies(kernel.body, lambda inner: with_serial_trees(inner, block))) != kernel.body:
        kernel = with_normal_body(kernel, body)
        block = Block(kernel)
    trees = _trees_in(kernel.body, block)
    if not trees:
        raise Declined("nothing in it reduces one slot of shared memory for each thread")
    rounds = any(op in ROUNDING and is_floating(type) for tree in trees for op, type in tree.arrays.values())
    if rounds and kernel.terms.precision == "exact":
        raise Declined("another order of summation would change the last bits", "precision")
    _check_partials_are_unread(kernel.body, trees, block, set(), False)
    return block, trees


def _trees_in(body: Body, block: Block) -> list[Tree]:
    found, at = [], 0
    while at < len(body):
        tree = _longest_tree(body, at + 1, block) if is_barrier(body[at]) else None
        found += [tree] if tree else [t for inner in bodies(body[at]).values() for t in _trees_in(inner, block)]
        at += 1 + (len(tree.statements) - is_barrier(tree.statements[-1]) if tree else 0)
    return found


def _longest_tree(body: Body, start: int, block: Block) -> Tree | None:
    run = _Simulation(block, [dict(thread) for thread in block.threads])
    for end in range(start + 1, len(body) + 1):
        try:
            run.statement(body[end - 1], run.threads)
        except _NoTree:
            return None
        if run.arrays and all(run.is_reduced(array) for array in run.arrays):
            statements = body[start : end + (end < len(body) and is_barrier(body[end]))]
            own = assigned(statements) | {each.name for each in statements if isinstance(each, Declare)}
            local = {declare.name for declare in find(statements, Declare)}
            redeclared = {declare.name for declare in find(body[end:], Declare)}
            escapes = assigned(statements) - local or (own - redeclared) & names(body[end:])
            return None if escapes else Tree(statements, run.arrays)
    return None


class _NoTree(Exception):
    pass


@dataclass
class _Simulation:
    """All threads run each statement together. A slot holds a byte for each leaf, which counts that leaf."""

    block: Block
    threads: list[dict[str, Number]]
    arrays: dict[Array, tuple[str, Type]] = field(default_factory=dict)
    slots: dict[tuple[str, int], int] = field(default_factory=dict)
    loaded: dict[str, Expr] = field(default_factory=dict)  # variables that hold a slot, since the last update

    def leaves(self, buffer: str, place: int) -> int:
        return self.slots.get((buffer, place)) or 1 << 8 * (place % len(self.block))

    def is_reduced(self, array: Array) -> bool:
        return self.leaves(*array) == int.from_bytes(b"\1" * len(self.block))

    def integers(self, expr: Expr | Poly | None, active: list[dict[str, Number]]) -> list[int]:
        values = self.block.values(expr, active) if expr is not None else [None]
        if not all(isinstance(value, int) for value in values):
            raise _NoTree
        return [int(value or 0) for value in values]

    def where(self, test: Expr | None, active: list[dict[str, Number]]) -> list[dict[str, Number]]:
        return list(itertools.compress(active, self.integers(test, active)))

    def body(self, body: Body, active: list[dict[str, Number]]) -> None:
        for statement in body if active else ():
            self.statement(statement, active)

    def statement(self, statement: Stmt, active: list[dict[str, Number]]) -> None:
        scope = self.block.kernel.scope
        match statement:
            case Evaluate(Call("__syncthreads" | "__syncwarp")):
                self.loaded.clear()
            case Declare(name=name) if is_pointer(scope.type_of(Name(name))) and name in scope.definitions:
                return
            case Declare(_, name, Expr() as value) if accesses(scope, (statement,)):
                if scope.type_of(value) != scope.type_of(Name(name)) or not scope.is_pure(value, loads=True):
                    raise _NoTree
                self.loaded[name] = value
            case _ if accesses(scope, (statement,)) and as_update(substitute(statement, self.loaded)):
                self.update(substitute(statement, self.loaded), active)
            case Declare(_, name, value) | Evaluate(Assign("=", Name(name), value)):
                self.set(name, value, active)
            case Evaluate(Assign(op, Name(name) as target, value)):
                self.set(name, Binary(op[:-1], target, value), active)
            case If(test, then, ()):
                self.body(then, self.where(test, active))
            case For(test=test) | While(test, _, False):
                steps = tuple(map(Evaluate, statement.step)) if isinstance(statement, For) else ()
                self.body(statement.init if isinstance(statement, For) else (), active)
                for _ in range(_MOST_ROUNDS):
                    if not (active := self.where(test, active)):
                        return
                    self.body(statement.body + steps, active)
                raise _NoTree
            case _:
                raise _NoTree

    def set(self, name: str, value: Expr | None, active: list[dict[str, Number]]) -> None:
        if not is_integer(self.block.kernel.scope.type_of(Name(name))):
            raise _NoTree
        for thread, number in zip(active, self.integers(value, active), strict=True):
            thread[name] = number

    def update(self, statement: Stmt, active: list[dict[str, Number]]) -> None:
        update, size = as_update(statement), len(self.block)
        assert update is not None
        pair = accesses(self.block.kernel.scope, (Evaluate(update.target), Evaluate(update.value)))
        if [access.node for access in pair] != [update.target, update.value] or update.op not in WORDS:
            raise _NoTree
        target, value = pair
        type = target.type
        if target.space != "shared" or value.buffer != target.buffer or not type or type != value.type:
            raise _NoTree
        if not (is_integer(type) or is_floating(type)):
            raise _NoTree
        changed = {}
        for to, source in zip(self.integers(target.index, active), self.integers(value.index, active), strict=True):
            known = self.arrays.setdefault((target.buffer, to - to % size), (update.op, type))
            a, b = self.leaves(target.buffer, to), self.leaves(target.buffer, source)
            # A slot that reads past its array is spoiled, which does no harm unless it reaches the first.
            b = b if to // size == source // size else 1 << 8 * size
            if known != (update.op, type) or (target.buffer, to) in changed:
                raise _NoTree
            changed[target.buffer, to] = a | b if update.op in IDEMPOTENT else a + b
        self.slots |= changed
        scope = self.block.kernel.scope
        read = {name: accesses(scope, (Evaluate(value),)) for name, value in self.loaded.items()}
        self.loaded = {n: v for n, v in self.loaded.items() if all(a.buffer != target.buffer for a in read[n])}


def tree_at(statement: Stmt, trees: list[Tree]) -> Tree | None:
    return next((tree for tree in trees if any(statement is own for own in tree.statements)), None)


def _check_partials_are_unread(body: Body, trees: list[Tree], block: Block, stale: set[Array], alone: bool) -> None:
    """`stale` are the arrays that hold what a tree left. Under `alone`, only the first thread runs."""
    scope = block.kernel.scope
    for statement in body:
        if tree := tree_at(statement, trees):
            if statement is tree.statements[0] and stale & tree.arrays.keys():
                raise Declined("a tree reduces what another left behind", "dependence")
            stale |= tree.arrays.keys()
            continue
        for access in accesses(scope, (with_bodies(statement, lambda _: ()),)):
            array, is_root = block.slot(access) or (None, False)
            may_be_stale = any(access.buffer in (buffer, UNKNOWN_BUFFER) for buffer, _ in stale)
            is_partial = array is None or (array in stale and not is_root and not alone)
            if access.kind == "write" and array and not is_root and not alone and not access.conditions:
                stale.discard(array)
            elif access.kind != "write" and may_be_stale and is_partial:
                raise Declined(f"it reads the partial results that the tree leaves in `{access.buffer}`", "dependence")
        is_loop, left = isinstance(statement, For | While), []
        for slot, inner in bodies(statement).items():
            is_first = isinstance(statement, If) and slot == "then" and block.is_first(statement.test)
            left.append(set(stale))
            for _ in range(1 + is_loop):
                _check_partials_are_unread(inner, trees, block, left[-1], alone or is_first)
        if left:
            after = set().union(*left, stale if is_loop else ())
            stale.clear()
            stale |= after
