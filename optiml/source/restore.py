"""Putting an edited excerpt back into the files that it was cut from."""

import difflib
import itertools
from collections.abc import Mapping

from optiml.source.clang import TranslationUnit
from optiml.source.definitions import identifiers
from optiml.source.edits import Splice, splice


def renamed(text: str, names: Mapping[str, str]) -> str:
    return splice(text, [Splice((w.start, w.end), names[w.text]) for w in identifiers(text) if w.text in names])


def restored(name: str, whole: TranslationUnit, hidden: frozenset[int], edited: TranslationUnit, text: str) -> str:
    """`text`, the file of that name in `edited`, with each `hidden` line of `whole` after what it followed."""
    old, new = whole.files[name].split("\n"), text.split("\n")
    kept = [at for at, line in enumerate(old) if line.strip() and at not in hidden]
    images = _images({at: old[at] for at in kept}, {at: line for at, line in enumerate(new) if line.strip()})
    before, after = _extents(whole, name), _extents(edited, name)
    result, done = list[str](), 0
    for previous, following in itertools.pairwise([-1, *kept, len(old)]):
        if hidden.isdisjoint(range(previous + 1, following)):
            continue
        earlier = {each for each, first, last in before if last <= previous and first not in hidden}
        later = {each for each, first, _ in before if first > previous}
        ends = [last + 1 for each, _, last in after if each in earlier - later]
        start = max([done, *ends, *(image + 1 for at, image in images.items() if at <= previous)])
        stop = min((image for at, image in images.items() if at >= following), default=len(new))
        start, end = _gap(new, start, stop if following < len(old) else start, after)
        result += [*new[done:start], *old[previous + 1 : following]]
        done = end
    return "\n".join([*result, *new[done:]])


def _images(old: dict[int, str], new: dict[int, str]) -> dict[int, int]:
    """Where the lines went that did not change, or changed one for one."""
    here, there = list(old), list(new)
    blocks = difflib.SequenceMatcher(None, list(old.values()), list(new.values()), False).get_opcodes()
    return {here[a + n]: there[c + n] for _, a, b, c, d in blocks if b - a == d - c for n in range(b - a)}


def _extents(unit: TranslationUnit, name: str) -> list[tuple[str, int, int]]:
    """The name, the first line and the last of each declaration."""
    text, own = unit.files.get(name, ""), (each for each in unit.declarations if each.place.file == name)
    return [(each.name, *(text.count("\n", 0, at) for at in each.place.span)) for each in own]  # type: ignore[misc]


def _gap(lines: list[str], start: int, stop: int, extents: list[tuple[str, int, int]]) -> tuple[int, int]:
    """The longest run of blank lines between declarations, from `start` to `stop`, or else the first place."""

    def is_between(at: int) -> bool:
        continues = at > 0 and lines[at - 1].endswith("\\")
        return not continues and not any(first < at <= last for _, first, last in extents)

    def blank_until(at: int) -> int:
        return next((n for n in range(at, len(lines)) if lines[n].strip()), len(lines))

    first = next((at for at in range(start, len(lines)) if is_between(at)), len(lines))
    places = [
        first,
        *(at for at in range(first + 1, min(stop, len(lines))) if lines[at - 1].strip() and is_between(at)),
    ]
    return max(((at, blank_until(at)) for at in places), key=lambda gap: gap[1] - gap[0])
