"""What worked against which bottleneck on which card, kept from run to run in one append-only file.

It crosses from one project to another, so it holds only numbers and the names of built-in rewrites. Earlier releases
also stored titles and a model's edits, which are passed over.
"""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from optiml.core.events import DRAFT, MODEL, USER
from optiml.core.home import append_records, read_records
from optiml.core.records import BottleneckKind, Card, Lesson
from optiml.search.state import Search

FORMAT = 1
_FILE = "experience.jsonl"
_NOT_BUILT_IN = (MODEL, USER, DRAFT)


@dataclass(frozen=True)
class Outcome:
    """One measured rewrite."""

    format: int
    card: str
    bottleneck: BottleneckKind
    proposer: str
    gain: float
    source_hash: str


def remember(search: Search) -> None:
    def new(outcomes: list[Outcome]) -> Iterator[Outcome]:
        known = {(each.card, each.source_hash) for each in _read()}
        yield from (each for each in outcomes if (each.card, each.source_hash) not in known)

    if search.is_measured and not search.is_disturbed and (outcomes := list(_outcomes(search))):
        append_records(_FILE, new(outcomes))


def recall(card: Card) -> tuple[Lesson, ...]:
    """Every rewrite's record on this card."""
    groups = defaultdict(list)
    for each in _read():
        if each.card == card.name and each.proposer not in _NOT_BUILT_IN:
            groups[each.bottleneck, each.proposer].append(each.gain)
    return tuple(Lesson(*key, statistics.geometric_mean(gains), len(gains)) for key, gains in groups.items())


def _outcomes(search: Search) -> Iterator[Outcome]:
    card = search.started.terms.card.name
    for node in search.nodes:
        parent, move = node.parent, node.move
        if node.status != "valid" or not (parent and move) or move.rewrite in _NOT_BUILT_IN:
            continue
        if parent.bottleneck and parent.measured_ms and node.measured_ms:
            gain = round(parent.measured_ms / node.measured_ms, 6)
            yield Outcome(FORMAT, card, parent.bottleneck, move.rewrite, gain, node.edit.program.digest)


def _read() -> Iterator[Outcome]:
    return (each for each in read_records(_FILE, Outcome) if each.format <= FORMAT and each.gain > 0)
