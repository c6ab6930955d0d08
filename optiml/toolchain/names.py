"""Symbols as the source spells them."""

import re
from collections.abc import Iterable
from pathlib import Path

from optiml.toolchain.native import run_tool

_SYMBOLS_A_CALL = 200


def demangled(symbols: Iterable[str], *, with_parameters: bool) -> dict[str, str]:
    """Without the marks of internal linkage, which change with the file's text."""
    listed, names = list(symbols), list[str]()
    plain = [re.sub(r"^__nv_static_\w+?_(?=_Z)", "", symbol) for symbol in listed]
    for at in range(0, len(plain), _SYMBOLS_A_CALL):
        command = ["c++filt", *([] if with_parameters else ["--no-params"]), "--", *plain[at : at + _SYMBOLS_A_CALL]]
        names += run_tool(command, Path("/")).splitlines()
    return {s: re.sub(r"(\(anonymous namespace\)|_INTERNAL_\w+)::", "", n) for s, n in zip(listed, names, strict=True)}


def variables_in(ptx: str) -> dict[str, str]:
    """Those in global or constant memory, by symbol, with their namespaces and template arguments."""
    symbols = re.findall(r"(?m)^(?:\.\w+ )*\.(?:global|const) (?:\.\S+ |\d+ )+(\w+)", ptx)
    return demangled(symbols, with_parameters=False)
