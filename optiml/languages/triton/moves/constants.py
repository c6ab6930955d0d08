"""Giving a launch other constants, wherever they come from: an autotuner, a heuristic, a variable or the call."""

import ast
from collections.abc import Iterator, Mapping

from optiml.core.records import Terms
from optiml.languages.triton.moves.sites import Settings, Site
from optiml.languages.triton.moves.splices import (
    Splice,
    indent_of,
    indent_step,
    line_start,
    module,
    operand,
    replacing,
    span,
    text_of,
    with_keywords,
)
from optiml.languages.triton.script import bound_names, calls_in, last_name, names_in, number_of, parameters_of
from optiml.source.declined import Declined

OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")
_TUNED = "# tuned for the"


def with_config(site: Site, config: Settings, terms: Terms, *, is_alone: bool) -> Iterator[Splice]:
    """At the head of the autotuner's list, so that other shapes keep the choices that they had."""
    script, tuner = site.script, site.decorator("tune")
    listed = tuner and next(
        iter([*tuner.args, *(each.value for each in tuner.keywords if each.arg == "configs")]), None
    )
    if tuner is None or listed is None:
        raise Declined("its autotuner is made elsewhere", "launch")
    constants = ", ".join(f'"{name}": {value}' for name, value in config.items() if name not in OPTIONS)
    hooks = (k for each in script.reached([site.kernel]) for call in calls_in(each, "Config") for k in call.keywords)
    keywords = [f"{name}={value}" for name, value in config.items() if name in OPTIONS]
    keywords += [text_of(script, each) for each in hooks if each.arg == "pre_hook"][:1]
    new = f"{module(script, 'triton')}.Config({{{constants}}}, {', '.join(keywords)})"
    items = listed.elts if isinstance(listed, ast.List) else []
    first_line = script.text[line_start(script, items[0].lineno) :].partition("\n")[0] if items else ""
    if _TUNED in first_line:
        yield replacing(script, items[0], new)
    elif items and not is_alone and first_line.lstrip().startswith(text_of(script, items[0]).partition("\n")[0]):
        start = span(script, items[0])[0]
        yield Splice(start, start, f"{new},  {_TUNED} {terms.card.name}\n{indent_of(script, items[0])}")
    else:
        others = [] if is_alone else [f"{text_of(script, each)}," for each in items] or [f"*{operand(script, listed)},"]
        outer, lines = indent_of(script, listed), [f"{new},  {_TUNED} {terms.card.name}", *others]
        inner = outer + indent_step(script, site.kernel)
        yield replacing(script, listed, "[\n" + "".join(f"{inner}{each}\n" for each in lines) + f"{outer}]")


def is_heuristic(site: Site, name: str) -> bool:
    heuristics = site.decorator("heuristics")
    if heuristics is None or name in site.arguments:
        return False
    table = _table_of(heuristics)
    return not isinstance(table, ast.Dict) or None in table.keys or name in _keys(table)


def value_of(site: Site, name: str, *, in_heuristic: bool) -> str:
    """An expression for one of the kernel's arguments."""
    if in_heuristic:
        return f'args["{name}"]'
    if name not in site.arguments:
        raise Declined(f"the launch does not spell out `{name}`", "launch")
    return operand(site.script, site.arguments[name])


def with_constants(site: Site, values: Mapping[str, str]) -> Iterator[Splice]:
    """A number in place of a block that follows the sizes becomes its upper bound."""
    computed = {name: text for name, text in values.items() if is_heuristic(site, name)}
    passed = {name: text for name, text in values.items() if name not in computed}
    blocks = {name: text for name, text in passed.items() if name in site.arguments and name not in OPTIONS}
    if any(each.arg is None for each in site.call.keywords) and passed.keys() - site.arguments.keys():
        raise Declined("the launch takes its constants from a dict", "launch")
    if computed:
        yield from _with_heuristics(site, computed)
    for name, text in blocks.items():
        yield from _with_block(site, name, text)
    yield from with_keywords(site.script, site.call, {n: text for n, text in passed.items() if n not in blocks})


def definition_of(site: Site, name: str) -> ast.expr:
    """The expression behind an argument, through one variable that is surely set last."""
    argument = site.arguments[name]
    if not isinstance(argument, ast.Name):
        return argument
    is_parameter = argument.id in parameters_of(site.host)
    earlier = sorted(
        (each for each in site.bindings(argument.id) if each.lineno < site.call.lineno), key=lambda each: each.lineno
    )
    globally = [each for each in site.script.tree.body if argument.id in bound_names(each) and not is_parameter]
    match earlier[-1:] or globally:
        case [ast.Assign(targets=[ast.Name()], value=value) as last] if not earlier or site.always_follows(last):
            return value
    return argument


def _with_block(site: Site, name: str, text: str) -> Iterator[Splice]:
    script, argument, defined = site.script, site.arguments[name], definition_of(site, name)
    old = number_of(defined, {})
    if isinstance(defined, ast.Name) and any(defined.id in names_in(each) for each in site.grid):
        raise Declined(f"the grid depends on `{defined.id}`, which is set in several ways", "launch")
    if old is not None or not text.isdigit():
        yield replacing(script, defined, text)
        divisors = (call.args[1] for each in site.grid for call in calls_in(each, "cdiv") if defined is argument)
        yield from (replacing(script, each, text) for each in divisors if old and number_of(each, {}) == old)
    elif isinstance(defined, ast.Call) and last_name(defined.func) == "min" and (bound := _bound_in(site, defined)):
        yield replacing(script, bound, text)
    else:
        yield replacing(script, defined, f"min({text_of(script, defined)}, {text})")


def _bound_in(site: Site, least: ast.Call) -> ast.expr | None:
    """The argument of `min` that does not follow the sizes."""
    local = {each.arg for each in site.host.args.args}.union(*map(bound_names, site.host.body))
    fixed = (each for each in least.args if not calls_in(each, "next_power_of_2"))
    return next((each for each in fixed if not names_in(each) & local or ast.unparse(each).isupper()), None)


def _with_heuristics(site: Site, values: Mapping[str, str]) -> Iterator[Splice]:
    script, heuristics = site.script, site.decorator("heuristics")
    assert heuristics is not None
    table, texts = _table_of(heuristics), {name: f"lambda args: {text}" for name, text in values.items()}
    if not isinstance(table, ast.Dict):
        added = "".join(f', "{name}": {text}' for name, text in texts.items())
        yield replacing(script, table, f"{{**{operand(script, table)}{added}}}")
        return
    present, end = dict(zip(_keys(table), table.values, strict=True)), span(script, table.values[-1])[1]
    yield from (replacing(script, present[name], text) for name, text in texts.items() if name in present)
    yield from (Splice(end, end, f', "{name}": {text}') for name, text in texts.items() if name not in present)


def _table_of(heuristics: ast.Call) -> ast.expr:
    return [*heuristics.args, *(each.value for each in heuristics.keywords)][0]


def _keys(table: ast.Dict) -> list[object]:
    return [getattr(each, "value", None) for each in table.keys]
