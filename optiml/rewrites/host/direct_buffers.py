"""Let the kernels use the caller's buffers, where the launcher copies those to and from buffers of its own.

The launcher's other work moves to a function of its own. Callers whose buffers are not on the device, or are one
buffer, still get the copies.
"""

import itertools
import re
from dataclasses import dataclass

from optiml.rewrites.emit.functions import ahead_of, definition
from optiml.rewrites.emit.skeleton import skeleton
from optiml.rewrites.host.asynchronous import without_stalls
from optiml.rewrites.host.launcher import Copy, Launcher, launcher_of, may_write
from optiml.rewrites.host.runtime_calls import allocated_by, only_acts_on_errors
from optiml.rewrites.rewrite import Option, ProgramRewrite, Settings
from optiml.source.declined import Declined
from optiml.source.edits import Splice, splice
from optiml.source.kernel import Unit
from optiml.source.kernel.facts import are_apart
from optiml.source.printer import reindent, show_body, show_type
from optiml.source.syntax import Body, Call, Cast, Declare, Evaluate, Expr, If, Jump, Launch, Name, Opaque, Stmt, Type
from optiml.source.tokens import tokenize
from optiml.source.trees import assigned, chain, find, names, uncast, uncommented


@dataclass(frozen=True)
class _Staging:
    """A buffer of the launcher's own that only stands in for one of the caller's."""

    pointer: str
    type: Type
    parameter: str
    statements: list[Stmt]  # that declare, allocate, fill, empty and free it
    may_be_on_host: bool


def _as_staging(declare: Declare, launcher: Launcher) -> _Staging | None:
    own, types = Name(declare.name), launcher.source.parameter_types(launcher.function)
    uses = [statement for statement in launcher.body if own.name in names(statement)]
    allocation, release = (launcher.only_call(uses[at]) if len(uses) > 3 else None for at in (0, -1))
    if not allocation or allocation.function != "cudaMalloc" or allocated_by(allocation) != own.name:
        return None
    if not release or release.function != "cudaFree" or uncast(release.arguments[0]) != own:
        return None

    def whole(statement: Stmt, to_own: bool) -> Copy | None:
        copy, form = launcher.as_copy(statement), launcher.scope.form(allocation.arguments[1])
        mine, other = ((copy.to, copy.source) if to_own else (copy.source, copy.to)) if copy else (None, None)
        type = types.get(other.name) if isinstance(other, Name) else None
        is_alike = type and (type.name, type.pointers) == (declare.type.name, declare.type.pointers)
        is_whole = copy and launcher.scope.form(copy.bytes) == form and launcher.scope.is_stable(form)
        return copy if mine == own and is_alike and is_whole else None

    filling, emptying = whole(uses[1], to_own=True), whole(uses[-2], to_own=False)
    filling = None if filling and emptying and filling.source != emptying.to else filling
    work, other = uses[1 + bool(filling) : -1 - bool(emptying)], emptying.to if emptying else filling and filling.source
    if not isinstance(other, Name) or own.name in assigned(tuple(work)):
        return None
    if not emptying and any(may_write(launcher, statement, own.name) for statement in work):
        return None
    moved = [declare, *(each for each in uses if not any(each is kept for kept in work))]
    if any(other.name in names(each) for each in launcher.body if not any(each is copy for copy in moved)):
        return None
    kinds = {copy.kind for copy in (filling, emptying) if copy}
    return _Staging(own.name, declare.type, other.name, moved, kinds != {"cudaMemcpyDeviceToDevice"})


def check_buffers_are_staged(unit: Unit) -> tuple[Launcher, list[_Staging], list[Stmt]]:
    """With the statements that the copying depends on."""
    launcher = launcher_of(unit)
    function, body = launcher.function, launcher.body
    declared = [each for each in body if isinstance(each, Declare) and each.type.pointers == 1]
    found = [staging for declare in declared if (staging := _as_staging(declare, launcher))]
    if not found:
        raise Declined("it copies none of its caller's buffers to one of its own", "no_gain")
    if function.return_type != "void" or function.template_parameters or function.name != unit.entry:
        raise Declined("its launcher is no plain function without a result", "host_code")
    copying = [statement for staging in found for statement in staging.statements]
    first = next(at for at, statement in enumerate(body) if find(statement, Launch))
    exits = [
        each
        for each in body
        if Jump("return") in find(each, Jump) and not (find(each, If) and only_acts_on_errors(each))
    ]
    needed: list[Stmt] = [
        each for each in body[:first] if isinstance(each, If) and each.then[-1:] == (Jump("return"),) and each in exits
    ]
    wanted = names((*copying, *needed)) - {staging.pointer for staging in found}
    for statement in reversed(body):
        if isinstance(statement, Declare) and statement.name in wanted:
            wanted, needed = wanted | names(statement), [*needed, statement]
    is_repeatable = all(launcher.scope.is_pure(each.test if isinstance(each, If) else each) for each in needed)
    if (
        not is_repeatable
        or any(each not in needed for each in exits)
        or wanted & assigned(tuple(s for s in body if s not in copying))
    ):
        raise Declined("whether and what it copies depends on its other work", "host_code")
    return launcher, found, needed


def options(unit: Unit) -> list[Option]:
    check_buffers_are_staged(unit)
    return [Option(prior=1.0)]


def transform(unit: Unit, settings: Settings) -> str:
    return without_stalls(unit, with_inner_launcher(unit))


def inner_name(unit: Unit) -> str:
    return unit.fresh(f"{unit.entry}_on_device")


def with_inner_launcher(unit: Unit) -> str:
    launcher, found, needed = check_buffers_are_staged(unit)
    source, function, test = unit.source, launcher.function, unit.fresh("is_on_device")
    parts = [_inner_launcher(launcher, found, needed)]
    if any(each.may_be_on_host for each in found):
        parts.insert(0, reindent(skeleton("is_on_device", name=test), source.indent))
    body = _outer_body(launcher, found, needed, test)
    edits = [
        ahead_of(source, function.span, *parts),
        Splice(function.body_span, f"{{\n{show_body(body, source.indent, 1)}\n}}"),
    ]
    return splice(source.text, edits)


def _inner_launcher(launcher: Launcher, found: list[_Staging], needed: list[Stmt]) -> str:
    """The launcher's text without the copying, and with the parameters' names for its buffers."""
    source, function, staged = launcher.source, launcher.function, {each.parameter: each for each in found}
    copying, (start, end) = [statement for each in found for statement in each.statements], function.body_span
    idle = [each for each in needed if isinstance(each, Declare) and _is_only_for(each.name, copying, launcher)]
    edits = [
        Splice((edit.span[0] - start, edit.span[1] - start), edit.text) for edit in launcher.without(copying + idle)
    ]
    text, new_names = splice(source.text[start:end], edits), {each.pointer: each.parameter for each in found}
    renaming = [
        Splice((each.start, each.end), new_names[each.text]) for each in tokenize(text) if each.text in new_names
    ]
    listed = [f"{show_type(staged[p.name].type)} {p.name}" if p.name in staged else p.text for p in function.parameters]
    body = re.sub(r"(?m)^[ \t]+$", "", splice(text, renaming))
    return definition(f"static void {inner_name(launcher.unit)}", listed, body)


def _outer_body(launcher: Launcher, found: list[_Staging], needed: list[Stmt], is_on_device: str) -> Body:
    inner, types = inner_name(launcher.unit), launcher.source.parameter_types(launcher.function)
    staged = {each.parameter: each for each in found}

    def direct(name: str) -> Expr:
        drops_const = name in staged and "const" in types[name].qualifiers
        return Cast(staged[name].type, Name(name), style="const_cast") if drops_const else Name(name)

    is_input = {name: "const" in type.qualifiers for name, type in types.items() if type.pointers}
    pairs = itertools.combinations(sorted(is_input, key=lambda name: not is_input[name]), 2)
    tests: list[Expr] = [Call(is_on_device, (Name(each.parameter),)) for each in found if each.may_be_on_host]
    tests += [are_apart(Name(a), Name(b)) for a, b in pairs if staged.keys() & {a, b} and not is_input[b]]
    call = Evaluate(Call(inner, tuple(map(direct, types))))
    if not tests:
        return (call,)
    wanted = [*needed, *(statement for each in found for statement in each.statements)]
    kept = [each for each in launcher.body if any(each is own for own in wanted)]
    return (
        If(chain("&&", tests), (call, Jump("return"))),
        *(_as_written(each, launcher.unit) for each in kept if not _ends(launcher, each, found)),
        Evaluate(Call(inner, tuple(Name(staged[name].pointer if name in staged else name) for name in types))),
        *(_as_written(each, launcher.unit) for each in kept if _ends(launcher, each, found)),
    )


def _is_only_for(name: str, copying: list[Stmt], launcher: Launcher) -> bool:
    return all(each in copying for each in launcher.body if name in names(each))


def _ends(launcher: Launcher, statement: Stmt, found: list[_Staging]) -> bool:
    """Whether it empties or frees one of the buffers."""
    call, copy = launcher.only_call(statement), launcher.as_copy(statement)
    return bool(call and call.function == "cudaFree") or bool(
        copy and copy.to in [Name(each.parameter) for each in found]
    )


def _as_written(statement: Stmt, unit: Unit) -> Stmt:
    """A call keeps the macro that checks it."""
    if isinstance(statement, Declare) or statement.span is None:
        return uncommented(statement)
    return Opaque(unit.text[slice(*statement.span)])


REWRITE = ProgramRewrite(
    name="direct_buffers",
    title="Use the caller's buffers in place of copies",
    rationale="Buffers that are on the device already need no allocation, and no copy in either direction.",
    size="algorithm",
    relieves=("launch", "dram"),
    options=options,
    transform=transform,
)
