"""Optimize a tier of kernels with no model, then have the referee time the winners beside the one-shots. Needs a GPU.

    python benchmarks/search.py suite|unseen|blind|oneshot [--seconds 10] [--seed 0] [--out DIR] [NAME ...]

`oneshot` starts from the tuned files instead of the plain ones. Finished kernels are not searched again. Settings are
the defaults, and each search has a home of its own, so none learns from another.
"""

import argparse
import functools
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from workloads import BLIND, RESULTS, SUITE, UNSEEN, arguments, scalars

import optiml
from optiml.core.events import Started, Stopped
from optiml.core.journal import read_journal

TIERS = {
    "suite": (SUITE, SUITE),
    "unseen": (UNSEEN, UNSEEN),
    "blind": (BLIND, BLIND),
    "oneshot": (SUITE, SUITE / "oneshot"),
}
_GAIN = 1.03


def search(name: str, options: argparse.Namespace, out: Path) -> None:
    cases, sources = TIERS[options.tier]
    summary, source, run_dir = out / f"{name}.json", sources / f"{name}.cu", out / "runs" / name
    if summary.exists():
        return
    os.environ["OPTIML_HOME"] = str(out / "homes" / name)
    args, start = arguments(cases, name), time.perf_counter()
    try:
        result = optiml.optimize(
            source, args, device=options.device, seconds=options.seconds, seed=options.seed, run_dir=run_dir
        )
    except optiml.OptimlError as error:
        print(f"{name}: {error}", flush=True)
        return
    wall, trials = time.perf_counter() - start, result.trials
    at = {type(event): seconds for seconds, event in read_journal(run_dir)}
    gains = trials[(trials.status == "valid") & (trials.speedup > _GAIN)]
    row = {
        "speedup": result.speedup,
        "wall": wall,
        "edits": result.edits,
        "first_gain": gains.seconds.min() if len(gains) else None,
        "rate": (len(trials) - 1) / (at[Stopped] - at[Started]),
        "growth": (result.diff.count("\n+") - 1) / len(source.read_text().splitlines()) if result.diff else None,
    }
    (out / "tuned" / f"{name}.cu").write_text(result.source)
    summary.write_text(json.dumps(row | result.cost))
    print(f"{name}: {result} in {wall:.1f} s, {result.workloads[0].milliseconds:.4f} ms", flush=True)


def referee(tier: str, names: list[str], out: Path) -> dict:
    cases, sources = TIERS[tier]
    folder = out / "originals"
    shutil.copytree(sources, folder, dirs_exist_ok=True, ignore=lambda _, files: [f for f in files if ".cu" not in f])
    shutil.copy(cases / "cases.py", folder)
    command = [sys.executable, SUITE / "referee.py", "--suite", folder, "--tuned", out / "tuned", *names]
    subprocess.run([*command, "--baseline", cases / "oneshot", "--json", out / "referee.json"], check=True)
    return json.loads((out / "referee.json").read_text())


def table(timed: dict, out: Path) -> None:
    print(f"\n{timed['gpu']}, ms by the referee\n")
    print("| Kernel | Original | Eager PyTorch | One-shot | OptiML | Speedup | As reported | Of one-shot | Seconds |")
    print("|---|" + "--:|" * 8)
    searches, speedups, shares = [], [], []
    for name, row in timed["rows"].items():
        searches.append(ours := json.loads(path.read_text()) if (path := out / f"{name}.json").exists() else {})
        ms, rival = row.get("tuned", row["original"]), row.get("baseline", row["original"])
        speedups.append(row["original"] / ms)
        shares.append(rival / ms)
        label = f"{name} WRONG" if "tuned_error" in row and "tuned" not in row else name
        print(
            f"| {label} | {row['original']:.4g} | {row['eager']:.3g} | {rival:.3g} | {ms:.3g} | {speedups[-1]:.3g}x "
            f"| {ours.get('speedup', 1):.3g}x | {shares[-1]:.2f}x | {ours.get('wall', 0):.1f} |"
        )
    print(f"\nGeometric means: {statistics.geometric_mean(speedups):.3f}x the originals, ", end="")
    print(f"{statistics.geometric_mean(shares):.3f}x the one-shots")
    for key, words in (
        ("first_gain", "Seconds to the first checked gain"),
        ("rate", "Candidates a second of search"),
        ("gpu_runs", "GPU runs"),
        ("growth", "Lines added for each of the original's"),
    ):
        if values := sorted(each[key] for each in searches if each.get(key) is not None):
            print(f"{words}: median {statistics.median(values):.1f}, from {values[0]:.1f} to {values[-1]:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tier", choices=TIERS)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1, help="searches at once; they share the cores and the GPU")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--out", type=Path, default=RESULTS)
    parser.add_argument("--no-referee", action="store_true")
    options = parser.parse_intermixed_args()
    names, out = options.names or list(scalars(TIERS[options.tier][0])), options.out / options.tier
    (out / "tuned").mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(options.jobs) as pool:
        list(pool.map(functools.partial(search, options=options, out=out), names))
    if not options.no_referee:
        table(referee(options.tier, names, out), out)


if __name__ == "__main__":
    main()
