"""The command that checks a run's winner again."""

import re
import shlex
from dataclasses import dataclass

from optiml.events import Started
from optiml.source.saving import winner_name

_SINGLE = ("entry", "shared_bytes", "gpu", "precision", "cache")
_REPEATED = ("archs", "assume", "scratch", "allow", "inputs")


@dataclass(frozen=True)
class Recheck:
    commands: list[str]  # one for each workload
    note: str


def recheck(started: Started) -> Recheck:
    options, left_out = _options(started.keywords)
    main = started.program.main
    head = ["optiml", "check", main, winner_name(main) if len(started.given) == 1 else f"best/{main}"]
    tail = [*options, *["--seed", str(started.seed)] * bool(started.seed)]
    nulls = {name: "null" for name, text in started.terms.buffers.items() if text.startswith("null")}
    commands = []
    for scalars in started.terms.scalars or ({},):
        args = [word for name, value in (scalars | nulls).items() for word in ("--arg", f"{name}={value}")]
        commands.append(shlex.join([*head, *args, *tail]))
    note = "The winner is in the run's folder. Add any arrays that the search was given, as --arg NAME=FILE.npy."
    if left_out:
        note += f" The run also had {' and '.join(f'{name}=' for name in left_out)}, which only optiml.check takes."
    return Recheck(commands, note)


def _options(keywords: dict[str, str]) -> tuple[list[str], list[str]]:
    """The keywords as options, and the names of those that a command line cannot hold."""
    words, left_out = [], []
    for name, text in keywords.items():
        if name in _SINGLE:
            values = [text]
        elif name in _REPEATED:
            values = _items(text)
        elif name in ("grid", "block"):
            values = [",".join(_items(text))]
        elif name in ("flags", "argv"):
            values = [shlex.join(_items(text))]
        elif name == "extents":
            values = [item.replace(": ", "=", 1) for item in _items(text)]
        elif name == "compare" and ": function " not in text:
            values = [re.sub(r"[\[\] ]", "", item.replace(": ", "=", 1)) for item in _items(text)]
        else:
            values = []
            left_out.append(name)
        option = "--input" if name == "inputs" else f"--{name.replace('_', '-')}"
        words += [word for value in values for word in (option, value)]
    return words, left_out


def _items(text: str) -> list[str]:
    """The parts of "[a, max(b, c)]" or "{a: 1, b: 2}"."""
    items: list[str] = []
    for piece in text[1:-1].split(", "):
        is_open = bool(items) and sum(map(items[-1].count, "([")) > sum(map(items[-1].count, ")]"))
        items.append(f"{items.pop()}, {piece}" if is_open else piece)
    return items
