"""A table or a counter that a block gathers in shared memory and then adds to a global one, as atomics on that one."""

import itertools
from dataclasses import dataclass, replace

from optiml.rewrites.atomics.updates import Atomic, as_atomic
from optiml.rewrites.serial.block_threads import BlockThreads
from optiml.source.ctype import INT
from optiml.source.kernel import Kernel, accesses, counted, without_unused
from optiml.source.kernel.fresh_names import claim
from optiml.source.kernel.operators import is_identity
from optiml.source.kernel.statements import BARRIER, THREAD, constant
from optiml.source.kernel.tidy import own_jumps
from optiml.source.kernel.variants import with_normal_body
from optiml.source.syntax import (
    Assign,
    Binary,
    Body,
    Conditional,
    Declare,
    Expr,
    For,
    If,
    Index,
    Name,
    Node,
    Stmt,
    Unary,
    number,
)
from optiml.source.trees import assigned, chain, find, names, operands, replace_where


@dataclass(frozen=True)
class _Flush:
    atomic: Atomic  # for a table, with the global one as its pointer
    entries: Expr | None  # None for a counter


def without_table(kernel: Kernel) -> Kernel:
    """The kernel itself, unless its three phases clear its one shared variable, update it and flush it."""
    runs = itertools.groupby(kernel.body, lambda statement: statement == BARRIER)
    scope, phases = kernel.scope, [tuple(run) for waits, run in runs if not waits]
    shared = [declare.name for declare in find(kernel.body, Declare) if declare.is_shared]
    if len(shared) != 1 or len(phases) != 3 or len(phases[2]) != 1 or not kernel.block or kernel.block[1:] != (1, 1):
        return kernel
    (table,), (head, work, (last,)), taken = shared, phases, kernel.taken | set(scope.declarations)
    flush, clearing = _as_flush(last, table, kernel), tuple(each for each in head if not isinstance(each, Declare))
    stores = [each for each in find(clearing, Assign) if table in names(each.target)]
    if not flush or not stores or own_jumps((*clearing, *work)):
        return kernel
    op, type = flush.atomic.op, flush.atomic.type
    others = {access.buffer for access in accesses(scope, clearing)} | assigned(clearing)
    is_neutral = all(each.op == "=" and is_identity(op, type, each.value) for each in stores)
    if not is_neutral or others - {table, *(each.name for each in find(clearing, Declare))}:
        return kernel

    def change(node: Node) -> Body | None:
        if not (own := as_atomic(node, scope)) or (own.op, own.type) != (op, type):
            return None
        match own.pointer:
            case Unary("&", Name(name)) if name == table and not flush.entries:
                return (own.call(flush.atomic.pointer, own.value),)
            case Unary("&", Index(Name(name), index)) | Binary("+", Name(name), index) if (
                name == table and flush.entries
            ):
                key = Name(claim("entry", taken))
                update = own.call(Unary("&", Index(flush.atomic.pointer, key)), own.value)
                declared = constant(scope.type_of(Unary("+", index)) or INT, key.name, index)
                return declared, If(Binary("<", key, flush.entries), (update,))
        return None

    kept = (each for each in head if isinstance(each, Declare) and each.name != table)
    body = without_unused((*kept, *replace_where(work, change)))
    return kernel if table in names(body) else with_normal_body(kernel, body)


def _as_flush(statement: Stmt, table: str, kernel: Kernel) -> _Flush | None:
    """One atomic for the counter, or for each of the table's first entries, perhaps unless that has stayed zero."""
    scope, block = kernel.scope, BlockThreads(kernel)
    own = counted(statement, scope) if isinstance(statement, For) else None
    tests, body = list[Expr](), own.body if own else (statement,)
    while len(body) == 1 and isinstance(body[0], If) and not body[0].otherwise:
        tests, body = tests + operands(body[0].test, "&&"), body[0].then
    if len(body) != 1 or not (atomic := as_atomic(body[0], scope)):
        return None
    news = [atomic.value, Binary("!=", atomic.value, number(0))] if atomic.op == "+" else []
    if all(
        each.value == number(1)
        for node in find(kernel.body, Stmt)
        if (each := as_atomic(node, scope)) and each != atomic
    ):
        news += [Binary(">", atomic.value, number(0))] if news else []
    tests = [test for test in tests if test not in news]
    if atomic.value == Name(table):
        is_once = not own and tests and block.is_first(chain("&&", tests)) and scope.is_uniform(atomic.pointer)
        return _Flush(atomic, None) if is_once else None
    match atomic.pointer, tests:
        case Unary("&", Index(base, index)) | Binary("+", base, index), _ if atomic.value != Index(Name(table), index):
            return None
        case Unary("&", Index(base, index)) | Binary("+", base, index), [] if own and index == Name(own.counter):
            is_dealt = scope.form(own.start) == scope.form(THREAD) and kernel.facts.constant(own.step) == len(block)
            entries = own.stop if is_dealt else None
        case Unary("&", Index(base, index)) | Binary("+", base, index), [] | [Binary("<")] if not own:
            size = number(len(block))
            bounds = [test.right for test in tests if isinstance(test, Binary) and test.left == index]
            is_own = scope.form(index) == scope.form(THREAD) and len(bounds) == len(tests)
            entries = (
                None if not is_own else Conditional(Binary("<", bounds[0], size), bounds[0], size) if bounds else size
            )
        case _:
            return None
    return _Flush(replace(atomic, pointer=base), entries) if entries and scope.is_uniform((base, entries)) else None
