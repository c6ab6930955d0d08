"""Building a mutant for the emulator in a third of the time, where its host code is its parent's."""

import re
import shutil
from pathlib import Path

from optiml.core.records import Program
from optiml.toolchain.build import UNIT, Build, nvcc_for
from optiml.toolchain.cache import cached_folder
from optiml.toolchain.native import run_tool

_KERNEL = re.compile(r"\.entry ([\w$]+)")


def with_new_kernels(parent: Build, program: Program, arch: str) -> Build:
    """The parent's object file, which the emulator needs only for its host code, with this program's PTX."""
    command = [*nvcc_for(()), "-ptx", "-O3", "-lineinfo", f"-arch=compute_{arch}", "-D_GLIBCXX_BITS_SPECFUN_H"]

    def make(folder: Path) -> None:
        shutil.copytree(parent.folder, folder, dirs_exist_ok=True)
        (folder / program.main).write_text(program.source)
        run_tool([*command, program.main, "-o", f"{UNIT}.ptx"], folder)
        ptx = (folder / f"{UNIT}.ptx").read_text().replace(f"{folder}/", "")
        # An anonymous namespace is named after its file.
        for new, old in zip(_KERNEL.findall(ptx), _KERNEL.findall(parent.ptx), strict=True):
            ptx = ptx.replace(new, old)
        (folder / f"{UNIT}.ptx").write_text(ptx)

    return Build(cached_folder((parent.folder, program.digest, command), make))
