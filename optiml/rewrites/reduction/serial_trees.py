"""A first thread that goes through all of a block's slots by itself, as the tree that it amounts to."""

from dataclasses import replace

from optiml.rewrites.reduction.blocks import Block, is_barrier
from optiml.source.kernel import ONE, accesses, as_update, counted
from optiml.source.kernel.operators import updated
from optiml.source.kernel.statements import BARRIER, loop
from optiml.source.syntax import Body, Declare, Evaluate, For, If, Index, Name, Stmt, number


def with_serial_trees(body: Body, block: Block) -> Body:
    """Where the first thread folds all slots into a variable, let it fold them into the first slot beforehand."""
    done: list[Stmt] = []
    for statement in body:
        if done and is_barrier(done[-1]) and isinstance(statement, If) and block.is_first(statement.test):
            while (split := _split_gathering(statement, block)) is not None:
                done += [split[0], BARRIER]
                statement = split[1]
        done.append(statement)
    return tuple(done)


def _split_gathering(branch: If, block: Block) -> tuple[If, If] | None:
    scope = block.kernel.scope
    at = next((at for at, statement in enumerate(branch.then) if isinstance(statement, For)), None)
    own = None if at is None or branch.otherwise else counted(branch.then[at], scope)
    if at is None or own is None or own.step != ONE or block.values(own.stop)[0] != len(block):
        return None
    head, tail, start = branch.then[:at], branch.then[at + 1 :], block.values(own.start)[0]
    folds, takes = [], []
    for update in map(as_update, own.body):
        if not update or not isinstance(update.target, Name) or not isinstance(slot := update.value, Index):
            return None
        root = Index(slot.base, number(0))
        if slot.index != Name(own.counter) or scope.type_of(slot) != scope.type_of(update.target):
            return None
        is_seeded = any(isinstance(s, Declare) and (Name(s.name), s.value) == (update.target, root) for s in head)
        if start != int(is_seeded) or not _may_overwrite(root, head, tail, is_seeded, block):
            return None
        folds.append(updated(update.op, root, slot))
        takes += [] if is_seeded else [updated(update.op, update.target, replace(root))]
    gathering = loop(own.type, own.counter, number(1), own.stop, number(1), tuple(folds))
    return If(branch.test, (gathering,)), replace(branch, then=(*head, *takes, *tail))


def _may_overwrite(root: Index, head: Body, tail: Body, seeded: bool, block: Block) -> bool:
    """Whether the first slot's own value is read only as a seed before it is next written."""
    scope = block.kernel.scope
    buffer = accesses(scope, (Evaluate(root),))[0].buffer
    before, after = ([a for a in accesses(scope, part) if a.buffer == buffer] for part in (head, tail))
    seeds = [statement for statement in head if isinstance(statement, Declare) and statement.value == root]
    if len(before) != seeded or len(seeds) != seeded:
        return False
    if after:
        return after[0].kind == "write" and after[0].node == root and not (after[0].conditions or after[0].loops)
    reads = [a for a in block.kernel.accesses if a.buffer == buffer and a.kind != "write"]
    others = [access for access in reads if all(access.node is not seed.node for seed in before)]
    return all(a.index and a.index.constant is None and (a.loops or not a.conditions) for a in others)
