"""The hard tier with a model that answers through ask and tell. Needs a GPU.

    python benchmarks/model.py round [NAME ...]   # takes the replies in each run's replies/, and writes new prompts
    python benchmarks/model.py blind NAME ...     # as many first prompts at once, with no feedback and no tuning
    python benchmarks/model.py referee            # times every round's winners beside the one-shot files

Run `round` once for the first prompts, and once more after each round of replies.
"""

import argparse
import json
import runpy
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from workloads import HARD, KEYWORDS, RESULTS, SUITE, scalars

import optiml
from optiml.runner.letters import waiting_replies

PROMPTS, ROUNDS = 2, 4


def arguments(name: str) -> dict:
    """The referee sorts keys of all 32 bits, and generated integers have 21."""
    given = scalars(HARD)[name]
    if name == "sort":
        given["keys"] = np.random.default_rng(0).integers(-(2**31), 2**31, given["n"], dtype=np.int32)
    return given


def sitting(name: str, run: Path, winners: Path, **options) -> None:
    if (run / "journal.jsonl").exists():
        optiml.tell(run, waiting_replies(run, optiml.ask(run)), resume=False)
    options |= {"model": "ask", "device": "cuda", "skip": False, "learn": False, "run_dir": run}
    try:
        result = optiml.optimize(HARD / f"{name}.cu", arguments(name), **options, **KEYWORDS.get(name, {}))
    except optiml.OptimlError as error:
        return print(f"{name}: {error}", flush=True)
    replies = result.export(run / "exchanges.jsonl")
    if replies:
        folder = winners / f"after-{replies}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.cu").write_text(result.source)
    print(f"{name}: {replies} replies, {result}, {result.workloads[0].milliseconds:.4f} ms", flush=True)


def versions(out: Path) -> dict[str, Path]:
    """A folder of sources for each column. `replies` is the faster of the first round's, as they were written."""
    raw = out / "replies"
    raw.mkdir(exist_ok=True)
    for run in (out / "runs").iterdir():
        result = optiml.load(run)
        first = result.trials.query("proposer == 'model'").head(PROMPTS).query("status == 'valid'")
        if len(first):
            (raw / f"{run.name}.cu").write_text(result.tree.nodes[first.measured_ms.idxmin()]["source"])
    rounds = {f"round {n}": out / "winners" / f"after-{n * PROMPTS}" for n in range(1, ROUNDS + 1)}
    blind = out / "blind-winners" / f"after-{ROUNDS * PROMPTS}"
    return {"one-shot": HARD / "oneshot", "replies": raw, **rounds, "blind": blind}


def referee(out: Path) -> None:
    """The referee's own build, check and clock, on all versions in one process."""
    sys.path.insert(0, str(SUITE))
    judge, cases = runpy.run_path(str(SUITE / "referee.py")), runpy.run_path(str(HARD / "cases.py"))["CASES"]
    judge["torch"].backends.cudnn.allow_tf32 = False
    folders, rows = versions(out), {}
    with tempfile.TemporaryDirectory() as work, ThreadPoolExecutor() as pool:
        builds = {
            name: {
                label: pool.submit(judge["build"], folder / f"{name}.cu", Path(work, f"{name}{index}.so"))
                for index, (label, folder) in enumerate(folders.items())
                if (folder / f"{name}.cu").exists()
            }
            for name in cases
        }
        libraries = {name: {label: job.result() for label, job in jobs.items()} for name, jobs in builds.items()}
        rates = judge["ceilings"]()
        for name, case in cases.items():
            rows[name] = judge["measure"](case, libraries[name], rates, False)
    card = judge["torch"].cuda.get_device_name()
    (out / "referee.json").write_text(json.dumps({"gpu": card, "rows": rows}, indent=1))
    table(card, rows, list(folders))


def table(card: str, rows: dict, labels: list[str]) -> None:
    print(f"{card}, ms by the referee\n\n| Kernel | {' | '.join(labels)} |\n|---|" + "--:|" * len(labels))
    for name, row in rows.items():
        cells = (f"{row[each]:.4f}" if each in row else "WRONG" * (f"{each}_error" in row) for each in labels)
        print(f"| {name} | {' | '.join(cells)} |")
    means = (
        f"{statistics.geometric_mean(row['one-shot'] / row[each] for row in rows.values()):.3f}x"
        if all(each in row for row in rows.values())
        else ""
        for each in labels
    )
    print(f"| Against one-shot | {' | '.join(means)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=["round", "blind", "referee"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--jobs", type=int, default=1, help="searches at once; they take turns on the GPU")
    parser.add_argument("--out", type=Path, default=RESULTS / "model")
    options = parser.parse_intermixed_args()
    out = options.out

    def step(name: str) -> None:
        if options.step == "round":
            sitting(name, out / "runs" / name, out / "winners", prompts=PROMPTS, candidates=400)
        else:
            sitting(name, out / "blind" / name, out / "blind-winners", prompts=ROUNDS * PROMPTS, rewrites=False)

    if options.step == "referee":
        return referee(out)
    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(step, options.names or scalars(HARD)))


if __name__ == "__main__":
    main()
