"""Add what ordinary searches timed to the shipped measurements, and train the model again.

    python -m benchmarks.surrogate.add_runs FOLDER ...

Every journal below the folders is read, for timings with a cold cache on the shipped card.
An operation takes its run's name, or is APPLICATION/TARGET.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

from optiml.core.journal import read_journal
from optiml.search import fold
from optiml.search.state import Search
from optiml.surrogate import data
from optiml.surrogate.data import Measurement, Observation
from optiml.surrogate.learned import FILE
from optiml.surrogate.training import train

_HOST_SHARE = 0.03  # a journal has the launches' counters, and not the launcher's other calls


def rows_below(root: Path) -> Iterator[Measurement]:
    for folder in sorted(path.parent for path in root.rglob("journal.jsonl")):
        name = f"{folder.parents[1].name}/{folder.name}" if folder.parent.name == "targets" else folder.name
        if entries := read_journal(folder):
            yield from rows_of(fold.replay(entries), name)


def rows_of(search: Search, operation: str) -> Iterator[Measurement]:
    started = search.started
    if search.is_disturbed or started.keywords.get("cache") == "warm":
        return
    for node in search.nodes:
        if not (node.milliseconds and node.trace and node.forecasts):
            continue
        ms, forecast = node.milliseconds[0], node.forecasts[0]
        in_kernels = sum(k.count * each for k, each in zip(node.trace.kernels, forecast.kernel_ms, strict=False))
        if forecast.milliseconds - in_kernels < _HOST_SHARE * ms:
            origin = "original" if node.parent is None else "model" if node.plan.by_model else "rewrite"
            where = started.terms.card, started.environment["nvcc"], operation, started.workloads[0]
            yield Measurement(*where, node.edit.program.digest, origin, ms, Observation(node.trace).compacted())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    shipped = data.read_measurements()
    added = [row for root in parser.parse_args().folders for row in rows_below(root)]
    added = [row for row in added if row.card.name == shipped[0].card.name]
    known = {(row.operation, row.workload, row.program): row for row in added + shipped}
    rows = sorted(known.values(), key=lambda row: row.operation)
    data.write_measurements(data.SHIPPED / "measurements.jsonl.xz", rows)
    train(rows).save(data.SHIPPED / FILE)
    print(f"{len(rows)} measurements of {len({row.operation for row in rows})} operations")


if __name__ == "__main__":
    main()
