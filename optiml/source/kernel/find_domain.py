"""Finding a kernel's domain: which expressions of the thread's indices name a point, and what bounds them."""

import contextlib
from dataclasses import dataclass, field, replace

from optiml.source.ctype import INT, size_of
from optiml.source.declined import Declined
from optiml.source.kernel.accesses import CONSOLE, accesses
from optiml.source.kernel.axis_bounds import Bounds
from optiml.source.kernel.dependences import may_change
from optiml.source.kernel.domain import Axis, Domain
from optiml.source.kernel.forms import THREAD_INDICES
from optiml.source.kernel.fresh_names import claim
from optiml.source.kernel.kernel import Kernel
from optiml.source.kernel.loops import counted
from optiml.source.kernel.numberings import BY_SPEED, Numbering, extent_of, numberings_of
from optiml.source.kernel.poly import LONG, Poly
from optiml.source.kernel.scope import MEMORY
from optiml.source.kernel.tidy import own_jumps, without_returns, without_unused
from optiml.source.syntax import (
    BUILTINS,
    Alias,
    Binary,
    Body,
    Cast,
    Conditional,
    Declare,
    Expr,
    For,
    If,
    Name,
    Node,
    Stmt,
    Type,
    number,
)
from optiml.source.trees import chain, dotted, find, map_bodies, names, replace_where, substitute


def domain_of(kernel: Kernel) -> Domain:
    """The points that the kernel computes, or Declined if its threads are not independent workers on points."""
    return kernel.analysed(_find_domain)


def _find_domain(kernel: Kernel) -> Domain:
    kernel.scope.check_threads_are_independent()
    kernel.check_nothing_is_volatile()
    kernel.check_launches_are_known()
    if not kernel.facts.samples:
        raise Declined("the size of its grid cannot be followed", "geometry")
    if changed := sorted(kernel.scope.mutable & {*kernel.parameters}):
        raise Declined(f"it changes its parameter `{changed[0]}`", "parameter")
    body = without_returns(kernel.body, kernel.scope.typer)
    if body is None:
        raise Declined("it returns from inside a loop", "loop")
    unread = [index for index in BY_SPEED if _is_left_at_one(kernel, index)]
    kernel.needs += [Binary("==", extent_of(index).expr(), number(1)) for index in unread]
    single = {index: number(0) for index in BY_SPEED if index in unread or kernel.facts.constant(extent_of(index)) == 1}
    scope = kernel.scope_of(body)
    joined = _Finder(kernel, scope, single, numberings_of(kernel, scope, single, lambda indices: True))
    try:
        return joined.domain(body)
    except Declined as refusal:
        if any(numbering.strided for numbering in joined.numberings):
            raise
        # It may use the grid's dimensions, or even blockIdx and threadIdx, as axes of their own.
        for may_join in (lambda indices: len({index[-1] for index in indices}) == 1, lambda indices: len(indices) == 1):
            with contextlib.suppress(Declined):
                return _Finder(kernel, scope, single, numberings_of(kernel, scope, single, may_join)).domain(body)
        raise refusal


def _is_left_at_one(kernel: Kernel, index: str) -> bool:
    """Whether it never reads the index, along a y or z that only a run can tell."""
    is_open = index[-1] != "x" and kernel.facts.constant(extent_of(index)) is None
    return is_open and index not in names(kernel.body) and kernel.facts.timed(extent_of(index)) in (1, None)


@dataclass
class _Finder(Bounds):
    prelude: list[Stmt] = field(default_factory=list)
    # Hardware indices, and the variables that are computed from them and not from an axis.
    unnamed: set[str] = field(default_factory=lambda: set(THREAD_INDICES))

    def domain(self, body: Body) -> Domain:
        self.name_axes(body)
        body = self.peeled(body)
        for declare in find(body, Declare):
            self.unnamed |= {declare.name} if names(declare) & self.unnamed else set()
        body = without_unused(replace_where(body, self.in_terms_of_axes))
        self.prelude = list(
            without_unused(substitute(tuple(self.prelude), self.single), names(body) | self.own_sizes())
        )
        everything = self.with_launch_sizes((*self.prelude, *body))
        if left := sorted(names(everything) & BUILTINS):
            raise Declined(f"it uses {left[0]} for more than finding its point", "thread_index")
        axes = tuple(map(self.axis, self.numberings))
        domain = Domain(self.kernel, axes, everything[: len(self.prelude)], everything[len(self.prelude) :])
        if any(axis.strided for axis in axes):
            self.check_trips_are_independent(domain)
        return domain

    def check_trips_are_independent(self, domain: Domain) -> None:
        """By their indices, or since the grid is so large that no thread takes a second trip."""
        changed = [access.buffer for access in domain.accesses if access.kind != "read" and access.space != "local"]
        buffers = (each for each in dict.fromkeys(changed) if each != CONSOLE)
        shared = next(
            (each for each in buffers if not (domain.is_private(each) or domain.split.is_private(each))), None
        )
        if shared is None:
            return
        pairs = [(axis, each) for axis, each in zip(domain.axes, self.numberings, strict=True) if axis.strided]
        covers = [Binary("<=", axis.extent.expr(wide=True), each.count.expr(wide=True)) for axis, each in pairs]
        if not all(self.kernel.facts.timed(each) or self.kernel.facts.is_usual(each) for each in covers):
            raise Declined(
                f"one trip of its stride loop may touch an element of `{shared}` that another changes", "dependence"
            )
        self.kernel.needs += [each for each in covers if not self.kernel.facts.proves(each)]

    def own_sizes(self) -> set[str]:
        """The author's names for sizes, which stay for the bounds even if the body does not use them."""
        declared = [statement.name for statement in self.prelude if isinstance(statement, Declare)]
        return {name for name in declared if not self.scope.depends_on(Name(name)) & BUILTINS}

    def name_axes(self, body: Body) -> None:
        """Each axis is the counter of a stride loop, else a variable that holds the numbering, else a new one."""
        taken = self.kernel.taken | set(self.scope.declarations)
        loops = [loop for statement in find(body, For) if (loop := counted(statement, self.scope))]
        variables = [d for d in find(body, Declare) if d.name in self.scope.definitions]
        variables = [d for d in variables if self.scope.depends_on(d.value).isdisjoint({*self.scope.counters, MEMORY})]
        for numbering in self.numberings:
            for loop in loops:
                start = self.offset(loop.start, numbering)
                if start is not None and self.kernel.facts.equal(loop.step, numbering.count) and not numbering.name:
                    origin = replace(loop.loop.init[0], comments=loop.loop.comments)
                    assert isinstance(origin, Declare)
                    numbering.name, numbering.origin = loop.counter, origin
                    numbering.start, numbering.strided = start, True
            offsets = [(d, start) for d in variables if (start := self.offset(Name(d.name), numbering)) is not None]
            if offsets and not numbering.name:
                used = names(tuple(branch.test for branch in find(body, If)))
                origin, numbering.start = min(offsets, key=lambda pair: pair[0].name not in used)
                numbering.name, numbering.origin = origin.name, origin
            if numbering.origin:
                written = numbering.origin.type.name
                numbering.type = Type(written) if written != "auto" else self.scope.type_of(Name(numbering.name)) or INT
            else:
                numbering.type = LONG if len(numbering.indices) > 1 and self.is_computed_wide(numbering) else INT
                hint = "tid" if len(numbering.indices) > 1 else numbering.indices[0].replace("Idx.", "_")
                numbering.name = claim(hint, taken)
                self.kernel.taken.add(numbering.name)
            numbering.lower = numbering.start

    def is_computed_wide(self, numbering: Numbering) -> bool:
        sums = [node for node in find(self.scope.body, Binary) if self.offset(node, numbering) is not None]
        return any(self.scope.type_of(node) != INT for node in sums)

    def peeled(self, body: Body) -> Body:
        """The body without the guards and stride loops around all of its work. Their bounds go to the axes."""
        kept: list[Stmt] = []
        while body:
            statement, rest = body[0], body[1:]
            if isinstance(statement, Alias) or (isinstance(statement, Declare) and self.is_invariant(statement)):
                self.prelude.append(statement)
            elif isinstance(statement, Declare) and self.scope.is_pure(statement.value, loads=True):
                kept.append(statement)
            elif isinstance(statement, If) and not rest and not statement.otherwise:
                tests = [test for test in self.conjuncts(statement.test) if not self.takes_bound(test)]
                if tests:
                    body = (replace(statement, test=chain("&&", tests)),)
                    break
                rest = statement.then
            elif isinstance(statement, For) and not rest and self.takes_loop(statement, tuple(kept)):
                rest = statement.body
            else:
                break
            body = rest
        if any(numbering.strided and numbering.upper is None for numbering in self.numberings):
            raise Declined("it does other work around its stride loop", "thread_index")
        axes = {numbering.name for numbering in self.numberings}
        return map_bodies(
            (*kept, *body), lambda b: tuple(s for s in b if not (isinstance(s, Declare) and s.name in axes))
        )

    def is_invariant(self, declare: Declare) -> bool:
        is_array = bool(declare.dims) and "const" in declare.type.qualifiers and self.scope.is_uniform(declare.value)
        return is_array or (declare.name in self.scope.definitions and self.scope.is_uniform(Name(declare.name)))

    def takes_loop(self, statement: For, before: Body) -> bool:
        loop = counted(statement, self.scope)
        numbering = next((n for n in self.numberings if loop and n.strided and n.name == loop.counter), None)
        if not loop or not numbering or not self.is_size(stop := self.scope.form(loop.stop)):
            return False
        carried = [
            d for d in find(before, Declare) if d.name in self.scope.mutable or d.dims or not self.is_unchanged(d)
        ]
        if carried or own_jumps(statement.body):
            return False
        numbering.upper = stop
        return True

    def is_unchanged(self, declare: Declare) -> bool:
        """Whether each point may compute it again: nothing in the kernel changes what it loads."""
        is_stored_to = may_change(accesses(self.scope), accesses(self.scope, (declare,)), self.kernel.facts)
        return self.scope.is_pure(declare.value, loads=True) and not is_stored_to

    def in_terms_of_axes(self, node: Node) -> Expr | None:
        if not isinstance(node, Expr) or (isinstance(node, Name) and node.name not in BUILTINS):
            return None
        if isinstance(node, Name) and node.name in self.single:
            return self.single[node.name]
        if names(node).isdisjoint(self.unnamed):
            return node
        if names(node) & {numbering.name for numbering in self.numberings}:
            return None
        for numbering in self.numberings:
            if not numbering.strided and (offset := self.offset(node, numbering)) is not None:
                value = (Poly.of(numbering.name) + offset - numbering.start).expr()
                type = self.scope.type_of(node)
                own = self.scope.typer.standard(numbering.type)
                if not type or type == own:
                    return value
                name = Name(numbering.name)
                return substitute(value, {name.name: Cast(type, name)}) if size_of(type) == 8 else Cast(type, value)
        return None

    def with_launch_sizes(self, body: Body) -> Body:
        """Where blockIdx.y alone is an axis, gridDim.y is just a size, and so on."""
        sizes = {}
        for numbering in self.numberings:
            size = str(numbering.count)
            if len(numbering.indices) == 1 and not numbering.strided and size in names(body):
                sizes[size] = self.launch_size(numbering.count.expr(), numbering.name).expr()
        ones = {str(extent_of(index)): number(1) for index in self.single}
        return substitute(body, sizes | ones)

    def launch_size(self, size: Expr, axis: str) -> Poly:
        """A size that the launch sets: a constant or a parameter if it equals one, else an implied parameter."""
        facts = self.kernel.facts
        if (constant := facts.constant(size)) is not None:
            return Poly.of(constant)
        if same := next((name for name in facts.scalars if facts.equal(name, size)), None):
            return self.scope.form(same)
        site = self.kernel.launches[0]
        outer = {
            f"{kind}.{d}": v
            for kind, dims in (("gridDim", site.grid), ("blockDim", site.block))
            for d, v in zip("xyz", dims, strict=True)
        }
        hint = dotted(substitute(size, outer)) or ""
        return Poly.of(self.kernel.imply(size, hint if hint.isidentifier() else f"{axis}_count"))

    def axis(self, numbering: Numbering) -> Axis:
        upper, launched = numbering.upper, numbering.start + numbering.count
        if upper is None:
            upper = numbering.start + self.launch_size(numbering.count.expr(wide=True), numbering.name)
        elif not numbering.strided and not self.kernel.facts.at_most(upper, launched):
            # The launch may stop short of the guard's bound, and the points past it must stay uncomputed.
            a, b, facts = upper.expr(), launched.expr(wide=True), self.kernel.facts
            if facts.constant(b) is None and facts.timed(covers := Binary("<=", a, b)):
                self.kernel.needs.append(covers)
            else:
                upper = self.launch_size(Conditional(Binary("<", a, b), a, b), numbering.name)
        upper = upper.widened(size_of(self.scope.typer.standard(numbering.type)) == 8 and len(upper.atoms) > 1)
        origin = numbering.origin or Declare(INT, "")
        return Axis(
            *(numbering.name, numbering.type, numbering.lower, upper, numbering.indices, numbering.strided),
            *(origin.comments, origin.remark),
        )
