"""The files that a whole program reads. It runs on copies, so that it cannot overwrite the user's."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from optiml.core.errors import InputError
from optiml.source import Source

MOST_BYTES = 4 << 30
MOST_FILES = 10_000
_DEPTH = Path("a/b/c")  # of the working directory in the scratch folder, which leaves room for "../data"
_OPTION = re.compile(r"(--?[\w-]+=)?(.*)", re.DOTALL)


@dataclass(frozen=True)
class Inputs:
    argv: tuple[str, ...] = ("program",)
    stdin: Path | None = None
    copies: dict[str, Path] = field(default_factory=dict)  # by the path that the program opens
    folders: tuple[str, ...] = ()  # that it may expect to write into

    @property
    def state(self) -> list[object]:
        """Changes when a file does."""
        files = [*self.copies.values(), *filter(None, [self.stdin])]
        return [self.argv, list(self.copies), [(each.stat().st_size, each.stat().st_mtime_ns) for each in files]]

    def lay_out(self, scratch: Path) -> tuple[tuple[str, ...], Path | None]:
        """Makes `scratch` the working directory, and gives argv and the standard input."""
        real = scratch.with_name("root") / _DEPTH
        for folder in (".", *self.folders, *map(os.path.dirname, self.copies)):
            Path(os.path.normpath(real / folder)).mkdir(parents=True, exist_ok=True)
        for name, path in self.copies.items():
            shutil.copyfile(path, os.path.normpath(real / name))
        scratch.symlink_to(real)
        return self.argv, self.stdin


def find_inputs(source: Source, main: str, argv: Sequence[str], named: Sequence[str], folder: Path | None) -> Inputs:
    """Files and folders count if an argument, a string in the source or `named` holds their path."""
    homes = [Path.cwd(), *filter(None, [folder])]
    words, stdin = list(argv), None
    if "<" in words[:-1]:
        at = words.index("<")
        stdin = _required(words[at + 1], homes, "the standard input")
        del words[at : at + 2]
    wanted = {_inside(name): _required(name, homes, "inputs=") for name in named}
    folders = []
    for at, word in enumerate(words):
        option, name = _OPTION.findall(word)[0]
        if path := _found(name, homes):
            wanted[_inside(name)] = path
        elif "/" not in name or not _found(str(Path(name).parent), homes):
            continue
        words[at] = option + _inside(name)
        folders.append(os.path.dirname(_inside(name)))  # noqa: PTH120 - a trailing slash counts
    for name in _strings(source):
        stem = re.split(r"%|\{", name)[0]  # "frames/%04d.ppm" needs all of frames/
        part = name if stem == name else stem.rpartition("/")[0]
        if part.strip("./") and _inside(part) == part and (path := _found(part, homes)):
            if path.is_file() or "/" in name:
                wanted[part] = path
        elif _inside(name) == name and "/" in stem and _found(stem.rpartition("/")[0], homes):
            folders.append(stem.rpartition("/")[0])
    folders += [name for name, path in wanted.items() if path.is_dir()]
    return Inputs((Path(main).stem, *words), stdin, _files(wanted), tuple(folders))


def _strings(source: Source) -> Iterator[str]:
    tokens = [*source.tokens, *(t for history in source.macros.definitions.values() for m in history for t in m.body)]
    return (token.text[1:-1] for token in tokens if token.kind == "string" and token.text.startswith('"'))


def _inside(name: str) -> str:
    """A path that stays in the scratch folder."""
    if name.startswith("/") or os.path.normpath(name).split("/").count("..") > len(_DEPTH.parts):
        return f"elsewhere{Path(name).resolve()}" + "/" * name.endswith("/")
    return name


def _found(name: str, homes: list[Path]) -> Path | None:
    paths = (home / name for home in homes if name and "\0" not in name)
    return next((path for path in paths if os.path.isfile(path) or os.path.isdir(path)), None)  # noqa: PTH112, PTH113


def _required(name: str, homes: list[Path], what: str) -> Path:
    path = _found(name, homes)
    if path is None:
        raise InputError(f"`{name}`, for {what}, is neither in the working directory nor beside the source.")
    return path


def _files(wanted: dict[str, Path]) -> dict[str, Path]:
    files, nbytes = {}, 0
    for name, path in sorted(wanted.items()):
        for each in (each for each in path.rglob("*") if each.is_file()) if path.is_dir() else [path]:
            files[str(Path(name) / each.relative_to(path))] = each
            nbytes += each.stat().st_size
            if nbytes > MOST_BYTES or len(files) > MOST_FILES:
                raise InputError(
                    f"With `{path}`, the program's input files pass {MOST_BYTES >> 30} GiB or {MOST_FILES} files, "
                    "which is too much to copy to its scratch folder. Give it smaller inputs."
                )
    return dict(sorted(files.items()))
