"""A long sliding window through shared memory: filters and correlations along one axis, with or without a stride.

A block stages the span that its points read, in rows as long as the distance between two threads' windows. A thread
then takes as many taps at a time as a row has elements, for all of its points, from two rows in registers.
"""

import functools
from dataclasses import dataclass, replace

from optiml.rewrites.emit.kernel_edits import install
from optiml.rewrites.emit.skeleton import skeleton
from optiml.rewrites.emit.threads import by_locality, folded, thread_per_point, timed_extent
from optiml.rewrites.pointwise.coarsen import fast_path_tests, from_zero, one_point
from optiml.rewrites.pointwise.interior import interior
from optiml.rewrites.pointwise.jam import Jammer, Lane, Tile
from optiml.rewrites.pointwise.register_accumulator import with_registers
from optiml.rewrites.pointwise.register_tile import linear_accesses
from optiml.rewrites.pointwise.registers import Plan
from optiml.rewrites.pointwise.specialise import specialised, steady_sizes
from optiml.rewrites.pointwise.vectorize import check_not_yet_tiled
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.source.ctype import INT, is_number, size_of
from optiml.source.declined import Declined
from optiml.source.kernel import (
    ONE,
    Access,
    Counted,
    Domain,
    Kernel,
    Poly,
    accesses,
    counted,
    domain_of,
    may_change,
    statements,
    without_unused,
)
from optiml.source.kernel.fresh_names import claim
from optiml.source.kernel.normalise import distinct
from optiml.source.kernel.tidy import own_jumps
from optiml.source.parser import parse_expression, parse_statements
from optiml.source.syntax import Binary, Body, Declare, Evaluate, For, If, Index, Name, Node, Type, While, number
from optiml.source.trees import chain, declared_in, find, replace_where, substitute, unshared
from optiml.source.trees import transform as rebuilt

_THREADS, _VECTOR_BYTES = 128, 16
_LONGEST_ROW_BYTES = 192  # a thread keeps two in registers
_FEWEST_TAPS, _STAGED_TAPS, _LARGEST_STRIDE = 24, 256, 12
_FEWEST_BLOCKS = 4  # along the axis: those at its ends take one point at a time


@dataclass(frozen=True)
class _Window:
    domain: Domain
    body: Body  # away from the edges
    margins: list[Poly]
    taken: set[str]
    loop: Counted
    reads: list[Access]  # all of one element
    index: Poly
    type: Type
    stride: int
    taps: int  # at the timed sizes

    @property
    def element_bytes(self) -> int:
        return size_of(self.type) or 0


def _stride(read: Access, domain: Domain) -> Poly | None:
    """From one point to the next, if the read moves by one element with each trip of its only loop."""
    loop = counted(read.loops[0], domain.scope) if len(read.loops) == 1 else None
    if not loop or not read.index or read.kind != "read" or read.index.coefficient(loop.counter) not in (ONE, -ONE):
        return None
    stride = read.index.coefficient(by_locality(domain)[0].name)
    return stride if stride and 0 < (domain.kernel.facts.timed(stride) or 0) <= _LARGEST_STRIDE else None


def check_long_window(kernel: Kernel) -> _Window:
    domain = domain_of(kernel).split
    check_not_yet_tiled(domain)
    if any(access.kind == "atomic" for access in domain.accesses):
        raise Declined("it uses atomics", "atomics")
    strides = [stride for read in (*domain.accesses, *linear_accesses(domain)) if (stride := _stride(read, domain))]
    if not strides:
        raise Declined("no loop slides a window along its contiguous axis", "no_gain")
    if sizes := {name: value for name, value in steady_sizes(kernel).items() if name in strides[0].names}:
        domain = domain_of(specialised(kernel, sizes)).split
    (body, margins), taken, facts = interior(domain), domain.taken, domain.kernel.facts
    body, trips = with_registers(domain, body, taken)
    margins += [count - 1 for count in trips]
    body = rebuilt(body, functools.partial(from_zero, scope=domain.scope.within(body), taken=taken))
    body = unshared(distinct(body, domain.scope.within(body).typer, taken, by_value=True))
    scope, local = domain.scope.within(body), declared_in(body)
    for loop in filter(None, (counted(statement, scope) for statement in body)):
        bounds, found = (scope.form(loop.start), scope.form(loop.stop)), accesses(scope, (loop.loop,))
        is_plain = loop.step == ONE and all(map(scope.is_size, bounds)) and (size_of(loop.type) or 4) >= 4
        if not is_plain or find(loop.body, While) or own_jumps(loop.body):
            continue
        if any(a.kind != "read" and a.space != "local" for a in found):
            continue
        for read in found:
            index, type, stride = read.index, read.type, _stride(read, replace(domain, body=body))
            if not (index and type and stride and stride.constant and _can_be_staged(read, domain)):
                continue
            taps = facts.timed(bounds[1] - bounds[0]) or 0
            if taps >= _FEWEST_TAPS and index.names & local == {loop.counter} and scope.is_stable(index):
                same = [a for a in found if (a.buffer, a.index, a.type, a.width) == (read.buffer, index, type, 1)]
                return _Window(domain, body, margins, taken, loop, same, index, type, stride.constant, taps)
    raise Declined("no long window of fixed length is read at every trip", "no_gain")


def _can_be_staged(read: Access, domain: Domain) -> bool:
    pointer = domain.scope.type_of(parse_expression(read.buffer))
    is_word = is_number(read.type) and size_of(read.type) in (4, 8)
    is_plain = read.space == "global" and isinstance(read.node, Index) and read.width == 1 and not read.conditions
    is_steady = not may_change(domain.accesses, [read], domain.kernel.facts)
    return bool(pointer and pointer.element == read.type) and is_word and is_plain and is_steady


def options(kernel: Kernel) -> list[Option]:
    window = check_long_window(kernel)
    extent = timed_extent(window.domain, by_locality(window.domain)[0])
    fitting = [
        points
        for points in (16, 8, 4)
        if points * window.stride * window.element_bytes <= _LONGEST_ROW_BYTES
        if points * window.stride <= window.taps and extent >= _FEWEST_BLOCKS * _THREADS * points
    ]
    # With too few blocks for the card, fewer points a thread come first.
    threads = (window.domain.timed_points or extent) // (_THREADS * kernel.terms.card.sm_count)
    fitting.sort(key=lambda points: -points if points <= threads else points)
    return [Option({"points": points}, prior) for points, prior in zip(fitting, (0.95, 0.6), strict=False)]


def _around(loop: For, jammed: Body) -> tuple[Body, For, Body]:
    for at, statement in enumerate(jammed):
        if isinstance(statement, For) and statement.test == loop.test:
            return jammed[:at], statement, jammed[at + 1 :]
    raise Declined("its points cannot take their taps together", "loop")


def _staged(window: _Window, block: Lane, lane: Lane, plan: Plan) -> Body:
    """What a thread does in a block whose points are all away from the edges."""
    loop, stem, width = window.loop, window.reads[0].buffer.rpartition(".")[2], lane.count * window.stride
    hints = {"tile": f"{stem}_span", "registers": f"{stem}_window", "e": "e", "row": "row", "count": "count"}
    hints |= {"round": "part", "chunk": f"{loop.counter}_first", "tap": f"{loop.counter}_step"}
    own = {role: claim(hint, plan.taken) for role, hint in hints.items()}
    registers, axis = Name(own["registers"]), lane.axis.name
    # Until the points are jammed, the element names its point, and the loop's length is unknown.
    element, nodes = Index(registers, Name(axis)), {id(read.node) for read in window.reads}
    trip = replace_where(loop.body, lambda node: element if id(node) in nodes else None)
    open_loop = replace(loop.loop, test=Binary("<", Name(loop.counter), Name(own["count"])), body=trip)
    body = without_unused(tuple(open_loop if each is loop.loop else each for each in window.body))
    scope = window.domain.scope.within((Declare(window.type, registers.name, None, (number(2 * width),)), *body))
    scope.typer.declare(own["count"], INT)
    # Only what follows the loop moves vectors, under a test of its own, so that unaligned data are staged too.
    multiples = {lane.first: lane.start + Poly.of(lane.first) * lane.count}
    aligned = Plan(plan.domain, set(plan.taken), plan.places, plan.lanes, multiples)
    ahead, shared, finish = _around(open_loop, Jammer(scope, plan, [lane]).level(body, ()))
    *_, by_vectors = _around(open_loop, Jammer(scope, aligned, [lane]).level(body, ()))
    if aligned.alignments:
        finish = (If(chain("&&", aligned.tests), by_vectors, finish),)

    # A window that runs backwards is staged in reverse, so that the taps still rise through it.
    rises = window.index.coefficient(loop.counter) == ONE
    step = Poly.of(lane.counter) if rises else Poly.of(lane.count - 1) - Poly.of(lane.counter)
    in_registers = Index(registers, (step * window.stride + Poly.of(own["tap"])).expr())
    first = Poly.of(block.first) + (0 if rises else block.count - 1)
    index = window.index.at({axis: first, loop.counter: Poly.of(own["chunk"]) + Poly.of(own["e"])})
    assert index is not None
    strips = -(-min(window.taps, _STAGED_TAPS) // width)
    rounds = -(-(_THREADS + strips) * width // _THREADS)
    text = skeleton(
        "staged_window",
        **own,
        type=window.type,
        counter=loop.counter,
        counter_type=Type((scope.type_of(Name(loop.counter)) or INT).name),
        start=scope.form(loop.start),
        stop=scope.form(loop.stop),
        taps=strips * width,
        rounds=rounds,
        width=width,
        reach=(block.count - 1) * window.stride,
        threads=_THREADS,
        own_row="threadIdx.x" if rises else f"{_THREADS - 1} - threadIdx.x",
    )
    trip = replace_where(shared.body, lambda node: in_registers if node == element else None)

    def filled(node: Node) -> Body | None:
        return trip if node == Evaluate(Name("TRIP")) else None

    loaded = Index(parse_expression(window.reads[0].buffer), index.expr(window.index.wide))
    chunks = replace_where(substitute(parse_statements(text), {"ELEMENT": loaded}), filled)
    vector = _VECTOR_BYTES // window.element_bytes
    padded = width // vector | 1  # an odd number of vectors, so that neighbouring rows start in different banks
    dims = (number(-(-rounds * _THREADS // width)), number(padded * vector))
    tile = Declare(
        Type(window.type.name, qualifiers=(f"alignas({_VECTOR_BYTES})", "__shared__")), own["tile"], None, dims
    )
    start = statements.constant(
        lane.axis.type, lane.first, parse_expression(f"{block.first} + threadIdx.x * {lane.count}")
    )
    return without_unused((tile, start, *ahead, *chunks, *finish))


def transform(kernel: Kernel, settings: Settings) -> str:
    window, points = check_long_window(kernel), settings["points"]
    if points not in (4, 8, 16) or points * window.stride * window.element_bytes > _LONGEST_ROW_BYTES:
        raise Declined(f"the windows of {points} points do not fit in registers", "settings")
    domain, taken, (axis, *others) = window.domain, set(window.taken), by_locality(window.domain)
    lane = Lane.of(Tile(axis, points), True, taken)
    block = replace(lane, count=_THREADS * points, first=claim(f"{axis.name}_block", taken))
    plan = Plan(
        domain, taken, {axis.name: lane.place}, {lane.counter: range(points)}, {lane.first: Poly.of(lane.first)}
    )
    fast = _staged(window, block, lane, plan)
    point = parse_expression(f"{block.first} + {lane.counter} * {_THREADS} + threadIdx.x")
    each = (statements.constant(axis.type, axis.name, point), *one_point(domain, [axis]))
    slow = statements.loop(INT, lane.counter, number(0), number(points), number(1), each, "unroll 1")
    slow_path = statements.under(("// Partial blocks and edges: one point at a time.",), (slow,))
    body: Body = (
        block.declaration(domain),
        If(chain("&&", fast_path_tests([block], window.margins, plan)), fast, slow_path),
    )
    axes, body = folded(domain, [block.tiles(domain.scope), *others], 3, body)
    note = f"A block stages its part of {window.reads[0].buffer}, and a thread slides {points} windows over it at once."
    blocks = thread_per_point(domain, axes, (1, 1, 1), body, note)
    return install(domain.kernel, replace(blocks, block=(_THREADS,), launch_bounds=str(_THREADS)))


REWRITE = KernelRewrite(
    name="staged_window",
    title="Slide long windows over shared memory",
    rationale="Each input is then loaded once a block, and a wide read of shared memory serves many taps and outputs.",
    size="algorithm",
    relieves=("l1", "l2", "latency", "uncoalesced", "compute"),
    options=options,
    transform=transform,
)
