"""What a search counts as it goes."""

from collections import Counter
from dataclasses import dataclass, field

from optiml.core.events import Request
from optiml.core.records import Usage
from optiml.search.tree import Node

_WRONG_AUDITS = 0.2  # the share at which skipping stops


@dataclass
class Spending:
    gpu_seconds: float = 0.0
    input_tokens: int = 0
    output_tokens: int = 0
    dollars: float = 0.0

    def charge(self, usage: Usage | None) -> None:
        if usage is not None:
            self.dollars += usage.dollars or 0.0
            self.input_tokens += usage.input_tokens
            self.output_tokens += usage.output_tokens


@dataclass
class Audits:
    """Timings of programs that their forecasts had ruled out."""

    asked: int = 0
    answered: int = 0
    wrong: int = 0  # it beat the best after all
    disagree: bool = False  # too many were wrong, at some time

    def count(self, *, is_wrong: bool) -> None:
        self.answered += 1
        self.wrong += is_wrong
        self.disagree |= self.wrong > _WRONG_AUDITS * self.answered


@dataclass
class Conversation:
    """With the language model."""

    is_available: bool = False
    names: set[str] = field(default_factory=set)  # the models of all legs so far
    waiting: int = 0  # its candidates that have no outcome yet
    silences: Counter[str] = field(default_factory=Counter)  # by model: requests in a row that its server failed
    lost: set[str] = field(default_factory=set)  # the models that this leg has given up
    hints: list[str] = field(default_factory=list)  # from the user
    replies: list[tuple[Request, str, Node]] = field(default_factory=list)  # and the node that each became


@dataclass
class Profiling:
    is_available: bool = False
    nodes: list[Node] = field(default_factory=list)
    seconds: float = 0.0


@dataclass
class Examinations:
    """The full checks during the search."""

    asked_at: dict[int, float] = field(default_factory=dict)  # by request, until it is answered
    seconds: float = 0.0
    longest: float | None = None  # of those that passed, since one that fails ends early

    def answered(self, request: int, at: float, *, has_passed: bool) -> None:
        seconds = at - self.asked_at.pop(request)
        self.seconds += seconds
        if has_passed:
            self.longest = max(self.longest or 0.0, seconds)


@dataclass
class Closing:
    """Since the search stopped."""

    confirmations: int = 0
    runs: int = 0  # timings
    fruitless_runs: int = 0  # those of them, in a row, that found nothing better
