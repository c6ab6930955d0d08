"""The original with every float made a double: an oracle for what it would compute without rounding."""

from dataclasses import replace
from pathlib import Path

from optiml.core.records import Program
from optiml.core.signature import Signature
from optiml.source.directives import included

HEADER = Path(__file__).with_name("widen.cuh")
_UNIT = "optiml_wide.cu"


def widened(program: Program) -> Program | None:
    texts = list(program.files.values())
    if not any("float" in text for text in texts):
        return None
    # Library headers come first, so that the macros never reach them.
    headers = dict.fromkeys(name for text in texts for name, _ in included(text))
    lines = [f"#if __has_include(<{name}>)\n#include <{name}>\n#endif" for name in headers if name not in program.files]
    unit = "\n".join([*lines, HEADER.read_text(), f'#include "{program.main}"', ""])
    return replace(program, files={**program.files, _UNIT: unit}, main=_UNIT)


def corresponds(narrow: Signature, wide: Signature) -> bool:
    """Whether each number of the original's parameters has its counterpart."""

    def numbers(signature: Signature) -> list[list[tuple[str, int]]]:
        return [[(lane.dtype.replace("float32", "float64"), lane.width) for lane in p.element.lanes] for p in signature]

    return numbers(narrow) == numbers(wide)
