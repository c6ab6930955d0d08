"""The command that checks a run's winner again."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass

from optiml.core.events import Started
from optiml.source.saved_text import winner_name

_SINGLE = ("entry", "shared_bytes", "gpu", "precision", "cache")
_REPEATED = ("archs", "assume", "scratch", "allow", "inputs")
_MAIN = re.compile(r"\bint\s+main\s*\(")


@dataclass(frozen=True)
class Recheck:
    commands: list[str]  # one for each workload
    note: str


def recheck(started: Started) -> Recheck:
    keywords, workloads = dict(started.keywords), started.terms.arguments or started.terms.scalars or ({},)
    nulls = {name: "null" for name, text in started.terms.buffers.items() if text.startswith("null")}
    given = "\n".join(started.given.values())
    words = re.findall(r"\w+", given)
    # The journal describes a whole program or an extension by the entry point that OptiML wrote for it.
    if "entry" in keywords and keywords["entry"].partition("<")[0].rpartition("::")[2].strip() not in words:
        del keywords["entry"]
        if _MAIN.search(given):
            keywords["entry"], workloads, nulls = "main", ({},), {}
    options, left_out = _options(keywords, started.words)
    main = started.program.main
    head = ["optiml", "check", main, winner_name(main) if len(started.given) == 1 else f"best/{main}"]
    tail = [*options, "--seed", str(started.seed)] if started.seed else options
    commands = []
    for scalars in list[Mapping[str, object]](workloads):
        args = [word for name, value in {**scalars, **nulls}.items() for word in ("--arg", f"{name}={value}")]
        commands.append(shlex.join([*head, *args, *tail]))
    note = (
        "Put in the paths of the original, as it was before the search, and of the winner, which is in the run's "
        "folder. Add any arrays and structs that the search was given, as --arg NAME=FILE.npy and --arg NAME=1,2."
    )
    if left_out:
        note += f" The run also had {' and '.join(f'{name}=' for name in left_out)}, which only optiml.check takes."
    return Recheck(commands, note)


def _options(keywords: dict[str, str], lists: dict[str, tuple[str, ...]]) -> tuple[list[str], list[str]]:
    """The keywords as options, and the names of those that a command line cannot hold."""
    words, left_out = [], []
    for name, text in keywords.items():
        items = lists.get(name) or _items(text)
        if name in _SINGLE:
            values = [text]
        elif name in _REPEATED:
            values = list(items)
        elif name in ("grid", "block"):
            values = [",".join(items)]
        elif name in ("flags", "argv"):
            values = [shlex.join(items)]
        elif name == "extents":
            values = [item.replace(": ", "=", 1) for item in items]
        elif name == "compare" and ": function " not in text:
            values = [re.sub(r"[\[\] ]", "", item.replace(": ", "=", 1)) for item in items]
        else:
            values = []
            left_out.append(name)
        option = "--input" if name == "inputs" else f"--{name.replace('_', '-')}"
        words += [word for value in values for word in (option, value)]
    return words, left_out


def _items(text: str) -> list[str]:
    """The parts of "[a, max(b, c)]" or "{a: 1, b: 2}"."""
    return split_outside_brackets(text[1:-1], ", ")


def split_outside_brackets(text: str, separator: str) -> list[str]:
    items: list[str] = []
    for piece in text.split(separator):
        is_open = bool(items) and sum(map(items[-1].count, "([")) > sum(map(items[-1].count, ")]"))
        items.append(f"{items.pop()}{separator}{piece}" if is_open else piece)
    return items
