"""Launches in a row that leave one buffer behind, and the host code that runs one kernel in their place."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from optiml.rewrites.attention.formulas import Memory, Reader, Store
from optiml.rewrites.attention.ranges import Ranges
from optiml.rewrites.contraction.views import own_copy, serial_points, widest, with_digits
from optiml.rewrites.emit.guards import guards_of
from optiml.rewrites.emit.launch_edits import at_site, replace_statement
from optiml.rewrites.general.fusion_legality import consecutive
from optiml.rewrites.general.host_code import WAITS, blocks_of, is_only
from optiml.source.ctype import is_integer, is_pointer
from optiml.source.declined import Declined
from optiml.source.edits import Splice, deletion
from optiml.source.host import LaunchSite
from optiml.source.kernel import Domain, Facts, Kernel, Scope, Unit
from optiml.source.kernel.facts import are_apart
from optiml.source.syntax import (
    Binary,
    Body,
    Call,
    Cast,
    Declare,
    Evaluate,
    Expr,
    If,
    Index,
    Member,
    Name,
    Node,
    Opaque,
    Unary,
    number,
)
from optiml.source.trees import assigned, chain, find, names, transform, walk

_LONGEST_RUN = 6


@dataclass(frozen=True, eq=False)
class Run:
    unit: Unit
    sites: tuple[LaunchSite, ...]
    between: Body  # waits, declarations and error checks

    @functools.cached_property
    def kernels(self) -> list[Kernel]:
        return [self.unit.kernels[site.statement.kernel.rpartition("::")[2]] for site in self.sites]

    @functools.cached_property
    def host(self) -> Scope:
        source, function = self.unit.source, self.sites[0].host
        return Scope(source, source.body(function), source.typer(function), source.constants)

    def facts(self, variables: set[str]) -> Facts:
        """Of the host's variables, as if they were a kernel's parameters."""
        site, own = self.sites[-1], self.kernels[0].facts
        site = replace(site, arguments={name: site.variables.get(name, Name(name)) for name in variables})
        return Facts([site], own.entry, own.terms, self.host.constants, {}, own.private)

    def upkeep(self, buffer: str) -> Body | None:
        """The statements that allocate and free a workspace, if nothing but they and the run mention it."""
        source, body = self.unit.source, self.host.body
        statements = [s for block in blocks_of(body) for s in block if buffer in names(s)]
        calls = ("cudaMalloc", "cudaMallocAsync", "cudaFree", "cudaFreeAsync")
        found = tuple(
            s for s in statements if (call := is_only(s, source, *calls)) and buffer in names(call.arguments[0])
        )
        found = tuple(
            s for s in found if not any(node is s for other in found if other is not s for node in walk(other))
        )
        known = (*found, *(site.statement for site in self.sites))
        declare = self.host.declarations.get(buffer)
        if declare is None:
            is_own = self.sites[0].host.name == self.unit.entry and self.unit.terms.buffers.get(buffer, "").startswith(
                "scratch"
            )
        else:
            is_own = "static" not in declare.type.qualifiers and any(assigned(s) == {buffer} for s in found)
        mentions = [find(tree, Name).count(Name(buffer)) for tree in (body, known)]
        return (
            found if is_own and mentions[0] == mentions[1] and buffer not in names(tuple(find(body, Opaque))) else None
        )


@dataclass(frozen=True)
class Effect:
    """All that a run leaves behind."""

    buffer: str
    store: Store
    ranges: Ranges
    workspaces: tuple[str, ...]


def runs_of(unit: Unit) -> Iterator[Run]:
    """The longest first, for each last launch."""
    before = {id(pair.late): pair for pair in consecutive(unit)}
    for site in unit.launches:
        kernel = unit.kernels.get(site.statement.kernel.rpartition("::")[2])
        if not kernel or not any(timed is site for timed, _ in kernel.facts.timed_launches):
            continue
        found = [Run(unit, (site,), ())]
        while (pair := before.get(id(found[-1].sites[0]))) and len(found) < _LONGEST_RUN:
            found.append(Run(unit, (pair.early, *found[-1].sites), pair.between + found[-1].between))
        yield from reversed(found)


def effect_of(run: Run) -> Effect:
    host = run.host
    hidden = frozenset({*host.declarations, *(parameter.name for parameter in run.sites[0].host.parameters)})
    constants = {name: value for name, value in host.constants.items() if name not in hidden}
    ranges = Ranges(Scope(host.source, (), host.typer, constants, frozenset()), hidden)
    memory = Memory(ranges)
    if assigned(run.between) & names(tuple(site.statement for site in run.sites)):
        raise Declined("the host changes an argument between the launches", "host_code")
    for at, (kernel, site) in enumerate(zip(run.kernels, run.sites, strict=True)):
        if kernel.function.template_parameters or sum(s.statement is site.statement for s in run.unit.launches) > 1:
            raise Declined(f"{kernel.name} is a template, or its launch serves several calls", "launch")
        kernel.check_launches_are_known()
        domain = kernel.analysed(_points)
        given = {
            name: _argument(domain.kernel, site, name, host)
            for name in (*kernel.parameters, *domain.kernel.facts.implied)
        }
        Reader(domain, given, ranges, f"${at}$").run(memory)
    workspaces = tuple(buffer for buffer in memory.stores if run.upkeep(buffer) is not None)
    visible = [buffer for buffer in memory.stores if buffer not in workspaces]
    if len(visible) != 1 or visible[0] in memory.mixed:
        raise Declined(
            "it leaves more than one result, since a buffer between its steps may be read later", "dependence"
        )
    store = memory.stores[visible[0]]
    if names(store.value) & memory.stores.keys():
        raise Declined("it reads what a buffer held before it stores to that", "dependence")
    return Effect(visible[0], store, ranges, workspaces)


def _points(kernel: Kernel) -> Domain:
    return widest(with_digits(serial_points(own_copy(kernel))))


def _argument(kernel: Kernel, site: LaunchSite, name: str, host: Scope) -> Expr:
    def component(node: Node) -> Expr | None:
        whole = (
            host.definitions.get(node.base.name) if isinstance(node, Member) and isinstance(node.base, Name) else None
        )
        if (
            isinstance(node, Member)
            and isinstance(whole, Call)
            and whole.function == "dim3"
            and len(whole.arguments) > 1
        ):
            return (*whole.arguments, number(1))["xyz".index(node.name)]
        return None

    value, type = transform(at_site(kernel, site, Name(name)), component), kernel.typer.of(Name(name))
    if not host.is_pure(value) or type is None:
        raise Declined(f"the argument for `{name}` is not a plain value", "host_code")
    if is_integer(type):
        return host.resolve(value)
    if not is_pointer(type):
        return value if host.type_of(value) == type else Cast(type, value)
    match host.resolve(value):
        case Name(buffer):
            return Binary("+", Name(buffer), number(0))
        case Binary("+", Name(buffer), offset) | Unary("&", Index(Name(buffer), offset)) if is_pointer(
            host.type_of(Name(buffer))
        ):
            return Binary("+", Name(buffer), offset)
    raise Declined(f"it cannot be told which buffer `{name}` is", "host_code")


def apart_tests(run: Run, effect: Effect, inputs: list[str]) -> list[Expr]:
    """One kernel stores results while it still reads its inputs, and leaves the workspaces alone."""
    written = (effect.buffer, *effect.workspaces)
    facts = run.facts({*written, *inputs})
    pairs = [(a, b) for a in (*inputs, *written) for b in written if a != b and facts.may_alias(a, b)]
    if not all(facts.coincide(a, b) for a, b in pairs):
        raise Declined("its buffers may overlap", "dependence")
    return [are_apart(Name(a), Name(b)) for a, b in pairs]


def in_place_of(run: Run, effect: Effect, tests: list[Expr], launch: Body) -> tuple[list[Splice], str]:
    """The edits of the host function, and what its guards need defined. Only the old launches get workspaces."""
    source, last = run.unit.source, run.sites[-1].statement
    guards = [guards_of(kernel.analysed(_points).kernel) for kernel in run.kernels]
    needs = [
        test for own, site in zip(guards, run.sites, strict=True) for test in own.tests.get(site.statement.span, ())
    ]
    block = next(block for block in blocks_of(run.host.body) if any(statement is last for statement in block))
    upkeep = [found for buffer in effect.workspaces if _can_move(found := run.upkeep(buffer) or (), buffer, block, run)]
    waits = [statement for statement in run.between if is_only(statement, source, *WAITS)]
    ahead, behind = (tuple(Opaque(source.text[slice(*pair[at].span or (0, 0))]) for pair in upkeep) for at in (0, 1))
    old = (*ahead, *(replace(site.statement, comments=(), remark="") for site in run.sites), *behind)
    later = block[next(at for at, statement in enumerate(block) if statement is last) :]
    if any(is_only(free, source, "cudaFree") for _, free in upkeep) and not any(
        is_only(s, source, *WAITS) for s in later
    ):
        launch += (Evaluate(Call("cudaDeviceSynchronize")),)  # as cudaFree did
    gone = [*(site.statement for site in run.sites[:-1]), *waits, *(statement for pair in upkeep for statement in pair)]
    edits = [replace_statement(source, last, (If(chain("&&", dict.fromkeys([*needs, *tests])), launch, old),))]
    edits += [deletion(source.text, statement.span) for statement in gone if statement.span]
    return edits, "\n\n".join(dict.fromkeys(own.definition for own in guards if own.definition))


def _can_move(upkeep: Body, buffer: str, block: Body, run: Run) -> bool:
    is_beside = len(upkeep) == 2 and all(any(each is statement for statement in block) for each in upkeep)
    calls = tuple(call for call in find(run.host.body, Call) if not call.function.startswith("cuda"))
    changing = assigned(run.host.body) | (names(calls) & run.host.mutable)
    return is_beside and names(upkeep) & changing <= {buffer, *(each.name for each in find(upkeep, Declare))}
