"""A scratch mirror of the user's folder, in which their commands run. workers/capture/overlay.cpp keeps them in it."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from optiml.core.application import FILE as APPLICATION
from optiml.core.journal import FILE as JOURNAL

SOURCE_SUFFIXES = {".cu", ".cuh", ".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".hxx", ".inl", ".inc"}
_LEVELS_UP = 4  # the folders above, whose other entries a command may reach by `..`
_LARGEST_COPY, _MOST_COPIED, _MOST_FILES = 16 << 20, 512 << 20, 20_000  # beyond these, files are only linked
_LINKED_FOLDERS = {".git", ".hg", ".svn", "node_modules", "site-packages"}


@dataclass(frozen=True)
class Mirror:
    root: Path  # stands for /

    def inside(self, path: Path) -> Path:
        return self.root / path.relative_to("/")

    def outside(self, path: Path) -> Path:
        """The user's own file that a path in the mirror, or a link there, stands for."""
        path = path.resolve()
        return "/" / path.relative_to(self.root) if path.is_relative_to(self.root) else path

    def link(self, folder: Path) -> Path:
        """A folder of links to the entries of this one, which become copies when they are written."""
        self._surround(folder)
        link_entries(folder, self.inside(folder))
        return self.inside(folder)

    def copy(self, folder: Path) -> Path:
        """Sources are newer than all else, so that stale objects are rebuilt. Paths to the folder lead to the copy."""
        self._surround(folder)
        old, new, spent = os.fsencode(folder), os.fsencode(self.inside(folder)), 0
        for count, path in enumerate(self._files(folder)):
            to, size = self.inside(path), path.stat().st_size
            if path.suffix in SOURCE_SUFFIXES:
                shutil.copyfile(path, to)
            elif size > _LARGEST_COPY or spent + size > _MOST_COPIED or count > _MOST_FILES:
                to.symlink_to(path)
            else:
                data, spent = path.read_bytes(), spent + size
                to.write_bytes(data if b"\0" in data else with_folder_moved(data, old, new))
                shutil.copystat(path, to)
        return self.inside(folder)

    def write(self, path: Path, data: bytes) -> None:
        """Into the mirror's own copy of one of the user's files."""
        for folder in reversed(path.parents):
            if self.inside(folder).is_symlink():
                self.inside(folder).unlink()
                link_entries(folder, self.inside(folder))
        self.inside(path).parent.mkdir(parents=True, exist_ok=True)
        self.inside(path).unlink(missing_ok=True)
        self.inside(path).write_bytes(data)

    def _surround(self, folder: Path) -> None:
        self.inside(folder).mkdir(parents=True, exist_ok=True)
        for above in folder.parents[:_LEVELS_UP]:
            if above != above.parent:
                link_entries(above, self.inside(above))

    def _files(self, folder: Path) -> list[Path]:
        """Those to copy. The folders and links among the entries are made on the way."""
        files = []
        for path in sorted(folder.iterdir()):
            to = self.inside(path)
            if path.is_symlink():
                target = path.resolve()
                to.symlink_to(self.inside(target) if target.is_relative_to(folder) else path.readlink())
            elif path.is_file() and os.access(path, os.R_OK):
                files.append(path)
            elif path.is_dir() and os.access(path, os.R_OK) and not self._is_only_linked(path):
                to.mkdir()
                files += self._files(path)
            elif not _is_run(path):
                to.symlink_to(path)
        return files

    def _is_only_linked(self, folder: Path) -> bool:
        return folder.name in _LINKED_FOLDERS or self.root.is_relative_to(folder) or _is_run(folder)


def with_folder_moved(text: bytes, old: bytes, new: bytes) -> bytes:
    """Not in the name of a folder that only begins alike, or in a path that only ends so."""
    return re.sub(rb"(?:(?<![\w./])|(?<=-[IL]))" + re.escape(old) + rb"(?![\w.-])", lambda _: new, text)


def _is_run(folder: Path) -> bool:
    return os.path.exists(folder / JOURNAL) or os.path.exists(folder / APPLICATION)  # noqa: PTH110 - it never raises


def link_entries(folder: Path, to: Path) -> None:
    to.mkdir(exist_ok=True)
    for entry in folder.iterdir() if os.access(folder, os.R_OK) else ():
        if not os.path.lexists(to / entry.name):
            (to / entry.name).symlink_to(entry)
