"""Loops on the host whose trips all make the same launches, but for pointers that change places.

A graph can make many such trips at once. The checks and waits of each trip then come once, after the last.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from optiml.core.application import Change, Loop
from optiml.inputs.application.launch_sites import sites_of
from optiml.inputs.application.patches import for_includes, in_manner_of
from optiml.inputs.application.rows import CHECK_OR_WAIT, EFFECTS, HOST_SEES_MEMORY, OTHER_STREAMS, is_plain, mentions
from optiml.inputs.application.units import Kernel, Unit, Units
from optiml.source.clang import LaunchSite, reach
from optiml.source.edits import deletion, margin
from optiml.source.kernel.fresh_names import fresh
from optiml.source.tokens import Token, closing, listed, tokenize

_HELPER = Path(__file__).with_name("repeat_as_graph.cuh")
_COUNTING = re.compile(
    r"(\w+ )*?(?P<counter>\w+) = [^;,]+ ; (?P=counter) (<|<=|>|>=|!=) (?P<bound>[^;]+) ; "
    r"((?P=counter) (\+\+|--|[+-]= \d+)|(\+\+|--) (?P=counter))"
)
_SWAP = re.compile(r"std :: swap \( (\w+) , (\w+) \) ;|(?:auto|(?:\w+ )+\*) (\w+) = (\w+) ; \4 = (\w+) ; \5 = \3 ;")
_MOST_SWAPPED = 6  # as the helper allows
_CALL = re.compile(r"\b(?!(dim3|sizeof)\b)\w+\s*(<[^()]*>\s*)?\(")


def loops_around(kernel: Kernel, units: Units) -> Iterator[Loop]:
    """Those that launch it."""
    unit = kernel.unit
    file = unit.sources.main
    if unit.is_editable(file) and not mentions(units, (*HOST_SEES_MEMORY, *OTHER_STREAMS, "repeat_as_graph")):
        tokens = [token for token in tokenize(unit.parsed.files[file]) if token.kind != "comment"]
        on_host = {each.qualified_name for each in unit.parsed.declarations if each.space == "host"}
        for site in (each for each in sites_of(kernel, unit) if each.place.file == file and each.host in on_host):
            heads = [at for at, token in enumerate(tokens) if token.text == "for" and token.start < site.place.start]
            if heads and (loop := _loop(tokens, heads[-1], site, unit)):
                yield loop


def _loop(tokens: list[Token], head: int, site: LaunchSite, unit: Unit) -> Loop | None:
    opening = closing(tokens, head + 1) + 1
    has_braces = tokens[opening].text == "{"
    end = closing(tokens, opening) if has_braces else next(i for i in itertools.count(opening) if tokens[i].text == ";")
    body = tokens[opening + 1 : end] if has_braces else tokens[opening : end + 1]
    counting = _COUNTING.fullmatch(_words(tokens[head + 2 : opening - 1]))
    if not counting or tokens[head - 1].text not in (";", "{", "}") or tokens[end].end < site.place.end:
        return None
    sites = {each.place.start: each for each in unit.parsed.launches if each.place.file == site.place.file}
    ends = [-1, *(at for at, token in enumerate(body) if token.text == ";")]
    statements = [body[start + 1 : stop + 1] for start, stop in itertools.pairwise(ends)]
    launches = [each for each in statements if each[0].start in sites]
    checks = [each for each in statements if CHECK_OR_WAIT.fullmatch(_words(each[:-1]))]
    rest = _words([token for each in statements if each not in (*launches, *checks) for token in each])
    swapped = {name for swap in _SWAP.finditer(rest) for name in (*swap.group(1, 2), *swap.group(4, 5)) if name}
    is_sound = (
        ends[-1] == len(body) - 1
        and not _SWAP.sub("", rest).strip()
        and len(swapped) <= _MOST_SWAPPED
        and counting["counter"] not in swapped
        and _is_constant(counting["bound"], {counting["counter"], *swapped}, unit)
        and all(_is_the_same_each_trip(each, sites[each[0].start], counting["counter"], unit) for each in launches)
    )
    return _as_graph(tokens[head : end + 1], opening - head, launches, checks, unit) if is_sound else None


def _is_the_same_each_trip(launch: list[Token], site: LaunchSite, counter: str, unit: Unit) -> bool:
    """And it goes to the default stream."""
    if not is_plain(site, unit) or launch[-2].end != site.place.end:
        return False
    opening, end = _chevrons(launch)
    expressions = _words(launch[opening + 1 : end]), _words(launch[end + 1 : -1])
    return len(listed(launch[opening + 1 : end])) <= 3 and all(_is_constant(e, {counter}, unit) for e in expressions)


def _is_constant(expression: str, changing: set[str], unit: Unit) -> bool:
    words = set(re.findall(r"\w+", expression))
    words |= reach(unit.parsed, [], words).words
    macros = (each for each in unit.parsed.macros if each.name in words)
    texts = [expression, *(unit.parsed.text(each.place).removeprefix(each.name) for each in macros)]
    return words.isdisjoint(changing) and not any(_CALL.search(text) or EFFECTS.search(text) for text in texts)


def _as_graph(
    loop: list[Token], opening: int, launches: Sequence[list[Token]], checks: Sequence[list[Token]], unit: Unit
) -> Loop:
    """Its head stays, and only counts. Its body becomes that of a lambda."""
    file, start, end = unit.sources.main, loop[0].start, loop[-1].end
    text, name = unit.parsed.files[file], unit.name(file)
    line, taken = text.count("\n", 0, start) + 1, set(re.findall(r"\w+", "".join(unit.parsed.files.values())))
    trips, stream = fresh(f"trips_{line}", taken, ()), fresh("stream", taken, ())
    new_line, (left, right) = f"\n{margin(text, start)}", ("", "") if loop[opening].text == "{" else (" {", " }")
    after = dict.fromkeys(new_line + text[each[0].start : each[-1].end] for each in checks)
    added = {
        start: f"long long {trips} = 0;{new_line}",
        loop[opening - 1].end: f" ++{trips};{new_line}repeat_as_graph({trips}, [&](cudaStream_t {stream}){left}",
        end: f"{right});{''.join(after)}",
    }
    for launch in launches:
        first, last = _chevrons(launch)
        added[launch[last].start] = ", 0" * (3 - len(listed(launch[first + 1 : last]))) + f", {stream}"
    top = for_includes(text, start)
    changes = [
        Change(name, top, top, f"\n{_HELPER.read_text()}", order=1),
        *(Change(name, at, at, each) for at, each in added.items()),
        *(Change(name, *deletion(text, (each[0].start, each[-1].end)).span, "") for each in checks),
    ]
    return Loop(name, line, (start, end), tuple(in_manner_of(text, each) for each in changes))


def _chevrons(launch: list[Token]) -> tuple[int, int]:
    opening = next(at for at, token in enumerate(launch) if token.text == "<<<")
    return opening, closing(launch, opening)


def _words(tokens: Sequence[Token]) -> str:
    return " ".join(token.text for token in tokens)
