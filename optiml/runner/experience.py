"""What worked against which bottleneck on which card, kept from run to run in one append-only file."""

import contextlib
import fcntl
import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from optiml.core.events import MODEL, USER
from optiml.core.home import data_dir
from optiml.core.records import BottleneckKind, Card, Lesson
from optiml.search.state import Search

FORMAT = 1
_MODEL_LESSONS = 5  # the best plans that are recalled for each bottleneck


@dataclass(frozen=True)
class Outcome:
    """One measured edit. It holds no source."""

    format: int
    card: str
    bottleneck: BottleneckKind
    proposer: str
    title: str
    gain: float
    source_hash: str


def remember(search: Search) -> None:
    """A home that cannot be written costs the next run its lessons, and this one nothing."""
    outcomes = list(_outcomes(search)) if search.is_measured else []
    if not outcomes:
        return
    with contextlib.suppress(OSError):
        _path().parent.mkdir(parents=True, exist_ok=True)
        with _path().open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            known = {(each.card, each.source_hash) for each in _read()}
            lines = [msgspec.json.encode(each) for each in outcomes if (each.card, each.source_hash) not in known]
            file.write(b"".join(b"\n" + line for line in lines))  # the newline first, to end a torn line


def recall(card: Card) -> tuple[Lesson, ...]:
    """Every rewrite's record on this card, and the model's most successful plans."""
    groups = defaultdict(list)
    for each in _read():
        if each.card == card.name:
            groups[each.bottleneck, each.proposer, each.title].append(each.gain)
    lessons = [Lesson(*key, statistics.geometric_mean(gains), len(gains)) for key, gains in groups.items()]
    plans = defaultdict(list)
    for lesson in sorted(lessons, key=lambda lesson: -lesson.gain):
        if lesson.proposer == MODEL:
            plans[lesson.bottleneck].append(lesson)
    best = (lesson for group in plans.values() for lesson in group[:_MODEL_LESSONS])
    return (*(lesson for lesson in lessons if lesson.proposer != MODEL), *best)


def _outcomes(search: Search) -> Iterator[Outcome]:
    card = search.started.terms.card.name
    for node in search.nodes:
        parent, move = node.parent, node.move
        if node.status != "valid" or not (parent and move) or move.rewrite == USER:
            continue
        if parent.bottleneck and parent.measured_ms and node.measured_ms:
            title = node.edit.title if node.by_model else node.edit.title.partition(" (")[0]
            gain = round(parent.measured_ms / node.measured_ms, 6)
            yield Outcome(FORMAT, card, parent.bottleneck, move.rewrite, title, gain, node.edit.program.digest)


def _path() -> Path:
    return data_dir() / "experience.jsonl"


def _read() -> Iterator[Outcome]:
    """Torn lines, and those of a newer format, are passed over and left in place."""
    try:
        lines = _path().read_bytes().splitlines()
    except OSError:
        return
    for line in lines:
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
            outcome = msgspec.json.decode(line, type=Outcome)
            if outcome.format <= FORMAT and outcome.gain > 0:
                yield outcome
