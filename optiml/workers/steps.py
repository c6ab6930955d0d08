"""How code inside a worker tells the parent what it is about to run, so that a hang or crash has a culprit."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Step:
    who: Literal["optiml", "original", "oracle", "candidate"] = "optiml"
    test: str = ""
    seconds: float = 600.0  # the worker is killed if this step takes longer
    program: int = 0  # which of several candidates
