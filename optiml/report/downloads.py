"""What a report offers for download: the same bytes as the run's folder holds, and never a part of the winner."""

import io
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass

from optiml.core.events import Started
from optiml.source import saved_text


@dataclass(frozen=True)
class Download:
    name: str
    data: bytes
    note: str = ""

    @property
    def is_text(self) -> bool:
        """A clipboard holds Unicode, so only UTF-8 comes out of it as the bytes that went in."""
        return b"\0" not in self.data and self.data.decode(errors="replace").encode() == self.data


def downloads(started: Started, winner: Mapping[str, str], stem: str) -> list[Download]:
    files = saved_text.winner_files(started.given, winner, started.program.main, started.encodings, stem)
    folder = {name: data for name, data in files.items() if name.startswith(f"{stem}/")}
    offered = [Download(name, data) for name, data in files.items() if name not in folder]
    return [Download(f"{stem}.zip", _zipped(folder), f"all {len(folder)} files"), *offered] if folder else offered


def _zipped(files: Mapping[str, bytes]) -> bytes:
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()
