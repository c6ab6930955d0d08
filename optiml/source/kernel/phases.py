"""The domain of a kernel whose threads cooperate: its blocks, each a sequence of phases that barriers end.

A phase is a domain over threadIdx: warps run it in any order, as they did. Around the phases stand the barriers, and
the loops, branches and jumps that all threads of a block take alike.
"""

from dataclasses import dataclass, replace

from optiml.source import Function
from optiml.source.declined import Declined
from optiml.source.kernel.calls import helpers_of, is_private
from optiml.source.kernel.inline import Inliner
from optiml.source.kernel.kernel import Kernel
from optiml.source.kernel.loops import counted
from optiml.source.kernel.normalise import in_normal_form
from optiml.source.kernel.scope import MEMORY, Scope
from optiml.source.kernel.statements import BARRIER
from optiml.source.kernel.tidy import own_jumps, without_returns
from optiml.source.parser import parse_type
from optiml.source.syntax import Alias, Block, Body, Call, Declare, Evaluate, If, Jump, Name, Node, Opaque, Stmt
from optiml.source.trees import assigned, bodies, find, names, transform, walk, with_bodies

OWN_INDICES = frozenset(f"threadIdx.{d}" for d in "xyz")


@dataclass(frozen=True)
class Phases:
    kernel: Kernel
    body: Body  # each Block in it is a phase, whose variables outlive it. All else is done once for the block
    scope: Scope


def phases_of(kernel: Kernel) -> Phases:
    return kernel.analysed(_find_phases)


def _find_phases(kernel: Kernel) -> Phases:
    body = with_cooperation_inlined(kernel)
    if body is not kernel.body:
        body = in_normal_form(body, kernel.source, kernel.function, kernel.typer, kernel.constants, kernel.taken)
    scope = Scope(kernel.source, body, kernel.typer, kernel.constants)
    for node in walk(body):
        if node != BARRIER.expr and (refusal := scope.unknown_effect(node, in_warps=True)):
            raise refusal
    if "threadIdx" in names(body) or "blockDim" in names(body):
        raise Declined("it passes its indices on as a whole", "thread_index")
    if changed := sorted(scope.mutable & kernel.parameters.keys()):
        raise Declined(f"it changes its parameter `{changed[0]}`", "parameter")
    kernel.check_launches_are_known()
    return Phases(kernel, _Splitter(scope).body(body, is_last=True), scope)


@dataclass
class _Splitter:
    scope: Scope

    def body(self, body: Body, is_last: bool = False) -> Body:
        """After a body that `is_last`, the kernel ends."""
        done: list[Stmt] = []
        for at, statement in enumerate(body):
            if self.is_common(statement, done):
                open_phase = done.pop() if done and isinstance(done[-1], Block) else None
                done += [statement, open_phase] if open_phase else [statement]
            elif statement == BARRIER or isinstance(statement, Jump):
                done.append(statement)
            elif own_jumps((statement,)) and is_last and not any(map(_waits, body[at:])):
                if (rest := without_returns(body[at:], self.scope.typer)) is None:
                    raise Declined("it returns from inside a loop", "loop")
                _extend(done, rest)
                break
            elif self.is_control(statement):
                done.append(with_bodies(statement, self.body))
            elif _waits(statement):
                raise Declined("not every thread of a block may reach one of its barriers", "divergent_barrier")
            elif own_jumps((statement,)):
                raise Declined("some of its threads leave while others go on to a barrier", "divergent_barrier")
            else:
                _extend(done, (statement,))
        return tuple(done)

    def is_common(self, statement: Stmt, before: list[Stmt]) -> bool:
        """A declaration that the whole block shares, and that may move ahead of the phase that it stands in."""
        if not isinstance(statement, Declare):
            return isinstance(statement, Alias)
        if "__shared__" in statement.type.qualifiers or {"constexpr", "static"} & set(statement.type.qualifiers):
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
        head = with_bodies(statement, lambda _: ())
        if not bodies(statement) or self.scope.depends_on(head) & OWN_INDICES:
            return False
        own, inner = {each.name for each in find(head, Declare)}, sum(bodies(statement).values(), ())
        if assigned(head) - own or assigned(inner) & own or not self.scope.is_pure(tuple(find(head, Call)), loads=True):
            return False
        if _waits(statement):  # so the test is the same for all threads, even if it is loaded
            return True
        inputs = self.scope.depends_on(head)
        if isinstance(statement, If) and own_jumps((statement,)):
            variables = [self.scope.declarations[name] for name in inputs & self.scope.declarations.keys()]
            fixed = {*self.scope.definitions, *self.scope.counters}
            return MEMORY not in inputs or all(d.name in fixed or "__shared__" in d.type.qualifiers for d in variables)
        return MEMORY not in inputs and bool(counted(statement, self.scope)) and not own_jumps(inner)


def _waits(statement: Stmt) -> bool:
    return BARRIER.expr in find(statement, Call)


def _extend(done: list[Stmt], statements: Body) -> None:
    earlier = done.pop().body if done and isinstance(done[-1], Block) else ()  # type: ignore[attr-defined]
    done.append(Block((*earlier, *statements)))


class _CooperationInliner(Inliner):
    only_barriers = False

    def _callee(self, call: Call) -> Function | None:
        callee = self.source.callee(call)
        if callee is None or not self.can_see(callee, call):
            return None
        body = self.source.body(callee)
        if any(isinstance(node, Opaque | Alias) for node in walk(body)):
            return None
        storage = {word for declare in find(body, Declare) for word in declare.type.qualifiers}
        if parse_type(callee.return_type).pointers and storage & {"static", "__shared__"} and "extern" not in storage:
            return None  # all calls must see one array
        if self.only_barriers:
            return callee if BARRIER.expr in find(body, Call) else None
        return None if is_private(call, self.source, in_warps=True) else callee


def with_cooperation_inlined(kernel: Kernel, only_barriers: bool = False) -> Body:
    """With the helpers that wait at barriers or, unless `only_barriers`, that know their thread."""
    body = _with_plain_barriers(kernel.body)
    if not helpers_of(body, kernel.source):
        return body
    own = {*kernel.parameters, *(declare.name for declare in find(body, Declare))}
    typer, taken = kernel.scope.within(()).typer, kernel.taken | own
    inliner = _CooperationInliner(kernel.source, typer, taken, own, kernel.function.qualified_name)
    inliner.only_barriers = only_barriers
    inlined = inliner.inline(body)
    return body if inlined == body else inlined


def _with_plain_barriers(body: Body) -> Body:
    """`block.sync()` of cooperative groups as __syncthreads, where that is all that the group is for."""
    groups = {
        Name(each.name)
        for each in find(body, Declare)
        if isinstance(each.value, Call) and each.value.function.endswith("this_thread_block")
    }

    def change(node: Node) -> Node | Body | None:
        match node:
            case Declare(name=name) if Name(name) in groups:
                return ()
            case Evaluate(Call(".sync", (), _, group) | Call("cg::sync" | "cooperative_groups::sync", (group,))):
                return replace(BARRIER, comments=node.comments) if group in groups else None
        return None

    plain = transform(body, change) if groups else body
    return body if groups.intersection(find(plain, Name)) else plain
