"""Give each block its own copy, in shared memory, of a small table that atomics update."""

import re
from dataclasses import dataclass

from optiml.rewrites.atomics.gridwide import Gathering, block_size, in_registers, striding
from optiml.rewrites.atomics.updates import Atomic, reorderable, shared_by_points
from optiml.rewrites.emit.helpers import Helpers
from optiml.rewrites.emit.skeleton import skeleton
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.rewrites.serial.simplify import simplified
from optiml.source.ctype import INT, SIZE, UNSIGNED, is_integer, is_pointer, size_of
from optiml.source.declined import Declined
from optiml.source.evaluate import evaluate
from optiml.source.kernel import Access, Domain, Kernel, domain_of
from optiml.source.kernel.operators import identity, updated
from optiml.source.kernel.statements import BARRIER, THREAD, assign, constant, loop
from optiml.source.parser import parse_expression
from optiml.source.printer import show_body
from optiml.source.syntax import Binary, Body, Cast, Declare, Expr, If, Index, Name, Stmt, Type, Unary, number
from optiml.source.trees import dotted

SHARED_BYTES = 47 * 1024  # static shared memory, less a little for the block's reductions
GUESSED_ENTRIES = 1024


@dataclass(frozen=True)
class Table:
    """Keys from 0 to `entries` are private, and any other goes to global memory, so a wrong size only costs time."""

    base: Expr
    name: str
    keys: tuple[tuple[Atomic, Expr], ...]
    entries: int
    is_guess: bool

    @property
    def type(self) -> Type:
        """Shared memory has fast atomics for 32 bits alone, and no block counts to 2^32 one by one."""
        own = self.keys[0][0]
        counts = own.op == "+" and all(evaluate(atomic.value) == 1 for atomic, _ in self.keys)
        return UNSIGNED if counts and is_integer(own.type) else own.type

    @property
    def bytes(self) -> int:
        return self.entries * (size_of(self.type) or 8)


def check_tables_are_small(kernel: Kernel) -> tuple[list[Table], list[tuple[Atomic, Access]]]:
    domain = domain_of(simplified(kernel))
    atomics = reorderable(domain)
    by_base: dict[tuple[Expr, str], list[tuple[Atomic, Expr]]] = {}
    for atomic, access in atomics:
        if not shared_by_points(atomic.pointer, domain) and (split := _base_and_key(atomic.pointer, domain)):
            by_base.setdefault((split[0], access.buffer), []).append((atomic, split[1]))
    if not by_base:
        raise Declined("no atomic indexes a table that all points share")
    tables: list[Table] = []
    for (base, buffer), keys in by_base.items():
        entries = _entries(domain, buffer, [key for _, key in keys])
        table = Table(base, buffer.rpartition(".")[2], tuple(keys), entries or GUESSED_ENTRIES, entries is None)
        if sum(each.bytes for each in (*tables, table)) <= SHARED_BYTES:
            tables.append(table)
    if not tables:
        raise Declined("its table does not fit in shared memory", "resources")
    return tables, atomics


def _base_and_key(pointer: Expr, domain: Domain) -> tuple[Expr, Expr] | None:
    if base := shared_by_points(pointer, domain):
        return base, number(0)
    match pointer:
        case Unary("&", Index(inner, key)) | Binary("+", inner, key) if is_pointer(domain.scope.type_of(inner)):
            is_row = isinstance(inner, Index)  # of a two-dimensional array, or behind a table of pointers
            if not is_row and is_integer(domain.scope.type_of(key)) and (split := _base_and_key(inner, domain)):
                return split[0], key if split[1] == number(0) else Binary("+", split[1], key)
        case Name(name) if name in domain.scope.definitions and domain.scope.is_pure(domain.scope.definitions[name]):
            return _base_and_key(domain.scope.definitions[name], domain)
    return None


def _entries(domain: Domain, buffer: str, keys: list[Expr]) -> int | None:
    """The table's length in the timed workload, or the range of a key of one byte."""
    kernel = domain.kernel
    given = dotted(kernel.launches[0].arguments.get(buffer, number(0))) or ""
    if described := re.search(r"\[(.+)\]$", kernel.terms.buffers.get(given, "")):
        length = evaluate(parse_expression(described[1]), next(iter(kernel.terms.scalars), {}))
        if length:
            return int(length)
    loaded = [domain.scope.inline(key) for key in keys]
    loaded = [key.operand if isinstance(key, Cast) else key for key in loaded]
    return 256 if all(size_of(domain.scope.type_of(key)) == 1 for key in loaded) else None


def options(kernel: Kernel) -> list[Option]:
    tables, _ = check_tables_are_small(kernel)
    sms, fit = kernel.terms.card.sm_count, SHARED_BYTES // sum(table.bytes for table in tables)
    most = min(32, 1 << (fit.bit_length() - 1))  # with 32, each lane has a bank to itself
    trust = 0.7 if any(table.is_guess for table in tables) else 1.0
    shapes = [
        (most, 1024, 2, 2, 0.9),
        (1, 512, 2, 4, 0.6),
        (most, 512, 4, 2, 0.55),
        (max(most // 4, 1), 256, 2, 8, 0.4),
    ]
    return [
        Option({"copies": copies, "threads": threads, "packs": packs, "blocks": per_sm * sms}, round(prior * trust, 2))
        for copies, threads, packs, per_sm, prior in shapes
    ]


def transform(kernel: Kernel, settings: Settings) -> str:
    tables, atomics = check_tables_are_small(kernel)
    domain = domain_of(simplified(kernel))
    helpers = Helpers.around(domain)
    copies = helpers.constant("TABLE_COPIES")
    before = tuple(statement for table in tables for statement in _cleared(table, copies, helpers))
    instead: dict[Stmt, Body] = {
        atomic.statement: _private_update(table, atomic, key, copies, domain, helpers)
        for table in tables
        for atomic, key in table.keys
    }
    after = "\n".join([show_body((BARRIER,)), *(_flushed(table, copies, helpers) for table in tables)])
    size = sum(table.bytes for table in tables)
    constants = skeleton("table_constants", copies=copies, count=settings["copies"], bytes=size)
    gatherings = [Gathering((*before, BARRIER), instead, after, constants), in_registers(domain, atomics, helpers)]
    note = "Each block gathers its updates in shared memory, and applies each entry to the global table once."
    return striding(domain, gatherings, helpers, settings, note)


def _private(table: Table, helpers: Helpers) -> Name:
    return Name(helpers.local(f"block_{table.name}", table))


def _cleared(table: Table, copies: Name, helpers: Helpers) -> Body:
    private, slot = _private(table, helpers), helpers.local("slot")
    slots = Binary("*", number(table.entries), copies)
    clear = assign(Index(private, Name(slot)), identity(table.keys[0][0].op, table.type))
    return (
        Declare(Type(table.type.name, qualifiers=("__shared__",)), private.name, None, (slots,)),
        loop(INT, slot, THREAD, slots, block_size(helpers), (clear,)),
    )


def _private_update(table: Table, atomic: Atomic, key: Expr, copies: Name, domain: Domain, helpers: Helpers) -> Body:
    name = Name(helpers.local("key", atomic.statement))
    type = domain.scope.type_of(Unary("+", key)) or INT
    is_private = Binary("<", Cast(SIZE if size_of(type) == 8 else UNSIGNED, name), number(table.entries))
    slot = Binary("+", Binary("*", name, copies), Binary("%", THREAD, copies))
    value = atomic.value if table.type == atomic.type and evaluate(atomic.value) != 1 else Cast(table.type, number(1))
    near = atomic.call(Unary("&", Index(_private(table, helpers), slot)), value)
    far = atomic.call(Unary("&", Index(table.base, name)), atomic.value)
    return constant(type, name.name, key), If(is_private, (near,), (far,))


def _flushed(table: Table, copies: Name, helpers: Helpers) -> str:
    atomic = table.keys[0][0]
    slot, copy, total = (Name(helpers.local(hint)) for hint in ("slot", "copy", "entry"))
    place = Binary("+", Binary("*", slot, copies), Binary("%", Binary("+", copy, slot), copies))
    whole = total if table.type == atomic.type else Cast(atomic.type, total)
    return skeleton(
        "table_flush",
        slot=slot,
        copy=copy,
        total=total,
        copies=copies,
        entries=table.entries,
        threads=block_size(helpers),
        type=table.type,
        identity=identity(atomic.op, table.type),
        gather=updated(atomic.op, total, Index(_private(table, helpers), place)),
        flush=atomic.call(Unary("&", Index(table.base, slot)), whole),
    )


REWRITE = KernelRewrite(
    name="privatise_atomics",
    title="Privatise the table in shared memory",
    rationale="Global atomics on a few addresses queue up in L2. In shared memory, every SM serves its own.",
    size="algorithm",
    relieves=("atomics", "l2", "latency", "uncoalesced", "l1"),
    options=options,
    transform=transform,
)
