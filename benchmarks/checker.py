"""Does the checker refuse the wrong kernels, pass the tuned ones, and infer workloads from source alone?

    python benchmarks/checker.py [--device cuda] [--jobs 4] [--out DIR] [wrong] [tuned] [mended] [inference] [NAME ...]

Each outcome is stored as it comes, so a second call goes on where the first one stopped.
"""

import argparse
import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from workloads import HARD, KEYWORDS, RESULTS, SUITE, arguments, scalars

import optiml

PARTS = ("wrong", "tuned", "mended", "inference")


def trials(part: str, device: str) -> dict[str, tuple]:
    """By label: the original, the candidate, the arguments and the task keywords."""
    if part == "wrong":
        pairs = [(SUITE, path.name.split(".")[0], path) for path in sorted((SUITE / "wrong").glob("*.cu"))]
    elif part == "tuned":
        pairs = [(folder, n, folder / "oneshot" / f"{n}.cu") for folder in (SUITE, HARD) for n in scalars(folder)]
    elif part == "mended":
        pairs = [(folder, path.stem, path) for folder in (SUITE, HARD) for path in sorted(folder.glob("mended/*.cu"))]
    else:
        return {name: (SUITE / f"{name}.cu", SUITE / f"{name}.cu", None, {}) for name in scalars(SUITE)}
    return {
        path.stem: (folder / f"{name}.cu", path, arguments(folder, name, small=device == "cpu"), KEYWORDS.get(name, {}))
        for folder, name, path in pairs
    }


def outcome(stored: Path, device: str, original: Path, candidate: Path, args: dict | None, task: dict) -> dict:
    if not stored.exists():
        start = time.perf_counter()
        try:
            verdict = optiml.check(original, candidate, args, device=device, **task)
            row = {
                "status": verdict.status,
                "reason": verdict.reason,
                "caveats": verdict.losses,
                "notes": verdict.notes,
            }
        except optiml.InputError as question:
            row = {"status": "asked", "reason": str(question), "caveats": {}}
        stored.write_text(json.dumps(row | {"seconds": time.perf_counter() - start}))
    row = json.loads(stored.read_text())
    print(
        f"{stored.stem:38}{row['seconds']:5.0f} s  {row['status']:12}{list(row['caveats'])} {row['reason']}", flush=True
    )
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--out", type=Path, default=RESULTS)
    options = parser.parse_args()
    folder, names = options.out / f"checker-{options.device}", set(options.words) - set(PARTS)
    folder.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(options.jobs) as pool:
        jobs = {
            part: [
                pool.submit(outcome, folder / f"{part}.{label}.json", options.device, *trial)
                for label, trial in trials(part, options.device).items()
                if not names or names & {label, label.split(".")[0]}
            ]
            for part in [part for part in PARTS if part in options.words] or PARTS
        }
    for part, rows in jobs.items():
        print(part, dict(Counter(row.result()["status"] for row in rows)))


if __name__ == "__main__":
    main()
