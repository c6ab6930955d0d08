"""Numbers whose author has listed other values to try: `SPLITS = 4  # try: 2, 8`."""

import re

from optiml.core.records import Edit, Move, Program
from optiml.source.declined import Declined

NAME = "constants"
_KNOB = re.compile(r"(?m)^(\w+) = (\w+)([ \t]+# try: )(\w+(?:, \w+)*)")
_PRIOR = 0.8


def moves(program: Program) -> list[Move]:
    knobs = ((found[1], value) for found in _KNOB.finditer(program.source) for value in found[4].split(", "))
    return [Move(NAME, "", {name: int(each) if each.isdigit() else each}, "constants", _PRIOR) for name, each in knobs]


def apply(program: Program, move: Move) -> Edit:
    """The old value takes the new one's place in the list."""
    ((name, value),) = move.settings.items()
    found = next((each for each in _KNOB.finditer(program.source) if each[1] == name), None)
    if found is None or str(value) not in found[4].split(", "):
        raise Declined(f"there is no {move.label} here", "settings")
    others = ", ".join(found[2] if each == str(value) else each for each in found[4].split(", "))
    text = f"{program.source[: found.start()]}{name} = {value}{found[3]}{others}{program.source[found.end() :]}"
    return Edit(program.with_source(text), f"Set {name} to {value}", "Its author listed this value as worth a try.")
