import ctypes
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pytest

from optiml.core.records import Program
from optiml.emulator import Execution, Machine, Region, runtime_library
from optiml.toolchain.build import build, link
from optiml.toolchain.cards import CARDS

KERNELS = Path(__file__).parent / "kernels"


class Loaded:
    """A program whose `extern "C"` functions take arrays and ints. Arrays become regions named by their keyword."""

    def __init__(self, name: str, source: str, entry: str) -> None:
        self.source = source
        self.built = build(Program({name: source}, name, entry), "90a")
        self.machine = Machine(CARDS["H100"])
        self.module = self.machine.load(link(self.built, runtime_library()), self.built.ptx, self.built.resources)

    def run(self, function: str, options: dict | None = None, **arguments: np.ndarray | int) -> Execution:
        return self.machine.run(self.module, *self._call(function, arguments), **options or {})

    def trace(self, function: str, options: dict | None = None, **arguments: np.ndarray | int) -> Execution:
        return self.machine.trace(self.module, *self._call(function, arguments), self.built.resources, **options or {})

    def line_of(self, marker: str) -> int:
        """The line that ends in the comment `// marker`."""
        (line,) = [at for at, text in enumerate(self.source.splitlines(), 1) if text.endswith(f"// {marker}")]
        return line

    def _call(self, function: str, arguments: dict) -> tuple[Callable[[], None], list[Region]]:
        arrays = {name: value for name, value in arguments.items() if isinstance(value, np.ndarray)}
        values = [ctypes.c_void_p(value.ctypes.data) if name in arrays else value for name, value in arguments.items()]
        regions = [Region(name, array.ctypes.data, array.nbytes) for name, array in arrays.items()]
        return lambda: getattr(self.module.library, function)(*values), regions


@pytest.fixture
def load() -> Iterator[Callable[..., Loaded]]:
    """Loads a file of kernels/ (or any path), or the given source under that name."""
    programs = []

    def load(path: str | Path, entry: str = "entry", source: str = "") -> Loaded:
        programs.append(Loaded(Path(path).name, source or (KERNELS / path).read_text(), entry))
        return programs[-1]

    yield load
    for program in programs:
        program.module.close()
