"""Asking clang. It runs in a worker, since hostile or huge source can hang or crash a compiler."""

import atexit
import contextlib
import functools
import importlib
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from optiml.core.errors import InputError
from optiml.source.clang import command
from optiml.source.clang.facts import Layout, TranslationUnit
from optiml.source.directives import included
from optiml.source.limits import require_expansion
from optiml.toolchain.cache import cached_folder
from optiml.toolchain.find import toolchain
from optiml.workers.steps import Step
from optiml.workers.worker import Pool, WorkerLost
from optiml.workers.worker_state import announce

DEFAULT_ARCH = "90a"
MOST_SECONDS = 90
_MOST_BYTES = 4 << 30
_MOST_WORKERS = 4  # another starts only while the others are busy
_SPACED_CHEVRONS = re.compile(r"(?<!operator)<<\s+<|>>\s+>(?=\s*\()")
_ALIAS = "optiml_type_"


def parse(files: Mapping[str, str], main: str, flags: Sequence[str] = (), arch: str = DEFAULT_ARCH) -> TranslationUnit:
    """The unit that nvcc compiles from these texts with these flags, whose paths start where the files' names do."""
    return _parse(tuple(files.items()), main, tuple(flags), arch)


def parse_file(path: Path, flags: Sequence[str], folder: Path, root: Path, arch: str = DEFAULT_ARCH) -> TranslationUnit:
    """The unit that nvcc compiles when run in `folder`. Its own files are those under `root`, named from there."""
    text = (folder / path).read_bytes().decode(errors="replace")
    return _ask("describe", str(path), _arguments([text], flags, arch), folder, root)


def layouts(files: Mapping[str, str], main: str, flags: Sequence[str], arch: str, types: Sequence[str]) -> list[Layout]:
    """Of types as they would be spelled at the end of the main file: "decltype(&entry<float>)"."""
    aliases = "".join(f"\nusing {_ALIAS}{at} = {type};" for at, type in enumerate(types))
    # The lookup for a call completes the templates that its arguments' types point to.
    aliases += "\nvoid optiml_touch(...);" + "".join(
        f"\nusing optiml_touched_{at} = decltype(optiml_touch((void (*)({_ALIAS}{at}))0));" for at in range(len(types))
    )
    with _laid_out({**files, main: f"{files[main]}\n{aliases}\n"}) as folder:
        found = _ask("aliased", f"./{main}", _arguments(files.values(), flags, arch), folder, _ALIAS)
    return [found.get(f"{_ALIAS}{at}", Layout("other", type, 0)) for at, type in enumerate(types)]


@functools.lru_cache(maxsize=64)
def _parse(files: tuple[tuple[str, str], ...], main: str, flags: tuple[str, ...], arch: str) -> TranslationUnit:
    texts = dict(files)
    with _laid_out(texts) as folder:
        unit = _ask("describe", f"./{main}", _arguments(texts.values(), flags, arch), folder, folder)
    return replace(unit, files={name: texts[name] for name in unit.files})


@contextlib.contextmanager
def _laid_out(files: Mapping[str, str]) -> Iterator[Path]:
    require_expansion(files.values())
    with tempfile.TemporaryDirectory(prefix="optiml-") as name:
        folder = Path(name).resolve()
        for file, text in files.items():
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            (folder / file).write_bytes(_SPACED_CHEVRONS.sub(_closed_up, text).encode(errors="surrogateescape"))
        yield folder


def _closed_up(chevrons: re.Match[str]) -> str:
    """nvcc takes `<< <` for `<<<`, and clang does not. Nothing else moves."""
    return chevrons[0][0] * 3 + chevrons[0][2:-1]


def _arguments(texts: Iterable[str], flags: Sequence[str], arch: str) -> list[str]:
    language = command.language(arch, flags)
    preamble = command.preamble(sorted(name for text in texts for name, quoted in included(text) if not quoted))
    folder = cached_folder(
        (preamble, language, toolchain().version), lambda to: _ask("precompile", preamble, language, to)
    )
    precompiled = ["-include-pch", str(folder / "preamble.pch"), "-Xclang", "-fno-validate-pch"]
    return [*language, *precompiled, *command.preprocessing(flags)]


def _ask(request: str, *arguments: object) -> Any:
    try:
        return _workers(os.getpid()).run(_answer, request, arguments)
    except WorkerLost as lost:
        raise InputError(f"clang could not read the source: {lost.cause}.") from None


def _answer(request: str, arguments: tuple[object, ...]) -> object:
    announce(Step(seconds=MOST_SECONDS))
    return getattr(importlib.import_module("optiml.source.clang.requests"), request)(*arguments)


@functools.cache
def _workers(process: int) -> Pool:
    """A forked process gets its own."""
    pool = Pool(min(_MOST_WORKERS, len(os.sched_getaffinity(0)) // 2 or 1), _MOST_BYTES)
    atexit.register(pool.close)
    return pool
