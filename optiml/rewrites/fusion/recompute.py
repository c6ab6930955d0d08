"""Compute the elements of a workspace where later kernels read them, in place of the kernel that filled it."""

from dataclasses import dataclass, replace

from optiml.rewrites.contraction.analysis import is_contraction
from optiml.rewrites.emit.functions import ahead_of, braced, comment, definition, parameter_list, removal
from optiml.rewrites.emit.launch_edits import without_dead_variables
from optiml.rewrites.fusion.formulas import folds_in
from optiml.rewrites.fusion.runs import Run, points_of, runs_of
from optiml.rewrites.fusion.workspaces import in_place_of, upkeep_of
from optiml.rewrites.rewrite import Option, ProgramRewrite, Settings
from optiml.source.ctype import INT, is_number, size_of
from optiml.source.declined import Declined, accepted
from optiml.source.edits import splice
from optiml.source.host import LaunchSite
from optiml.source.kernel import ZERO, Access, Kernel, Poly, Unit, without_unused
from optiml.source.kernel.fresh_names import claim, fresh
from optiml.source.kernel.poly import LONG
from optiml.source.printer import show_type
from optiml.source.syntax import Binary, Body, Call, Cast, Expr, For, Index, Jump, Launch, Name, Type, While
from optiml.source.trees import find, names, replace_where, substitute, transform, uncommented

_LONGEST_FORMULA = 150  # in nodes


@dataclass(frozen=True)
class Filling:
    """The first launch of the run gives the buffer's element `element` the `value`."""

    run: Run
    buffer: str
    type: Type
    element: str
    is_wide: bool
    value: Expr
    inputs: dict[str, Type]
    tests: list[Expr]
    readers: dict[int, str]  # the places in the run of the launches that read it, each with its parameter


def check_filling(run: Run) -> Filling:
    memory, source = run.memory_after(1), run.unit.source
    buffer = next(iter(memory.stores), "")
    allocations = [call for call in find(upkeep_of(run, buffer), Call) if call.function.startswith("cudaMalloc")]
    if len(memory.stores) != 1 or memory.mixed or len(allocations) != 1:
        raise Declined("it fills more than a workspace that only the next launches read", "dependence")
    store = memory.stores[buffer]
    ranges, type = memory.ranges, (run.host.type_of(Name(buffer)) or INT).element
    count = run.host.form(allocations[0].arguments[1]).divided(size_of(type) or 1)
    element = ranges.add("element", count) if count and is_number(type) else ""
    place = ranges.solve(store.index, store.variables, Poly.of(element)) if element else None
    if place is None or buffer in names(store.value):
        raise Declined(f"it does not fill all of `{buffer}`", "dependence")
    own = Name(element)  # what is loaded from the place that is stored to needs no digits
    alike = transform(
        store.value,
        lambda n: replace(n, index=own) if isinstance(n, Index) and ranges.scope.form(n.index) == store.index else None,
    )
    value = ranges.tidy(alike, place)
    if folds_in(value) or len(find(value, Expr)) > _LONGEST_FORMULA:
        raise Declined("an element costs too much to compute again", "no_gain")
    inputs, readers, written = run.parameters(names(value)), dict[int, str](), set[str]()
    for at, (kernel, site) in enumerate(zip(run.kernels[1:], run.sites[1:], strict=True), 1):
        kernel.check_launches_are_known()
        if parameter := _reading_parameter(kernel, site, buffer, type):
            readers[at] = parameter
        for name in {a.buffer for a in kernel.accesses if a.kind != "read" and a.space == "global"}:
            if name not in kernel.parameters:
                raise Declined(f"it cannot be told what {kernel.name} changes", "dependence")
            written.add(find(run.argument(kernel, site, name), Name)[0].name)
    if len(run.sites) - 1 not in readers:
        raise Declined(f"{run.kernels[-1].name} does not read `{buffer}`", "no_gain")
    if written & inputs.keys() or (names(value) - source.constants.keys()) & source.variables.keys():
        raise Declined(f"what `{buffer}` is made from may change before it is read", "dependence")
    tests = run.apart_tests([name for name in inputs if inputs[name].pointers], sorted(written))
    return Filling(run, buffer, type, element, store.index.wide, value, inputs, tests, readers)


def _reading_parameter(kernel: Kernel, site: LaunchSite, buffer: str, type: Type) -> str:
    given = dict(zip(kernel.parameters, site.statement.arguments, strict=True))
    found = [name for name, value in given.items() if buffer in names(value)]
    loads = [access for access in kernel.accesses if access.buffer in found]
    is_plain = all(
        (a.kind, a.type, a.width) == ("read", type, 1) and a.index and kernel.scope.is_pure(a.node, loads=True)
        for a in loads
    )
    if len(found) > 1 or any(given[name] != Name(buffer) for name in found) or not is_plain:
        raise Declined(f"{kernel.name} does more with `{buffer}` than read its elements", "dependence")
    if found and found[0] in names(_without_loads(kernel, found[0], "", ())):
        raise Declined(f"{kernel.name} passes `{buffer}` on", "dependence")
    return found[0] if found else ""


def _subscript(load: Access, kernel: Kernel) -> Expr:
    """In its author's words, if those are plain."""
    match load.node:
        case Index(Name(base), index) if base == load.buffer:
            return index
        case Index(Name(base), index) if isinstance(row := kernel.scope.definitions.get(base), Binary):
            if (row.op, row.left) == ("+", Name(load.buffer)):
                is_wide = size_of(kernel.scope.type_of(row.right)) == 8
                return Binary("+", row.right if is_wide else Cast(LONG, row.right), index)
    return (load.index or ZERO).expr()


def _without_loads(kernel: Kernel, parameter: str, function: str, arguments: tuple[Expr, ...]) -> Body:
    calls: dict[int, Expr] = {}
    for load in [access for access in kernel.accesses if access.buffer == parameter]:
        calls[id(load.node)] = Call(function, (_subscript(load, kernel), *arguments))
    return without_unused(replace_where(kernel.body, lambda node: calls.get(id(node))))


def _fillings(unit: Unit) -> dict[str, Filling]:
    runs, found = (run for run in runs_of(unit) if len(run.sites) > 1), dict[str, Filling]()
    for filling in accepted(check_filling, runs, "no two launches follow each other on one stream"):
        found.setdefault(filling.buffer, filling)
    return found


def options(unit: Unit) -> list[Option]:
    """Where its readers only stream, `fuse` does as well. A contraction repeats it for every tile."""
    offered = []
    for buffer, filling in _fillings(unit).items():
        readers = [filling.run.kernels[at] for at in filling.readers]
        streams = all(
            not find(k.body, For) and not find(k.body, While) and all(a.kind != "atomic" for a in k.accesses)
            for k in readers
        )
        is_repeated = any(is_contraction(kernel) for kernel in readers)
        divides = any(node.op in "/%" and node.left == Name(filling.element) for node in find(filling.value, Binary))
        offered.append(Option({"buffer": buffer}, 0.4 if streams or is_repeated or divides else 0.95))
    return offered


def _reader(filling: Filling, at: int, function: str) -> tuple[str, Launch]:
    """The kernel with the function in place of its loads, and its launch."""
    kernel, launch, parameter = filling.run.kernels[at], filling.run.sites[at].statement, filling.readers[at]
    given = {name: value for name, value in zip(kernel.parameters, launch.arguments, strict=True) if name != parameter}
    types, taken, passed = (
        {name: kernel.parameters[name] for name in given},
        kernel.taken | {*kernel.scope.declarations},
        [],
    )
    for name, type in filling.inputs.items():
        same = [
            own
            for own in given
            if given[own] == Name(name) and types[own].bare == type.bare and own not in kernel.scope.mutable
        ]
        passed.append(own := same[0] if same else claim(name, taken))
        given[own], types[own] = Name(name), types.get(own, type)
    name = filling.run.unit.fresh(f"{kernel.name}_fused")
    head = kernel.source.text[kernel.function.span[0] : kernel.function.name_span[0]] + name
    body = braced(kernel, _without_loads(kernel, parameter, function, tuple(map(Name, passed))))
    return definition(head, parameter_list(types), body), replace(launch, kernel=name, arguments=tuple(given.values()))


def transform_text(unit: Unit, settings: Settings) -> str:
    filling = _fillings(unit).get(settings["buffer"])
    if filling is None:
        raise Declined(f"`{settings['buffer']}` is no such workspace", "settings")
    run, source, (first, *later) = filling.run, unit.source, filling.run.kernels
    function, element = unit.fresh(f"{filling.buffer}_at"), fresh("element", {*filling.inputs, *names(filling.value)})
    result = Jump("return", substitute(filling.value, {filling.element: Name(element)}))
    helper = comment(f"What {first.name} stores to an element of {filling.buffer}.") + definition(
        f"static __device__ {show_type(filling.type)} {function}",
        parameter_list({element: LONG if filling.is_wide else INT, **filling.inputs}),
        braced(first, (result,)),
    )
    readers = {at: _reader(filling, at, function) for at in filling.readers}
    launches = [readers[at][1] if at in readers else site.statement for at, site in enumerate(run.sites)][1:]
    new = tuple(uncommented(launch) for launch in launches)
    change = in_place_of(run, [first.analysed(points_of).kernel, *later], [filling.buffer], filling.tests, new)
    definitions = [*change.definitions, helper, *(text for text, _ in readers.values())]
    edits = [ahead_of(source, run.sites[0].host.span, *definitions), *change.edits]
    for kernel in [run.kernels[at] for at in (0, *readers) if not change.keeps_old_launches]:
        is_used = kernel.all_launches[1:] or source.prototypes(kernel.name) or kernel.name in unit.terms.shared
        edits += [] if is_used else [removal(source, kernel.function)]
    return without_dead_variables(source, splice(source.text, edits))


REWRITE = ProgramRewrite(
    name="recompute",
    title="Compute a workspace's elements where they are read",
    rationale="They are then neither stored nor loaded, and a launch and an allocation are saved.",
    size="algorithm",
    relieves=("dram", "launch", "l2"),
    options=options,
    transform=transform_text,
)
