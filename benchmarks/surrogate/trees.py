"""Recorded trees of candidates, with all that a search asks about them, in one compressed file."""

import lzma
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from optiml.core.records import KernelResources, Move, Terms
from optiml.surrogate.data import Observation

FORMAT = 1
SHIPPED = Path(__file__).with_name("trees.jsonl.xz")


@dataclass(frozen=True)
class Recorded:
    """One program. It is known by its digest, and its source is not kept."""

    moves: tuple[tuple[Move, str], ...]  # those that were tried, each with the program that it made
    seconds: dict[str, float]  # what proposing, building, tracing and surveying it cost one core
    identity: str
    error: str = ""  # why it could not be built or run
    resources: tuple[KernelResources, ...] = ()
    observation: Observation | None = None
    milliseconds: float = 0.0  # 0 for one that compiles to the same code as another


@dataclass(frozen=True)
class Tree:
    operation: str
    terms: Terms
    workload: str
    root: str
    programs: dict[str, Recorded]


def write_trees(path: Path, trees: Iterable[Tree]) -> None:
    path.write_bytes(lzma.compress(msgspec.json.Encoder().encode_lines([{"optiml_trees": FORMAT}, *trees])))


def read_trees(path: Path = SHIPPED) -> list[Tree]:
    header, _, body = lzma.decompress(path.read_bytes()).partition(b"\n")
    if msgspec.json.decode(header) != {"optiml_trees": FORMAT}:
        raise ValueError(f"{path} is not in format {FORMAT}")
    return msgspec.json.Decoder(Tree).decode_lines(body)
