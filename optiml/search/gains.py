"""What each kind of move has brought in this search, and in earlier ones."""

from collections import defaultdict
from typing import NamedTuple

from optiml.core.records import Lesson, Move
from optiml.search.tree import geometric_mean

_Kind = tuple[str, str]


class Record(NamedTuple):
    usual: float  # the geometric mean
    largest: float
    tries: int


class Gains:
    def __init__(self) -> None:
        self._by_node: dict[_Kind, dict[int, float]] = defaultdict(dict)
        self._summaries: dict[_Kind, Record] = {}
        self.lessons: tuple[Lesson, ...] = ()
        self.by_bottleneck: dict[tuple[str | None, str], Lesson] = {}  # and by proposer

    def recall(self, lessons: tuple[Lesson, ...]) -> None:
        self.lessons, self.by_bottleneck = lessons, {(each.bottleneck, each.proposer): each for each in lessons}

    def note(self, move: Move, node: int, gain: float) -> None:
        kind = _kind(move)
        self._by_node[kind][node] = gain
        self._summaries.pop(kind, None)

    def of(self, move: Move) -> Record | None:
        """If the move has been made anywhere."""
        kind = _kind(move)
        if kind not in self._summaries and kind in self._by_node:
            gains = self._by_node[kind].values()
            self._summaries[kind] = Record(geometric_mean(gains), max(gains), len(gains))
        return self._summaries.get(kind)


def _kind(move: Move) -> _Kind:
    return move.rewrite, repr(move.settings)
