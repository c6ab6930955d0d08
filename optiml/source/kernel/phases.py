"""The domain of a kernel whose threads cooperate: its blocks, each a sequence of phases that barriers end.

A phase is a domain over threadIdx: warps run it in any order, as they did. Around the phases stand the barriers, and
the loops, branches and jumps that all threads of a block take alike. A thread that returns within a phase takes no
part in the later ones.
"""

import functools
from dataclasses import dataclass, replace

from optiml.source import Function
from optiml.source.declined import Declined
from optiml.source.kernel.calls import helpers_of, is_cooperative, is_private, with_helpers
from optiml.source.kernel.collectives import with_plain_collectives, without_block_reduce
from optiml.source.kernel.fresh_names import claim
from optiml.source.kernel.inline import Inliner
from optiml.source.kernel.kernel import Kernel
from optiml.source.kernel.loops import counted
from optiml.source.kernel.normalise import in_normal_form
from optiml.source.kernel.scope import MEMORY, Scope
from optiml.source.kernel.statements import BARRIER
from optiml.source.kernel.tidy import own_jumps, without_returns
from optiml.source.syntax import (
    Alias,
    Binary,
    Block,
    Body,
    Call,
    Declare,
    Expr,
    For,
    If,
    Jump,
    Name,
    Node,
    Opaque,
    Stmt,
    While,
    number,
)
from optiml.source.trees import (
    assigned,
    bodies,
    declared_in,
    find,
    has_loads,
    head_of,
    names,
    rename,
    replace_where,
    walk,
    with_bodies,
)

OWN_INDICES = frozenset(f"threadIdx.{d}" for d in "xyz")
WITHIN_BLOCK = OWN_INDICES | {f"blockDim.{d}" for d in "xyz"}


@dataclass(frozen=True)
class Phases:
    kernel: Kernel
    body: Body  # each Block in it is a phase, whose variables outlive it. All else is done once for the block
    scope: Scope


def phases_of(kernel: Kernel) -> Phases:
    return kernel.analysed(_find_phases)


def cooperation_of(kernel: Kernel) -> Scope:
    """Of a body that shows all of the kernel's barriers, shared memory and uses of the thread's indices."""
    return kernel.analysed(_find_cooperation)


def _find_cooperation(kernel: Kernel) -> Scope:
    body = with_cooperation_inlined(kernel)
    if body is not kernel.body:
        body = in_normal_form(body, kernel.source, kernel.function, kernel.typer, kernel.constants, kernel.taken)
    scope = kernel.scope_of(body)
    for node in walk(body):
        if node != BARRIER.expr and (refusal := scope.unknown_effect(node, in_warps=True)):
            raise refusal
    if names(body) & {"threadIdx", "blockIdx", "blockDim", "gridDim"}:
        raise Declined("it passes its indices on as a whole", "thread_index")
    kernel.check_launches_are_known()
    return scope


def _find_phases(kernel: Kernel) -> Phases:
    scope = cooperation_of(kernel)
    if changed := sorted(scope.mutable & kernel.parameters.keys()):
        raise Declined(f"it changes its parameter `{changed[0]}`", "parameter")
    taken = kernel.taken | set(scope.declarations)
    if (body := _with_common_counters_apart(scope.body, scope, taken)) != scope.body:
        scope = kernel.scope_of(body)
    return Phases(kernel, _Splitter(scope, taken).body(body, is_last=True), scope)


def _with_common_counters_apart(body: Body, scope: Scope, taken: set[str]) -> Body:
    """A loop that all threads take alike gets a counter of its own, where another of that name differs between them."""
    done: list[Stmt] = []
    for statement in body:
        head = head_of(statement)
        own = declared_in(head) if isinstance(statement, For) else set()
        is_common = not scope.depends_on(tuple(map(Name, names(head) - own))) & OWN_INDICES
        if is_common and scope.depends_on(tuple(map(Name, own))) & OWN_INDICES:
            statement = rename(statement, {name: claim(name, taken, ("all", "common")) for name in sorted(own)})
        inner = functools.partial(_with_common_counters_apart, scope=scope, taken=taken)
        done.append(with_bodies(statement, inner) if is_common else statement)
    return tuple(done)


@dataclass
class _Splitter:
    scope: Scope
    taken: set[str]
    some_have_left: bool = False

    def body(self, body: Body, is_last: bool = False) -> Body:
        """After a body that `is_last`, the kernel ends."""
        done: list[Stmt] = []
        for at, statement in enumerate(body):
            if self.is_common(statement):
                open_phase = done.pop() if done and isinstance(done[-1], Block) else None
                done += [statement, open_phase] if open_phase else [statement]
            elif statement == BARRIER or isinstance(statement, Jump):
                done.append(statement)
            elif own_jumps((statement,)) and is_last and not any(map(waits, body[at:])):
                if (rest := without_returns(body[at:], self.scope.typer)) is None:
                    raise Declined("it returns from inside a loop", "loop")
                self.check_lanes_may_part(body[at:])
                _extend(done, rest)
                break
            elif self.is_control(statement):
                done.append(with_bodies(statement, self.body))
            elif rounds := self.in_rounds(statement):
                done.append(rounds)
            elif waits(statement):
                raise Declined("not every thread of a block may reach one of its barriers", "divergent_barrier")
            elif own_jumps((statement,)) and not (is_last and _only_returns(statement)):
                raise Declined("some of its threads leave a loop while others go on to a barrier", "divergent_barrier")
            else:
                if own_jumps((statement,)):
                    self.check_lanes_may_part(body[at:])
                    self.some_have_left = True
                _extend(done, (statement,))
        return tuple(done)

    def in_rounds(self, statement: Stmt) -> For | None:
        """A loop whose trips the threads take in turn, as one of rounds that the whole block takes."""
        scope, loop = self.scope, counted(statement, self.scope)
        if not loop or waits(statement) or own_jumps(loop.body):
            return None
        if find(loop.body, For) or not has_loads(loop.body):  # only short trips gain from loads side by side
            return None
        test, inputs = loop.loop.test, scope.depends_on((loop.stop, loop.step.expr()))
        is_rising = isinstance(test, Binary) and test.op[0] == "<" and test.left == Name(loop.counter)
        start = scope.form(loop.start)
        is_ahead = start.names & OWN_INDICES and all(
            factor > 0 and set(atoms) <= WITHIN_BLOCK for atoms, factor in start.terms
        )
        if not test or not is_rising or not is_ahead or inputs & {*OWN_INDICES, MEMORY, *scope.mutable}:
            return None
        first = claim(loop.counter, self.taken, ("first", "base"))
        own = Declare(loop.type, loop.counter, Binary("+", Name(first), loop.start))
        head = rename(replace(loop.loop, init=(replace(own, value=number(0)),), body=()), {loop.counter: first})
        return replace(head, body=(Block((own, If(test, loop.body))),))

    def check_lanes_may_part(self, rest: Body) -> None:
        """A lane that has returned is excused from its warp's exchanges, and one that only skips them is not."""
        calls = find(with_helpers(rest, self.scope.source), Call)
        if any(is_cooperative(call) and call.function.endswith(("_sync", "__syncwarp")) for call in calls):
            raise Declined("some of its lanes return ahead of an exchange within their warp", "cooperation")

    def is_common(self, statement: Stmt) -> bool:
        """A declaration that the whole block shares, and that may move ahead of the phase that it stands in."""
        if not isinstance(statement, Declare):
            return isinstance(statement, Alias)
        if {"__shared__", "constexpr", "static"} & set(statement.type.qualifiers):
            return True
        inputs = self.scope.depends_on(statement.value)
        is_fixed = statement.name in self.scope.definitions and inputs.isdisjoint(
            {*OWN_INDICES, MEMORY, *self.scope.mutable}
        )
        return is_fixed and all(
            name in self.scope.definitions for name in inputs & self.scope.declarations.keys() - self.scope.counters
        )

    def is_control(self, statement: Stmt) -> bool:
        """Loops without a barrier count too, so that the threads that one stands for can share their trips."""
        head = head_of(statement)
        inputs = self.scope.depends_on(head)
        if not bodies(statement) or inputs & OWN_INDICES:
            return False
        own, inner = declared_in(head), sum(bodies(statement).values(), ())
        if assigned(head) - own or assigned(inner) & own or not self.scope.is_pure(tuple(find(head, Call)), loads=True):
            return False
        if self.some_have_left and (MEMORY in inputs or inputs & self.scope.mutable or has_loads(head)):
            return False  # the thread whose values would decide may be among them
        if waits(statement):  # so the test is the same for all threads, even if it is loaded
            return True
        if isinstance(statement, If) and own_jumps((statement,)):
            variables = [self.scope.declarations[name] for name in inputs & self.scope.declarations.keys()]
            fixed = {*self.scope.definitions, *self.scope.counters}
            return MEMORY not in inputs or all(d.name in fixed or d.is_shared for d in variables)
        return MEMORY not in inputs and bool(counted(statement, self.scope)) and not own_jumps(inner)


def waits(statement: Stmt) -> bool:
    return BARRIER.expr in find(statement, Call)


def _only_returns(statement: Stmt) -> bool:
    """Whether all of its jumps are returns outside of its loops."""
    loops = tuple(node for node in walk(statement) if isinstance(node, For | While))
    return not own_jumps(loops) and all(jump == Jump("return") for jump in own_jumps((statement,)))


def _extend(done: list[Stmt], statements: Body) -> None:
    earlier = done.pop().body if done and isinstance(done[-1], Block) else ()  # type: ignore[attr-defined]
    done.append(Block((*earlier, *statements)))


class _CooperationInliner(Inliner):
    only_barriers = False
    kernel: Kernel
    arrays: dict[object, Declare]  # the helpers' shared variables, which all calls of one instance see

    def body_of(self, callee: Function) -> Body:
        return without_block_reduce(self.source.body(callee), self.kernel)

    def _callee(self, call: Call) -> Function | None:
        callee = self.source.callee(call)
        if callee is None or not self.can_see(callee, call):
            return None
        body = self.body_of(callee)
        if any(isinstance(node, Opaque | Alias) for node in walk(body)):
            return None
        if any("static" in d.type.qualifiers and not d.is_shared for d in find(body, Declare)):
            return None
        if self.only_barriers:
            return callee if any(map(is_cooperative, find(with_helpers(body, self.source), Call))) else None
        return None if is_private(call, self.source, in_warps=True) else callee

    def _expansion(self, call: Call, by_name: bool = False) -> tuple[Body, Expr | None] | None:
        callee, expansion = self._callee(call), super()._expansion(call, by_name)
        if callee is None or expansion is None:
            return None
        steps, result = expansion
        shared = [d for d in find(steps, Declare) if d.is_shared]
        if any(names(d.dims) & declared_in(steps) for d in shared):
            return None
        instance = self.source.template_values(callee, call.template, [self.typer.of(a) for a in call.arguments])
        first = {d.name: self.arrays.setdefault((callee, *instance.values(), at), d) for at, d in enumerate(shared)}
        for declare in first.values():
            self.typer.declare(declare.name, declare.type, None, len(declare.dims))

        def without_shared(node: Node) -> Body | None:
            return () if isinstance(node, Declare) and node.name in first else None

        new_names = {name: declare.name for name, declare in first.items()}
        return rename(replace_where(steps, without_shared), new_names), rename(result, new_names)


def with_cooperation_inlined(kernel: Kernel, only_barriers: bool = False) -> Body:
    """With the helpers that wait or shuffle or, unless `only_barriers`, that know their thread."""
    body = with_plain_collectives(kernel)
    if not helpers_of(body, kernel.source):
        return body
    own = {*kernel.parameters, *(declare.name for declare in find(body, Declare))}
    typer, taken = kernel.scope.within(body).typer, kernel.taken | own
    inliner = _CooperationInliner(kernel.source, typer, taken, own, kernel.function.qualified_name)
    inliner.only_barriers, inliner.kernel, inliner.arrays = only_barriers, kernel, {}
    inlined = inliner.inline(body)
    if inlined == body:
        return body
    arrays = tuple(inliner.arrays.values())
    at = max(
        (n + 1 for n, s in enumerate(inlined) if isinstance(s, Declare | Alias) and _is_named_by(s, arrays)), default=0
    )
    return (*inlined[:at], *arrays, *inlined[at:])


def _is_named_by(declaration: Declare | Alias, arrays: tuple[Declare, ...]) -> bool:
    """A helper's template arguments may be the kernel's own constants and type names."""
    return declaration.name in names(arrays) | {array.type.name for array in arrays}
