"""Fewer threads in a block whose threads cooperate: each does the work of several, phase by phase."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

from optiml.rewrites.emit.kernel_edits import Version, install
from optiml.rewrites.loops.scalar_expansion import expanded, first_value
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.source.ctype import BOOL, is_integer
from optiml.source.declined import Declined
from optiml.source.kernel import MEMORY, ZERO, Kernel, Scope, accesses, without_unused
from optiml.source.kernel.calls import is_cooperative, with_helpers
from optiml.source.kernel.fresh_names import fresh
from optiml.source.kernel.phases import Phases, phases_of
from optiml.source.kernel.statements import BARRIER, assign, is_multiple, plus, times, unrolled
from optiml.source.kernel.tidy import own_jumps
from optiml.source.kernel.variants import with_timed_block
from optiml.source.syntax import Block, Body, Braces, Call, Declare, Expr, If, Index, Jump, Literal, Name, Stmt, number
from optiml.source.trees import bodies, find, head_of, names, replace_where, substitute, types_in, with_bodies

WARP, _FEWEST_THREADS, _MOST_REGISTERS = 32, 64, 96
_FACTORS, _PRIORS, _PRIORS_IN_LARGE_BLOCKS = (4, 2, 8), (0.5, 0.3, 0.25), (0.65, 0.45, 0.35)


def check_warps_can_merge(kernel: Kernel) -> Phases:
    if not kernel.scope.obstacle:
        raise Declined("its threads do not cooperate, so other rewrites can regroup them more freely", "no_gain")
    kernel.check_nothing_is_volatile()
    phases = phases_of(kernel.analysed(with_timed_block))
    if "__launch_bounds__" in kernel.source.text[kernel.function.span[0] : kernel.function.name_span[0]]:
        raise Declined("its blocks have been sized for its registers", "no_gain")
    return phases


def _axis(phases: Phases) -> int:
    """The slowest one. In blocks that only a run can tell, it is x, which the launch tests for whole warps."""
    return max(at for at, size in enumerate(phases.kernel.block or (1,)) if size > 1 or at == 0)


def _factors(phases: Phases) -> list[int]:
    """Whole warps merge, so that lanes stay together for their shuffles."""
    own = [d for d in find(phases.body, Declare) if d.dims and not d.is_shared]
    words = sum(math.prod(phases.scope.form(size).constant or _MOST_REGISTERS for size in d.dims) for d in own)
    fitting = [n for n in _FACTORS if n * words <= _MOST_REGISTERS]
    if (block := phases.kernel.block) is None:
        return fitting
    size, threads = block[_axis(phases)], math.prod(block)
    whole = [n for n in fitting if size % n == 0 and threads // n % WARP == 0]
    return sorted(whole, key=lambda n: threads // n < _FEWEST_THREADS)


def _may_take_neighbours(phases: Phases) -> bool:
    """Whether a thread may stand for rows that lie side by side, which changes who shares a warp."""
    code = with_helpers(phases.body, phases.scope.source)
    casts = types_in(code)
    in_step = any(is_cooperative(call) and call != BARRIER.expr for call in find(code, Call))
    return _axis(phases) > 0 and not in_step and not any("volatile" in type.qualifiers for type in casts)


def _rows_share_reads(phases: Phases) -> bool:
    """Whether a thread reads what the next row's threads do, as in a stencil."""
    index, scope = f"threadIdx.{'xyz'[_axis(phases)]}", phases.scope
    reads = [a.index for a in accesses(scope) if a.kind == "read" and a.index]
    steps = [(read, step) for read in reads if (step := read.coefficient(index)) and step != ZERO]
    return any(
        read + step in reads or any(read.coefficient(name) in (step, -step) for name in read.names & scope.counters)
        for read, step in steps
    )


def options(kernel: Kernel) -> list[Option]:
    phases = check_warps_can_merge(kernel)
    _Merger(phases.scope, "", "", 1).body(phases.body, {})
    if not (factors := _factors(phases)):
        raise Declined("its blocks are too small, or its threads hold too much, to merge", "resources")
    priors = _PRIORS_IN_LARGE_BLOCKS if math.prod(phases.kernel.block or ()) >= 512 else _PRIORS
    found = [Option({"factor": n}, prior) for n, prior in zip(factors, priors, strict=False)]
    if _may_take_neighbours(phases) and _rows_share_reads(phases):
        found += [Option(each.settings | {"rows": "adjacent"}, each.prior + 0.25) for each in found[:2]]
    return found


@dataclass
class _Merger:
    scope: Scope
    part: str  # the counter over the threads that one stands for
    flags: str  # the array that says which of them have returned
    count: int
    some_have_left: bool = False

    def body(self, body: Body, copies: dict[str, Expr]) -> Body:
        """`copies` give each variable that outlives its phase as an element of an array."""
        done: list[Stmt] = []
        copies = dict(copies)
        for at, statement in enumerate(body):
            if isinstance(statement, Block):
                done += self.phase(statement.body, copies, _read_from_outside(body[at + 1 :]))
                continue
            first = {name: substitute(copy, {self.part: number(0)}) for name, copy in copies.items()}
            inner: dict[str, Any] = {slot: self.body(nested, copies) for slot, nested in bodies(statement).items()}
            done.append(replace(substitute(head_of(statement), first), **inner))
        return tuple(done)

    def phase(self, body: Body, copies: dict[str, Expr], later: set[str]) -> Body:
        arrays: list[Stmt] = []
        has_left = Index(Name(self.flags), Name(self.part))
        work: list[Stmt] = [If(has_left, (Jump("continue"),))] if self.some_have_left else []
        if own_jumps(body):
            if not self.some_have_left:
                arrays.append(Declare(BOOL, self.flags, Braces(()), (number(self.count),)))
            leave = (assign(has_left, Name("true")), Jump("continue"))
            body = replace_where(body, lambda node: leave if node == Jump("return") else None)
            self.some_have_left = True
        for statement in body:
            if isinstance(statement, Declare) and statement.name in later:
                arrays.append(expanded(statement, [number(self.count)], self.scope))
                copies[statement.name] = Index(Name(statement.name), Name(self.part))
                work += substitute(first_value(statement), copies)
            else:
                work.append(substitute(statement, copies))
        is_idle = not work or work == [If(has_left, (Jump("continue"),))]
        return tuple(arrays) if is_idle else (*arrays, unrolled(self.part, number(self.count), tuple(work)))


def _read_from_outside(body: Body) -> set[str]:
    return names(body) - {s.name for phase in find(body, Block) for s in phase.body if isinstance(s, Declare)}


def _with_indices_in_each_phase(body: Body, scope: Scope) -> Body:
    """A variable that is short arithmetic on the thread's indices is declared again where it is used, not kept."""

    def is_index(statement: Stmt) -> bool:
        if not isinstance(statement, Declare) or statement.name not in scope.definitions:
            return False
        inputs = scope.depends_on(statement.value)
        is_arithmetic = scope.is_pure(statement.value) and not find(statement.value, Call)
        is_fixed = inputs.isdisjoint({MEMORY, *scope.mutable}) and is_integer(scope.type_of(Name(statement.name)))
        return is_arithmetic and is_fixed and all(name in indices or name not in in_phases for name in inputs)

    in_phases = {s.name for phase in find(body, Block) for s in phase.body if isinstance(s, Declare)}
    indices: set[str] = set()

    def visit(inner: Body, known: Body) -> Body:
        done: list[Stmt] = []
        for statement in inner:
            if not isinstance(statement, Block):
                done.append(with_bodies(statement, functools.partial(visit, known=known)))
                continue
            earlier = known
            for own in statement.body:
                if isinstance(own, Declare) and is_index(own):
                    indices.add(own.name)
                    known += (replace(own, comments=(), remark="", joined=False),)
            done.append(Block(without_unused((*earlier, *statement.body), later - indices)))
        return tuple(done)

    later = names(body)
    return visit(body, ())


def transform(kernel: Kernel, settings: Settings) -> str:
    phases, count, is_adjacent = check_warps_can_merge(kernel), settings["factor"], settings.get("rows") == "adjacent"
    if count not in _factors(phases) or (is_adjacent and not _may_take_neighbours(phases)):
        raise Declined(f"its warps cannot merge in {count}s", "settings")
    at, block, taken = _axis(phases), phases.kernel.block, phases.kernel.taken | set(phases.scope.declarations)
    part, index, size = Name(fresh("part", taken)), Name(f"threadIdx.{'xyz'[at]}"), Name(f"blockDim.{'xyz'[at]}")
    spread = plus(index, times(part, number(block[at] // count) if block else size))
    hardware = {index.name: plus(times(index, number(count)), part) if is_adjacent else spread}
    hardware[size.name] = Literal(f"{block[at]}u") if block else times(size, number(count))
    merger = _Merger(phases.scope, part.name, fresh("has_left", taken), count)
    body = substitute(merger.body(_with_indices_in_each_phase(phases.body, phases.scope), {}), hardware)
    version = Version(body, f"Each thread stands for {count}, one after the other between barriers.")
    if block is None:
        shape = (f"blockDim.x / {count}", "blockDim.y", "blockDim.z")
        return install(phases.kernel, replace(version, block=shape, when=is_multiple(size, count * WARP)))
    new = tuple(extent // count if n == at else extent for n, extent in enumerate(block))
    return install(phases.kernel, replace(version, block=new, launch_bounds=str(math.prod(new))))


REWRITE = KernelRewrite(
    name="merge_warps",
    title="Let each thread do the work of several",
    rationale="Fewer warps meet at each barrier, more loads are in flight, and what the threads shared is loaded once.",
    size="algorithm",
    relieves=("barriers", "latency", "occupancy", "l1", "bank_conflicts", "dram"),
    options=options,
    transform=transform,
)
