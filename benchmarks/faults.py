"""A run under kills, and a long run in which a third of the candidates misbehave. No GPU is needed.

    python -m benchmarks.faults kills [--count 50]
    python -m benchmarks.faults endurance [--count 1000] [--device cpu]

A server on loopback plays the model. Each of its replies differs, so that a lost or repeated one shows.
"""

import argparse
import itertools
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import optiml
from optiml.core import events
from optiml.core.journal import FILE, read_journal
from tests.llm.server import KEY, serve

SOURCE = """__global__ void add(const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] + 1;
}
void run(const float* x, float* y, int n) { add<<<(n + 1) / 2, 2>>>(x, y, n); }
"""
MISDEEDS = {
    "hang": ("y[i] = x[i] + 1;", "while (*(volatile float*)x != 1e30f) {}"),
    "host-hang": ("void run(const float* x, float* y, int n) {", "& if (n > 1) for (volatile int k = 0; k >= 0;) {}"),
    "crash": ("void run(const float* x, float* y, int n) {", "& if (n > 1) *(volatile int*)nullptr = 1;"),
    "fault": ("y[i] = x[i] + 1;", "y[i + (1ll << 40)] = x[i] + 1;"),
}
TURNS = ["hang", "crash", "fault"] * 13 + ["host-hang"]  # a launcher that hangs is waited on for a minute


def replies(bad_share: bool):
    numbers = itertools.count(3)

    def reply(request: dict) -> str:
        n = next(numbers)
        kind = TURNS[n // 3 % len(TURNS)] if bad_share and n % 3 == 0 else "good"
        text = SOURCE.replace(
            "(n + 1) / 2, 2", f"(n + {n - 1}) / {n}, {n}" if n <= 1024 else f"(n + 63) / 64 + {n}, 64"
        )
        if kind != "good":
            old, new = MISDEEDS[kind]
            text = text.replace(old, new.replace("&", old))
        return f"Strategy: {kind} {n}\n```cuda\n{text}```"

    return reply


def command(folder: Path, candidates: int, device: str) -> list[str]:
    (folder / "add.cu").write_text(SOURCE)
    options = f"--arg n=65536 --model any --no-rewrites --no-learn --candidates {candidates} --device {device} --json"
    return [
        sys.executable,
        "-m",
        "optiml",
        "optimize",
        str(folder / "add.cu"),
        "--out",
        str(folder / "run"),
        *options.split(),
    ]


def marked(mark: str) -> dict[int, float]:
    """The megabytes of each live process that has this mark in its environment."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if mark.encode() in (process / "environ").read_bytes():
                found[int(process.name)] = int((process / "statm").read_text().split()[1]) * 4096 / 1e6
        except OSError:
            continue
    return found


def kills(count: int, folder: Path, device: str) -> dict[str, int]:
    """Most kills come at a random time after the journal begins to grow; every fifth falls in the preparation."""
    draw, journal, mark = random.Random(0), folder / "run" / FILE, f"MARK={folder}"
    kept, orphans, rewritten = b"", 0, 0

    def size() -> int:
        return journal.stat().st_size if journal.exists() else 0

    with serve(replies(bad_share=False)) as server:
        environment = os.environ | dict([mark.split("=", 1)])
        for index in range(count):
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "env": environment}
            with subprocess.Popen(command(folder, 10**6, device), **quiet) as process:
                before = max(size(), 100)
                while index % 5 != 4 and size() <= before and process.poll() is None:
                    time.sleep(0.01)
                time.sleep(draw.uniform(0, 3))
                assert process.poll() is None, "the run could not be resumed"
                process.send_signal(signal.SIGKILL)
            now = journal.read_bytes()
            rewritten += not now.startswith(kept)
            kept = now[: now.rfind(b"\n") + 1]
            deadline = time.monotonic() + 60  # a compiler finishes its one file
            while marked(mark) and time.monotonic() < deadline:
                time.sleep(0.1)
            orphans += len(marked(mark))
        tried = len(optiml.load(folder / "run").trials)
        subprocess.run(command(folder, tried + 1, device), check=True, stdout=subprocess.DEVNULL)
    log = [event for _, event in read_journal(folder / "run")]
    stored = [event.reply for event in log if isinstance(event, events.Proposed) and event.reply]
    measures = [event.node for event in log if isinstance(event, events.Request) and event.kind == "measure"]
    answers = Counter(event.id for event in log if hasattr(event, "id") and not isinstance(event, events.Request))
    return {
        "kills": count,
        "replies stored": len(stored),
        "calls cut off, and charged": sum(isinstance(event, events.Abandoned) for event in log),
        "measurements": len(measures),
        "calls not accounted for": max(
            0, len(server.requests) - len(stored) - sum(isinstance(e, events.Abandoned) for e in log)
        ),
        "records lost": rewritten,
        "answers or measurements repeated": answers.total() - len(answers) + len(measures) - len(set(measures)),
        "processes left behind": orphans,
        "keys in the run's folder": sum(
            KEY.encode() in f.read_bytes() for f in (folder / "run").rglob("*") if f.is_file()
        ),
        "runs without a winner": int(optiml.load(folder / "run").speedup == 1),
    }


def endurance(count: int, folder: Path, device: str) -> None:
    mark, samples = f"MARK={folder}", []
    with serve(replies(bad_share=True)) as server:
        words = [*command(folder, count, device), "--prompts", str(2 * len(os.sched_getaffinity(0)))]
        with subprocess.Popen(words, env=os.environ | dict([mark.split("=", 1)]), stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                sizes = marked(mark)
                workers = [mb for pid, mb in sizes.items() if pid != process.pid and _is_worker(pid)]
                samples.append((len(server.requests), sizes.get(process.pid, 0), max(workers, default=0)))
                time.sleep(1)
    trials = optiml.load(folder / "run").trials[1:]
    print(trials.groupby([trials.title.str.split().str[0], "status"]).size().to_string(), optiml.load(folder / "run"))
    print("candidates, MB of the search's process, MB of its largest worker (peaks)")
    for fifth in range(5):
        part = [each for each in samples if fifth <= 5 * (each[0] - 1) / count < fifth + 1] or [(0, 0, 0)]
        print(count * (fifth + 1) // 5, *(round(max(each[column] for each in part)) for column in (1, 2)))


def _is_worker(pid: int) -> bool:
    try:
        return b"optiml.workers.serve" in Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:
        return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["kills", "endurance"])
    parser.add_argument("--count", type=int)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.part == "kills":
            print(
                *(f"{name}: {n}" for name, n in kills(options.count or 50, Path(folder), options.device).items()),
                sep="\n",
            )
        else:
            endurance(options.count or 1000, Path(folder), options.device)


if __name__ == "__main__":
    main()
