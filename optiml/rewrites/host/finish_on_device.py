"""Run in a kernel what the host computes from the device's results, so that nothing is copied or waited for."""

import contextlib
from dataclasses import replace

from optiml.rewrites.emit.functions import ahead_of, comment, definition, parameter_list
from optiml.rewrites.emit.launch_edits import without_dead_variables
from optiml.rewrites.host.asynchronous import check_one_stream, without_stalls
from optiml.rewrites.host.launcher import Launcher
from optiml.rewrites.host.round_trips import Trip, round_trips, travelling
from optiml.rewrites.reduction import lanes_per_row
from optiml.rewrites.rewrite import Option, ProgramRewrite, Settings
from optiml.source.declined import Declined
from optiml.source.edits import Splice, margin, splice
from optiml.source.kernel import Unit, without_unused
from optiml.source.kernel.fresh_names import FILE_LEVEL, claim
from optiml.source.kernel.statements import assign
from optiml.source.parser import parse_statements
from optiml.source.printer import show_body
from optiml.source.syntax import Assign, Body, Declare, Launch, Literal, Name, Stmt, Type, Unary, number
from optiml.source.trees import assigned, declared_by, declared_in, find, names

_NOTE = "What the host did between launches, with no copy to it and back."


def check_round_trips(unit: Unit) -> tuple[Launcher, set[str], list[Trip]]:
    launcher, stream = check_one_stream(unit)
    variables = travelling(launcher)
    if not variables:
        raise Declined("it copies no variable or array of its own to or from the device", "no_gain")
    if unit.terms.precision == "exact":
        raise Declined("the device may round in another way than the host", "precision")
    if stream != Literal("0") or launcher.function.template_parameters or launcher.function.owner:
        raise Declined("its launcher is no plain function on the default stream", "host_code")
    trips = round_trips(launcher, variables)
    for launch in (each for each in launcher.body if isinstance(each, Launch) and names(each) & variables):
        kernel, others = (
            unit.kernels.get(launch.kernel),
            [each for each in launch.arguments if not isinstance(each, Name)],
        )
        if names((*launch.config, *others)) & variables or names(launch) & variables & {*launcher.arrays}:
            raise Declined("a launch needs what the host has fetched", "host_code")
        if (
            not kernel
            or len(kernel.all_launches) > 1
            or launch.kernel in unit.terms.shared
            or kernel.function.template_parameters
            or unit.source.prototypes(launch.kernel)
        ):
            raise Declined(f"{launch.kernel} takes a fetched value, and must keep its parameters", "launch")
        kernel.check_launches_are_known()
    for trip in trips:
        first, last = (
            next(at for at, each in enumerate(launcher.body) if each is own)
            for own in (trip.statements[0], trip.statements[-1])
        )
        between = tuple(each for each in launcher.body[first:last] if not launcher.only_call(each))
        if names(trip.body) & assigned(between) - variables - declared_in(trip.body):
            raise Declined("the host changes the inputs of its work while it does that", "host_code")
    return launcher, variables, trips


def options(unit: Unit) -> list[Option]:
    check_round_trips(unit)
    return [Option(prior=0.99)]


def transform(unit: Unit, settings: Settings) -> str:
    launcher, variables, trips = check_round_trips(unit)
    source, function = unit.source, launcher.function
    takers = [each for each in launcher.body if isinstance(each, Launch) and names(each) & variables]
    types = {name: (launcher.written_type(name) or Type("")).bare for name in sorted(variables - {*launcher.arrays})}
    kept = {  # the variables that outlive a trip, with the buffers that hold them
        name: unit.fresh(f"{name}_on_device")
        for name in types
        if name in names(tuple(takers)) or sum(name in _mentioned(trip.body) for trip in trips) > 1
    }
    edits, kernels, taken = [], dict[str, str](), set(source.identifiers)
    for at, trip in enumerate(trips):
        earlier = {name for each in trips[:at] for name in _mentioned(each.body)}
        body = _with_kept(
            trip.body, {name: own for name, own in kept.items() if name in _mentioned(trip.body)}, types, earlier
        )
        written = [
            name
            for each in find(body, Assign)
            if not isinstance(each.target, Name)
            for name in sorted(names(each.target))
        ]
        pointers = {own: replace(types[name], pointers=1) for name, own in kept.items()}
        inputs = names(body) - declared_in(body)
        parameters = {
            name: type for name in sorted(inputs) if (type := pointers.get(name) or launcher.written_type(name))
        }
        result = next(
            (name for name in reversed(written) if name in parameters and parameters[name].pointers), "result"
        )
        name = claim(f"compute_{result.removeprefix('d_').removesuffix('_on_device')}", taken, FILE_LEVEL)
        listed = parameter_list({own: _as_parameter(type) for own, type in parameters.items()})
        kernels[name] = comment(_NOTE) + definition(
            f"__global__ void {name}", listed, f"{{\n{show_body(body, source.indent, 1)}\n}}"
        )
        new = [own for own in kept if own in _mentioned(trip.body) - earlier]
        allocations = "".join(
            f"{types[own].name}* {kept[own]}; cudaMalloc(&{kept[own]}, sizeof({types[own].name}));" for own in new
        )
        launch = Launch(name, (), (number(1), number(1)), tuple(map(Name, parameters)))
        edits.append(_inserted(unit, trip.statements[-1], (*parse_statements(allocations), launch)))
    for name, pointer in kept.items():
        users = [*takers, *(trip.statements[-1] for trip in trips if name in _mentioned(trip.body))]
        last = max(
            (each for each in users if each not in takers or name in names(each)), key=lambda each: each.span or (0, 0)
        )
        edits.append(_inserted(unit, last, parse_statements(f"cudaFree({pointer});")))
    edits += [edit for launch in takers for edit in _taking_pointers(unit, launch, kept, types)]
    gone = [
        each for each in launcher.body if not isinstance(each, Launch) and (names(each) | declared_by(each)) & variables
    ]
    edits.append(ahead_of(source, function.span, *kernels.values()))
    text = without_dead_variables(source, splice(source.text, [*edits, *launcher.without(gone)]))
    for name in kernels:
        text = _with_lanes(unit.with_text(text), name)
    return without_stalls(unit, text)


def _mentioned(body: Body) -> set[str]:
    return names(body) | {name for statement in body for name in declared_by(statement)}


def _as_parameter(type: Type) -> Type:
    return Type(type.name, type.pointers, ("const",) if type.pointers and "const" in type.qualifiers else ())


def _with_kept(body: Body, kept: dict[str, str], types: dict[str, Type], earlier: set[str]) -> Body:
    """With the loads of what earlier trips left, and the stores of what this one sets for later."""
    loads = [Declare(types[name], name, Unary("*", Name(own))) for name, own in kept.items() if name in earlier]
    is_set = assigned(body) | {each.name for each in body if isinstance(each, Declare) and each.value}
    stores = [assign(Unary("*", Name(own)), Name(name)) for name, own in kept.items() if name in is_set]
    return without_unused((*loads, *body, *stores))


def _inserted(unit: Unit, after: Stmt, body: Body) -> Splice:
    """On lines of their own, below the statement's."""
    assert after.span is not None
    outer, rest = margin(unit.text, after.span[0]), unit.text[after.span[1] :].partition("\n")[0]
    lines = [outer + line for line in show_body(body, unit.source.indent).split("\n")]
    if rest.strip() and not rest.strip().startswith("//"):
        return Splice((after.span[1] + rest.startswith(" "),) * 2, " ".join(map(str.strip, lines)) + " ")
    return Splice((after.span[1] + len(rest) + 1,) * 2, "\n".join([*lines, ""]))


def _taking_pointers(unit: Unit, launch: Launch, kept: dict[str, str], types: dict[str, Type]) -> list[Splice]:
    """The kernel loads what it used to be passed."""
    kernel, edits, loads = unit.kernels[launch.kernel], [], []
    for parameter, argument in zip(kernel.function.parameters, launch.arguments, strict=True):
        if isinstance(argument, Name) and argument.name in kept and argument.span:
            pointer = kernel.fresh(f"{parameter.name}_on_device")
            edits.append(Splice(parameter.span, f"const {types[argument.name].name}* {pointer}"))
            edits.append(Splice(argument.span, kept[argument.name]))
            loads.append(f"\n{unit.source.indent}{parameter.type_text} {parameter.name} = *{pointer};")
    return [*edits, Splice((kernel.function.body_span[0] + 1,) * 2, "".join(loads))]


def _with_lanes(unit: Unit, name: str) -> str:
    """One thread would be slower at a loop than the host was."""
    with contextlib.suppress(Declined):
        best = max(lanes_per_row.options(unit.kernels[name]), key=lambda option: option.prior)
        return lanes_per_row.transform(unit.kernels[name], {**best.settings, "scalar": 1})
    return unit.text


REWRITE = ProgramRewrite(
    name="finish_on_device",
    title="Keep the host's share of the work on the device",
    rationale="Each copy to the host and back leaves the GPU idle until the host has seen it.",
    size="algorithm",
    relieves=("launch",),
    options=options,
    transform=transform,
)
