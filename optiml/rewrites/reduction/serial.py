"""A kernel as points that each run serial loops, however its author spread those over threads."""

import contextlib
from dataclasses import replace

from optiml.rewrites.reduction.atomics import deferrable
from optiml.rewrites.reduction.barrier_trees import check_trees
from optiml.rewrites.reduction.blocks import Block
from optiml.rewrites.reduction.serialise_block import raised
from optiml.rewrites.reduction.simplify import simplified
from optiml.rewrites.reduction.streams import outside
from optiml.rewrites.reduction.ungather_atomics import domain_of_atomics
from optiml.source.declined import Declined
from optiml.source.kernel import MEMORY, Domain, Kernel, domain_of, without_returns, without_unused
from optiml.source.kernel.fresh_names import claim
from optiml.source.kernel.kernel import with_normal_body
from optiml.source.kernel.operators import WORDS, identity, updated
from optiml.source.kernel.statements import loop
from optiml.source.syntax import BUILTINS, Binary, Body, Declare, Expr, For, If, Name, Node, Stmt, number
from optiml.source.trees import find, replace_where, substitute


def serial_domain(kernel: Kernel) -> Domain:
    kernel = simplified(kernel)
    if any(access.kind == "atomic" for access in kernel.accesses):
        with contextlib.suppress(Declined):
            return _by_address(domain_of_atomics(kernel).split)
    shared = [declare for declare in find(kernel.body, Declare) if "__shared__" in declare.type.qualifiers]
    if any(declare.dims for declare in shared):
        return _of_blocks(kernel, raised(*check_trees(kernel)))
    if shared:
        return _of_blocks(kernel, raised(Block(kernel), []))
    if kernel.block and kernel.block != (1, 1, 1) and not kernel.scope.obstacle:
        with contextlib.suppress(Declined):  # a block for each point, whose threads stride or leave it to the first
            return _of_blocks(kernel, raised(Block(kernel), []))
    try:
        return domain_of(kernel).split
    except Declined as refusal:
        if kernel.scope.obstacle or not _has_one_block(kernel) or not find(kernel.body, For):
            raise
        try:
            return _of_blocks(kernel, _of_first_thread(kernel))
        except Declined:
            raise refusal from None


def _has_one_block(kernel: Kernel) -> bool:
    return all(kernel.facts.constant(Name(f"gridDim.{d}")) == 1 for d in "xyz")


def _of_first_thread(kernel: Kernel) -> Body:
    """The body of a kernel of one block in which only one thread works."""
    body = without_returns(kernel.body, kernel.scope.typer) or ()
    zeros = {name: number(int("Dim" in name)) for name in BUILTINS if not name.startswith(("thread", "blockDim"))}
    block = Block(with_normal_body(kernel, substitute(body, zeros)))
    *head, last = block.kernel.body or (Stmt(),)
    is_guarded = isinstance(last, If) and not last.otherwise and block.is_first(last.test)
    is_plain = all(isinstance(each, Declare) and kernel.scope.is_pure(each.value, loads=True) for each in head)
    if not body or (len(block) > 1 and not (is_guarded and is_plain)):
        raise Declined("several of its threads do the same work", "thread_index")
    work = last.then if isinstance(last, If) and is_guarded else (last,)
    return without_unused(substitute((*head, *work), {name: number(int(v)) for name, v in block.threads[0].items()}))


def _of_blocks(kernel: Kernel, body: Body) -> Domain:
    """The domain in which each block is a point that runs `body`."""
    if not _has_one_block(kernel):
        return domain_of(with_normal_body(kernel, body, block=(1, 1, 1))).split
    kernel.check_launches_are_known()
    alone = with_normal_body(kernel, substitute(body, {name: number(int("Dim" in name)) for name in BUILTINS}))
    plain = without_returns(alone.body, alone.scope.typer)
    alone.scope.check_threads_are_independent()
    if plain is None or alone.scope.mutable & kernel.parameters.keys():
        raise Declined("it changes a parameter, or returns from inside a loop", "parameter")
    kernel.check_nothing_is_volatile()
    return Domain(alone, (), (), plain)


def _by_address(domain: Domain) -> Domain:
    """Where atomics gather along some axes, those become loops of the points that remain, with one atomic after."""
    scope, local = domain.scope, {declare.name for declare in find(domain.body, Declare)}
    taken = domain.taken
    before: dict[Expr, Declare] = {}
    instead: dict[Node, Stmt] = {}
    after: list[Stmt] = []
    used: set[str] = set()
    for atomic, access in deferrable(domain):
        pointer = outside(atomic.pointer, local, scope)
        if pointer is None or MEMORY in scope.depends_on(pointer) or access.index is None:
            raise Declined("the address of an atomic depends on data")
        used |= scope.depends_on(pointer)
        neutral = identity(atomic.op, atomic.type)
        if pointer not in before:
            name = claim(f"{access.buffer.rpartition('.')[2]}_{WORDS[atomic.op]}", taken)
            before[pointer] = Declare(atomic.type, name, neutral)
            after.append(If(Binary("!=", Name(name), neutral), (atomic.call(pointer, Name(name)),)))
        update = updated(atomic.op, Name(before[pointer].name), atomic.value)
        instead[atomic.statement] = replace(update, comments=atomic.statement.comments)
    kept = tuple(axis for axis in domain.axes if axis.name in used)
    if len(kept) in (0, len(domain.axes)):
        raise Declined("its atomics do not gather along an axis")
    body = without_unused(replace_where(domain.body, lambda n: instead.get(n) if isinstance(n, Stmt) else None))
    for axis in (axis for axis in domain.axes if axis not in kept):
        body = (loop(axis.type, axis.name, domain.spell(axis.lower), domain.spell(axis.upper), number(1), body),)
    return Domain(domain.kernel, kept, domain.prelude, (*before.values(), *body, *after))
