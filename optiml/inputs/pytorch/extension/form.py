"""The way back from an edited program to the user's extension."""

import re
from dataclasses import dataclass, field

from optiml.core.errors import InputError
from optiml.core.records import Program, Verdict
from optiml.inputs.pytorch.extension import torch_build
from optiml.inputs.pytorch.extension.inline import Inline
from optiml.inputs.pytorch.extension.items import Item, split
from optiml.inputs.pytorch.extension.launcher import Launcher
from optiml.inputs.pytorch.extension.merge import is_ambient, merged, split_names, with_new_names
from optiml.toolchain.native import BuildError


@dataclass(frozen=True)
class Extension:
    given: dict[str, str]
    program: Program  # what the search starts from; its entry is not used here
    sources: dict[str, str]  # the CUDA files, with the strings of a Python file in that file's place
    inline: Inline | None
    launcher: Launcher | None  # None if the entry is the user's own function
    home: str  # the file that holds the entry
    called: dict[str, list[Item]]  # the sources as they are if the wrapper calls the launcher
    kept: dict[str, list[Item]]  # those of their items that the program has
    entry: str
    arch: str
    includes: tuple[str, ...]  # the lines that the program has in place of PyTorch's headers
    _outcomes: dict[tuple[str, ...], dict[str, str] | str] = field(default_factory=dict)  # CUDA files, or an obstacle

    def patch_back(self, program: Program) -> dict[str, str]:
        outcome: dict[str, str] | str
        try:
            outcome = self._sources_for(program)
            files = {**self.given, **outcome}
            if outcome is self.sources:
                files = dict(self.given)
            elif self.inline:
                files[program.main] = self.inline.with_source(outcome[program.main])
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
                torch_build.build_with_torch(cuda, main, flags, self.arch, headers, is_inline=self.inline is not None)
            except BuildError as error:
                return str(error)
            return ""

        if not (error := fault(sources)):
            return Verdict("passed", notes=("The edited file compiles with PyTorch's headers.",))
        if own := fault(self.sources):
            cause = next((line for line in own.splitlines() if "error" in line), own[:200]).strip()
            return Verdict(
                "passed", notes=(f"The edited file was not compiled, as yours does not compile here: {cause}",)
            )
        return Verdict("failed", f"it does not compile beside the extension's PyTorch code:\n{error}")

    def _sources_for(self, program: Program) -> dict[str, str]:
        if program.files == self.program.files:
            return self.sources
        if program.files.get(torch_build.STAND_INS) != self.program.files.get(torch_build.STAND_INS):
            raise InputError(f"it edits {torch_build.STAND_INS}, which only stands in for PyTorch's headers")
        texts = {name: program.files[name] for name in self.sources}
        added = "|".join([f'.*"{torch_build.STAND_INS}".*\n', *map(re.escape, self.includes)])
        texts = {name: re.sub(f"(?m)^(?:{added})", "", text) for name, text in texts.items()}
        edited = {name: split(text) for name, text in texts.items()}
        everything = [item for items in self.called.values() for item in items]
        withheld = [item for name, items in self.called.items() for item in set(items) - set(self.kept[name])]
        apart = split_names(self.kept, edited, withheld, everything, self.entry)
        for item in everything:
            if item.kind == "variable" and item.defines & apart:
                raise InputError(f"it changes `{min(item.defines & apart)}`, which the PyTorch code uses too")
        if overridden := apart & set(re.findall(r"-D ?(\w+)", " ".join(program.flags))):
            raise InputError(f"it changes `{min(overridden)}`, which a flag sets for the PyTorch code too")
        texts = with_new_names(texts, apart, {name for item in everything for name in item.mentions})
        edited = {name: split(text) for name, text in texts.items()}
        whole = self.called
        kept = {name: _replaced(items, edited[name], apart) for name, items in self.kept.items()}
        if self._is_launch_unchanged(edited[self.home]):
            own = split(self.sources[self.home])
            items = [item for item in whole[self.home] if self.entry not in item.defines]
            restored = [old if self.entry in item.mentions else item for item, old in zip(items, own, strict=True)]
            whole = whole | {self.home: restored}
            edited[self.home] = [item for item in edited[self.home] if self.entry not in item.defines]
        results = {name: merged(whole[name], kept[name], edited[name]) for name in self.sources}
        return {name: _ending_like(self.sources[name], text) for name, text in results.items()}

    def _is_launch_unchanged(self, edited: list[Item]) -> bool:
        """If so, the wrapper stays as the user wrote it."""
        before, after = (
            [i.words for i in items if self.entry in i.mentions] for items in (self.kept[self.home], edited)
        )
        return self.launcher is not None and not self.launcher.guards and before == after


def _replaced(kept: list[Item], edited: list[Item], apart: set[str]) -> list[Item]:
    """Those that the edited items stand for. The others stay in the file, for the withheld code."""
    remaining = {item.words for item in edited}
    return [item for item in kept if not item.defines & apart and (item.words in remaining or not is_ambient(item))]


def _ending_like(old: str, new: str) -> str:
    return new if old.endswith("\n") else new.removesuffix("\n")
