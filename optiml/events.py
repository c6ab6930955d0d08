"""What a journal holds: the requests of a search, their answers, and the start and end of each sitting.

Runs that users have stored must stay readable, so a new field needs a default and a name never changes.
"""

from dataclasses import dataclass, field
from typing import Literal

from optiml.records import (
    Diagnosis,
    Edit,
    Forecast,
    KernelResources,
    Move,
    Profile,
    Program,
    Property,
    Speedup,
    Terms,
    Usage,
    Verdict,
)

Evidence = Literal["measured", "predicted"]
RequestKind = Literal["survey", "propose", "build", "trace", "measure", "profile", "confirm"]
MODEL = "model"  # the `rewrite` of a Move that asks the language model


@dataclass(frozen=True)
class Started:
    program: Program
    given: dict[str, str]  # the files as the user gave them, before any launcher was added
    terms: Terms
    evidence: Evidence
    workloads: tuple[str, ...]
    allow: tuple[Property, ...] = ()
    keywords: dict[str, str] = field(default_factory=dict)
    fingerprint: dict[str, str] = field(default_factory=dict)  # what must not change for the run to resume
    assumptions: tuple[str, ...] = ()
    environment: dict[str, str] = field(default_factory=dict)
    seed: int = 0


@dataclass(frozen=True)
class Limits:
    """Begins each sitting. The limits are on the totals of the whole run."""

    candidates: int | None = None
    gpu_runs: int | None = None
    seconds: float | None = None
    dollars: float | None = None
    model: str | None = None
    rewrites: bool = True
    reserve_seconds: float = 0.0  # kept back for the confirmation


@dataclass(frozen=True)
class Request:
    id: int
    kind: RequestKind
    node: int
    move: Move | None = None  # propose
    repairs: int | None = None  # propose: the node whose failure is to be mended
    dollars: float = 0.0  # propose: the most that it can cost
    finalists: tuple[int, ...] = ()  # confirm


@dataclass(frozen=True)
class Surveyed:
    id: int
    moves: tuple[Move, ...]


@dataclass(frozen=True)
class Proposed:
    id: int
    edit: Edit | None
    error: str = ""  # why there is no edit
    title: str = ""  # the plan of a reply that held no usable edit
    reply: str | None = None  # the model's words, if it answered
    usage: Usage | None = None
    fatal: bool = False  # the model is not to be asked again


@dataclass(frozen=True)
class Built:
    id: int
    error: str = ""
    identity: str = ""
    resources: tuple[KernelResources, ...] = ()


@dataclass(frozen=True)
class Traced:
    id: int
    profile: Profile | None = None  # of the first workload
    diagnosis: Diagnosis | None = None
    forecasts: tuple[Forecast, ...] = ()  # one for each workload, or none
    error: str = ""


@dataclass(frozen=True)
class Measured:
    """The quick check, and on a GPU the time."""

    id: int
    verdict: Verdict
    milliseconds: tuple[float, ...] = ()
    gpu_seconds: float = 0.0


@dataclass(frozen=True)
class Profiled:
    id: int
    profile: Profile | None = None
    diagnosis: Diagnosis | None = None
    error: str = ""
    fatal: bool = False  # the profiler is not to be tried again
    gpu_seconds: float = 0.0


@dataclass(frozen=True)
class Finalist:
    node: int
    speedups: tuple[Speedup, ...] = ()
    verdict: Verdict | None = None  # of the full check; None if it gained nothing or a faster one passed


@dataclass(frozen=True)
class Confirmed:
    id: int
    finalists: tuple[Finalist, ...]
    gpu_seconds: float = 0.0


@dataclass(frozen=True)
class Stopped:
    """Nothing more is to be started, except the confirmation."""

    reason: str


@dataclass(frozen=True)
class Finished:
    pass


Answer = Surveyed | Proposed | Built | Traced | Measured | Profiled | Confirmed
Event = Started | Limits | Request | Answer | Stopped | Finished
