"""What is compiled together, and which parts of it need PyTorch."""

import functools
import re
from dataclasses import dataclass

from optiml.core.records import Program
from optiml.inputs.pytorch.extension import torch_build
from optiml.inputs.pytorch.extension.inline import Inline
from optiml.inputs.pytorch.extension.tensors import torch_name
from optiml.source import Function, Source, read
from optiml.source.clang import parse
from optiml.source.definitions import definitions
from optiml.source.tokens import between, code_only


@dataclass(frozen=True)
class Unit:
    """A .cu file or the strings of one load_inline, with its headers."""

    sources: dict[str, str]
    main: str
    flags: tuple[str, ...]
    inline: Inline | None = None

    def for_clang(self, entry: str = "") -> Program:
        """With what its kernels get from PyTorch's headers, and without those."""
        own = (*torch_build.FLAGS, *(self.inline.flags if self.inline else ()), *self.flags)
        flags = (*torch_build.without_torch(own), "-include", torch_build.PRELUDE)
        files = self.sources | {torch_build.PRELUDE: self.prelude}
        return Program(files, self.main, entry, flags)

    @functools.cached_property
    def prelude(self) -> str:
        return torch_build.prelude(self.sources.values())

    def read(self, text: str) -> Source:
        """One of its files, or all of them joined."""
        return read(text, prelude=self.prelude)

    @functools.cached_property
    def definitions(self) -> dict[str, str]:
        program = self.for_clang()
        found = definitions(parse(program.files, program.main, program.flags))
        return {name: re.sub(r'"(?:\\.|[^"\\])*"', '""', text) for name, text in found.items()}

    @functools.cached_property
    def functions(self) -> list[tuple[str, Function]]:
        """Each with its file."""
        return [
            (name, each) for name, text in self.sources.items() for each in self.read(text).functions if not each.owner
        ]

    @functools.cached_property
    def tainted(self) -> frozenset[str]:
        """The macros, types and variables that need PyTorch. A function's name may be overloaded."""
        functions = {each.name for _, each in self.functions}
        others = {name: text for name, text in self.definitions.items() if name not in functions}
        found = {name for name, text in others.items() if torch_name(text)}
        while more := {name for name, text in others.items() if found.intersection(text.split())} - found:
            found |= more
        return frozenset(found)

    @functools.cached_property
    def launching(self) -> frozenset[str]:
        """The functions and macros that launch kernels, directly or not, and need no PyTorch."""
        codes = [(each.name, self.code(file, each)) for file, each in self.functions]
        codes += [(name, text) for name, text in self.definitions.items() if text.startswith("#define")]
        plain = [(name, set(code.split())) for name, code in codes if not self.foreign(code)]
        found = {name for name, words in plain if any(word.startswith(("<<<", "cudaLaunch")) for word in words)}
        while more := {name for name, words in plain if words & found} - found:
            found |= more
        return frozenset(found)

    def code(self, file: str, function: Function) -> str:
        tokens = code_only(between(self.read(self.sources[file]).tokens, *function.span))
        return " ".join(token.text for token in tokens if token.kind != "string")

    def foreign(self, code: str) -> str:
        """The first thing in the code that needs PyTorch, or ""."""
        return torch_name(code) or next((name for name in re.findall(r"\w+", code) if name in self.tainted), "")
