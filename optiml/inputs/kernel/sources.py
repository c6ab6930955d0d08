"""Reading the user's source, as text or from a path, with the headers that belong to it."""

import os
import posixpath
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from optiml.core.errors import InputError
from optiml.core.text import RAW_BYTE, decoded
from optiml.source import saved_text
from optiml.source.directives import included
from optiml.source.limits import require_nesting, require_size
from optiml.source.tokens import code_only, tokenize

SourceInput = str | os.PathLike[str]
_FENCED = re.compile(r"(?ms)^[ \t]*(`{3,}|~{3,})[ \t]*([^`\n]*)\n(.*?)(?:^[ \t]*\1|\1[ \t]*$|\Z)")
_IS_PYTHON = re.compile(r"(?m)^(?:import (?:torch|triton|cupy|pycuda)\b|from (?:torch|cupy|pycuda)[\w.]* import )")
_FOLDER_FLAGS = ("-I", "--include-path")
_PATH_FLAGS = ("-isystem", "--system-include", "-include", "--pre-include")
_LEVELS_UP = 3  # a folder of headers further from the main file than this is a library
_LIBRARY_FILES = 60  # and so is one from which more headers than this are included


@dataclass(frozen=True)
class Sources:
    files: dict[str, str]  # plain text, by path relative to `root`
    main: str
    flags: tuple[str, ...] = ()  # the given ones, with paths that hold in a copy of the files
    root: Path | None = None  # None for text
    saved: dict[str, str] = field(default_factory=dict)  # those whose text is not plain, as it stands in the file
    encodings: dict[str, str] = field(default_factory=dict)  # of those with the mark of UTF-16 or UTF-32


def read_sources(source: SourceInput, flags: Sequence[str] = ()) -> Sources:
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"The kernel must be CUDA source text or a path, not {type(source).__name__}.")
    is_text = isinstance(source, str) and not _is_path(source)
    if isinstance(source, str) and is_text:
        require_size(len(source), "The source")
        main = Path.cwd() / ("extension.py" if _IS_PYTHON.search(saved_text.plain(source)) else "kernel.cu")
        read = {main: (saved_text.saved_like(source, _unfenced(saved_text.plain(source))), "utf-8")}
    else:
        main = Path(os.path.abspath(Path(source).expanduser()))  # noqa: PTH100 - a link keeps its own name and folder
        read = {main: _read(main)}
    others, folders = _split_flags(flags, main.parent)
    libraries = _gather(main, read, folders)
    root = Path(os.path.commonpath([path.parent for path in read]))
    own = [each for each in folders if each not in libraries and any(each in path.parents for path in read)]
    root = Path(os.path.commonpath([root, *own]))
    includes = [f"-I{each.relative_to(root) if each in own else each}" for each in folders]
    saved = {path.relative_to(root).as_posix(): each for path, each in read.items()}
    files = {name: _code(name, text) for name, (text, _) in saved.items()}
    return Sources(
        files,
        main.relative_to(root).as_posix(),
        (*others, *includes),
        None if is_text else root,
        {name: text for name, (text, _) in saved.items() if text != files[name]},
        {name: encoding for name, (_, encoding) in saved.items() if encoding != "utf-8"},
    )


def is_for_pytorch(files: Mapping[str, str], main: str) -> bool:
    headers = (name for text in files.values() for name, _ in included(text))
    return saved_text.is_python(main) or any(name.startswith(("torch/", "ATen/", "c10/", "THC/")) for name in headers)


def is_one_program(paths: Sequence[Path]) -> bool:
    """Rather than a batch: one file has main(), and either it or another has no kernel to optimize alone."""
    texts = [path.read_text(errors="replace") for path in paths if path.is_file()] if len(paths) > 1 else []
    codes = [[token.text for token in code_only(tokenize(text))] for text in texts]
    mains = [code for code in codes if ("int", "main", "(") in zip(code, code[1:], code[2:], strict=False)]
    return len(mains) == 1 and not all("__global__" in code for code in codes)


def headers_of(files: Mapping[str, str], main: str) -> list[str]:
    """`main`, and those of the files that it includes, directly or not."""
    found = [main]
    for name in found:
        for header in (posixpath.normpath(each) for each, _ in included(files[name])):
            beside = posixpath.normpath(posixpath.join(posixpath.dirname(name), header))
            found += [n for n in files if n not in found and (n == beside or f"/{n}".endswith(f"/{header}"))]
    return found


def _is_path(text: str) -> bool:
    is_one_line = bool(text.strip()) and len(text) < 4096 and not re.search(r"[\r\n\0]", text)
    looks_like_one = not re.search(r"[{;]", text) and bool(re.search(r"\.\w+$|/", text) or " " not in text)
    return is_one_line and (looks_like_one or os.path.isfile(text))  # noqa: PTH113 - it never raises


def _read(path: Path) -> tuple[str, str]:
    try:
        if path.exists() and not path.is_dir() and not path.is_file():
            raise InputError(f"{path} is not a plain file. Give the CUDA source.")
        require_size(path.stat().st_size, str(path))
        text, encoding = decoded(path.read_bytes())
    except (OSError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None
    if "\0" in text.rstrip("\0"):
        raise InputError(f"{path} is not a text file. Give the CUDA source; UTF-16 needs its byte order mark.")
    if doubtful := re.search(rf"{RAW_BYTE}\\\r?\n", text):
        line = text.count("\n", 0, doubtful.end())
        raise InputError(
            f"Line {line} of {path} ends in a backslash after a byte that is not UTF-8. It may join the next line, "
            "or be half of a Shift-JIS or GBK character. Save the file as UTF-8."
        )
    return text, encoding


def _code(name: str, saved: str) -> str:
    text = _unfenced(saved_text.plain(saved))
    if re.search(r"[\0\ud800-\udfff]", text):
        raise InputError(f"{name} holds a null or a broken character, so it is not CUDA source.")
    if not saved_text.is_python(name):
        require_nesting(text, name)
    return text


def _unfenced(text: str) -> str:
    """The code of Markdown's fenced blocks, unless the fences stand in the comments or strings of plain source."""
    blocks = list(_FENCED.finditer(text)) if "```" in text or "~~~" in text else []
    before = text[: blocks[0].start()] if blocks else ""
    if not blocks or before.count("/*") > before.count("*/") or (before.count('"""') + before.count("'''")) % 2:
        return text
    python = [block[3] for block in blocks if _IS_PYTHON.search(block[3]) and "__global__" in block[3]]
    code = [block[3] for block in blocks if re.fullmatch(r"(?i)(c|cpp|c\+\+|cu|cuda\S*|cuh)?( .*)?", block[2].strip())]
    code = [each for each in code if re.search(r"[;}]\s*$|^\s*#\s*(include|define)", each, re.MULTILINE)]
    return "\n".join(map(textwrap.dedent, python[:1] or code or [block[3] for block in blocks]))


def _split_flags(flags: Sequence[str], beside: Path) -> tuple[list[str], list[Path]]:
    """The flags other than -I, and its folders. A relative path starts in the working folder, else by the source."""

    def located(text: str) -> Path:
        path = Path(text).expanduser()
        return Path(os.path.abspath(beside / path if not path.exists() and (beside / path).exists() else path))  # noqa: PTH100

    others, folders, words = list[str](), list[Path](), iter(flags)
    for word in words:
        flag = next((each for each in (*_FOLDER_FLAGS, *_PATH_FLAGS) if word.startswith(each)), None)
        value = flag and (word.removeprefix(flag).removeprefix("=") or next(words, ""))
        if not flag or not value:
            others.append(word)
        elif flag in _FOLDER_FLAGS:
            folders += map(located, value.split(","))
        else:
            others += [flag, str(located(value)) if located(value).exists() else value]
    return others, list(dict.fromkeys(folders))


def _gather(main: Path, read: dict[Path, tuple[str, str]], folders: list[Path]) -> set[Path]:
    """Add the project's own headers to `read`. Returns the folders whose headers are left to the compiler."""
    top = [each for each in main.parents if each != each.parent][: _LEVELS_UP + 1][-1:] or [main.parent]
    libraries = {each for each in folders if not each.is_relative_to(top[0])}
    while True:
        found, origins = {main: read[main]}, dict[Path, Path | None]({main: None})
        pending, size = [main], len(read[main][0])
        while pending:
            path = pending.pop()
            for header, folder in _included(path, saved_text.plain(found[path][0]), folders):
                if header in found or folder in libraries:
                    continue
                found[header], origins[header] = _read(header), folder or origins[path]
                pending.append(header)
                size += len(found[header][0])
            crowded = {each for each in folders if list(origins.values()).count(each) > _LIBRARY_FILES}
            if crowded:
                break
            require_size(size, f"{main.name} with its headers")
        if not crowded:
            read.update(found)
            return libraries
        libraries |= crowded


def _included(path: Path, text: str, folders: list[Path]) -> Iterator[tuple[Path, Path | None]]:
    """Each header that is found as the compiler would find it, and the -I folder that holds it, if that was used."""
    for name, quoted in included(text):
        places: list[Path | None] = [None, *folders] if quoted else [*folders]
        for folder in places if not name.startswith("/") else ():
            header = Path(os.path.normpath((folder or path.parent) / name))
            if os.path.isfile(header):  # noqa: PTH113 - it never raises
                yield header, folder
                break
