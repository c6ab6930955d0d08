"""How promising a move is before it is made."""

import math
import zlib
from collections.abc import Iterable, Iterator

from optiml.core.records import Diagnosis, Move
from optiml.search.state import MARGIN, Search
from optiml.search.tree import Node

_IDLE_KERNEL = 0.03  # the weight of a move on a kernel that takes no time
_UNAIMED, _AIMED = 0.7, 1.3  # of a move that relieves none of the diagnosed bottlenecks, and all of them
_PROVEN, _FRUITLESS = 1.5, 0.5  # of a move that usually gained in this search, and one that never did
_ANY_GAIN = 1.01
_TELLING_TRIES = 2
_LEAST_REMEMBERED, _MOST_REMEMBERED = 0.6, 1.5
_UNDER_WAY = 0.85  # other settings of a rewrite that is already under way here can wait for its outcome
_JITTER = 0.03  # either way, so that seeds break ties differently


def likeliest(search: Search, node: Node, moves: Iterable[Move]) -> Move | None:
    return max(moves, key=lambda move: prior(search, node, move), default=None)


def within_reach(search: Search, node: Node, leader: Node) -> Iterator[Move]:
    """Its untried moves, but for small ones that have nowhere gained enough to take it past the leader.

    Without them a search ends when it has converged. One that was asked for a number of candidates makes them all.
    """
    is_choosy = node is not leader and search.limits.candidates is None
    needed = _ANY_GAIN * (search.expected_speedup(leader) or 1) / (search.expected_speedup(node) or 1)
    for move in node.untried:
        gains = search.gains.of(move) if is_choosy and move.size != "algorithm" else None
        if gains is None or gains.tries < _TELLING_TRIES or gains.largest > needed:
            yield move


def prior(search: Search, node: Node, move: Move) -> float:
    """The rewrite's own prior, weighed by the diagnosis and by what the move brought here or in earlier runs."""
    weight = move.prior * _track_record(search, node, move) * _UNDER_WAY ** node.in_flight[move.rewrite, move.kernel]
    if node.diagnosis is not None and search.weights.diagnosis:
        weight *= _fit(node.diagnosis, move)
    chance = zlib.crc32(f"{search.started.seed} {node.id} {move.label}".encode()) / 2**32
    return weight * (1 + _JITTER * (2 * chance - 1))


def _fit(diagnosis: Diagnosis, move: Move) -> float:
    share = diagnosis.kernel_shares.get(move.kernel, 0.0) if move.kernel else 1.0
    aimed = sum(b.weight for b in diagnosis.bottlenecks if b.kind in move.relieves and move.kernel in ("", b.kernel))
    return (_IDLE_KERNEL + math.sqrt(share)) * (_UNAIMED + (_AIMED - _UNAIMED) * min(1.0, aimed))


def _track_record(search: Search, node: Node, move: Move) -> float:
    if gains := search.gains.of(move):
        return _PROVEN if gains.usual > MARGIN else 1.0 if gains.largest > _ANY_GAIN else _FRUITLESS
    lesson = search.gains.by_bottleneck.get((node.bottleneck, move.rewrite))
    if lesson is None:
        return 1.0
    trust = lesson.count / (lesson.count + 2)
    return min(_MOST_REMEMBERED, max(_LEAST_REMEMBERED, lesson.gain**2)) ** trust
