"""Text as editors save it, and back: line ends, and the files and diffs that apply to the saved ones."""

import difflib
import os
import re
from collections import Counter
from collections.abc import Mapping

from optiml.core.text import encoded

MARK = "\ufeff"
BEST, RUNNER_UP = "best", "runner_up"  # what the files in a run's folder are called
_LINE = re.compile(r"([^\r\n]*)(\r*\n|\r|\Z)")
_QUOTED = r"""("(?:\\.|[^"\\\n])*"|//[^\n]*|/\*[\s\S]*?(?:\*/|\Z))"""
_ODD_SPACE = re.compile(_QUOTED + r"|([\u00a0\u2002-\u200a\u202f\u3000])|[\u200b-\u200d\u2060\ufeff]")


def plain(saved: str) -> str:
    """With LF line ends, and without the marks and the odd spaces that a compiler would trip over."""
    text = re.sub(r"\r*\n|\r", "\n", saved).rstrip("\x1a\0")
    text = re.sub(r"\x1b\[[\d;]*m", "", text)  # the colours of a terminal
    return text if text.isascii() else _ODD_SPACE.sub(lambda found: found[1] or (" " if found[2] else ""), text)


def saved_like(saved: str, text: str) -> str:
    """Plain text in the manner of a saved one. A line that both have keeps its own end, and others get the usual."""
    mark = MARK if saved.startswith(MARK) else ""
    text = text.removeprefix(MARK)
    if "\r" not in saved:
        return mark + text
    old, new = ([line for line in _LINE.findall(each) if any(line)] for each in (saved.removeprefix(MARK), text))
    counts = Counter(end for _, end in old if end)
    ends = [end and counts.most_common(1)[0][0] for _, end in new]
    if len(counts) > 1:
        matcher = difflib.SequenceMatcher(None, [line for line, _ in old], [line for line, _ in new])
        for a, b, size in matcher.get_matching_blocks():
            ends[b : b + size] = [ends[b + at] and (old[a + at][1] or ends[b + at]) for at in range(size)]
    return mark + "".join(line + end for (line, _), end in zip(new, ends, strict=True))


def diff(before: Mapping[str, str], after: Mapping[str, str]) -> str:
    """For `git apply` and `patch -p1`. Only LF ends a line for them."""
    lines: list[str] = []
    for name, text in after.items():
        old, new = (re.findall(r"[^\n]*\n|[^\n]+", each) for each in (before.get(name, ""), text))
        label = f"{name}\t" if " " in name else name
        lines += difflib.unified_diff(old, new, f"a/{label}", f"b/{label}")
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def saved_bytes(given: Mapping[str, str], files: Mapping[str, str], encodings: Mapping[str, str]) -> dict[str, bytes]:
    """`files` in the manner of the given ones, some of which they may be."""
    saved = {n: text if text == given.get(n) else saved_like(given.get(n, ""), text) for n, text in files.items()}
    return {name: encoded(text, encodings.get(name, "utf-8")) for name, text in saved.items()}


def winner_files(
    given: Mapping[str, str], winner: Mapping[str, str], main: str, encodings: Mapping[str, str], stem: str = BEST
) -> dict[str, bytes]:
    """What a run's folder holds of the winner, by path. The main file stands alone only if it holds every edit."""
    before, after = saved_bytes(given, given, encodings), saved_bytes(given, winner, encodings)
    files = {f"{stem}/{name}": data for name, data in after.items()} if len(after) > 1 else {}
    if all(data == before.get(name) for name, data in after.items() if name != main):
        files[winner_name(main, stem)] = after[main]
    return files | {f"{stem}.diff": diff(_by_byte(before), _by_byte(after)).encode("latin-1")}


def _by_byte(files: Mapping[str, bytes]) -> dict[str, str]:
    """Latin-1 maps bytes to characters and back, so each file's lines stay in its own encoding."""
    return {os.fsencode(name).decode("latin-1"): data.decode("latin-1") for name, data in files.items()}


def is_python(name: str) -> bool:
    return name.lower().endswith(".py")


def winner_name(main: str, stem: str = BEST) -> str:
    """What the main file is called in a run's folder."""
    return f"{stem}.py" if is_python(main) else f"{stem}.cu"
