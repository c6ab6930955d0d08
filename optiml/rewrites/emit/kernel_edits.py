"""Putting new kernels into the file, and changing their launches to match."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from optiml.rewrites.emit.functions import ahead_of, braced, comment, wrapped_list
from optiml.rewrites.emit.guards import Guards, guards_of, instance_tests
from optiml.rewrites.emit.launch_edits import at_site, replace_statement, without_dead_variables
from optiml.source import Source
from optiml.source.ctype import INT, is_unsigned
from optiml.source.declined import Declined
from optiml.source.edits import Splice, above_comments, margin, splice
from optiml.source.evaluate import evaluate
from optiml.source.host import LaunchSite
from optiml.source.kernel.facts import GRID_LIMITS, Quantity, as_expr
from optiml.source.kernel.kernel import Kernel
from optiml.source.kernel.poly import LONG
from optiml.source.parser import parse_statements
from optiml.source.printer import WIDTH, reindent, show, show_body, show_type
from optiml.source.syntax import (
    Binary,
    Block,
    Body,
    Call,
    Cast,
    Declare,
    Evaluate,
    Expr,
    If,
    Launch,
    Literal,
    Name,
    Node,
    TypeName,
    Unary,
    number,
)
from optiml.source.trees import (
    T,
    all_of,
    chain,
    find,
    names,
    operands,
    replace_where,
    substitute,
    transform,
    uncommented,
)

_TUNED_FOR = "it was tuned for these template arguments"


@dataclass(frozen=True)
class Version:
    """A kernel to stand in for another, with the same parameters and any `extra` ones.

    Everything for the host is written over the old kernel's parameters, implied sizes, and the old launch's gridDim
    and blockDim; it is translated for each launch. Texts are indented by fours, from the margin.
    """

    body: Body | str | None  # None keeps the text of the old one
    note: str  # the comment that says what changed
    grid: tuple[Quantity, ...] | None = None  # None keeps the launch's own
    block: tuple[Quantity, ...] | None = None
    shared_bytes: Quantity | None = None
    when: Quantity | None = None  # the host's condition for it; elsewhere the next version runs, or the old kernel
    suffix: str = "fast"  # for its name, if it cannot take the old kernel's
    launch_bounds: str = ""  # "256" or "256, 2"
    extra: Mapping[str, Quantity] = field(default_factory=dict)  # declaration to argument: {"int chunk": "n / 8"}
    fixed: Mapping[str, float] = field(default_factory=dict)  # parameters that it has as constants instead
    preamble: str = ""  # file-level text to go ahead of the kernels: constants, helpers, more kernels
    # Host statements in place of the launch, in which `LAUNCH();` is that, `ORIGINAL();` the old one,
    # KERNEL this kernel and STREAM its stream.
    around: str = "LAUNCH();"


def install(kernel: Kernel, *versions: Version) -> str:
    """The file with the versions, which the host tries in order. A last one without `when` replaces the kernel.

    The stream stays. A launch is skipped if its grid could be empty where the old one was not, and falls back on the
    old kernel if its grid could be too large where the old one was not. Host variables that become unused go.
    The old kernel also stays, and runs, where the view's needs are not met or the user's settings have changed.
    """
    kernel.check_launches_are_known()
    source, function = kernel.source, kernel.function
    guards = guards_of(kernel)
    completed = [_completed(kernel, version) for version in versions]
    stays = bool(guards.tests) or kernel.is_one_of_several or any("ORIGINAL" in v.around for v in versions)
    named = [(kernel.name if v.when is None and not stays else name_of(kernel, v), v) for v in completed]
    assert len(dict(named)) == len(named), "each version with a condition needs a suffix of its own"
    prototypes = [span for span in source.prototypes(kernel.name) if span[0] < function.span[0]]
    preambles = dict.fromkeys([guards.definition, *(version.preamble for version in versions)])
    edits = [
        ahead_of(
            source,
            min([function.span, *prototypes]),
            *(reindent(each.strip("\n"), source.indent) for each in preambles),
        )
    ]
    for name, version in named:
        header = _header(kernel, name, version)
        body = _body_text(kernel, version, [] if guards.tests else instance_tests(kernel))
        declaration = f"{header.rstrip()};"
        if name == kernel.name:
            edits += [noted(source, function.span[0], version.note), Splice(function.span, header + body)]
            edits += [Splice(span, declaration) for span in prototypes]
        else:
            edits.append(Splice((function.span[1],) * 2, f"\n\n{comment(version.note)}{header}{body}"))
            edits += [Splice((end, end), f"\n{declaration}") for _, end in prototypes]
    for site in {site.statement.span: site for site in kernel.launches}.values():
        edits.append(replace_statement(source, site.statement, _dispatch(kernel, site, named, guards)))
    return without_dead_variables(source, splice(source.text, edits))


def name_of(kernel: Kernel, version: Version) -> str:
    """If it stands beside the kernel."""
    suffix = "tuned" if version.suffix in kernel.name.split("_") else version.suffix
    return kernel.unit.fresh(f"{kernel.name}_{suffix}")


def noted(source: Source, position: int, note: str) -> Splice:
    """A comment above the function or statement that starts at `position`, in place of one that it outdates."""
    text = comment(note).replace("\n", "\n" + margin(source.text, position))
    any_numbers = r"[\dx]+".join(map(re.escape, re.split(r"\d[\dx]*", text)))
    outdated = re.compile(rf"{any_numbers}\Z").search(source.text, above_comments(source.text, position), position)
    return Splice(outdated.span() if outdated else (position, position), text)


def with_body(kernel: Kernel, body: Body | str, note: str) -> str:
    """The file with a new body for the kernel, whose signature and launches stay as they are."""
    start, end = kernel.function.body_span
    edits = [noted(kernel.source, kernel.function.span[0], note), Splice((start, end), braced(kernel, body))]
    return splice(kernel.source.text, edits)


def _completed(kernel: Kernel, version: Version) -> Version:
    """With its implied sizes as parameters, and with a condition if its grid may not fit."""
    facts = kernel.facts
    text = version.body if isinstance(version.body, str) else show_body(version.body or ())
    used = set(re.findall(r"\w+", re.sub(r"//.*", "", text)))
    implied = {
        f"{show_type(kernel.implied_type(size))} {name}": Name(name)
        for name, size in facts.implied.items()
        if name in used
    }
    tests = [] if version.when is None else [as_expr(version.when)]
    for size, limit in zip(version.grid or (), GRID_LIMITS, strict=False):
        fits = Binary("<=", as_expr(size), number(limit))
        goal = _where_it_runs(kernel, version, fits)
        # Along x, a grid that fits up to the largest sample fits all that a card has memory for.
        is_sure = all(facts.over_samples(goal)) if limit == GRID_LIMITS[0] else facts.proves(goal)
        tests += [] if is_sure else [fits]
    return replace(version, extra={**implied, **version.extra}, when=all_of(tests))


def _with_values(version: Version, quantity: Quantity) -> Expr:
    """Of the constants in its preamble."""
    constants: dict[str, Expr] = {}
    for declare in parse_statements(version.preamble):
        if isinstance(declare, Declare) and declare.value:
            constants[declare.name] = substitute(declare.value, constants)
    return substitute(as_expr(quantity), constants)


def _where_it_runs(kernel: Kernel, version: Version, test: Expr) -> Expr:
    runs = all_of([*kernel.needs, None if version.when is None else as_expr(version.when)])
    return _with_values(version, Binary("||", test, Unary("!", runs)) if runs else test)


def _header(kernel: Kernel, name: str, version: Version) -> str:
    function, text = kernel.function, kernel.source.text
    head, parameters = text[function.span[0] : function.name_span[0]], text[slice(*function.parameters_span)]
    if version.block is not None or version.launch_bounds:
        head = re.sub(r"__launch_bounds__\s*\((?:[^()]|\([^()]*\))*\)\s*", "", head)
    head += f"__launch_bounds__({version.launch_bounds}) " if version.launch_bounds else ""
    has_moved = head + name != text[function.span[0] : function.name_span[1]]
    if version.fixed or ((has_moved or version.extra) and not re.search(r"//|/\*|#", parameters)):
        own = [" ".join(each.text.split()) for each in function.parameters if each.name not in version.fixed]
        listed, column = f"({', '.join([*own, *version.extra])})", len(f"{head}{name}(".rpartition("\n")[2])
        if column > WIDTH // 2 and column + len(listed) > WIDTH:
            head, column = f"{head.rstrip()}\n", len(name) + 1
        parameters = wrapped_list(listed, column)
    elif version.extra:
        written = parameters[1:-1].rstrip()
        written += "\n" if "//" in written.rpartition("\n")[2] else ""
        parameters = f"({', '.join([written, *version.extra] if function.parameters else version.extra)})"
    return f"{head}{name}{parameters}{text[function.parameters_span[1] : function.body_span[0]]}"


def _body_text(kernel: Kernel, version: Version, assertions: list[Expr]) -> str:
    source = kernel.source
    text = source.text[slice(*kernel.function.body_span)] if version.body is None else braced(kernel, version.body)
    lines = [f"constexpr {show_type(kernel.parameters[name].bare)} {name} = {n};" for name, n in version.fixed.items()]
    if assertions and version.body is not None and _TUNED_FOR not in text:
        lines.insert(0, f'static_assert({show(chain("&&", assertions))}, "{_TUNED_FOR}");')
    start = "\n" + margin(source.text, kernel.function.span[0]) + source.indent
    return "{" + "".join(start + line for line in lines) + text[1:]


def _dispatch(kernel: Kernel, site: LaunchSite, named: list[tuple[str, Version]], guards: Guards) -> Body:
    result: Body = (uncommented(site.statement),)
    for name, version in reversed(named):
        tests = list(guards.tests.get(site.statement.span, ()))
        if version.when is not None:
            tests += operands(_for_host(kernel, site, version, as_expr(version.when)), "&&")
        launch = launch_at(kernel, site, name, version)
        result = (If(chain("&&", dict.fromkeys(tests)), launch, result),) if tests else launch
    others = [s for s in kernel.all_launches if s.statement is site.statement and s.template != site.template]
    if kernel.is_one_of_several and others:  # one statement of a host template launches them all
        tests = [at_site(kernel, site, test) for test in instance_tests(kernel)]
        if len(site.statement.template) < len(site.template) or any(_passes(instance_tests(kernel), s) for s in others):
            raise Declined("its launch cannot tell this instance from another", "launch")
        return (If(chain("&&", tests), result, (uncommented(site.statement),), constexpr=True),)
    return result


def _passes(tests: list[Expr], site: LaunchSite) -> bool:
    types = {name: value.type for name, value in site.template.items() if isinstance(value, TypeName)}

    def bound(node: Node) -> Node | None:
        return (
            replace(node, type=types[node.type.name])
            if isinstance(node, Cast | TypeName) and node.type.name in types
            else None
        )

    return all(evaluate(substitute(transform(test, bound), site.template)) != 0 for test in tests)


def _for_host(kernel: Kernel, site: LaunchSite, version: Version, tree: T) -> T:
    """At the launch, which may stand outside of the kernel's namespace."""
    scope = site.statement.kernel.removesuffix(kernel.name)
    own = {declare.name for declare in parse_statements(version.preamble) if isinstance(declare, Declare)}
    own |= {*re.findall(r"(?m)^(?:struct|static void|static bool) (\w+)", version.preamble)}

    def qualify(node: Node) -> Node | None:
        if isinstance(node, Call) and node.function in own:
            return replace(node, function=scope + node.function)
        if isinstance(node, Declare) and node.type.name in own:
            return replace(node, type=replace(node.type, name=scope + node.type.name))
        return Name(scope + node.name) if isinstance(node, Name) and node.name in own else None

    return at_site(kernel, site, transform(tree, qualify) if scope else tree)


def _is_above(kernel: Kernel, size: Expr, bound: int = 0) -> Expr:
    """`size > bound`, put simply: `(n + 3) / 4 > 0` is `n > 0`."""
    match size:
        case Cast(type, count) if type == LONG and kernel.typer.of(count) == INT:
            return _is_above(kernel, count, bound)
        case _ if is_unsigned(kernel.typer.of(size)):  # it may stand for a negative difference
            return Binary(">", Cast(LONG, size), number(bound))
        case Call("min", (count, Literal())):
            return _is_above(kernel, count, bound)
        case Binary(op, count, Literal(text)) if text.isdigit() and op in "+-/" and (op != "/" or bound >= 0):
            by = int(text)
            return _is_above(kernel, count, {"+": bound - by, "-": bound + by, "/": (bound + 1) * by - 1}[op])
    return Binary(">", size, number(bound))


def launch_at(kernel: Kernel, site: LaunchSite, name: str, version: Version) -> Body:
    def host(quantity: Quantity) -> Expr:
        return _for_host(kernel, site, version, as_expr(quantity))

    def dim3(sizes: tuple[Quantity, ...]) -> Expr:
        parts = [host(size) for size in sizes]
        while len(parts) > 1 and parts[-1] == Literal("1"):
            parts.pop()
        return parts[0] if len(parts) == 1 else Call("dim3", tuple(parts))

    old, config = site.statement, list(site.statement.config)
    config[0] = config[0] if version.grid is None else dim3(version.grid)
    config[1] = config[1] if version.block is None else dim3(version.block)
    config[2:3] = config[2:3] if version.shared_bytes is None else [host(version.shared_bytes)]
    called = old.kernel.removesuffix(kernel.name) + name
    kept = [value for own, value in zip(kernel.parameters, old.arguments, strict=True) if own not in version.fixed]
    arguments = (*kept, *map(host, version.extra.values()))
    body: Body = (Launch(called, old.template, tuple(config), arguments),)
    old_divisors = [node.right for node in find((*site.grid, *site.arguments.values()), Binary) if node.op in "/%"]
    divisors = [node.right for node in find(tuple(map(as_expr, version.grid or ())), Binary) if node.op in "/%"]
    risky = [size for size in divisors if names(size) & {*kernel.parameters} and host(size) not in old_divisors]
    tests: list[Expr] = [Binary("!=", host(size), number(0)) for size in dict.fromkeys(risky)]  # or the host would trap
    for size in dict.fromkeys(version.grid or ()):
        has_blocks = _where_it_runs(kernel, version, Binary(">", as_expr(size), number(0)))
        if not kernel.facts.proves(has_blocks):
            tests.append(host(_is_above(kernel, as_expr(size))))
    itself = Call(f"&{called}", (), old.template) if old.template else Name(called)
    around = substitute(_for_host(kernel, site, version, parse_statements(version.around)), {"KERNEL": itself})
    holes = {Evaluate(Call("LAUNCH")): body, Evaluate(Call("ORIGINAL")): (uncommented(old),)}
    body = replace_where(around, lambda node: holes.get(node) if isinstance(node, Evaluate) else None)
    if tests:
        return (If(chain("&&", tests), body),)
    return (Block(body),) if version.when is None and any(isinstance(s, Declare) for s in body) else body
