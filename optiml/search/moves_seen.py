"""The moves that the rewrites have offered anywhere in the tree, and those that were made."""

from collections import defaultdict
from collections.abc import Iterable

from optiml.core.records import Move
from optiml.search.recipes import Steps, spelled
from optiml.search.tree import Node


class MovesSeen:
    def __init__(self) -> None:
        self._offered: dict[tuple[str, str], dict[str, Move]] = defaultdict(dict)  # by rewrite and kernel, and label
        self._varied: set[tuple[int, str]] = set()
        self.made: set[tuple[str, str]] = set()  # each rewrite and kernel that has been asked for

    def offer(self, moves: Iterable[Move]) -> None:
        for move in moves:
            self._offered[move.rewrite, move.kernel].setdefault(move.label, move)

    def alternatives(self, step: Move) -> Iterable[Move]:
        """The settings that its rewrite has offered for its kernel, in any program."""
        return self._offered[step.rewrite, step.kernel].values()

    def vary(self, start: Node, steps: Steps) -> None:
        self._varied.add((start.id, spelled(steps)))

    def is_varied(self, start: Node, steps: Steps) -> bool:
        return (start.id, spelled(steps)) in self._varied
