"""Give a constant one of the values that its author listed, as in `constexpr int STAGES = 4;  // try: 3, 5`.

Models are asked to write these, so that a measurement settles what they could only guess.
"""

import re

from optiml.rewrites.knobs.retuning import retuned
from optiml.rewrites.rewrite import Option, ProgramRewrite, Settings
from optiml.source.declined import Declined
from optiml.source.kernel import Unit

_VALUE = r"(?:-?\d+|true|false)\b"
_LISTED = re.compile(
    r"(?m)^[ \t]*(?:#[ \t]*define[ \t]+(?P<macro>\w+)[ \t]+|(?:\w+[ \t]+)+(?P<name>\w+)[ \t]*=[ \t]*)"
    rf"(?P<value>{_VALUE})"
    rf"[ \t]*;?[ \t]*//.*?\b[Tt]ry:[ \t]*(?P<others>{_VALUE}(?:(?:[ \t]*,[ \t]*|[ \t]+or[ \t]+){_VALUE})*)"
)


def check_listed_values(unit: Unit) -> dict[str, re.Match[str]]:
    listed = {found["macro"] or found["name"]: found for found in _LISTED.finditer(unit.text)}
    listed = {name: found for name, found in listed.items() if name not in unit.terms.shared}
    if not listed:
        raise Declined("no constant has a comment that lists other values, such as `// try: 64, 256`")
    return listed


def options(unit: Unit) -> list[Option]:
    """Every constant's first alternative comes before any one's second."""
    return [
        Option({name: int(value) if value.lstrip("-").isdigit() else value}, max(0.5, 1 - 0.15 * rank))
        for name, found in check_listed_values(unit).items()
        for rank, value in enumerate(dict.fromkeys(re.findall(_VALUE, found["others"])))
        if value != found["value"]
    ]


def transform(unit: Unit, settings: Settings) -> str:
    listed = check_listed_values(unit)
    if len(settings) != 1 or not settings.keys() <= listed.keys():
        raise Declined(f"only one of these can be set: {', '.join(listed)}", "settings")
    ((name, value),) = settings.items()
    start, end = listed[name].span("value")
    return retuned(unit, f"{unit.text[:start]}{value}{unit.text[end:]}")


REWRITE = ProgramRewrite(
    name="alternatives",
    title="Try a listed value",
    rationale="The source's author named this value as worth a measurement.",
    size="constants",
    relieves=("occupancy", "latency", "l2", "l1", "barriers", "dram", "compute", "launch", "bank_conflicts", "atomics"),
    options=options,
    transform=transform,
)
