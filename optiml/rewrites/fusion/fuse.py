"""Run consecutive launches as one kernel, so that what one writes and the next reads stays in a register."""

import contextlib
from dataclasses import replace

from optiml.rewrites.emit.functions import braced, comment, definition, parameter_list
from optiml.rewrites.emit.kernel_edits import launch_at
from optiml.rewrites.emit.launch_edits import at_site, without_dead_variables
from optiml.rewrites.emit.threads import point_version
from optiml.rewrites.fusion.forward_stores import forwarded
from optiml.rewrites.fusion.pairs import Dense, Pair, as_later, check_point_to_point, consecutive, facts_of_both
from optiml.rewrites.fusion.runs import Run
from optiml.rewrites.fusion.workspaces import in_place_of
from optiml.rewrites.rewrite import LIKELIEST, THEN, Option, ProgramRewrite, Settings
from optiml.source.declined import Declined, accepted
from optiml.source.edits import Splice, above_comments, splice
from optiml.source.kernel import ONE, Unit, domain_of
from optiml.source.kernel.fresh_names import claim
from optiml.source.syntax import Binary, Body, Declare, Expr, For, Launch, Name, Type
from optiml.source.trees import find, names, rename, transform

Parameters = dict[str, tuple[Type, Expr]]  # each with its type and the host's argument


def check_fusable(pair: Pair) -> tuple[Dense, Dense]:
    first, second = pair.first.function, pair.second.function
    if first.qualified_name.removesuffix(first.name) != second.qualified_name.removesuffix(second.name):
        raise Declined("the kernels are in different namespaces", "host_code")
    if second.template_parameters and (second.template_parameters, pair.late.template) != (
        first.template_parameters,
        pair.early.template,
    ):
        raise Declined("the kernels have different template parameters", "host_code")
    if max(first.span[1], second.span[1]) > pair.early.host.span[0]:
        raise Declined("a kernel is defined after its launch", "host_code")
    numberings = check_point_to_point(pair)
    domain = domain_of(pair.second)
    if any(access.loops and domain.axes_of(access.node) for access in domain.accesses):
        raise Declined(f"{second.name} has loops over data, which are better tuned in a kernel of their own", "no_gain")
    return numberings


def _fusable(unit: Unit) -> list[Pair]:
    return list(
        accepted(
            lambda pair: (pair, check_fusable(pair))[0],
            consecutive(unit),
            "no two launches follow each other on one stream",
        )
    )


def _merged(pair: Pair, producer: Dense, consumer: Dense) -> tuple[Parameters, Body]:
    """The parameters of both kernels, and the first's per-point body followed by the second's."""
    first, second, early, late = producer.domain, consumer.domain, pair.early, pair.late
    parameters = {
        name: (type, value)
        for (name, type), value in zip(pair.first.parameters.items(), early.statement.arguments, strict=True)
    }
    taken = first.taken
    own = [
        *pair.second.parameters,
        *pair.second.facts.implied,
        *sorted(second.scope.varying),
        *second.scope.declarations,
    ]
    blocked = pair.second.taken - set(own)
    new_names: dict[str, str] = {}
    for (name, type), value in zip(pair.second.parameters.items(), late.statement.arguments, strict=True):
        twins = [
            n
            for n, (t, _) in parameters.items()
            if early.arguments.get(n) == late.arguments[name]
            and pair.first.typer.standard(t) == pair.second.typer.standard(type)
        ]
        twin = next(
            (
                n
                for n in twins
                if "const" in type.qualifiers or "const" not in parameters[n][0].qualifiers or not type.pointers
            ),
            None,
        )
        new_names[name] = twin or claim(name, taken)
        parameters.setdefault(new_names[name], (type, value))
    new_names |= {name: claim(name, taken) for name in own if name not in new_names}
    if (
        blocked
        & (set(first.scope.declarations) | set(first.scope.varying) | set(pair.first.parameters))
        & names(second.prelude + second.body)
    ):
        raise Declined(f"a variable of {pair.first.name} would hide a name that {pair.second.name} uses")
    for kernel, site, renamed in ((pair.first, early, {}), (pair.second, late, new_names)):
        for name, size in kernel.facts.implied.items():
            parameters[renamed.get(name, name)] = (kernel.implied_type(size), at_site(kernel, site, Name(name)))
    facts, body = facts_of_both(pair), rename(second.prelude + second.body, new_names)
    pairs = list(zip(producer.digits, consumer.digits, strict=False))
    if len(producer.digits) == len(consumer.digits) and all(
        facts.equal(a.extent, as_later(b.extent, pair.second)) for (a, _), (b, _) in pairs
    ):
        same = {new_names[b.name]: a.name for (a, _), (b, _) in pairs if a.type == b.type}
        heads = [Declare(b.type, new_names[b.name], Name(a.name)) for (a, _), (b, _) in pairs if a.type != b.type]
        return parameters, (*first.body, *heads, *rename(body, same))
    assert producer.access.index is not None
    flat = producer.access.index.expr()
    heads = []
    for axis, stride in consumer.digits:
        digit = flat if stride == ONE else Binary("/", flat, rename(stride.expr(), new_names))
        digit = digit if axis is consumer.digits[-1][0] else Binary("%", digit, rename(axis.extent.expr(), new_names))
        heads.append(Declare(axis.type, new_names[axis.name], digit))
    return parameters, (*first.body, *heads, *body)


def _fused(unit: Unit, pair: Pair) -> tuple[str, str]:
    """The new text, and the name of the kernel that stands for the two."""
    producer, consumer = check_fusable(pair)
    parameters, body = _merged(pair, producer, consumer)
    domain, source = producer.domain, unit.source
    threads = point_version(domain, domain.axes, body, "", 32)
    assert isinstance(threads.body, tuple)
    used = {
        name: parameter
        for name, parameter in parameters.items()
        if name in names(threads.body) or parameter[0].name in pair.first.template
    }
    name = unit.fresh(f"{pair.first.name.removesuffix('_kernel')}_{pair.second.name}")
    listed = parameter_list({own: replace(type, suffix=()) for own, (type, _) in used.items()})
    template = ", ".join(
        f"{kind} {own} = {default}" if default else f"{kind} {own}"
        for kind, own, default in pair.first.function.template_parameters
    )
    head = f"{'static ' if pair.first.function.is_static else ''}__global__ void {name}"
    text = comment(f"{pair.first.name} and then {pair.second.name}, in one pass over memory.")
    text += f"template <{template}>\n" if template else ""
    text += definition(head, listed, braced(pair.first, threads.body))
    launch = launch_at(pair.first, pair.early, name, threads)
    arguments = tuple(value for _, value in used.values())
    launch = transform(launch, lambda node: replace(node, arguments=arguments) if isinstance(node, Launch) else None)
    change = in_place_of(Run(unit, (pair.early, pair.late), pair.between), (pair.first, pair.second), (), [], launch)
    edits = _in_place_of_both(pair, "\n\n".join([*change.definitions, text]), change.keeps_old_launches)
    return without_dead_variables(source, splice(source.text, [*change.edits, *edits])), name


def _in_place_of_both(pair: Pair, fused: str, are_needed: bool) -> list[Splice]:
    """Add the fused kernel after the later kernel. A kernel that has no launch left goes, and hands on its comments."""
    text, edits, comments = pair.first.source.text, [], ""
    kernels = sorted({pair.first, pair.second}, key=lambda kernel: kernel.function.span)
    lead = "\n\n"
    for kernel in kernels:
        is_spent = all(
            site.statement.span in (pair.early.statement.span, pair.late.statement.span) for site in kernel.launches
        )
        if is_spent and not are_needed and not kernel.source.prototypes(kernel.name):
            start, end = kernel.function.span
            top = above_comments(text, start)
            comments += text[top:start]
            lead = "" if kernel is kernels[-1] else lead
            edits.append(
                Splice((top, end if kernel is kernels[-1] else len(text) - len(text[end:].lstrip("\r\n"))), "")
            )
    end = kernels[-1].function.span[1]
    return [*edits, Splice((end, end), lead + comments + fused)]


def options(unit: Unit) -> list[Option]:
    pairs = _fusable(unit)
    found = [
        Option({"after": pair.first.name}, 0.5 if find(domain_of(pair.first).body, For) else 1.0) for pair in pairs
    ]
    found = found[:1] + [option for option in found[1:] if option != found[0]]
    # A fused kernel has plain threads, so it nearly always wants a design of its own next.
    return [*found, Option(found[0].settings | {THEN: f"{LIKELIEST}+wide_sums"}, 1.0)]


def transform_text(unit: Unit, settings: Settings) -> str:
    """Fuse the first pair that starts with the kernel, and then as many of the following launches as can be."""
    name, text = settings["after"], None
    with contextlib.suppress(Declined):
        while pair := next((pair for pair in _fusable(unit) if pair.first.name == name), None):
            text, name = _fused(unit, pair)
            unit = unit.with_text(text)
    if text is None:
        raise Declined(f"no launch can be fused into one of {name}")
    return forwarded(unit.kernels[name])


REWRITE = ProgramRewrite(
    name="fuse",
    title="Fuse consecutive launches",
    rationale="What one kernel writes and the next reads then stays in a register, and a launch is saved.",
    size="algorithm",
    relieves=("dram", "launch", "l2", "latency"),
    options=options,
    transform=transform_text,
)
