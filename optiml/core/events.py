"""What a journal holds: the requests of a search, their answers, and the start and end of each leg.

Runs that users have stored must stay readable, so a new field needs a default and a name never changes.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

from optiml.core.records import (
    Diagnosis,
    Edit,
    Forecast,
    KernelResources,
    Lesson,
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
RequestKind = Literal["survey", "propose", "build", "trace", "measure", "examine", "profile", "judge", "confirm"]
MODEL = "model"  # the `rewrite` of a Move that asks the language model
USER = "user"  # the `rewrite` of a Move that stands for the user's own edit
DRAFT = "draft"  # the `rewrite` of a Move that stands for one of generate's first kernels
COMBINE = "combine"  # the `rewrite` of a Move that makes the best steps for several kernels at once
RETUNE = "retune"  # the `rewrite` of a Move that makes a program's steps again, with one changed or left out
ASK = "ask"  # the model whose prompts wait in the run's folder until someone tells the replies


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
    encodings: dict[str, str] = field(default_factory=dict)  # of the given files that are not saved as UTF-8
    words: dict[str, tuple[str, ...]] = field(default_factory=dict)  # the keywords that are lists, item by item


@dataclass(frozen=True)
class Limits:
    """Begins each leg. The limits are on the totals of the whole run."""

    candidates: int | None = None
    gpu_runs: int | None = None
    seconds: float | None = None
    dollars: float | None = None
    model: str | tuple[str, ...] | None = None
    rewrites: bool = True
    reserve_seconds: float = 0.0  # kept back for the confirmation
    gpu_share: float = 1.0  # its part of the GPU, where several searches take turns on it
    prompts: int = 3  # that may await a reply at once
    judge: bool = False
    skip: bool = False  # the surrogate may spare the GPU a measurement
    random_share: float = 0.0  # of rewrites that are drawn at random, to record trees wider than a search's
    max_tokens: int | None = None  # of a reply
    request_fields: dict[str, Any] = field(default_factory=dict)  # that go into each request to a server

    @property
    def models(self) -> tuple[str, ...]:
        return (self.model,) if isinstance(self.model, str) else self.model or ()


@dataclass(frozen=True)
class Recalled:
    """What earlier runs had taught when this one began."""

    lessons: tuple[Lesson, ...]


@dataclass(frozen=True)
class Steered:
    """The user's say: go on from a node, give up a branch, tell the model something, or add a program."""

    action: Literal["focus", "prune", "hint", "add"]
    node: int = 0
    text: str = ""  # hint
    edit: Edit | None = None  # add


@dataclass(frozen=True)
class Drafted:
    """The first kernels of `generate` beside the root, what all of them cost, and the evidence that they are right."""

    edits: tuple[Edit, ...]
    usage: Usage
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Request:
    id: int
    kind: RequestKind
    node: int
    move: Move | None = None  # propose
    repairs: int | None = None  # propose: the node whose failure is to be mended
    dollars: float = 0.0  # propose: the most that it can cost
    finalists: tuple[int, ...] = ()  # confirm
    prompt: str = ""  # propose and judge: what the model is asked
    audit: bool = False  # measure: only to test that the node was rightly skipped
    steps: tuple[Move, ...] = ()  # propose: the moves of a combination or a retuning, in order
    model: str = ""  # propose and judge: which of the run's is asked
    max_tokens: int | None = None  # of its reply

    @property
    def is_for_model(self) -> bool:
        return self.kind == "judge" or (self.move is not None and self.move.rewrite == MODEL)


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
class Judged:
    id: int
    score: float | None = None  # from 0 to 1: how well the edit addressed its parent's bottleneck
    reason: str = ""
    reply: str | None = None
    usage: Usage | None = None


@dataclass(frozen=True)
class Abandoned:
    """The model's reply never came, because the leg ended first. The call counts at its worst cost."""

    id: int
    is_free: bool = False  # unless it was only waiting for a busy server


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
class Skipped:
    """The node stands by its forecast. It may still be measured later, and must be before it can win."""

    node: int


@dataclass(frozen=True)
class Measured:
    """The quick check, and on a GPU the time."""

    id: int
    verdict: Verdict
    milliseconds: tuple[float, ...] = ()
    gpu_seconds: float = 0.0
    original_ms: tuple[float, ...] = ()  # the original's times on the card that measured this, where there are several
    is_disturbed: bool = False  # other load or a slow clock has been seen on that card


@dataclass(frozen=True)
class Examined:
    """The full check, ahead of the confirmation."""

    id: int
    verdict: Verdict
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
    files: dict[str, str] | None = None  # the user's own files with its edits, where those are not its program's


@dataclass(frozen=True)
class Confirmed:
    id: int
    finalists: tuple[Finalist, ...]
    gpu_seconds: float = 0.0
    note: str = ""  # what disturbed the timing


@dataclass(frozen=True)
class Stopped:
    """Nothing more is to be started, except the confirmation."""

    reason: str


@dataclass(frozen=True)
class Finished:
    pass


Answer = Surveyed | Proposed | Judged | Abandoned | Built | Traced | Measured | Examined | Profiled | Confirmed
Event = Started | Limits | Recalled | Steered | Drafted | Request | Answer | Skipped | Stopped | Finished
