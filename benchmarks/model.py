"""The hard tier with a model that answers through ask and tell. Needs a GPU.

    python benchmarks/model.py round [NAME ...]   # takes the replies in each run's replies/, and writes new prompts
    python benchmarks/model.py blind NAME ...     # writes eight first prompts, for replies with no feedback
    python benchmarks/model.py referee            # times every round's winners beside the one-shot files

Run `round` once for the first prompts, and once more after each round of replies.
"""

import argparse
import hashlib
import json
import math
import os
import runpy
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from workloads import HARD, KEYWORDS, RESULTS, SUITE, scalars

import optiml
from optiml.core.journal import read_journal
from optiml.runner.prompt_files import waiting_replies
from optiml.search import fold

PROMPTS, BLIND = 2, 8


def arguments(name: str) -> dict:
    """The referee sorts keys of all 32 bits, and generated integers have 21."""
    given = scalars(HARD)[name]
    if name == "sort":
        given["keys"] = np.random.default_rng(0).integers(-(2**31), 2**31, given["n"], dtype=np.int32)
    return given


def leg(name: str, run: Path, winners: Path, **options) -> None:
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


def versions(out: Path, name: str) -> dict[str, str]:
    """The first round's replies and the blind ones, as they were written, and each round's winner."""
    found = {"one-shot": (HARD / "oneshot" / f"{name}.cu").read_text()}
    for kind, label, count in (("runs", "reply", PROMPTS), ("blind", "blind", BLIND)):
        if (run := out / kind / name).exists():
            if kind == "blind":
                optiml.tell(run, waiting_replies(run, optiml.ask(run)), resume=False)
            replies = sorted(fold.replay(read_journal(run)).model.replies, key=lambda each: each[0].id)[:count]
            found |= {f"{label} {n + 1}": node.edit.program.source for n, (_, _, node) in enumerate(replies)}
    winners = sorted(out.glob(f"winners/*/{name}.cu"), key=lambda path: int(path.parent.name.removeprefix("after-")))
    return found | {f"round {n + 1}": path.read_text() for n, path in enumerate(winners)}


def libraries(out: Path, judge: dict) -> dict[str, dict[str, Path | None]]:
    """Every version of every kernel, built by the referee. Builds are kept."""
    (out / "builds").mkdir(exist_ok=True)

    def build(text: str) -> Path | None:
        source = out / "builds" / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.cu"
        if source.with_suffix(".so").exists():
            return source.with_suffix(".so")
        source.write_text(text)
        return judge["build"](source, source.with_suffix(".so"))

    texts = {name: versions(out, name) for name in scalars(HARD)}
    distinct = list({text for group in texts.values() for text in group.values()})
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        built = dict(zip(distinct, pool.map(build, distinct), strict=True))
    return {name: {label: built[text] for label, text in group.items()} for name, group in texts.items()}


def referee(out: Path) -> None:
    """The referee's own build, check and clock, on all versions in one process."""
    sys.path.insert(0, str(SUITE))
    judge, cases = runpy.run_path(str(SUITE / "referee.py")), runpy.run_path(str(HARD / "cases.py"))["CASES"]
    judge["torch"].backends.cudnn.allow_tf32 = False
    built, rows = libraries(out, judge), {}
    rates, card = judge["ceilings"](), judge["torch"].cuda.get_device_name()
    for name, case in cases.items():
        rows[name] = judge["measure"](case, built[name], rates, False)
        (out / "referee.json").write_text(json.dumps({"gpu": card, "rows": rows}, indent=1))
    table(card, {name: columns(row) for name, row in rows.items()})


def columns(row: dict) -> dict[str, float]:
    """A version that the referee finds wrong has no time, and a winner without one is an error."""

    def best(label: str, count: int) -> float:
        return min((row[f"{label} {n + 1}"] for n in range(count) if f"{label} {n + 1}" in row), default=math.nan)

    rounds = sum(key.startswith("round") and key.endswith("_error") for key in row)
    return {
        "Rounds": rounds,
        "One-shot": row["one-shot"],
        "First replies": best("reply", PROMPTS),
        "First round": row["round 1"],
        "Final": row[f"round {rounds}"],
        "As many blind": best("blind", rounds * PROMPTS),
        f"{BLIND} blind": best("blind", BLIND),
    }


def table(card: str, rows: dict[str, dict[str, float]]) -> None:
    frame = pd.DataFrame(rows).T
    print(f"{card}, ms by the referee\n{frame.to_string(float_format='%.4g', na_rep='')}")
    for column in ("One-shot", "First replies", "First round"):
        print(f"Final against {column.lower()}: {statistics.geometric_mean(frame[column] / frame.Final):.3f}x")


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
            leg(name, out / "runs" / name, out / "winners", prompts=PROMPTS, candidates=400)
        else:
            leg(name, out / "blind" / name, out / "blind-winners", prompts=BLIND, rewrites=False)

    if options.step == "referee":
        return referee(out)
    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(step, options.names or scalars(HARD)))


if __name__ == "__main__":
    main()
