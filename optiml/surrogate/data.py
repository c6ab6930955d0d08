"""Measurements, and the file that holds them: JSON lines under a format header, compressed with xz."""

import lzma
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import msgspec

from optiml.core.errors import InputError
from optiml.core.records import Call, Calls, Card, Profile

FORMAT = 1
SHIPPED = Path(__file__).with_name("shipped")
Origin = Literal["original", "rewrite", "model"]


@dataclass(frozen=True)
class Observation:
    """All that a forecast knows of one call of a program."""

    profile: Profile | None  # None if the trace could not run
    buffer_bytes: int = 0
    synchronisations: int = 0
    allocations: int = 0
    copies: int = 0  # memsets too
    copied_bytes: int = 0

    @staticmethod
    def of(profile: Profile | None, calls: Calls = (), buffer_bytes: int = 0) -> "Observation":
        copies = [call.number for call in calls if isinstance(call, Call) and call.kind == "copy"]
        return Observation(
            profile,
            buffer_bytes,
            sum(call.kind.startswith("sync") for call in calls),
            sum(call.kind == "allocate" for call in calls),
            len(copies),
            sum(copies),
        )

    @property
    def is_traced(self) -> bool:
        return self.profile is not None and all("instructions" in each.counters for each in self.profile.kernels)

    @property
    def is_complete(self) -> bool:
        return self.is_traced and self.profile is not None and self.profile.complete

    def compacted(self) -> "Observation":
        """Without the names and lines of the source, and with four digits to a counter."""
        if self.profile is None:
            return self
        kernels = (
            replace(each, name="", hot_lines=(), counters={k: float(f"{v:.4g}") for k, v in each.counters.items()})
            for each in self.profile.kernels
        )
        return replace(self, profile=replace(self.profile, kernels=tuple(kernels)))


@dataclass(frozen=True)
class Measurement:
    """The median time of one program on one workload, with a cold L2."""

    card: Card
    toolkit: str  # nvcc's version
    operation: str  # shared by all programs that compute the same thing
    workload: str
    program: str  # a digest of the source
    origin: Origin
    milliseconds: float
    observation: Observation
    static: dict[str, int] = field(default_factory=dict)  # counts in the PTX, for baselines


def card_key(card: Card) -> str:
    """The same for the driver's "NVIDIA H200" and a user's "H200"."""
    return card.name.upper().replace("NVIDIA", "").replace("GEFORCE", "").replace(" ", "")


def write_measurements(path: Path, rows: Iterable[Measurement]) -> None:
    lines = [msgspec.json.encode(each) for each in ({"optiml_measurements": FORMAT}, *rows)]
    path.write_bytes(lzma.compress(b"\n".join(lines) + b"\n"))


def read_measurements(path: Path = SHIPPED / "measurements.jsonl.xz") -> list[Measurement]:
    try:
        header, _, body = lzma.decompress(path.read_bytes()).partition(b"\n")
        version = msgspec.json.decode(header, type=dict[str, int])["optiml_measurements"]
        if version > FORMAT:
            raise InputError(f"{path} has format {version}, and this OptiML reads up to {FORMAT}. Upgrade optiml-cuda.")
        return msgspec.json.Decoder(Measurement).decode_lines(body)
    except (OSError, lzma.LZMAError, msgspec.DecodeError, KeyError) as error:
        raise InputError(f"{path} holds no measurements that OptiML can read ({error}).") from None
