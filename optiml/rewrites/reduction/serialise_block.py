"""What a block computes with strided loops and barrier trees, as the serial code of one thread."""

from dataclasses import dataclass, field, replace

from optiml.rewrites.reduction.atomics import Atomic, as_atomic
from optiml.rewrites.reduction.barrier_trees import Tree, tree_at
from optiml.rewrites.reduction.blocks import Array, Block, is_barrier
from optiml.rewrites.reduction.folds import Fold, check_carried
from optiml.source.ctype import INT, UNSIGNED
from optiml.source.declined import Declined
from optiml.source.kernel import ZERO, Counted, Kernel, Scope, accesses, counted, without_unused
from optiml.source.kernel.fresh_names import claim
from optiml.source.kernel.operators import IDEMPOTENT, identity, is_identity, updated
from optiml.source.kernel.phases import OWN_INDICES
from optiml.source.kernel.statements import loop
from optiml.source.kernel.tidy import own_jumps
from optiml.source.syntax import (
    Assign,
    Body,
    Call,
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
    find,
    map_bodies,
    names,
    rename,
    replace_where,
    substitute,
    with_bodies,
)

REDUCED = "$reduced"  # `$reduced(variable, operator)` stands where a tree was


def in_variables(block: Block, trees: list[Tree]) -> Body:
    """The body with a variable for each array of the trees, which stands for a thread's own slot and for the first."""
    kernel = block.kernel
    taken = kernel.taken | set(kernel.scope.declarations)
    types = {array: type for tree in trees for array, (_, type) in tree.arrays.items()}
    variables: dict[Array, str] = {array: claim(f"{array[0]}_value", taken) for array in types}
    buffers, places = {buffer for buffer, _ in types}, {}
    inside = {id(access.node) for tree in trees for access in accesses(kernel.scope, tree.statements)}
    for access in kernel.accesses:
        if access.buffer in buffers and id(access.node) not in inside:
            array, is_root = block.slot(access) or (None, False)
            is_lone = access.kind == "read" or not is_root or any(map(block.is_first, access.conditions))
            if array not in types or access.kind == "atomic" or access.type != types[array] or not is_lone:
                raise Declined(f"it also uses `{access.buffer}` for something other than its tree")
            places[id(access.node)] = Name(variables[array])

    def change(node: Node) -> Node | Body | None:
        if isinstance(node, Stmt) and (tree := tree_at(node, trees)):
            marks = [(Name(variables[array]), Name(op)) for array, (op, _) in tree.arrays.items()]
            return tuple(Evaluate(Call(REDUCED, mark)) for mark in marks if node is tree.statements[0])
        if isinstance(node, Declare) and node.name in buffers:
            return tuple(Declare(types[a], name) for a, name in variables.items() if a[0] == node.name)
        return places.get(id(node))

    if not buffers <= kernel.scope.declarations.keys():
        raise Declined("its shared memory is declared outside of it")
    pointers = {name for name in kernel.scope.definitions if names(kernel.scope.resolve(Name(name))) & buffers}
    pointers = {name for name in pointers if (type := kernel.scope.type_of(Name(name))) and type.pointers}
    body = replace_where(kernel.body, lambda n: () if isinstance(n, Declare) and n.name in pointers else change(n))
    if names(body) & (buffers | pointers):
        raise Declined("it passes the address of its shared memory on")
    return body


def as_reduced(statement: Stmt) -> tuple[str, str] | None:
    match statement:
        case Evaluate(Call(function, (Name(variable), Name(op)))) if function == REDUCED:
            return variable, op
    return None


def scope_of(kernel: Kernel, body: Body) -> Scope:
    plain = map_bodies(body, lambda inner: tuple(each for each in inner if not as_reduced(each)))
    return Scope(kernel.source, plain, kernel.typer, kernel.constants)


def raised(block: Block, trees: list[Tree]) -> Body:
    """Running the threads one statement at a time is a valid schedule, and in it a strided loop is a plain one."""
    kernel, body = block.kernel, in_variables(block, trees)
    sizes = {name: number(int(size)) for name, size in block.threads[0].items() if name.startswith("blockDim")}
    try:
        serial = _Raiser(block, scope_of(kernel, body)).body(body)
    except Declined:
        if (gathered := _with_loop_over_threads(block, body)) is None:
            raise
        head, rest = gathered
        serial = head + _Raiser(block, scope_of(kernel, body)).body(rest)
    serial = without_unused(substitute(serial, sizes))
    if names(serial) & OWN_INDICES:
        raise Declined("it uses threadIdx for more than striding over a row", "thread_index")
    return serial


@dataclass
class _Raiser:
    block: Block
    scope: Scope
    partial: dict[str, str] = field(default_factory=dict)  # variables of which each thread holds a part, by operator
    known: dict[str, Expr] = field(default_factory=dict)

    def body(self, body: Body) -> Body:
        return tuple(new for statement in body for new in self.statement(statement))

    def statement(self, statement: Stmt) -> Body:
        if is_barrier(statement):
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
            case For() if plain := self.strided(statement):
                return (plain,)
        head = with_bodies(statement, lambda _: ())
        self.check_is_uniform(head)
        if not bodies(statement):
            self.known = {name: value for name, value in self.known.items() if name not in assigned(statement)}
            return (statement,)
        return (self.compound(statement),)

    def assignment(self, statement: Stmt, name: str, value: Expr | None) -> Body:
        is_copy = isinstance(value, Name) and self.scope.type_of(value) == self.scope.type_of(Name(name))
        if isinstance(value, Name) and is_copy and value.name in self.partial:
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
        local = {declare.name for declare in find(statement, Declare)}
        if any({name: op for name, op in each.items() if name not in local} != before for each in left):
            raise Declined("a thread's part of a reduction passes out of a branch or loop")
        self.known = {name: value for name, value in self.known.items() if name not in changed}
        return new

    def begin_folds_within(self, statement: Stmt) -> None:
        """A variable that only the strided loops within a statement mention is a thread's part all through it."""
        loops = [own for each in find(statement, For) if each is not statement and (own := self.as_strided(each))]
        rest = replace_where(statement, lambda node: () if any(node is own.loop for own in loops) else None)
        others = names(rest) | {declare.name for declare in find(statement, Declare)}
        for own in loops:
            for fold in check_carried(own, self.scope, self.block.kernel).folds:
                if fold.variable not in others:
                    self.begin(fold)

    def begin(self, fold: Fold) -> None:
        is_neutral = is_identity(fold.op, fold.type, self.known.get(fold.variable, Name(fold.variable)))
        is_start = fold.variable not in self.partial and (fold.op in IDEMPOTENT or is_neutral)
        if not is_start and self.partial.get(fold.variable) != fold.op:
            raise Declined(f"every thread counts the first value of `{fold.variable}`")
        self.partial[fold.variable] = fold.op
        self.known.pop(fold.variable, None)

    def by_first_thread(self, body: Body) -> Body:
        local = {declare.name for declare in find(body, Declare)}
        shared = {name for name, d in self.block.kernel.scope.declarations.items() if "__shared__" in d.type.qualifiers}
        private = (assigned(body) - local - shared) & self.block.kernel.scope.declarations.keys()
        arrays = [a for a in accesses(self.scope, body) if a.space == "local" and a.kind != "read"]
        if private or own_jumps(body) or names(body) & self.partial.keys() or {a.buffer for a in arrays} - local:
            raise Declined("its first thread goes on with values that the others lack")
        self.known = {name: value for name, value in self.known.items() if name not in assigned(body)}
        body = substitute(body, dict.fromkeys(OWN_INDICES, number(0)))
        return (If(Name("true"), body),) if local & self._declared_twice() else body

    def _declared_twice(self) -> set[str]:
        declared = [declare.name for declare in find(self.scope.body, Declare)]
        return {name for name in declared if declared.count(name) > 1}

    def as_strided(self, statement: For) -> Counted | None:
        """The loop, if the block's threads take its trips in turn."""
        own, block = counted(statement, self.scope), self.block
        if own is None or block.kernel.facts.constant(own.step) != len(block):
            return None
        start = self.scope.form(own.start)
        return own if block.values(start - start.without(*OWN_INDICES)) == list(range(len(block))) else None

    def strided(self, statement: For) -> For | None:
        if (own := self.as_strided(statement)) is None:
            return None
        base = self.scope.form(own.start).without(*OWN_INDICES)
        carried = check_carried(own, self.scope, self.block.kernel)
        folded = {fold.variable for fold in carried.folds}
        stays = [a for a in accesses(self.scope, own.body) if a.kind != "read" and a.space != "global"]
        if assigned(own.body) - {d.name for d in find(own.body, Declare)} != folded or stays or own_jumps(own.body):
            raise Declined("a strided loop carries more than sums, maxima and the like")
        if (names(statement) - folded) & self.partial.keys() or any(map(is_barrier, find(own.body, Stmt))):
            raise Declined("it uses one thread's part of a reduction")
        for fold in carried.folds:
            self.begin(fold)
        first = number(0) if base == ZERO else base.expr()
        new = loop(own.type, own.counter, first, own.stop, number(1), own.body)
        return replace(new, comments=statement.comments, remark=statement.remark)


def _with_loop_over_threads(block: Block, body: Body) -> tuple[Body, Body] | None:
    """Where each thread makes one leaf: all before the first tree as a loop over the threads, and the rest."""
    kernel, scope = block.kernel, scope_of(block.kernel, body)
    end = next((at for at, statement in enumerate(body) if as_reduced(statement)), 0)
    marks = [mark for statement in body if (mark := as_reduced(statement))]
    work, rest = body[: end - 1], body[end + len(marks) :]
    if not end or kernel.block != (len(block), 1, 1) or find(work, For) or own_jumps(work):
        return None
    if any(is_barrier(each) for each in find(work, Stmt)) or any(map(as_reduced, find(rest, Stmt))):
        return None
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
        return None
    types = {variable: scope.type_of(Name(variable)) or INT for variable, _ in marks}
    trip = rename(tuple(each for each in work if not (isinstance(each, Declare) and each.name in common)), leaves)
    trip += tuple(updated(op, Name(variable), Name(leaves[variable])) for variable, op in marks)
    trip = substitute(trip, {"threadIdx.x": Cast(UNSIGNED, Name(thread))})
    return (
        *(each for each in declared if each.name in common),
        *(Declare(types[variable], variable, identity(op, types[variable])) for variable, op in marks),
        loop(INT, thread, number(0), number(len(block)), number(1), trip),
    ), rest
