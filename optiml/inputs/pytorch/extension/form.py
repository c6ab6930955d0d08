"""The way back from an edited program to the user's extension."""

import re
from dataclasses import dataclass, field

from optiml.core.errors import InputError
from optiml.core.records import Program, Verdict
from optiml.inputs.pytorch.extension import torch_build
from optiml.inputs.pytorch.extension.launcher import Launcher
from optiml.inputs.pytorch.extension.unit import Unit
from optiml.source.cut import Cut
from optiml.toolchain.native import BuildError


@dataclass(frozen=True)
class Extension:
    given: dict[str, str]
    program: Program  # what the search starts from; its entry is not used here
    unit: Unit
    cut: Cut  # of the sources as they are if the wrapper calls the launcher
    launcher: Launcher | None  # None if the entry is the user's own function
    home: str  # the file that holds the entry
    includes: tuple[str, ...]  # the lines that the program has in place of PyTorch's headers
    _outcomes: dict[tuple[str, ...], dict[str, str] | str] = field(default_factory=dict)  # CUDA files, or an obstacle

    def patch_back(self, program: Program) -> dict[str, str]:
        outcome: dict[str, str] | str
        try:
            outcome = self._sources_for(program)
            files = {**self.given, **outcome}
            if outcome is self.unit.sources:
                files = dict(self.given)
            elif self.unit.inline:
                files[program.main] = self.unit.inline.with_source(outcome[program.main])
        except InputError as obstacle:
            files, outcome = dict(program.files), str(obstacle)
        self._outcomes[tuple(files.values())] = outcome
        return files

    def confirm(self, files: dict[str, str]) -> Verdict:
        sources = self._outcomes[tuple(files.values())]
        if isinstance(sources, str):
            return Verdict("failed", sources)
        headers = torch_build.torch_headers()
        if files == self.given:
            return Verdict("passed")
        if headers is None:
            return Verdict("passed", notes=("PyTorch is not installed here, so the edited file was not compiled.",))

        def fault(cuda: dict[str, str]) -> str:
            try:
                main, flags = self.program.main, self.program.flags
                torch_build.build_with_torch(
                    cuda, main, flags, self.cut.arch, headers, is_inline=self.unit.inline is not None
                )
            except BuildError as error:
                return str(error)
            return ""

        if not (error := fault(sources)):
            return Verdict("passed", notes=("The edited file compiles with PyTorch's headers.",))
        if own := fault(self.unit.sources):
            cause = next((line for line in own.splitlines() if "error" in line), own[:200]).strip()
            return Verdict(
                "passed", notes=(f"The edited file was not compiled, as yours does not compile here: {cause}",)
            )
        return Verdict("failed", f"it does not compile beside the extension's PyTorch code:\n{error}")

    def _sources_for(self, program: Program) -> dict[str, str]:
        if program.files == self.program.files:
            return self.unit.sources
        if program.files.get(torch_build.STAND_INS) != self.program.files.get(torch_build.STAND_INS):
            raise InputError(f"it edits {torch_build.STAND_INS}, which only stands in for PyTorch's headers")
        added = "|".join([f'.*"{torch_build.STAND_INS}".*\n', *map(re.escape, self.includes)])
        texts = {
            name: re.sub(f"(?m)^(?:{added})", "", program.files[name])
            for name in self.unit.sources
            if name in program.files
        }
        files = self.cut.patched({torch_build.PRELUDE: self.cut.whole.files[torch_build.PRELUDE]} | texts)
        if harm := self.cut.harm(files):
            raise InputError(harm)
        files[self.home] = self._without_idle_launcher(files)
        return {name: files[name] for name in self.unit.sources}

    def _without_idle_launcher(self, files: dict[str, str]) -> str:
        """If only kernels changed, the wrapper stays as the user wrote it."""
        text, launcher = files[self.home], self.launcher
        if launcher is None or launcher.guards or text.count(launcher.name) != 2 or launcher.text not in text:
            return text
        old, new = launcher.wrapper
        return text.replace(f"{launcher.text}\n", "").replace(new, old) if new in text else text
