"""What each kind of move has brought in this search, and in earlier ones."""

from collections import defaultdict

from optiml.core.records import Lesson, Move
from optiml.search.tree import geometric_mean

_Kind = tuple[str, str]


class Gains:
    def __init__(self) -> None:
        self._by_node: dict[_Kind, dict[int, float]] = defaultdict(dict)
        self._summaries: dict[_Kind, tuple[float, float]] = {}
        self.lessons: tuple[Lesson, ...] = ()
        self.by_bottleneck: dict[tuple[str | None, str], Lesson] = {}  # and by proposer

    def recall(self, lessons: tuple[Lesson, ...]) -> None:
        self.lessons, self.by_bottleneck = lessons, {(each.bottleneck, each.proposer): each for each in lessons}

    def note(self, move: Move, node: int, gain: float) -> None:
        kind = _kind(move)
        self._by_node[kind][node] = gain
        self._summaries.pop(kind, None)

    def of(self, move: Move) -> tuple[float, float] | None:
        """The geometric mean and the largest, if the move has been made anywhere."""
        kind = _kind(move)
        if kind not in self._summaries and kind in self._by_node:
            gains = self._by_node[kind].values()
            self._summaries[kind] = geometric_mean(gains), max(gains)
        return self._summaries.get(kind)


def _kind(move: Move) -> _Kind:
    return move.rewrite, repr(move.settings)
