"""What libclang offers and its Python bindings lack. Runs in the worker."""

import bisect
import ctypes
import functools
import itertools
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from clang import cindex
from clang.cindex import Cursor, CursorKind, SourceLocation, SourceRange

from optiml.source.clang.facts import Place

_KEEP_GOING = 0x200  # after a missing header
_NEXT_SIBLING, _RECURSE = 1, 2


class _Ranges(ctypes.Structure):
    _fields_ = (("count", ctypes.c_uint), ("ranges", ctypes.POINTER(SourceRange)))


@functools.cache
def _library() -> Any:
    library = cindex.conf.lib
    library.clang_getAllSkippedRanges.argtypes = [cindex.TranslationUnit]
    library.clang_getAllSkippedRanges.restype = ctypes.POINTER(_Ranges)
    library.clang_getSpellingLocation.argtypes = library.clang_getInstantiationLocation.argtypes
    return library


def parsed(path: str, arguments: list[str], options: int = 0) -> cindex.TranslationUnit:
    """Its cursor leaves out what a precompiled header declares."""
    options |= cindex.TranslationUnit.PARSE_DETAILED_PROCESSING_RECORD | _KEEP_GOING
    return cindex.Index.create(excludeDecls=True).parse(path, arguments, options=options)


def skipped_ranges(unit: cindex.TranslationUnit) -> list[SourceRange]:
    listed = _library().clang_getAllSkippedRanges(unit)
    ranges = [SourceRange.from_buffer_copy(each) for each in listed.contents.ranges[: listed.contents.count]]
    _library().clang_disposeSourceRangeList(listed)
    return ranges


def descendants(cursor: Cursor, kinds: Collection[CursorKind]) -> list[Cursor]:
    """Those of the kinds, parents first. It is ten times as fast as `walk_preorder`."""
    wanted, found = {kind.value for kind in kinds}, list[Cursor]()

    def visit(child: Cursor, _parent: Cursor, _data: None) -> int:
        if child._kind_id in wanted:
            child._tu = cursor._tu
            found.append(child)
        return _RECURSE

    _library().clang_visitChildren(cursor, cindex.cursor_visit_callback(visit), None)
    return found


def own_children(cursor: Cursor) -> list[Cursor]:
    """Those that no system header declares."""
    found, library = list[Cursor](), _library()

    def visit(child: Cursor, _parent: Cursor, _data: None) -> int:
        if not library.clang_Location_isInSystemHeader(library.clang_getCursorLocation(child)):
            child._tu = cursor._tu
            found.append(child)
        return _NEXT_SIBLING

    library.clang_visitChildren(cursor, cindex.cursor_visit_callback(visit), None)
    return found


class Files:
    """The project's own files, which are those under `root`. clang counts their bytes, and places count characters."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.texts: dict[str, str] = {}
        self._names: dict[int | None, str | None] = {None: None}  # by clang's handle
        self._wide: dict[str, tuple[list[int], list[int]]] = {}  # where wide characters end, and the surplus by then

    def name(self, path: str) -> str | None:
        whole = Path(os.path.abspath(path))  # noqa: PTH100 - a link keeps its own name
        if not whole.is_relative_to(self.root):
            return None
        name = whole.relative_to(self.root).as_posix()
        if name not in self.texts:
            text = self.texts[name] = whole.read_bytes().decode(errors="surrogateescape")
            wide = [(c.end(), len(c[0].encode(errors="surrogateescape")) - 1) for c in re.finditer(r"[^\0-\x7f]", text)]
            surplus = [0, *itertools.accumulate(extra for _, extra in wide)]
            self._wide[name] = [end + extra for (end, _), extra in zip(wide, surplus[1:], strict=True)], surplus
        return name

    def point(self, location: SourceLocation, *, spelled: bool = False) -> Place | None:
        """Where a macro's text is used, or with `spelled`, where it is written."""
        library, file, offset = _library(), cindex.c_object_p(), ctypes.c_uint()
        locate = library.clang_getSpellingLocation if spelled else library.clang_getInstantiationLocation
        locate(location, ctypes.byref(file), None, None, ctypes.byref(offset))
        handle = ctypes.cast(file, ctypes.c_void_p).value
        if handle not in self._names:
            self._names[handle] = None if location.is_in_system_header else self.name(cindex.File(file).name)
        if (name := self._names[handle]) is None:
            return None
        ends, surplus = self._wide[name]
        at = offset.value - surplus[bisect.bisect(ends, offset.value)]
        return Place(name, at, at)

    def place(self, extent: SourceRange) -> Place | None:
        start, end = self.point(extent.start), self.point(extent.end)
        return start._replace(end=max(start.end, end.end)) if start and end and start.file == end.file else None
