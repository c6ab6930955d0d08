"""Fewer atomics, with every thread left where it is: one for a loop's trips, and one for a warp's lanes."""

from dataclasses import dataclass, replace

from optiml.rewrites.atomics.updates import Atomic, as_atomic, check_order_is_free
from optiml.rewrites.emit.kernel_edits import Version, install
from optiml.rewrites.emit.skeleton import skeleton
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.source.ctype import is_floating
from optiml.source.declined import Declined
from optiml.source.kernel import MEMORY, Kernel, Scope, accesses, may_share_buffer
from optiml.source.kernel.calls import is_modelled
from optiml.source.kernel.fresh_names import claim
from optiml.source.kernel.operators import ATOMICS, WORDS, identity, updated
from optiml.source.kernel.tidy import own_jumps
from optiml.source.syntax import Binary, Body, Call, Declare, Evaluate, Expr, For, If, Name, Node, Opaque, Stmt, While
from optiml.source.trees import assigned, declared_in, find, has_loads, names, replace_where, with_bodies


def _atomics(body: Body, scope: Scope) -> list[Atomic]:
    """Those that call the toolkit's own function, and do not use the old value."""
    found = [as_atomic(statement, scope) for statement in find(body, Evaluate)]
    return [each for each in found if each and each.function == ATOMICS[each.op] and scope.is_pure(each.pointer, True)]


@dataclass
class _Sinker:
    """Takes the atomics whose address stays the same out of the loops around them."""

    kernel: Kernel
    taken: set[str]

    def body(self, body: Body) -> Body:
        return tuple(new for statement in body for new in self.statement(statement))

    def statement(self, statement: Stmt) -> Body:
        atomic = self.fixed_atomic(statement) if isinstance(statement, For | While) else None
        if atomic is None:
            return (with_bodies(statement, self.body),)
        total, neutral = Name(claim(f"own_{WORDS[atomic.op]}", self.taken)), identity(atomic.op, atomic.type)
        own = [each for each in _atomics((statement,), self.kernel.scope) if _is_like(each, atomic)]
        folds = {
            each.statement: replace(updated(each.op, total, each.value), comments=each.statement.comments)
            for each in own
        }
        loop = replace_where(statement, lambda node: folds.get(node) if isinstance(node, Evaluate) else None)
        self.kernel.scope.typer.declare(total.name, atomic.type)
        # Where the loop made no update, the address may not exist.
        last = If(Binary("!=", total, neutral), (atomic.call(atomic.pointer, total),))
        return (Declare(atomic.type, total.name, neutral), *self.statement(loop), last)

    def fixed_atomic(self, loop: Stmt) -> Atomic | None:
        """Nothing in the loop may wait for other threads, leave the kernel, or see the atomic's target."""
        scope = self.kernel.scope
        if own_jumps((loop,)) or not all(is_modelled(call, scope.source) for call in find(loop, Call)):
            return None
        atomics, inside = _atomics((loop,), scope), accesses(scope, (loop,))
        changing = assigned(loop) | scope.mutable & names(loop) | declared_in(loop)
        if any(access.kind == "atomic" and access.node not in _calls(atomics) for access in inside):
            return None
        for atomic in atomics:
            commuting = _calls([each for each in atomics if (each.op, each.type) == (atomic.op, atomic.type)])
            target = next(access for access in inside if access.node == atomic.statement.expr)
            others = [access for access in inside if access.node not in commuting]
            is_seen = target.buffer in _names_outside(commuting, loop)
            is_seen = is_seen or any(may_share_buffer(target, other, self.kernel.facts) for other in others)
            if not (is_seen or has_loads(atomic.pointer) or names(atomic.pointer) & (changing - _shared(scope))):
                return atomic
        return None


def _names_outside(calls: list[Expr], loop: Stmt) -> set[str]:
    return names(replace_where(loop, lambda node: node.arguments[1] if node in calls else None))


def _calls(atomics: list[Atomic]) -> list[Expr]:
    return [each.statement.expr for each in atomics]


def _shared(scope: Scope) -> set[str]:
    """Variables whose address is taken count as changed, but the address of these never changes."""
    shared = {name: d for name, d in scope.declarations.items() if d.is_shared}
    return {name for name, d in (scope.source.variables | shared).items() if not d.type.pointers}


def _is_like(a: Atomic, b: Atomic) -> bool:
    return (a.op, a.pointer, a.type) == (b.op, b.pointer, b.type)


def _collision_chance(atomic: Atomic, scope: Scope) -> float:
    """A guess at how often a warp's lanes give one address. The compiler gathers integers at a fixed one itself."""
    (*_, target) = accesses(scope, (atomic.statement,))
    if target.index is None or MEMORY in (inputs := scope.depends_on(target.index)):
        return 0.25 if is_floating(atomic.type) else 0.1
    if "threadIdx.x" not in inputs:
        return 0.9 if is_floating(atomic.type) else 0.0
    moving = [atom.expr for atom in target.index.atoms if "threadIdx.x" in scope.depends_on(atom.expr)]
    return 0.7 if all(isinstance(each, Binary) and each.op in ("/", ">>") for each in moving) else 0.0


def check_atomics_can_gather(kernel: Kernel) -> tuple[Body, dict[Atomic, float]]:
    """The body with atomics out of its loops, and the chance for each atomic left that its lanes collide."""
    if find(kernel.body, Opaque) or not (atomics := _atomics(kernel.body, kernel.scope)):
        raise Declined("it has no atomics whose old value is unused")
    kernel.check_launches_are_known()
    kernel.check_nothing_is_volatile()
    check_order_is_free(kernel, atomics)
    body = _Sinker(kernel, kernel.taken | set(kernel.scope.declarations)).body(kernel.body)
    scope, lone = kernel.scope.within(body), _by_single_lanes(body, kernel.scope)
    chances = {each: _collision_chance(each, scope) for each in _atomics(body, scope) if each.statement not in lone}
    return body, {atomic: chance for atomic, chance in chances.items() if chance}


def _by_single_lanes(body: Body, scope: Scope) -> list[Evaluate]:
    """Those under a test such as `lane == 0`."""

    def picks_a_lane(test: Binary) -> bool:
        inputs = scope.depends_on(test)
        return test.op == "==" and "threadIdx.x" in inputs and MEMORY not in inputs

    branches = [branch for branch in find(body, If) if any(map(picks_a_lane, find(branch.test, Binary)))]
    return [statement for branch in branches for statement in find(branch.then, Evaluate)]


def options(kernel: Kernel) -> list[Option]:
    body, chances = kernel.analysed(check_atomics_can_gather)
    scale = 1.0 if kernel.scope.obstacle else 0.6  # free threads can also be regrouped, which gains more
    found = [Option({"lanes": "apart"}, 0.6 * scale)] if body != kernel.body else []
    if likeliest := max(chances.values(), default=0):
        found.append(Option({"lanes": "together"}, likeliest * scale))
    return found


def transform(kernel: Kernel, settings: Settings) -> str:
    body, chances = kernel.analysed(check_atomics_can_gather)
    likeliest = max(chances.values(), default=0) if settings["lanes"] == "together" else 2
    chosen = {each.statement: each for each, chance in chances.items() if chance >= likeliest / 2}
    helpers = {each.op: kernel.unit.fresh(f"warp_atomic_{WORDS[each.op]}") for each in chosen.values()}

    def change(node: Node) -> Node | None:
        atomic = chosen.get(node) if isinstance(node, Evaluate) else None
        if atomic is None:
            return None
        return replace(atomic.statement, expr=Call(helpers[atomic.op], (atomic.pointer, atomic.value)))

    preamble = "\n\n".join(
        skeleton("warp_atomic", name=name, function=ATOMICS[op], update=updated(op, Name("value"), Name("other")))
        for op, name in helpers.items()
    )
    note = "Gathers the updates of one address, and issues one atomic for them."
    return install(kernel, Version(replace_where(body, change), note, preamble=preamble))


REWRITE = KernelRewrite(
    name="warp_atomics",
    title="Gather atomics in registers and within warps",
    rationale="Atomics on one address run one after another, and those on shared floats are loops that retry.",
    size="patch",
    relieves=("atomics", "latency", "bank_conflicts", "l2"),
    options=options,
    transform=transform,
)
