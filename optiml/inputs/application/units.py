"""An application's translation units as clang reads them, and the kernels in them."""

import functools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from optiml.core.errors import InputError
from optiml.inputs.application.project import absolute_flags
from optiml.inputs.application.workspace import Workspace
from optiml.inputs.kernel.sources import Sources, read_sources
from optiml.source.clang import Declaration, Instance, Reach, TranslationUnit, parse, reach
from optiml.toolchain.flags import for_compiling
from optiml.toolchain.names import demangled
from optiml.workers.capture.compiles import Compiled, likeliest_last

_FOR_THE_LINKER = re.compile(r"[^-].*\.(o|a|so[.\d]*)|-[lL].+")


class LeftAlone(Exception):
    """Why a kernel cannot be searched, or its winner not be used."""


class Unit:
    def __init__(self, compiled: Compiled, workspace: Workspace) -> None:
        self.compiled, self.card, self._workspace = compiled, workspace.place.card, workspace

    @functools.cached_property
    def sources(self) -> Sources:
        flags = [word for word in for_compiling(self.compiled.flags) if not _FOR_THE_LINKER.fullmatch(word)]
        return read_sources(self.compiled.source, absolute_flags(flags, self.compiled.folder))

    @functools.cached_property
    def parsed(self) -> TranslationUnit:
        """Of the files to the letter, so that its places can be patched."""
        sources = self.sources
        return parse(sources.files | sources.saved, sources.main, sources.flags, self.card.arch)

    @property
    def flags(self) -> tuple[str, ...]:
        """For builds that outlast the mirror."""
        root = str(self._workspace.mirror.root)
        return tuple(flag.replace(root, "") if self._is_outside_too(flag) else flag for flag in self.sources.flags)

    def mentions(self, word: str) -> bool:
        try:
            return any(word in text for text in self.sources.files.values())
        except InputError:
            return False

    def path(self, file: str) -> Path:
        """Of the user's own file, which the build may also have made."""
        assert self.sources.root is not None
        return self._workspace.mirror.outside(self.sources.root / file)

    def name(self, file: str) -> str:
        """From the application's folder."""
        return os.path.relpath(self.path(file), self._workspace.project.folder)

    def general(self, instance: Instance) -> Declaration | None:
        """Its definition, or for an explicit specialization the template; None if another unit has it."""
        declarations = [each for each in self.parsed.declarations if each.qualified_name == instance.qualified_name]
        own = next((each for each in declarations if each.place == instance.place), None)
        if own is None or own.template or not instance.template_arguments:
            return own
        shape = len(instance.template_arguments), len(own.parts)
        templates = [each for each in declarations if (len(each.template), len(each.parts)) == shape]
        return max(templates, key=lambda each: each.body is not None, default=None)

    def is_editable(self, file: str) -> bool:
        return self._workspace.given(self.name(file)) is not None

    def _is_outside_too(self, flag: str) -> bool:
        _, root, rest = flag.partition(str(self._workspace.mirror.root))
        return bool(root) and Path(rest).exists()


@dataclass(frozen=True, eq=False)
class Kernel:
    """One instance of a kernel that the application defines."""

    symbol: str
    unit: Unit
    instance: Instance
    definition: Declaration

    @functools.cached_property
    def reach(self) -> Reach:
        """With the types among its template arguments."""
        named = set(re.findall(r"\w+", " ".join(self.instance.template_arguments)))
        types = [each for each in self.unit.parsed.declarations if each.kind == "type" and each.name in named]
        return reach(self.unit.parsed, [self.definition, *types])

    @property
    def instantiation(self) -> str:
        """Its template arguments, with their brackets."""
        arguments = ", ".join(self.instance.template_arguments).replace("(anonymous namespace)::", "")
        return arguments and f"<{arguments}>"

    @property
    def spelled(self) -> str:
        return self.definition.name + self.instantiation

    @property
    def file(self) -> str:
        return self.unit.name(self.definition.place.file)

    @property
    def line(self) -> int:
        return self.unit.parsed.files[self.definition.place.file].count("\n", 0, self.definition.name_at) + 1


class Units:
    def __init__(self, compiled: Sequence[Compiled], workspace: Workspace, executables: Iterable[Path]) -> None:
        for executable in (each for each in executables if each.is_file()):
            compiled = likeliest_last(compiled, executable)
        self.all = [Unit(each, workspace) for each in reversed(compiled)]
        self._homes = {symbol: unit for unit in reversed(self.all) for symbol in unit.compiled.kernels}

    def kernel(self, symbol: str) -> Kernel:
        if (unit := self._homes.get(symbol)) is None:
            raise LeftAlone("it is a library's")
        try:
            instance = unit.parsed.instance(symbol)
        except InputError as error:
            raise LeftAlone(f"its source could not be read: {str(error).rstrip('.')}") from None
        definition = instance and next((e for e in unit.parsed.declarations if e.place == instance.place), None)
        if instance and definition:
            return Kernel(symbol, unit, instance, definition)
        name = next(iter(demangled([symbol], with_parameters=False).values())).split("<")[0].rpartition("::")[2]
        if any(each.space == "global" and each.name == name for each in unit.parsed.declarations):
            raise LeftAlone(f"clang did not find this instance of it ({next(iter(unit.parsed.errors), 'no error')})")
        raise LeftAlone("it is a library's")

    def mentioning(self, word: str) -> Iterator[Unit]:
        return (unit for unit in self.all if unit.mentions(word))
