"""The files in web/, joined so that a page or a widget needs nothing else."""

import functools
import re
from importlib.resources import files

_IMPORT = re.compile(r'^import .* from "\./(\w+\.js)";\n', re.MULTILINE)
_EXPORT = re.compile(r"^export (?!default)", re.MULTILINE)


def _read(name: str) -> str:
    return (files("optiml.report") / "web" / name).read_text(encoding="utf-8")


@functools.cache
def styles(*names: str) -> str:
    return "\n".join(_read(f"{name}.css") for name in names)


@functools.cache
def script(entry: str) -> str:
    """A module and all that it imports, as one. They share a scope, so their top-level names must differ."""
    modules: dict[str, str] = {}

    def add(name: str) -> None:
        text = _read(name)
        for needed in _IMPORT.findall(text):
            add(needed)
        modules.setdefault(name, _EXPORT.sub("", _IMPORT.sub("", text)))

    add(entry)
    return "\n".join(modules.values())
