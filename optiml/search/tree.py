"""The tree of programs, as plain data."""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from optiml.core.events import DRAFT, MODEL, USER, Finalist, Judged
from optiml.core.records import (
    BottleneckKind,
    Diagnosis,
    Edit,
    Forecast,
    KernelResources,
    Move,
    Profile,
    Usage,
    Verdict,
)

Status = Literal[
    "pending",  # on its way through building, tracing and measuring
    "valid",  # passed every check so far
    "restricted",  # right, but gives up a property that `allow` does not name
    "skipped",  # neither checked nor timed: it stands by its forecast, and cannot win
    "duplicate",  # compiles to the same code as another node
    "failed",
    "unsupported",
]


SURVEY = Move("survey", "", prior=1.0)  # stands for a program's moves until it is chosen: finding them takes time


class Estimate(NamedTuple):
    """A forecast as this run's measurements correct it, with a 90% interval: geometric means over the workloads."""

    milliseconds: float
    low_ms: float
    high_ms: float


@dataclass(frozen=True)
class Recipe:
    """The rewrites that were made to one kernel."""

    kernels: frozenset[str]  # it, and those that the steps made of it
    steps: tuple[Move, ...] = ()
    saved: float = 0.0  # as a share of the original's whole time


@dataclass
class Node:
    id: int
    parent: "Node | None" = field(repr=False)
    edit: Edit
    move: Move | None = None
    steps: tuple[Move, ...] = ()  # the built-in rewrites that made it from its parent
    status: Status = "pending"
    reason: str = ""
    attempt: int = 0  # how many repairs of its plan came before it
    usage: Usage | None = None
    proposed_at: float = 0.0
    seconds: float = 0.0  # when it got its status

    resources: tuple[KernelResources, ...] = ()
    trace: Profile | None = None
    profile: Profile | None = None  # from ncu
    diagnosis: Diagnosis | None = None
    forecasts: tuple[Forecast, ...] = ()
    estimate: Estimate | None = None  # kept up to date while it is skipped
    milliseconds: tuple[float, ...] = ()  # measured, for each workload; with several cards, scaled to the original's
    gpu_seconds: float = 0.0  # what measuring it took
    verdict: Verdict | None = None
    confirmation: Finalist | None = None
    judgement: Judged | None = None
    profile_asked: bool = False
    survey_asked: bool = False
    is_examined: bool = False  # `verdict` comes from the full check
    is_pruned: bool = False  # by the user, here or above
    pruned_after: int | None = None  # how many candidates there were when the user pruned here
    audited: bool = False  # it would have been skipped, and was measured to test the surrogate

    reward_terms: dict[str, float] = field(default_factory=dict)
    recipes: dict[str, Recipe] = field(default_factory=dict)  # since its plan, by kernel
    untried: list[Move] = field(default_factory=list)
    steps_to_untried: float = math.inf  # no move that is left is fewer steps down than this
    children: list["Node"] = field(default_factory=list, repr=False)
    in_flight: Counter[tuple[str, str]] = field(default_factory=Counter)  # by rewrite and kernel
    expansions: int = 0  # proposals asked for here
    model_calls: int = 0
    visits: int = 0  # proposals asked for here or below
    model_visits: int = 0  # those of them that went to the model
    waiting: int = 0  # visits that have no outcome yet: the virtual loss
    value: float = -math.inf  # the best reward here or below

    @property
    def reward(self) -> float | None:
        return sum(self.reward_terms.values()) if self.reward_terms else None

    @property
    def by_model(self) -> bool:
        return self.move is not None and self.move.rewrite == MODEL

    @property
    def by_rewrite(self) -> bool:
        return self.move is not None and self.move.rewrite not in (MODEL, USER, DRAFT)

    @property
    def is_eligible(self) -> bool:
        """It may be shown to a model, and may win."""
        return self.status == "valid" and not self.is_pruned

    @property
    def is_open(self) -> bool:
        """Rewrites may build on it."""
        return self.status in ("valid", "skipped") and not self.is_pruned

    @property
    def bottleneck(self) -> BottleneckKind | None:
        return self.diagnosis.bottlenecks[0].kind if self.diagnosis and self.diagnosis.bottlenecks else None

    @property
    def plan(self) -> "Node":
        """The program that rewrites made it from: a model's, the user's, or the original."""
        return next(node for node in self.lineage() if not node.by_rewrite)

    @property
    def length(self) -> int:
        """The rewrites since its plan that a reviewer must read. A constant's new value is not one."""
        return sum(step.size != "constants" for recipe in self.recipes.values() for step in recipe.steps)

    @property
    def depth(self) -> int:
        return sum(1 for _ in self.lineage()) - 1

    @property
    def measured_ms(self) -> float | None:
        """The geometric mean over the workloads."""
        return geometric_mean(self.milliseconds) if self.milliseconds else None

    @property
    def predicted_ms(self) -> float | None:
        return geometric_mean([each.milliseconds for each in self.forecasts]) if self.forecasts else None

    def lineage(self) -> Iterator["Node"]:
        """This node, its parent, and so on up to the root."""
        node: Node | None = self
        while node is not None:
            yield node
            node = node.parent

    def subtree(self) -> Iterator["Node"]:
        """This node and all below it, parents first."""
        waiting = [self]
        while waiting:
            yield (node := waiting.pop())
            waiting += node.children

    def take_value(self) -> None:
        """From its own reward and its children's values."""
        below = [child.value for child in self.children if child.is_open]
        self.value = max([self.reward or 0.0, *below]) if self.is_open else -math.inf

    def find_untried(self) -> None:
        """After its moves have changed."""
        for node in self.lineage():
            below = (child.steps_to_untried + 1 for child in node.children)
            node.steps_to_untried = 0 if node.untried else min(below, default=math.inf)


@dataclass
class Seen:
    """The programs so far, by their text and by the code that they compile to."""

    digests: set[str]
    binaries: dict[str, Node] = field(default_factory=dict)


def geometric_mean(values: Collection[float]) -> float:
    """The standard library's takes several times as long, and the search asks at every step."""
    return math.exp(math.fsum(map(math.log, values)) / len(values))
