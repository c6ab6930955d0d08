"""Register windows: the elements of a buffer that a thread's points touch, moved at once and as vectors."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from optiml.rewrites.loops.short_loops import constant_range
from optiml.rewrites.pointwise.registers import MOST_ELEMENTS, Element, Plan, Registers, Use, Window, is_size
from optiml.source.ctype import size_of
from optiml.source.kernel import ONE, ZERO, Access, Poly, Scope, accesses, counted, may_overlap
from optiml.source.kernel.accesses import always_happen
from optiml.source.parser import parse_expression
from optiml.source.syntax import Body, Call, Expr, Index, Member, Stmt, Unary
from optiml.source.trees import declared_in, find, replace_where, transform


def with_windows(segment: Body, per_lane: set[str], scope: Scope, plan: Plan) -> tuple[Body, Body, Body]:
    """The loads to do before all of a thread's points run the segment, the segment on registers, and the stores.

    `per_lane` are the variables from before the segment that have a value for each point.
    """
    segment = transform(segment, lambda node: replace(node) if isinstance(node, Index | Unary | Call) else None)
    found = accesses(scope, segment)
    loads: list[Stmt] = []
    stores: list[Stmt] = []
    registers: dict[int, Expr] = {}
    for window in _windows(found, per_lane | declared_in(segment), scope, plan):
        sure = [use for use in window.uses if _is_certain(use.access, found, scope)]
        valid = set().union(*(use.elements for use in sure))
        written = set().union(*(use.elements for use in sure if use.access.kind == "write"))
        uses = [use for use in window.uses if use.elements <= (written if use.access.kind == "write" else valid)]
        if not uses or len(valid) > MOST_ELEMENTS or not _can_move(uses, found, segment, scope, plan):
            continue
        read = set().union(*(use.elements for use in _reads_of_memory(uses)))
        if moved := Registers.of(window, uses, valid, scope, plan):
            loads += [*moved.declarations(), *moved.transfers(read, store=False)]
            stores += moved.transfers(written, store=True)
            registers |= {id(use.access.node): moved.element(use.subscripts) for use in uses}
    return tuple(loads), replace_where(segment, lambda node: registers.get(id(node))), tuple(stores)


def _is_certain(access: Access, among: list[Access], scope: Scope) -> bool:
    same = [a for a in among if (a.buffer, a.index, a.kind) == (access.buffer, access.index, access.kind)]
    return not access.conditions or (not access.loops and always_happen(same, scope))


def _reads_of_memory(uses: list[Use]) -> Iterable[Use]:
    """The reads that may not be of what the same point has just written."""
    written: set[tuple[Poly, ...]] = set()
    for use in uses:
        if use.access.kind == "read" and use.subscripts not in written:
            yield use
        elif not use.access.conditions and not use.access.loops:
            written.add(use.subscripts)


def _can_move(uses: list[Use], found: list[Access], segment: Body, scope: Scope, plan: Plan) -> bool:
    """Whether the window's loads may come first and its stores last, as seen by every other access of one point."""
    facts, own = plan.domain.kernel.facts, {id(use.access) for use in uses}
    position = {id(access): at for at, access in enumerate(found)}
    writes = [use.access for use in uses if use.access.kind == "write"]
    if writes:
        # Two subscripts must never name one element, as they could for strides that the sizes decide.
        leading = {use.subscripts[:-1] for use in uses}
        counters = {name for subscript in leading.pop() for name in subscript.names} - set(plan.lanes)
        members = [node.base for node in find(segment, Member)]
        if leading or counters or any(write.node is member for write in writes for member in members):
            return False
    for other in [access for access in found if id(access) not in own]:
        for mine in [use.access for use in uses if "write" in (use.access.kind, other.kind) or other.kind == "atomic"]:
            read, write = (mine, other) if mine.kind == "read" else (other, mine)
            in_one_loop = bool(read.loops and write.loops and read.loops[0] is write.loops[0])
            stays_ahead = read.kind == "read" and position[id(read)] < position[id(write)] and not in_one_loop
            if not stays_ahead and may_overlap(mine, other, scope, facts):
                return False
    return True


def _placed(access: Access, per_lane: set[str], scope: Scope, plan: Plan) -> tuple[Poly, dict[str, range]] | None:
    """The index over lane counters, and the values of all counters that are unrolled, if it can be in a window."""
    is_plain = not isinstance(access.node, Call) or access.node.function == "__ldg"
    if access.space != "global" or not is_plain or not access.index:
        return None
    pointer = scope.type_of(parse_expression(access.buffer))
    if not pointer or pointer.element != access.type or not size_of(access.type) or not scope.is_stable(access.index):
        return None
    ranges = dict(plan.lanes)
    for statement in access.loops:
        if not (values := constant_range(statement, scope)) or not (loop := counted(statement, scope)):
            return None
        ranges[loop.counter] = values
    index = access.index.at(plan.places)
    return (index, ranges) if index and index.names & per_lane <= set(ranges) else None


def _windows(found: list[Access], per_lane: set[str], scope: Scope, plan: Plan) -> list[Window]:
    placed: dict[str, list[tuple[Access, Poly, dict[str, range]]]] = defaultdict(list)
    for access in found:
        if place := _placed(access, per_lane, scope, plan):
            placed[access.buffer].append((access, *place))
    windows: dict[tuple[str, Poly], Window] = {}
    for buffer, group in placed.items():
        steps = [
            index.coefficient(name) for _, index, ranges in group for name in (*ranges, *scope.varying, *plan.multiples)
        ]
        strides = _strides([step for step in steps if step and step != ZERO and is_size(step, scope, plan)])
        for access, index, ranges in group:
            if (split := _subscripts(index, ranges, strides, scope, plan)) and access.type:
                base, subscripts = split
                window = windows.setdefault((buffer, base), Window(buffer, access.type, base, strides))
                window.uses.append(Use(access, subscripts, _elements(subscripts, ranges)))
    return list(windows.values())


def _strides(steps: list[Poly]) -> tuple[Poly, ...]:
    """The strides of the array's dimensions, largest first. Small constant steps move along the last."""
    symbolic = {
        step.divided(math.gcd(*(f for _, f in step.terms)) * (1 if step.terms[0][1] > 0 else -1)) or step: None
        for step in steps
        if step.atoms
    }
    constants: list[int] = []
    for size in sorted({abs(step.offset) for step in steps if not step.atoms}):
        if size >= 16 and not any(size % smaller == 0 and size <= 4 * smaller for smaller in constants):
            constants.insert(0, size)
    return (*sorted(symbolic, key=lambda step: -len(step.terms[0][0])), *map(Poly.of, constants), ONE)


def _digits(offset: Poly, strides: tuple[Poly, ...]) -> tuple[list[int], Poly]:
    digits = []
    for stride in strides:
        monomial, factor = stride.terms[0]
        digits.append(round(dict(offset.terms).get(monomial, 0) / factor))
        offset -= stride * digits[-1]
    return digits, offset


def _subscripts(
    index: Poly, ranges: dict[str, range], strides: tuple[Poly, ...], scope: Scope, plan: Plan
) -> tuple[Poly, tuple[Poly, ...]] | None:
    """The index as a base that the thread's points share, plus a small multiple of each stride."""
    fixed = index.without(*ranges)
    uniform = fixed.without(*(name for name in fixed.names if not is_size(Poly.of(name), scope, plan)))
    digits, rest = _digits(uniform, strides)
    subscripts = [Poly.of(digit) for digit in digits]
    for name in [name for name in ranges if name in index.names]:
        step = index.coefficient(name)
        digits, left = _digits(step, strides) if step else ([], ONE)
        if left != ZERO:
            return None
        subscripts = [subscript + Poly.of(name) * digit for subscript, digit in zip(subscripts, digits, strict=True)]
    return fixed - uniform + rest, tuple(subscripts)


def _elements(subscripts: tuple[Poly, ...], ranges: dict[str, range]) -> set[Element]:
    elements = {tuple(subscript.offset for subscript in subscripts)}
    for name, values in ranges.items():
        steps = [(subscript.coefficient(name) or ZERO).offset for subscript in subscripts]
        elements = {tuple(a + value * b for a, b in zip(e, steps, strict=True)) for e in elements for value in values}
    return elements
