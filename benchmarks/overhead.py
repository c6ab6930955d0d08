"""What the search itself costs for each candidate, in CPU time, on a made-up landscape. Needs no GPU and no compiler.

    python -m benchmarks.overhead [--nodes 10000]

It counts choosing each step, journalling and applying it, and the dispatcher's excerpt, over the last twentieth of
the candidates. Proposals that repeat a program are counted as cost, and not as candidates.
"""

import argparse
import contextlib
import random
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from benchmarks.landscapes import WideLandscape
from optiml.core.events import Limits, Request
from optiml.core.journal import Journal
from optiml.runner.dispatch import excerpt
from optiml.search import fold
from optiml.search.requests import Moment, resource_of
from optiml.search.schedule import next_event
from optiml.search.state import Search

CORES = 16
PARTS = ("Choosing", "Applying", "Journal", "Excerpt")


def overhead(nodes: int, journal: Journal, *, skip: bool) -> tuple[Search, dict[str, float]]:
    """The search, and each part's milliseconds a candidate."""
    landscape, order, seconds = WideLandscape(0), random.Random(0), Counter()
    search, window = Search(landscape.started()), nodes // 20
    fold.apply(search, 0.0, Limits(candidates=2 * nodes, skip=skip))

    @contextlib.contextmanager
    def timed(part: str) -> Iterator[None]:
        start = time.thread_time()
        yield
        seconds[part] += (time.thread_time() - start) * (len(search.nodes) > nodes - window)

    while len(search.nodes) <= nodes:
        now = len(search.nodes) / 4
        with timed("Choosing"):
            busy = Counter(resource_of(search, request) for request in search.pending.values())
            free = [name for name, slots in (("cpu", CORES), ("gpu", 1)) if busy[name] < slots]
            event = next_event(search, Moment(now, free, CORES * 3 // 2))
        event = event or landscape.answer(search, order.choice(list(search.pending.values())))
        with timed("Journal"):
            journal.append(now, event)
        with timed("Applying"):
            fold.apply(search, now, event)
        if isinstance(event, Request):
            with timed("Excerpt"):
                excerpt(search, event)
    return search, {part: 1000 * seconds[part] / window for part in PARTS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, default=10_000)
    options = parser.parse_args()
    print(f"| Skipping | Timed | {' | '.join(PARTS)} | ms a candidate |\n|---|" + "--:|" * 6)
    for skip in (False, True):
        with tempfile.TemporaryDirectory() as folder, Journal(Path(folder)) as journal:
            search, ms = overhead(options.nodes, journal, skip=skip)
        label = "stopped by an audit" if search.audits.disagree else "on" if skip else "off"
        cells = " | ".join(f"{each:.2f}" for each in [*ms.values(), sum(ms.values())])
        print(f"| {label} | {search.asked['measure']} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
