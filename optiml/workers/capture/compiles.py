"""The calls of nvcc that a build made, as overlay.cpp noted them."""

import mmap
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

_ENTRY = re.compile(r"\.entry\s+([\w$]+)")
_TARGET = re.compile(r"\.target\s+\w+_(\d+)")
_DECLARATION_OR_DEBUG = re.compile(r"(?ms)^\.extern \.(?:const|global)[^;]*;|\t\.section.*\Z")


@dataclass(frozen=True)
class Compiled:
    """One source of one call."""

    source: Path
    folder: Path  # in which nvcc ran
    flags: tuple[str, ...]
    ptx_file: Path  # for the newest architecture
    oldest_arch: str  # such as "75"

    @property
    def ptx(self) -> str:
        return self.ptx_file.read_text(errors="replace")

    @property
    def newest_arch(self) -> str:
        """Such as "90a"."""
        return self.ptx.partition(".target sm_")[2].split(maxsplit=1)[0].rstrip(",")

    @property
    def kernels(self) -> set[str]:
        return set(_ENTRY.findall(self.ptx))


def read_compiles(compiles: Path) -> list[Compiled]:
    found = []
    for record in sorted(compiles.glob("*/command")):
        folder, before, after, *words = record.read_text(errors="surrogateescape").split("\0")
        words = [*shlex.split(before), *_expanded(words, Path(folder)), *shlex.split(after)]
        sources = [word for word in words if re.fullmatch(r"[^-].*\.(cu|cpp|cc|cxx|c)", word)]
        flags = tuple(word for word in words if word not in sources)
        for source in (Path(folder, each) for each in sources):
            kept = [
                each for each in record.parent.glob("*.ptx") if re.sub(r"\.compute_\w+$", "", each.stem) == source.stem
            ]
            if kept and source.is_file():
                archs = {int(_TARGET.findall(each.read_text(errors="replace"))[0]): each for each in kept}
                found.append(Compiled(source, Path(folder), flags, archs[max(archs)], str(min(archs))))
    return found


def likeliest_last(units: Iterable[Compiled], executable: Path) -> list[Compiled]:
    """A build may make several programs whose kernels have the same names. This one's own code comes last."""
    with executable.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image:

        def evidence(unit: Compiled) -> tuple[bool, bool]:
            fatbin = unit.ptx_file.with_name(f"{unit.source.stem}.fatbin")
            has_code = fatbin.is_file() and image.find(fatbin.read_bytes()) >= 0
            return has_code, all(image.find(symbol.encode()) >= 0 for symbol in unit.kernels)

        return sorted(units, key=evidence)


def linked_ptx(units: Iterable[Compiled]) -> str:
    """As one module, in which a later definition replaces an earlier one."""
    return "\n".join(_DECLARATION_OR_DEBUG.sub("", unit.ptx) for unit in units)


def _expanded(words: list[str], folder: Path) -> list[str]:
    """With the contents of each file of options in its place."""
    result, rest = [], iter(words)
    for word in rest:
        name, _, value = word.partition("=")
        if name not in ("--options-file", "-optf"):
            result.append(word)
            continue
        files = [folder / each for each in (value or next(rest, "")).split(",")]
        result += [each for file in files if file.is_file() for each in shlex.split(file.read_text())]
    return result
