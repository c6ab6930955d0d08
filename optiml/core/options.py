"""The task keywords that every public call takes."""

import difflib
import os
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypedDict, get_args

import numpy as np

from optiml.core.errors import InputError
from optiml.core.records import Precision, Property

Args = Mapping[str, Any]
Reference = Callable[..., Mapping[str, Any]]
Comparison = float | tuple[float, float] | Callable[[np.ndarray, np.ndarray], bool]
Tests = Sequence[Args] | Callable[[np.random.Generator], Args | Sequence[Args]]
_MOST_LISTED = 40
PROPERTIES: tuple[Property, ...] = get_args(Property)


class TaskKeywords(TypedDict, total=False):
    """See docs/api.md."""

    entry: str | None
    grid: int | str | Sequence[int | str] | None
    block: int | Sequence[int] | None
    shared_bytes: int | str | None
    flags: str | Sequence[str]
    gpu: str | None
    archs: str | Sequence[str | int]
    assume: str | Sequence[str]
    extents: Mapping[str, int | str]
    tests: Tests | None
    scratch: str | Sequence[str]
    reference: Reference | None
    compare: Mapping[str, Comparison]
    precision: Precision
    allow: Property | Sequence[Property]
    argv: str | Sequence[str]
    inputs: str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
    cache: Literal["cold", "warm"]
    in_place: bool


@dataclass(frozen=True)
class Options:
    """The task keywords, checked and each in one form."""

    entry: str | None = None
    grid: tuple[str, ...] | None = None
    block: tuple[int, ...] | None = None
    shared_bytes: str | None = None
    flags: tuple[str, ...] = ()
    gpu: str | None = None
    archs: tuple[str, ...] = ()
    assume: tuple[str, ...] = ()
    extents: dict[str, str] = field(default_factory=dict)
    tests: Tests | None = None
    scratch: tuple[str, ...] = ()
    reference: Reference | None = None
    compare: dict[str, Comparison] = field(default_factory=dict)
    precision: Precision = "same"
    allow: tuple[Property, ...] = ()
    argv: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    cache: Literal["cold", "warm"] = "cold"
    in_place: bool = False  # it holds for one call, so a run does not store it

    def described(self) -> dict[str, str]:
        """The keywords that were given, as text for the journal. A function is known by its name."""
        default = Options()
        given = (each.name for each in fields(self) if getattr(self, each.name) != getattr(default, each.name))
        return {name: _described(getattr(self, name)) for name in given if name != "in_place"}


def read_options(keywords: Mapping[str, Any]) -> Options:
    require_known(keywords, [each.name for each in fields(Options)], "keyword")
    given = {name: value for name, value in keywords.items() if value is not None}
    for name, convert in _CONVERSIONS.items():
        if name in given:
            try:
                given[name] = convert(given[name])
            except (TypeError, ValueError, AttributeError) as error:
                raise InputError(f"{name}={given[name]!r} cannot be used: {error}.") from None
    options = Options(**given)
    require_known([options.precision], get_args(Precision), "precision")
    require_known([options.cache], ["cold", "warm"], "cache")
    require_known(options.allow, PROPERTIES, "property in allow=")
    if options.reference is not None and not callable(options.reference):
        raise InputError(
            "reference= must be a function that takes the arguments by name and returns a dict of outputs."
        )
    return options


def require_known(names: Iterable[str], known: Iterable[str], what: str) -> None:
    known = list(known)
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(str(name).lower(), [each.lower() for each in known], 1)
            hint = "".join(f" Did you mean `{each}`?" for each in known if [each.lower()] == close)
            raise InputError(f"Unknown {what}: `{name}`.{hint} Choose from: {listed(known) or 'none'}.")


def listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")


def _several(value: Any) -> tuple[Any, ...]:
    return (value,) if isinstance(value, str | int | np.integer | os.PathLike) else tuple(value)


def _switch(value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError("give True or False")
    return value


def _words(value: Any) -> tuple[str, ...]:
    return tuple(shlex.split(value) if isinstance(value, str) else map(str, value))


def _dimensions(value: Any, convert: Callable[[Any], Any]) -> tuple[Any, ...]:
    given = _several(value)
    if not 1 <= len(given) <= 3:
        raise ValueError("give one, two or three dimensions")
    return tuple(map(convert, (*given, 1, 1)[:3]))


def _comparison(value: Any) -> Comparison:
    if callable(value):
        return value
    relative, absolute = map(float, value if isinstance(value, tuple | list) else (value, value))
    if not (relative >= 0 and absolute >= 0):
        raise ValueError("a tolerance is zero or more")
    return relative, absolute


def _described(value: Any) -> str:
    if callable(value):
        return f"function {getattr(value, '__qualname__', type(value).__name__)}"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{name}: {_described(each)}" for name, each in value.items()) + "}"
    if isinstance(value, tuple | list):
        return "[" + ", ".join(map(_described, value)) + "]"
    return f"array{tuple(value.shape)}" if getattr(value, "shape", ()) else str(value)


_CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    "grid": lambda value: _dimensions(value, str),
    "block": lambda value: _dimensions(value, int),
    "shared_bytes": str,
    "flags": _words,
    "argv": _words,
    "inputs": lambda value: tuple(map(os.fspath, _several(value))),
    "in_place": _switch,
    "archs": lambda value: tuple(str(arch).removeprefix("sm_").replace(".", "") for arch in _several(value)),
    "assume": lambda value: tuple(map(str, _several(value))),
    "extents": lambda value: {name: str(extent) for name, extent in value.items()},
    "tests": lambda value: value if callable(value) else (value,) if isinstance(value, Mapping) else tuple(value),
    "scratch": _several,
    "compare": lambda value: {name: _comparison(each) for name, each in value.items()},
    "allow": _several,
}
