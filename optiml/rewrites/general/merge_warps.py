"""Fewer threads in a block whose threads cooperate: each does the work of several, phase by phase."""

import math
from dataclasses import dataclass, replace
from typing import Any

from optiml.rewrites.emit.kernel_edits import Version, install
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.source.declined import Declined
from optiml.source.kernel import Kernel, Scope
from optiml.source.kernel.fresh_names import fresh
from optiml.source.kernel.kernel import with_timed_block
from optiml.source.kernel.phases import Phases, phases_of
from optiml.source.kernel.statements import assign, unrolled
from optiml.source.syntax import (
    Binary,
    Block,
    Body,
    Braces,
    Cast,
    Declare,
    Expr,
    Index,
    Literal,
    Name,
    Stmt,
    Type,
    number,
)
from optiml.source.trees import bodies, find, names, substitute, with_bodies

WARP, _FEWEST_THREADS, _MOST_REGISTERS = 32, 64, 96


def check_warps_can_merge(kernel: Kernel) -> tuple[Phases, tuple[int, int, int]]:
    if not kernel.scope.obstacle:
        raise Declined("its threads do not cooperate, so other rewrites can regroup them more freely", "no_gain")
    kernel.check_nothing_is_volatile()
    phases = phases_of(kernel.analysed(with_timed_block))
    if phases.kernel.block is None:
        raise Declined("the size of its blocks is not known", "geometry")
    if "__launch_bounds__" in kernel.source.text[kernel.function.span[0] : kernel.function.name_span[0]]:
        raise Declined("its blocks have been sized for its registers", "no_gain")
    return phases, phases.kernel.block


def _slowest(block: tuple[int, int, int]) -> int:
    return max(at for at, size in enumerate(block) if size > 1 or at == 0)


def _factors(block: tuple[int, int, int]) -> list[int]:
    """Whole warps merge, so that lanes stay together for their shuffles."""
    size, threads = block[_slowest(block)], math.prod(block)
    return [n for n in (4, 2, 8) if size % n == 0 and threads // n % WARP == 0 and threads // n >= _FEWEST_THREADS]


def options(kernel: Kernel) -> list[Option]:
    phases, block = check_warps_can_merge(kernel)
    _Merger(phases.scope, "", 1).body(phases.body, {})
    own = [d for d in find(phases.body, Declare) if d.dims and "__shared__" not in d.type.qualifiers]
    words = sum(math.prod(phases.scope.form(size).constant or _MOST_REGISTERS for size in d.dims) for d in own)
    factors = [n for n in _factors(block) if n * words <= _MOST_REGISTERS]
    if not factors:
        raise Declined("its blocks are too small, or its threads hold too much, to merge", "resources")
    priors = (0.6, 0.45, 0.35) if math.prod(block) >= 512 else (0.4, 0.3, 0.2)
    return [Option({"factor": n}, prior) for n, prior in zip(factors, priors, strict=False)]


@dataclass
class _Merger:
    scope: Scope
    part: str  # the counter over the threads that one stands for
    count: int

    def body(self, body: Body, copies: dict[str, Expr]) -> Body:
        """`copies` give each variable that outlives its phase as an element of an array."""
        done: list[Stmt] = []
        copies = dict(copies)
        for at, statement in enumerate(body):
            if isinstance(statement, Block):
                done += self.phase(statement.body, copies, names(body[at + 1 :]))
                continue
            first = {name: substitute(copy, {self.part: number(0)}) for name, copy in copies.items()}
            inner: dict[str, Any] = {slot: self.body(nested, copies) for slot, nested in bodies(statement).items()}
            done.append(replace(substitute(with_bodies(statement, lambda _: ()), first), **inner))
        return tuple(done)

    def phase(self, body: Body, copies: dict[str, Expr], later: set[str]) -> Body:
        arrays: list[Stmt] = []
        work: list[Stmt] = []
        for statement in body:
            if isinstance(statement, Declare) and statement.name in later:
                arrays.append(self.array(statement))
                copies[statement.name] = Index(Name(statement.name), Name(self.part))
                work += substitute(self.first_value(statement), copies)
            else:
                work.append(substitute(statement, copies))
        return (*arrays, unrolled(self.part, number(self.count), tuple(work))) if work else tuple(arrays)

    def array(self, declare: Declare) -> Declare:
        type = self.scope.type_of(Name(declare.name)) if declare.type.name == "auto" else declare.type
        if (
            type is None
            or declare.type.is_reference
            or (declare.dims and declare.value)
            or (type.pointers and type is not declare.type)
        ):
            raise Declined(f"`{declare.name}` cannot be kept for several threads")
        stored = Type(type.name, type.pointers, type.qualifiers if type.pointers else ())
        return Declare(stored, declare.name, None, (number(self.count), *declare.dims))

    def first_value(self, declare: Declare) -> Body:
        if declare.value is None:
            return ()
        is_listed = isinstance(declare.value, Braces)
        value = Cast(declare.type.bare, declare.value, style="function") if is_listed else declare.value
        return (replace(assign(Name(declare.name), value), comments=declare.comments, remark=declare.remark),)


def transform(kernel: Kernel, settings: Settings) -> str:
    (phases, block), count = check_warps_can_merge(kernel), settings["factor"]
    if count not in _factors(block):
        raise Declined(f"its warps cannot merge in {count}s", "settings")
    at, part = _slowest(block), fresh("part", phases.kernel.taken | set(phases.scope.declarations))
    new, index = tuple(size // count if n == at else size for n, size in enumerate(block)), f"threadIdx.{'xyz'[at]}"
    hardware: dict[str, Expr] = {f"blockDim.{'xyz'[at]}": Literal(f"{block[at]}u")}
    hardware[index] = Binary("+", Name(index), Binary("*", Name(part), number(new[at])))
    body = substitute(_Merger(phases.scope, part, count).body(phases.body, {}), hardware)
    note = f"Each thread stands for {count}, one after the other between barriers."
    return install(phases.kernel, Version(body, note, block=new, launch_bounds=str(math.prod(new))))


REWRITE = KernelRewrite(
    name="merge_warps",
    title="Let each thread do the work of several",
    rationale="Fewer warps meet at each barrier, more loads are in flight, and what the threads shared is loaded once.",
    size="algorithm",
    relieves=("barriers", "latency", "occupancy", "l1", "bank_conflicts", "dram"),
    options=options,
    transform=transform,
)
