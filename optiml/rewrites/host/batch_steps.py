"""Launches in which each element meets a partner, `i ^ mask`, as one launch for as many as stay within a tile.

These are the steps of a sorting network, or of a transform such as Walsh and Hadamard's. A tile holds the elements
whose indices differ only in the bits of some masks, so distant partners share one too. The host's loops stay as they
are: a queue decides at run time where a batch ends. Every element below the kernel's own bound is taken to exist.
"""

from dataclasses import dataclass, replace

from optiml.rewrites.emit.guards import guards_of
from optiml.rewrites.emit.launch_edits import is_governed, replace_statement
from optiml.rewrites.emit.skeleton import skeleton
from optiml.rewrites.host.asynchronous import without_stalls
from optiml.rewrites.host.runtime_calls import only_acts_on_errors, runtime_calls, stream_of
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.source.ctype import is_builtin_type, size_of
from optiml.source.declined import Declined
from optiml.source.edits import Splice, margin, splice
from optiml.source.host import AS_TUNED
from optiml.source.kernel import (
    ONE,
    Access,
    Kernel,
    Poly,
    may_change,
    may_share_buffer,
    without_returns,
    without_unused,
)
from optiml.source.kernel.comparisons import in_order, slack
from optiml.source.kernel.fresh_names import claim
from optiml.source.printer import reindent, show_type
from optiml.source.syntax import (
    BUILTINS,
    Binary,
    Body,
    Call,
    Declare,
    Evaluate,
    Expr,
    For,
    If,
    Index,
    Jump,
    Launch,
    Literal,
    Name,
    Node,
    Stmt,
    Type,
    While,
)
from optiml.source.trees import conjuncts, find, head_of, names, replace_where

_TILE_BYTES = 32 * 1024
_MOST_SCALAR_BYTES = 40  # of a step, so that a batch fits a kernel's parameters
_LOCALS = ["steps", "step", "next", "place", "e", "slot", "partner_slot"]  # of the skeleton's kernel
_LOCALS += ["held", "grid", "block", "stream", "points", "elements", "apart", "fits"]  # and of its queue


@dataclass(frozen=True)
class _Network:
    point: Declare  # the thread's index
    block: Expr  # the size that it takes its block to have
    mask: Expr
    own: list[Access]  # of the buffers that it changes, at the point
    partners: list[Access]
    bound: Expr | None  # of the point's index
    is_bounded: bool  # the partner's too

    @property
    def buffers(self) -> list[str]:
        return list(dict.fromkeys(access.buffer for access in (*self.own, *self.partners)))


def check_elements_meet_partners(kernel: Kernel) -> _Network:
    scope = kernel.scope
    scope.check_threads_are_independent()
    point = next((each for each in kernel.body if isinstance(each, Declare) and names(each) & BUILTINS), None)
    form = scope.form(Name(point.name)) if point and point.name in scope.definitions else ONE
    block, rest = form.coefficient("blockIdx.x"), tuple(each for each in kernel.body if each is not point)
    if (
        not point
        or not block
        or form != block * Poly.of("blockIdx.x") + Poly.of("threadIdx.x")
        or names(rest) & BUILTINS
    ):
        raise Declined("its threads do not each take one element of a line", "thread_index")
    changes = [access for access in kernel.accesses if access.kind != "read" and access.space != "local"]
    found = [access for access in kernel.accesses if may_change(changes, [access], kernel.facts)]
    own, partners = ([access for access in found if (access.index == form) == side] for side in (True, False))
    masks = {_mask_of(access.index, form, kernel) for access in partners}
    is_plain = all(
        a.kind != "atomic" and a.buffer in kernel.parameters and isinstance(a.node, Index) and a.width == 1
        for a in found
    )
    if len(masks) != 1 or not (mask := masks.pop()) or not is_plain:
        raise Declined("what it changes are not elements and their partners at `i ^ mask`")
    if any(a.buffer != b.buffer and may_share_buffer(a, b, kernel.facts) for a in found for b in changes):
        raise Declined("two of its buffers may be one", "dependence")
    partner = partners[0].index
    limits = [_limits(access, form, partner, kernel) for access in found]
    both, alone = (set.intersection(*(each[at] for each in limits)) for at in (0, 1))
    return _Network(point, block.expr(), mask, own, partners, next(iter(both or alone), None), bool(both))


def _mask_of(index: Poly | None, point: Poly, kernel: Kernel) -> Expr | None:
    atom = index.atoms[0] if index and len(index.atoms) == 1 and index == Poly.of_atom(index.atoms[0]) else None
    match atom and atom.expr:
        case Binary("^", left, right):
            mask = right if kernel.scope.form(left) == point else left if kernel.scope.form(right) == point else None
            return (
                mask if mask and kernel.scope.is_size(kernel.scope.form(mask)) and not names(mask) & BUILTINS else None
            )
    return None


def _limits(access: Access, point: Poly, partner: Poly | None, kernel: Kernel) -> tuple[set[Expr], set[Expr]]:
    """The sizes that both indices are below when the access happens, and those that the point's is below."""
    scope, below = kernel.scope, list[tuple[Poly, Expr]]()
    for test in conjuncts(access.conditions):
        if isinstance(test, Binary) and test.op in ("<", ">") and slack(test, scope):
            small, large = in_order(test)
            below.append((scope.form(small), large))
    sizes = [
        {
            size
            for small, size in below
            if small == index and scope.is_size(scope.form(size)) and not names(size) & scope.declarations.keys()
        }
        for index in (point, partner)
    ]
    if any(small == point and scope.form(large) == partner for small, large in below):
        sizes[0] |= sizes[1]
    return sizes[0] if access.index == point else sizes[0] & sizes[1], sizes[0]


def _host_loop(kernel: Kernel) -> Stmt:
    """The loop that does nothing but launch the kernel, and compute its arguments."""
    kernel.check_launches_are_known()
    source, host = kernel.source, kernel.launches[0].host
    loops = [
        each
        for each in source.body(host)
        if isinstance(each, For | While) and kernel.launches[0].statement in find(each, Launch)
    ]
    if not loops or not loops[0].span or is_governed(source, loops[0].span[0]):
        raise Declined("it is not launched in a loop of its launcher's own", "host_code")
    for statement in find(loops[0], Stmt):
        if isinstance(statement, Launch):
            is_alone = statement.kernel == kernel.name and statement.config[2:3] in ((), (Literal("0"),))
        else:
            calls = runtime_calls(head_of(statement), source)
            leaves = isinstance(statement, If) and Jump("return") in find(statement, Jump)
            is_alone = calls == [] and (not leaves or only_acts_on_errors(statement))
        if not is_alone:
            raise Declined("the loop that launches it does other work, or waits", "host_code")
    function = kernel.function
    if function.template_parameters or function.qualified_name != kernel.name or function.span[0] > host.span[0]:
        raise Declined("it is no plain function ahead of its launcher", "launch")
    return loops[0]


def _without_waits(kernel: Kernel) -> Kernel:
    unit = kernel.unit
    return unit.with_text(without_stalls(unit, unit.text)).kernels[kernel.name]


def _element_bytes(kernel: Kernel, network: _Network) -> int:
    types = [kernel.typer.standard(each) for each in kernel.parameters.values()]
    sizes = [size_of(type) or 0 for type in types if not type.pointers]
    elements = [size_of(kernel.typer.standard(kernel.parameters[name]).element) or 0 for name in network.buffers]
    is_named = all(kernel.parameters[name].pointers == 1 for name in network.buffers)
    if (
        not all(sizes + elements)
        or 8 * len(sizes) > _MOST_SCALAR_BYTES
        or not is_named
        or not all(is_builtin_type(type.name) for type in types)
    ):
        raise Declined("its parameters are too many, or not all numbers and arrays of numbers", "parameter")
    return sum(elements)


def options(kernel: Kernel) -> list[Option]:
    network = check_elements_meet_partners(kernel)
    _host_loop(_without_waits(kernel))
    most = min(12, (_TILE_BYTES // _element_bytes(kernel, network)).bit_length() - 1)
    shapes = ((most, 1024, 0.98), (most, 512, 0.6), (most - 1, 512, 0.5))
    return [Option({"bits": bits, "threads": min(threads, 2**bits)}, prior) for bits, threads, prior in shapes]


def transform(kernel: Kernel, settings: Settings) -> str:
    kernel = _without_waits(kernel)
    network, loop, unit, source = check_elements_meet_partners(kernel), _host_loop(kernel), kernel.unit, kernel.source
    taken = kernel.taken | set(kernel.scope.declarations)
    own = {word: claim(word, taken) for word in _LOCALS} | {"each": claim("PER_THREAD", taken)}
    tiles = {name: claim(f"{name}_tile", taken) for name in network.buffers}
    guards, types = guards_of(kernel), kernel.parameters
    tests: list[Expr] = [Name(unit.fresh(kernel.name + AS_TUNED))] if guards.definition else []
    tests += [] if network.block == Name("blockDim.x") else [Binary("==", Name(f"{own['block']}.x"), network.block)]
    hints = {"bits": "TILE_BITS", "threads": "TILE_THREADS", "spread": "spread_bits"}
    hints |= {word: f"{kernel.name}_{word}" for word in ("steps", "batched", "queue")}
    words = {key: unit.fresh(hint) for key, hint in hints.items()}
    text = skeleton(
        "batch_steps",
        **words,
        kernel=kernel.name,
        settings=settings,
        own=own,
        tiles=tiles,
        tests=tests,
        scalars={name: type.bare for name, type in types.items() if not type.pointers},
        pointers={name: replace(type, suffix=()) for name, type in types.items() if type.pointers},
        parameters=", ".join(f"{show_type(replace(type, suffix=()))} {name}" for name, type in types.items()),
        arguments=", ".join(types),
        body=_in_tiles(kernel, network, tiles, own),
        elements=network.bound or Name(own["points"]),
        mask=network.mask,
        is_bounded=network.is_bounded,
    )
    assert loop.span is not None
    queue, (start, end) = Name(unit.fresh("queue")), loop.span
    outer = margin(source.text, start)
    edits = [
        Splice(
            (kernel.function.span[1],) * 2,
            "\n\n" + reindent("\n\n".join(filter(None, [guards.definition, text])), source.indent),
        ),
        Splice((start, start), f"{words['queue']} {queue.name};\n{outer}"),
        Splice((end, end), f"\n{outer}{queue.name}.flush();"),
    ]
    for launch in find(loop, Launch):
        call = Call(".launch", (*launch.config[:2], stream_of(launch), *launch.arguments), receiver=queue)
        edits.append(replace_statement(source, launch, (Evaluate(call),)))
    return splice(source.text, edits)


def _in_tiles(kernel: Kernel, network: _Network, tiles: dict[str, str], own: dict[str, str]) -> Body:
    slots = {id(access.node): Index(Name(tiles[access.buffer]), Name(own["slot"])) for access in network.own}
    slots |= {
        id(access.node): Index(Name(tiles[access.buffer]), Name(own["partner_slot"])) for access in network.partners
    }

    def change(node: Node) -> Node | None:
        if node is network.point:
            return replace(
                network.point, value=Index(Name(own["place"]), Name(own["e"])), type=_spelled(network.point, kernel)
            )
        return slots.get(id(node))

    body = without_returns(replace_where(kernel.body, change), kernel.scope.typer)
    if body is None or names(without_unused(body)) & tiles.keys():
        raise Declined("it returns from inside a loop, or passes its buffers on", "loop")
    return without_unused(body)


def _spelled(declare: Declare, kernel: Kernel) -> Type:
    return kernel.scope.type_of(Name(declare.name)) or declare.type if declare.type.name == "auto" else declare.type


REWRITE = KernelRewrite(
    name="batch_steps",
    title="Run a network's steps in batches, in shared memory",
    rationale="Each launch of one step takes the whole array through memory. A tile takes it through once for many.",
    size="algorithm",
    relieves=("launch", "dram", "l2"),
    options=options,
    transform=transform,
)
