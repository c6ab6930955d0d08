"""What clang found in a translation unit, as plain values. Only the project's own files are described."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from optiml.source.edits import Span


class Place(NamedTuple):
    """Characters of one of the unit's files. What a macro wrote has the place of the macro's use."""

    file: str
    start: int
    end: int

    @property
    def span(self) -> Span:
        return self.start, self.end

    def holds(self, other: "Place") -> bool:
        return self.file == other.file and self.start <= other.start < self.end


IN_A_LIBRARY = Place("", -1, -1)


@dataclass(frozen=True)
class Layout:
    """A type as it lies in memory. An incomplete one, and `void`, have size 0."""

    kind: Literal["number", "enum", "pointer", "reference", "array", "record", "function", "other"]
    spelling: str  # canonical, without its own qualifiers: "unsigned int", "ns::Pair<float>"
    size: int
    const: bool = False
    element: "Layout | None" = None  # of a pointer, a reference or an array; the integer under an enum
    fields: tuple["Field", ...] = ()  # of a record, its bases' first; the parameters of a function
    is_plain: bool = True  # False for a record that is a union, or has bit fields or virtual functions


@dataclass(frozen=True)
class Field:
    name: str
    offset: int  # in bytes; 0 for a parameter
    layout: Layout
    is_public: bool = True


@dataclass(frozen=True)
class Part:
    """A parameter, a template's parameter or a data member."""

    name: str
    type: str  # with typedefs by their names; "typename" for a template's type parameter
    place: Place
    name_at: int
    is_hidden: bool = False  # a member that is not public


@dataclass(frozen=True)
class Declaration:
    """Something declared outside of functions. A class's members have declarations too, within the class's place."""

    kind: Literal["function", "variable", "type", "alias", "enumerator", "using", "assertion"]
    name: str
    qualified_name: str
    place: Place  # from `template`, `extern "C"` or the first specifier, to the closing brace or the semicolon
    name_at: int
    owner: str = ""  # the class of a member
    space: Literal["global", "device", "host"] = "host"  # `__host__ __device__` counts as "device"
    is_static: bool = False
    template: tuple[Part, ...] = ()
    parts: tuple[Part, ...] = ()  # a function's parameters, or a type's data members
    has_bases: bool = False
    body: Span | None = None  # of a function's definition, with the braces
    locals: frozenset[str] = frozenset()  # the parameters, variables and members that are declared inside it


@dataclass(frozen=True)
class Reference:
    """A use of the name of one of the unit's functions or variables, as clang resolved it in any instantiation."""

    place: Place  # of the name, or of the operator
    name: str
    target: Place  # empty, at the name in the definition, or else in the declaration; or IN_A_LIBRARY


@dataclass(frozen=True)
class Instance:
    """One compiled kernel."""

    symbol: str  # mangled
    name: str
    qualified_name: str
    template_arguments: tuple[str, ...]
    parameters: tuple[Field, ...]
    place: Place | None  # of the definition, or of its template's; None if that is in another unit


@dataclass(frozen=True)
class LaunchSite:
    """A launch of one instance, or a use of its address. A site in a template or a macro can come several times."""

    symbol: str
    host: str  # the function that it stands in
    place: Place  # of the whole expression
    kernel_at: Place  # empty, where the kernel's name is spelled: in a macro's definition, if that is where
    chevrons_at: Place | None  # likewise for `<<<`; None where only the address is taken


@dataclass(frozen=True)
class Macro:
    name: str
    place: Place  # from its name to the end of its text


@dataclass(frozen=True)
class Include:
    name: str  # as written, without the quotes or brackets
    place: Place
    found: str | None  # the name of one of the unit's files, or a library header's path; None if it is missing


@dataclass(frozen=True)
class Error:
    message: str
    place: Place  # empty. An error in a library's header or in a template is also placed at what led to it
    line: int

    def __str__(self) -> str:
        return f"{self.place.file}:{self.line}: {self.message}"


@dataclass(frozen=True)
class TranslationUnit:
    """clang reads on after errors, and after a missing header."""

    files: dict[str, str]  # the text of those that were read, the main one first
    declarations: tuple[Declaration, ...]
    references: tuple[Reference, ...]  # sorted by place
    instances: tuple[Instance, ...]
    launches: tuple[LaunchSite, ...]
    instantiations: tuple[str, ...]  # of the templates of functions: "ns::scale<float, 4>"
    macros: tuple[Macro, ...]
    macro_uses: tuple[Macro, ...]  # of the files' own macros and the flags', with their arguments; not nested ones
    includes: tuple[Include, ...]
    skipped: tuple[Place, ...]  # what conditionals leave out, with the directives at both ends
    errors: tuple[Error, ...]

    def text(self, place: Place) -> str:
        return self.files[place.file][place.start : place.end]

    def instance(self, symbol: str) -> Instance | None:
        """By the symbol that clang or nvcc gave it."""
        return next((each for each in self.instances if _portable(each.symbol) == _portable(symbol)), None)


def _portable(symbol: str) -> str:
    """Without the marks of internal linkage, which each compiler spells in its own way."""
    symbol = re.sub(r"^__nv_static_\w+?_(?=_Z)", "", symbol)
    while private := re.search(r"(\d\d?)(?=_GLOBAL__N_|_INTERNAL_)", symbol):
        symbol = symbol[: private.start()] + symbol[private.end() + int(private[1]) :]
    return re.sub(r"L(?=\d)", "", symbol)
