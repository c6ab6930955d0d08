"""Text as editors save it, and back: encodings, line ends, and diffs that apply to the saved files."""

import codecs
import difflib
import re
from collections import Counter
from collections.abc import Mapping

MARK = "\ufeff"
_MARKED = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_LINE = re.compile(r"([^\r\n]*)(\r*\n|\r|\Z)")
_ODD_SPACE = re.compile(r"""("(?:\\.|[^"\\\n])*")|([\u00a0\u2002-\u200a\u202f\u3000])|[\u200b-\u200d\u2060\ufeff]""")


def decoded(data: bytes) -> tuple[str, str]:
    """The text, with its byte order mark, and an encoding that gives the same bytes again."""
    for encoding in _likely_encodings(data):
        try:
            if (text := data.decode(encoding)).encode(encoding) == data:
                return text, encoding
        except UnicodeError:
            continue
    return data.decode("latin-1"), "latin-1"


def _likely_encodings(data: bytes) -> list[str]:
    if marked := [encoding for mark, encoding in _MARKED.items() if data.startswith(mark)]:
        return marked
    even, odd = data[:2000:2].count(0), data[1:2000:2].count(0)
    if max(even, odd) > len(data[:2000]) // 4 + min(even, odd):
        return ["utf-16-le" if odd > even else "utf-16-be"]
    # An accent stands alone, and the bytes of CJK text come in runs. There, a second byte may look like a backslash.
    runs = re.findall(rb"(?:[\x81-\xfe][\x40-\xfe]){2,}", data)
    is_cjk = 2 * sum(byte > 127 for run in runs for byte in run) > sum(map(len, re.findall(rb"[\x80-\xff]+", data)))
    is_japanese = any(b"\x82" in run or b"\x83" in run for run in runs)
    return ["utf-8", *(["cp932"] * is_japanese + ["gb18030", "cp932"]) * is_cjk, "cp1252"]


def plain(saved: str) -> str:
    """With LF line ends, and without the marks and the odd spaces that a compiler would trip over."""
    text = re.sub(r"\r*\n|\r", "\n", saved).rstrip("\x1a\0")
    text = re.sub(r"\x1b\[[\d;]*m", "", text)  # the colours of a terminal
    return text if text.isascii() else _ODD_SPACE.sub(lambda found: found[1] or " " * bool(found[2]), text)


def saved_like(saved: str, text: str) -> str:
    """Plain text in the manner of a saved one. A line that both have keeps its own end, and others get the usual."""
    mark = MARK * saved.startswith(MARK)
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
        label = name + "\t" * (" " in name)
        lines += difflib.unified_diff(old, new, f"a/{label}", f"b/{label}")
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def is_python(name: str) -> bool:
    return name.lower().endswith(".py")


def winner_name(main: str) -> str:
    """What the main file is called in a run's folder."""
    return "best.py" if is_python(main) else "best.cu"
