"""A target's winner as changes to the application. The original kernel stays, for whatever a guard turns away."""

import itertools
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from optiml.core.application import Change
from optiml.core.formulas import in_c, names_in
from optiml.core.records import Terms
from optiml.inputs.application.own_code import OwnCode, renamed
from optiml.inputs.kernel.absent_headers import LEFT_OUT
from optiml.source.directives import directives
from optiml.source.tokens import tokenize

_WIDTH = 110
_INCLUDE = re.compile(r"(?m)^[ \t]*#[ \t]*include[ \t]*<([^>\n]+)>[^\n]*\n")


@dataclass(frozen=True)
class Patch:
    """All that it takes but the winner, as plain values."""

    namespace: str
    code: OwnCode
    head: str  # of the stub, or of its specialization for this instance
    guards: tuple[str, ...]
    call: str  # of the winner's launcher
    fallback: str
    paths: dict[str, str]  # each of the launcher's parameters, as the stub has it
    pointees: dict[str, str]  # the types, for those that are pointers
    place: Change  # where the winner and the stub go
    changes: tuple[Change, ...]  # to the launches
    headers: tuple[str, ...]  # that the instance needs, and its file may not include
    is_in_header: bool
    has_c_linkage: bool


def changes_for(patch: Patch, winner: str, terms: Terms, given: Mapping[str, str], *, is_by_hand: bool) -> list[Change]:
    """`winner` is the text of the target's main file. The rewrites hold at any size, but a model's edit may not."""
    text, file = winner.replace(patch.code.opening, "", 1), given[patch.place.file]
    missing = [
        name for name in (*patch.headers, *_INCLUDE.findall(text)) if f"<{name}>" not in file[: patch.place.start]
    ]
    top = _for_includes(file, patch.place.start)
    changes = [Change(patch.place.file, top, top, f"#include <{name}>\n") for name in missing]
    guards = [*patch.guards, *_apart(patch, terms), *(renamed(in_c(each), patch.paths) for each in terms.assume)]
    guards += _untested_sizes(patch, terms) if is_by_hand else ()
    stub = f"{patch.head} {{\n{_condition(guards)}\n        {patch.call}\n    else\n        {patch.fallback}\n}}"
    changes.append(replace(patch.place, text=f"\n\n{_enclosed(patch, _INCLUDE.sub('', text))}\n\n{stub}"))
    return [_in_manner_of(given[each.file], each) for each in (*patch.changes, *changes)]


def restored_includes(given: Mapping[str, str]) -> list[Change]:
    """For the headers that this machine lacks, which were comments while the program was built."""
    return [Change(name, *each.span(), each[1]) for name, text in given.items() for each in LEFT_OUT.finditer(text)]


def _enclosed(patch: Patch, text: str) -> str:
    """Helpers that no edit touched are the application's again. Copies are renamed, or lookup would find both."""
    code, names = patch.code, patch.code.foreign_names
    if all(helper in text for helper in code.helpers):
        for helper in code.helpers:
            text = text.replace(helper, "", 1)
    else:
        names += code.helper_names
    text = re.sub(r"\n{3,}", "\n\n", renamed(text, {name: f"{name}_tuned" for name in names})).strip()
    macros = dict.fromkeys(each.macro for each in directives(tokenize(text)) if each.command == "define")
    text += "".join(f"\n#undef {name}" for name in macros)
    if patch.is_in_header:  # each unit that includes it gets its own
        text = f"namespace {{\n\n{text}\n\n}}"
    text = f"namespace {patch.namespace} {{\n{text}\n}}  // namespace {patch.namespace}"
    return f'extern "C++" {{\n{text}\n}}' if patch.has_c_linkage else text


def _apart(patch: Patch, terms: Terms) -> Iterator[str]:
    """No call that was tested wrote a buffer which it was given twice."""
    written = {name for name in patch.pointees if not terms.buffers.get(name, "").startswith("input")}
    for a, b in itertools.combinations(patch.pointees, 2):
        if written & {a, b}:
            cast = "" if patch.pointees[a] == patch.pointees[b] else "(const void*)"
            yield f"{cast}{patch.paths[a]} != {patch.paths[b]}"


def _untested_sizes(patch: Patch, terms: Terms) -> Iterator[str]:
    """Where no buffer's length is known as a formula, only the sizes that decide the grid were varied."""
    extents = [description.partition("[")[2].removesuffix("]") for description in terms.buffers.values()]
    if any(names_in(extent) for extent in extents if extent):
        return
    for name, value in terms.scalars[0].items():
        is_in_grid = any(patch.paths[name] in re.findall(r"[\w.]+", guard) for guard in patch.guards)
        if isinstance(value, int) and not is_in_grid:
            tests = dict.fromkeys(f"{patch.paths[name]} == {scalars[name]}" for scalars in terms.scalars)
            yield f"({' || '.join(tests)})" if len(tests) > 1 else next(iter(tests))


def _condition(guards: Sequence[str]) -> str:
    """Lines break between guards only."""
    joined = " && ".join(guard.replace(" ", "\0") for guard in guards).replace(" &&", "\0&&")
    lines = textwrap.wrap(f"if\0({joined})", _WIDTH, break_long_words=False, break_on_hyphens=False)
    return "    " + "\n        ".join(lines).replace("\0", " ")


def _for_includes(file: str, before: int) -> int:
    """The start of the line after the directives that open the file, outside any conditional but its guard."""
    tokens = tokenize(file)
    code = next(
        (token.start for token in tokens if token.kind not in ("comment", "directive") and token.text != "\ufeff"),
        before,
    )
    opening = [each for each in directives(tokens) if each.span[1] <= code]
    inner = [each.group for each in opening if each.group and each.group[1] < before]
    ends = [
        each.span[1]
        for each in opening
        if not any(start <= each.span[0] and each.span[1] < end for start, end in inner)
    ]
    return file.index("\n", ends[-1]) + 1 if ends else int(file.startswith("\ufeff"))


def _in_manner_of(file: str, change: Change) -> Change:
    return replace(change, text=re.sub(r"\r?\n", "\r\n", change.text)) if "\r\n" in file else change
