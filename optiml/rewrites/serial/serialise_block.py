"""What a block computes with strided loops and barrier trees, as the serial code of one thread."""

import contextlib
from dataclasses import dataclass, field, replace

from optiml.rewrites.atomics.updates import Atomic, as_atomic
from optiml.rewrites.loops.bounds import dealt_in_turn
from optiml.rewrites.loops.folds import Fold, check_carried
from optiml.rewrites.serial.block_threads import BlockThreads
from optiml.rewrites.serial.marks import around_marks, as_reduced, scope_of
from optiml.source.ctype import DOUBLE, FLOAT, INT, UNSIGNED, is_number
from optiml.source.declined import Declined
from optiml.source.kernel import (
    MEMORY,
    ONE,
    ZERO,
    Counted,
    Kernel,
    Poly,
    Scope,
    accesses,
    as_update,
    counted,
    without_unused,
)
from optiml.source.kernel.fresh_names import claim
from optiml.source.kernel.operators import IDEMPOTENT, identity, is_identity, updated
from optiml.source.kernel.phases import OWN_INDICES
from optiml.source.kernel.statements import BARRIER, THREAD, loop
from optiml.source.kernel.tidy import own_jumps
from optiml.source.kernel.variants import with_normal_body
from optiml.source.syntax import (
    Assign,
    Binary,
    Block,
    Body,
    Cast,
    Declare,
    Evaluate,
    Expr,
    For,
    If,
    Name,
    Node,
    Stmt,
    Type,
    Unary,
    number,
)
from optiml.source.trees import (
    assigned,
    bodies,
    chain,
    declared_in,
    find,
    head_of,
    map_bodies,
    names,
    operands,
    rename,
    replace_where,
    substitute,
    with_bodies,
)

_ALONE = "alone"  # in place of an operator: the first thread has the value, and the others have none


def raised(kernel: Kernel, body: Body) -> Body:
    """Running the threads one statement at a time is a valid schedule, and in it a strided loop is a plain one.

    `body` has marks for the block's reductions.
    """
    try:
        seeded = _with_seeds_as_loops(kernel, body)
        return _serial(_raiser(kernel, seeded).body(seeded), kernel)
    except Declined as refusal:
        with contextlib.suppress(Declined):
            raiser = _raiser(kernel, body)
            head, rest = _with_loop_over_threads(raiser.block, body)
            return _serial(head + raiser.body(rest), kernel)
        raise refusal from None


def _raiser(kernel: Kernel, body: Body) -> "_Raiser":
    scope = scope_of(kernel, body)
    return _Raiser(BlockThreads(with_normal_body(kernel, scope.body)), scope)


def _with_seeds_as_loops(kernel: Kernel, body: Body) -> Body:
    """A fold that each thread starts from a value of its own starts from nothing, and takes those in a loop."""
    scope, size = scope_of(kernel, body), number(len(BlockThreads(kernel)))
    thread = claim("thread", kernel.taken | set(scope.declarations))

    def change(inner: Body) -> Body:
        done: list[Stmt] = []
        for at, statement in enumerate(inner):
            done.append(statement)
            if not isinstance(statement, Declare) or not statement.value or statement.name not in scope.mutable:
                continue
            own, value = Name(statement.name), scope.resolve(statement.value)
            user = next((each for each in inner[at + 1 :] if own.name in names(each)), None)
            ops = {update.op for each in find(user, Stmt) if (update := as_update(each)) and update.target == own}
            type, is_seed = scope.type_of(own), isinstance(user, For) and THREAD.name in names(value)
            if is_seed and len(ops) == 1 and type and is_number(type) and scope.is_pure(value, loads=True):
                seed = Cast(type, substitute(value, {THREAD.name: Cast(UNSIGNED, Name(thread))}))
                done[-1] = replace(statement, value=identity(op := ops.pop(), type))
                done.append(loop(INT, thread, THREAD, size, size, (updated(op, own, seed),)))
        return tuple(done)

    return map_bodies(body, change)


def repeated_by_each(kernel: Kernel, body: Body) -> Body:
    """Each thread does by itself what the block did together, which stores nothing, and then its own work."""
    scope = scope_of(kernel, body)

    def is_index(expr: Expr) -> bool:
        return scope.depends_on(expr) & {*scope.declarations, MEMORY} <= scope.definitions.keys()

    end = max((at + 1 for at, each in enumerate(body) if each == BARRIER or as_reduced(each)), default=0)
    raiser = _raiser(kernel, body)
    head, tail = raiser.body(body[:end]), body[end:]
    common = tuple(each for each in head if not (isinstance(each, Declare) and each.name in scope.definitions))
    stores = [access for access in accesses(scope, head) if access.kind != "read" and access.space != "local"]
    shared = {name for name, declare in scope.declarations.items() if declare.is_shared}
    is_own = scope_of(kernel, head).depends_on(common) & OWN_INDICES or names(tail) & raiser.partial.keys()
    if not end or stores or is_own or assigned(tail) & shared or any(map(as_reduced, find(tail, Stmt))):
        raise Declined("it uses threadIdx for more than striding over a row", "thread_index")
    match tail:
        case (If(test, then, ()) as guard,) if is_index(test):  # which then bounds the points
            indices = tuple(each for each in head if isinstance(each, Declare) and is_index(Name(each.name)))
            head, tail = indices, (replace(guard, then=(*(each for each in head if each not in indices), *then)),)
    return without_unused(head + tail)


def _serial(body: Body, kernel: Kernel) -> Body:
    sizes = {f"blockDim.{d}": number(size) for d, size in zip("xyz", kernel.block or (), strict=True)}
    serial = without_unused(substitute(body, sizes))
    if names(serial) & OWN_INDICES:
        raise Declined("it uses threadIdx for more than striding over a row", "thread_index")
    return serial


@dataclass
class _Raiser:
    block: BlockThreads
    scope: Scope
    partial: dict[str, str] = field(default_factory=dict)  # variables of which each thread holds a part, by operator
    known: dict[str, Expr] = field(default_factory=dict)

    def body(self, body: Body) -> Body:
        return tuple(new for statement in body for new in self.statement(statement))

    def statement(self, statement: Stmt) -> Body:
        if statement == BARRIER:
            return ()
        if reduced := as_reduced(statement):
            if self.partial.pop(reduced[0], None) != reduced[1]:
                raise Declined("its tree does not finish what strided loops began")
            return ()
        if (atomic := as_atomic(statement, self.scope)) and (new := self.gathering(atomic)):
            return (replace(new, comments=statement.comments, remark=statement.remark),)
        match statement:
            case Declare(type, dims=()) if "__shared__" in type.qualifiers:
                return (replace(statement, type=Type(type.name)),)
            case Declare(_, name, value, ()) | Evaluate(Assign("=", Name(name), value)):
                return self.assignment(statement, name, value)
            case If(test, then, ()) if self.block.is_first(test):
                return self.by_first_thread(then)
            case If(Binary("&&") as test, then, ()) if self.block.is_first((tests := operands(test, "&&"))[0]):
                return self.by_first_thread((If(chain("&&", tests[1:]), then),))
            case For() if plain := self.strided(statement):
                return (plain,)
        head = head_of(statement)
        self.check_is_uniform(head)
        if not bodies(statement):
            self.known = {name: value for name, value in self.known.items() if name not in assigned(statement)}
            return (statement,)
        return (self.compound(statement),)

    def assignment(self, statement: Stmt, name: str, value: Expr | None) -> Body:
        types = {self.scope.type_of(Name(name)), value and self.scope.type_of(value)}
        if isinstance(value, Name) and value.name in self.partial and (len(types) == 1 or types == {FLOAT, DOUBLE}):
            self.partial[name] = self.partial[value.name]
        elif not (isinstance(statement, Declare) and name in self.scope.definitions and self.scope.is_pure(value)):
            self.check_is_uniform(Evaluate(value or number(0)))
            self.partial.pop(name, None)
        elif names(value) & self.partial.keys():
            raise Declined(f"`{name}` is computed from one thread's part of a reduction")
        self.known[name] = value or Name(name)
        return (statement,)

    def gathering(self, atomic: Atomic) -> Stmt | None:
        """An atomic with which every thread hands in its part."""
        if not isinstance(atomic.value, Name) or self.partial.get(atomic.value.name) != atomic.op:
            return None
        self.check_is_uniform(Evaluate(atomic.pointer))
        match atomic.pointer:
            case Unary("&", Name(name) as total) if name in self.scope.declarations:
                self.known.pop(name, None)
                return updated(atomic.op, total, atomic.value)
        return atomic.statement

    def check_is_uniform(self, statement: Stmt) -> None:
        """All threads do the same, so once is enough, unless it is an update of memory."""
        if names(statement) & self.partial.keys():
            raise Declined("it uses one thread's part of a reduction")
        found = [access for access in accesses(self.scope, (statement,)) if access.space != "local"]
        stores = [access for access in found if access.kind != "read"]
        if any(a.kind == "atomic" or any(b.buffer == a.buffer and b is not a for b in found) for a in stores):
            raise Declined("every thread of a block updates the same element")

    def compound(self, statement: Stmt) -> Stmt:
        self.begin_folds_within(statement)
        before, changed = dict(self.partial), assigned(statement)
        left: list[dict[str, str]] = []

        def inner(body: Body) -> Body:
            known = {name: value for name, value in self.known.items() if name not in changed}
            raiser = _Raiser(self.block, self.scope, dict(before), known if isinstance(statement, For) else {})
            left.append(raiser.partial)
            return raiser.body(body)

        new = with_bodies(statement, inner)
        local = declared_in(statement)
        if any({name: op for name, op in each.items() if name not in local} != before for each in left):
            raise Declined("a thread's part of a reduction passes out of a branch or loop")
        self.known = {name: value for name, value in self.known.items() if name not in changed}
        return new

    def begin_folds_within(self, statement: Stmt) -> None:
        """A variable that only the strided loops within a statement mention is a thread's part all through it."""
        loops = {
            id(each): own for each in find(statement, For) if each is not statement and (own := self.as_strided(each))
        }
        rest = replace_where(statement, lambda node: () if id(node) in loops else None)
        others = names(rest) | declared_in(statement)
        for own in loops.values():
            for fold in check_carried(own, self.scope, self.block.kernel).folds:
                if fold.variable not in others and not self.is_shared(fold.variable):
                    self.begin(fold)

    def begin(self, fold: Fold) -> None:
        is_neutral = is_identity(fold.op, fold.type, self.known.get(fold.variable, Name(fold.variable)))
        is_start = fold.variable not in self.partial and (fold.op in IDEMPOTENT or is_neutral)
        if not is_start and self.partial.get(fold.variable) != fold.op:
            raise Declined(f"every thread counts the first value of `{fold.variable}`")
        self.partial[fold.variable] = fold.op
        self.known.pop(fold.variable, None)

    def by_first_thread(self, body: Body) -> Body:
        local = declared_in(body)
        shared = set(filter(self.is_shared, self.scope.declarations))
        arrays = {a.buffer for a in accesses(self.scope, body) if a.space == "local" and a.kind != "read"}
        if own_jumps(body) or any(self.partial.get(name, _ALONE) != _ALONE for name in names(body) - local):
            raise Declined("its first thread goes on with values that the others lack")
        private = (assigned(body) | arrays) & self.scope.declarations.keys() - local - shared
        self.partial |= dict.fromkeys(private, _ALONE)
        self.known = {name: value for name, value in self.known.items() if name not in assigned(body)}
        return (Block(substitute(body, dict.fromkeys(OWN_INDICES, number(0)))),)

    def as_strided(self, statement: For) -> Counted | None:
        """The loop, if the block's threads take its trips in turn."""
        block, count = self.block, Poly.of(len(self.block))
        is_flat = block.kernel.block == (len(block), 1, 1)
        dealt = dealt_in_turn(statement, block.kernel, {"threadIdx.x": ONE}, count) if is_flat else None
        own = counted(replace_where(dealt or statement, self.as_shared_update), self.scope)
        if own is None or block.kernel.facts.constant(own.step) != len(block):
            return None
        start = self.scope.form(own.start)
        return own if block.values(start - start.without(*OWN_INDICES)) == list(range(len(block))) else None

    def is_shared(self, variable: str) -> bool:
        return variable in self.scope.declarations and "__shared__" in self.scope.declarations[variable].type.qualifiers

    def as_shared_update(self, node: Node) -> Stmt | None:
        """An atomic on a shared variable, which one thread can do as a plain update."""
        match atomic := as_atomic(node, self.scope):
            case Atomic(pointer=Unary("&", Name(name) as total)) if atomic and self.is_shared(name):
                return updated(atomic.op, total, atomic.value)
        return None

    def strided(self, statement: For) -> For | None:
        if (own := self.as_strided(statement)) is None:
            return None
        base = self.scope.form(own.start).without(*OWN_INDICES)
        carried = check_carried(own, self.scope, self.block.kernel)
        folded = {fold.variable for fold in carried.folds}
        stays = [a for a in accesses(self.scope, own.body) if a.kind != "read" and a.space != "global"]
        if assigned(own.body) - declared_in(own.body) != folded or stays or own_jumps(own.body):
            raise Declined("a strided loop carries more than sums, maxima and the like")
        if (names(statement) - folded) & self.partial.keys() or BARRIER in find(own.body, Stmt):
            raise Declined("it uses one thread's part of a reduction")
        for fold in carried.folds:
            if not self.is_shared(fold.variable):
                self.begin(fold)
        self.known = {name: value for name, value in self.known.items() if name not in folded}
        first = number(0) if base == ZERO else base.expr()
        new = loop(own.type, own.counter, first, own.stop, number(1), own.body)
        return replace(new, comments=statement.comments, remark=statement.remark)


def _with_loop_over_threads(block: BlockThreads, body: Body) -> tuple[Body, Body]:
    """Where each thread makes one leaf: all before the reductions as a loop over the threads, and the rest."""
    kernel, scope = block.kernel, block.kernel.scope
    work, operators, rest = around_marks(body, scope)
    marks = list(operators.items())
    if kernel.block != (len(block), 1, 1) or find(work, For):
        raise Declined("its threads make more than one leaf each")
    taken = kernel.taken | set(scope.declarations)
    thread, leaves = claim("thread", taken), {variable: claim(f"{variable}_leaf", taken) for variable, _ in marks}
    declared = [each for each in work if isinstance(each, Declare)]
    fixed = {d.name for d in declared if d.name in scope.definitions and scope.is_pure(d.value)}
    common = {name for name in fixed if scope.depends_on(Name(name)) <= fixed | (names(body) - set(scope.declarations))}
    common -= {name for name in common if scope.depends_on(Name(name)) & OWN_INDICES}
    needed = names(
        tuple(replace(s, test=Name("")) if isinstance(s, If) and block.is_first(s.test) else s for s in rest)
    )
    if needed & ({d.name for d in declared} - common - leaves.keys()):
        raise Declined("its threads go on with values of their own")
    types = {variable: scope.type_of(Name(variable)) or INT for variable, _ in marks}
    trip = rename(tuple(each for each in work if not (isinstance(each, Declare) and each.name in common)), leaves)
    trip += tuple(updated(op, Name(variable), Name(leaves[variable])) for variable, op in marks)
    trip = substitute(trip, {"threadIdx.x": Cast(UNSIGNED, Name(thread))})
    return (
        *(each for each in declared if each.name in common),
        *(Declare(types[variable], variable, identity(op, types[variable])) for variable, op in marks),
        loop(INT, thread, number(0), number(len(block)), number(1), trip),
    ), rest
