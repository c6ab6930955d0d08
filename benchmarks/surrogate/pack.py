"""Turn what `collect` recorded into the shipped measurements, trees and model.

python -m benchmarks.surrogate.pack OUT
"""

import argparse
import json
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import msgspec

from benchmarks.surrogate import trees
from benchmarks.surrogate.trees import Recorded, Tree
from benchmarks.workloads import SUITE, scalars
from optiml.core import events
from optiml.core.journal import read_journal
from optiml.search import fold
from optiml.surrogate import data
from optiml.surrogate.data import Measurement, Observation
from optiml.surrogate.learned import FILE
from optiml.surrogate.training import train


def whole_lines(path: Path) -> list[bytes]:
    """A collection that was killed may have torn the last."""
    return path.read_bytes().split(b"\n")[:-1] if path.exists() else []


def rows_in(folder: Path) -> list[Measurement]:
    rows = (msgspec.json.decode(line, type=Measurement) for line in whole_lines(folder / "rows.jsonl"))
    return list({(row.workload, row.program): row for row in rows}.values())


def tree_in(folder: Path, rows: list[Measurement]) -> Tree:
    entries = read_journal(folder)
    search, costs = fold.replay(entries), dict(map(json.loads, whole_lines(folder / "costs.jsonl")))
    requests = {event.id: event for _, event in entries if isinstance(event, events.Request)}
    moves, seconds, built = defaultdict(list), defaultdict(dict), {}
    for _, answer in entries:
        if not isinstance(answer, events.Answer):
            continue
        request = requests[answer.id]
        digest = search.nodes[request.node].edit.program.digest
        if isinstance(answer, events.Proposed) and answer.edit:
            moves[digest].append((request.move, digest := answer.edit.program.digest))
        elif isinstance(answer, events.Built):
            built[digest] = answer
        if answer.id in costs:
            seconds[digest].setdefault(request.kind, costs[answer.id])

    workload = search.started.workloads[0]
    timed = {row.program: row for row in rows if row.workload == workload}
    programs = {}
    for node in search.nodes:
        digest = node.edit.program.digest
        if digest in timed or (digest in built and node.status in ("duplicate", "failed")):
            row, error = timed.get(digest), node.reason.splitlines()[0] if node.status == "failed" else ""
            observation = row and _named(
                row.observation, [each.name for each in node.trace.kernels] if node.trace else []
            )
            ms = row.milliseconds if row else 0.0
            identity = built[digest].identity if digest in built else digest
            programs[digest] = Recorded((), seconds[digest], identity, error, node.resources, observation, ms)
    known = {each.identity for each in programs.values() if each.milliseconds}
    programs = {digest: each for digest, each in programs.items() if each.error or each.identity in known}
    for digest, each in programs.items():
        programs[digest] = replace(each, moves=tuple(pair for pair in moves[digest] if pair[1] in programs))
    return Tree(folder.name, search.started.terms, workload, search.root.edit.program.digest, programs)


def _named(observation: Observation, names: list[str]) -> Observation:
    """A diagnosis needs the kernels' names, which measurements leave out."""
    if observation.profile is None or len(names) != len(observation.profile.kernels):
        return observation
    kernels = tuple(replace(each, name=name) for each, name in zip(observation.profile.kernels, names, strict=True))
    return replace(observation, profile=replace(observation.profile, kernels=kernels))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", type=Path, default=data.SHIPPED / FILE, help="where to write the model")
    options = parser.parse_args()
    by_operation = {folder: rows_in(folder) for folder in sorted(options.out.iterdir()) if folder.is_dir()}
    rows = [row for found in by_operation.values() for row in found]
    data.write_measurements(data.SHIPPED / "measurements.jsonl.xz", rows)
    recorded = [tree_in(each, found) for each, found in by_operation.items() if each.name in scalars(SUITE) and found]
    trees.write_trees(trees.SHIPPED, recorded)
    train(rows).save(options.model)
    print(f"{len(rows)} measurements of {len({(row.operation, row.program) for row in rows})} programs", end=" ")
    print(f"and {len(by_operation)} operations; trees of {[len(tree.programs) for tree in recorded]} programs")


if __name__ == "__main__":
    main()
