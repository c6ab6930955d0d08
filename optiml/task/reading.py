"""Reading the user's source, as text or from a path."""

import os
import re
from pathlib import Path

from optiml.errors import InputError

SourceInput = str | os.PathLike[str]
_LOCAL_INCLUDE = re.compile(r'(?m)^\s*#\s*include\s*"(.+?)"')


def read_files(source: SourceInput) -> tuple[dict[str, str], str]:
    """The main file and the headers that it includes from its own folder, and the main file's name."""
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"The kernel must be CUDA source text or a path, not {type(source).__name__}.")
    if isinstance(source, str) and not _is_path(source):
        return {"kernel.cu": source.removeprefix("\ufeff")}, "kernel.cu"
    path = Path(source).expanduser()
    files, pending = dict[str, str](), [path.name]
    while pending:
        name = pending.pop()
        files[name] = _text(path.parent / name)
        for included in _LOCAL_INCLUDE.findall(files[name]):
            header = os.path.normpath(Path(name).parent / included)
            if header not in files and not header.startswith(("..", "/")) and (path.parent / header).is_file():
                pending.append(header)
    return files, path.name


def _is_path(text: str) -> bool:
    return (
        bool(text.strip()) and not re.search(r"[\n{;]", text) and bool(re.search(r"\.\w+$|/", text) or " " not in text)
    )


def _text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        return data.decode("utf-16", errors="replace").replace("\r\n", "\n")
    if b"\0" in data:
        raise InputError(f"{path} is not a text file. Give the CUDA source.")
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        return data.decode("latin-1").replace("\r\n", "\n")
