"""The applications and the hard tier with a model that answers through ask and tell, nine times for each.

    python benchmarks/model.py round [TASK ...]  # tells OUT/replies/TASK-N.md, searches, writes OUT/prompts/TASK-N.md
    python benchmarks/model.py referee           # checks and times the last winners beside the one-shot files
    python benchmarks/model.py table             # what each search has found, by its own figures
    python benchmarks/model.py keep              # puts the winners and the journals in benchmarks/recorded/
    python benchmarks/model.py example TASK      # makes an application's run examples/recorded_run

Run `round` once for the first prompts, and again after each round of replies. It can be killed and repeated, and it
does nothing for a task with no new reply. Between rounds, OUT may move to another machine with the same model of GPU:
`--pack` writes all that is needed. Only `round` and `referee` need a GPU.

A task is a name, such as sort or knn. sort.blind gets all its prompts at once, and so no feedback, but the same
checker and tuning. sort.unprofiled is the search, with prompts that do not say how the program runs.

The cheapest run with a model is `round knn.blind --calls 6`, and after its replies `round --finish 100`.
"""

import argparse
import io
import json
import os
import re
import runpy
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from workloads import HARD, HERE, KEYWORDS, RESULTS, SUITE, scalars

import optiml
from optiml.core import application, journal
from optiml.search import fold
from optiml.search.state import Search

ARMS = ("", "blind", "unprofiled")
FOR_A_LEG = ("out", "prompts", "calls", "finish", "device", "candidates")
APPS = json.loads((HERE / "apps" / "apps.json").read_text())
PROJECTS = Path(tempfile.gettempdir(), "optiml-apps")  # a run needs its project at the same path on every machine
PROFILE = re.compile(r"(?ms)^# How it runs\n.*?(?=^# )|^Start from the bottleneck[^\n]*\n")
FOLDERS = re.compile(r"(?:(?<![\w./])|(?<=\\n))/(?:tmp|home|root|work|usr|opt|var|mnt)(?:/[\w.+@-]+)*/")  # in JSON


def searches(run: Path) -> list[Search]:
    folders = (path.parent for path in sorted(run.rglob(journal.FILE)))
    return [fold.replay(journal.read_journal(folder)) for folder in folders if journal.has_begun(folder)]


def replies_in(run: Path) -> int:
    return sum(len(search.model.replies) for search in searches(run))


def stamp(run: Path) -> Path:
    """Marks a leg that went to its end with all the replies so far."""
    return run / f"searched-{replies_in(run)}"


def leg(task: str, options: argparse.Namespace) -> None:
    (name, _, arm), run = task.partition("."), options.out / "runs" / task
    replies = replies_in(run)
    keywords = {"model": "ask", "prompts": options.prompts, "device": options.device, "learn": False, "run_dir": run}
    if arm == "blind":
        keywords |= {"prompts": 1} if replies else {"prompts": options.calls, "rewrites": False}
    keywords |= {"model": None, "rewrites": True, "seconds": options.finish} if options.finish else {}
    keywords |= {"candidates": options.candidates} if options.candidates else {}
    if name not in APPS:
        result = optiml.optimize(HARD / f"{name}.cu", arguments(name), **keywords, **KEYWORDS.get(name, {}))
    elif replies and arm != "blind" and not options.finish:
        result = optiml.tell(run, {})  # which leaves the kernels with no new reply alone
    else:
        result = optiml.optimize(PROJECTS / name, build=APPS[name]["build"], run=APPS[name]["run"], **keywords)
    ending, text = (".patch", result.diff) if name in APPS else (".cu", result.source)
    for label in [arm] if arm else ["final", f"after-{replies}"]:
        (folder := options.out / "winners" / label).mkdir(parents=True, exist_ok=True)
        (folder / name).with_suffix(ending).write_text(text)
    stamp(run).touch()
    print(f"{task}: {replies} replies, {result}", flush=True)


def arguments(name: str) -> dict:
    """The referee sorts keys of all 32 bits, and generated integers have 21."""
    given = scalars(HARD)[name]
    if name == "sort":
        given["keys"] = np.random.default_rng(0).integers(-(2**31), 2**31, given["n"], dtype=np.int32)
    return given


def one_round(tasks: list[str], options: argparse.Namespace) -> None:
    """Each leg has a process of its own, so that one can be killed, and none waits for another's interpreter."""
    out, deadline = options.out, time.monotonic() + options.seconds
    shutil.copytree(HERE / "apps", PROJECTS, dirs_exist_ok=True)
    for folder in ("prompts", "replies"):
        (out / folder).mkdir(parents=True, exist_ok=True)

    def go_on(task: str) -> None:
        run, start = out / "runs" / task, time.monotonic()
        try:
            if files := {
                id: path for id in open_prompts(run) if (path := out / "replies" / f"{task}-{id}.md").exists()
            }:
                optiml.tell(run, {id: path.read_text() for id, path in files.items()}, resume=False)
            if options.finish:
                stamp(run).unlink(missing_ok=True)
            if not stamp(run).exists() and start < deadline:
                words = [f"--{name}={getattr(options, name)}" for name in FOR_A_LEG]
                subprocess.run([sys.executable, __file__, "leg", task, *words], timeout=deadline - start, check=False)
        except (optiml.OptimlError, subprocess.TimeoutExpired) as error:
            print(f"{task}: {error}", flush=True)
        write_prompts(task, out, options.calls)
        print(
            f"{task}: {'done' if stamp(run).exists() else 'NOT DONE'} in {time.monotonic() - start:.0f} s", flush=True
        )

    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(go_on, tasks))
    if options.pack:
        with tarfile.open(options.pack, "w:xz", preset=1) as archive:
            archive.add(out, ".", filter=lambda entry: None if Path(entry.name).name == "arrays" else entry)


def open_prompts(run: Path) -> dict[int, str]:
    return optiml.ask(run) if searches(run) else {}


def write_prompts(task: str, out: Path, calls: int) -> None:
    run = out / "runs" / task
    for old in (out / "prompts").glob(f"{task}-*.md"):
        old.unlink()
    prompts = list(open_prompts(run).items()) if stamp(run).exists() else []
    for id, text in prompts[: max(0, calls - replies_in(run))]:
        (out / "prompts" / f"{task}-{id}.md").write_text(PROFILE.sub("", text) if "unprofiled" in task else text)


def table(out: Path) -> None:
    rows = {}
    for run in (each for each in sorted((out / "runs").iterdir()) if searches(each)):
        result, exchanges = optiml.load(run), [each for search in searches(run) for each in search.model.replies]
        rows[run.name] = {
            "Replies": len(exchanges),
            "Passed": sum(node.status == "valid" for _, _, node in exchanges),
            "Prompts, kB": sum(len(request.prompt) for request, _, _ in exchanges) // 1000,
            "Replies, kB": sum(len(reply) for _, reply, _ in exchanges) // 1000,
            "Speedup": f"{result.speedup:.4g}x {result.evidence}",
            "Cliffs": sum(note.startswith("Cliff:") for note in result.assumptions),
        }
    print(pd.DataFrame(rows).T.to_string())


def referee(out: Path) -> None:
    """The referees' own builds, checks and clocks. Times are in milliseconds, and a wrong version has none."""
    folders = [out / "winners" / (arm or "final") for arm in ARMS]
    if names := [name for name in APPS if any((folder / f"{name}.patch").exists() for folder in folders)]:
        patches = ["--patches", HERE / "apps" / "oneshot", *folders, "--json", out / "referee-apps.json"]
        subprocess.run([sys.executable, HERE / "apps" / "referee.py", *names, *patches], check=True)
    if names := [name for name in scalars(HARD) if any((folder / f"{name}.cu").exists() for folder in folders)]:
        (out / "referee-hard.json").write_text(json.dumps(hard_tier(names, [HARD / "oneshot", *folders]), indent=1))
    for path in sorted(out.glob("referee-*.json")):
        compare(json.loads(path.read_text()))


def hard_tier(names: list[str], folders: list[Path]) -> dict:
    sys.path.insert(0, str(SUITE))
    judge, cases = runpy.run_path(str(SUITE / "referee.py")), runpy.run_path(str(HARD / "cases.py"))["CASES"]
    judge["torch"].backends.cudnn.allow_tf32 = False
    sources = [path for name in names for folder in folders if (path := folder / f"{name}.cu").exists()]
    with tempfile.TemporaryDirectory() as work, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        built = list(pool.map(judge["build"], sources, (Path(work, f"{at}.so") for at in range(len(sources)))))
        rates, rows = judge["ceilings"](), {}
        for name in names:
            libraries = {path.parent.name: each for path, each in zip(sources, built, strict=True) if path.stem == name}
            rows[name] = judge["measure"](cases[name], libraries, rates, False)
    return {"gpu": judge["torch"].cuda.get_device_name(), "rows": rows}


def compare(measured: dict) -> None:
    frame = pd.DataFrame(measured["rows"]).T.reindex(columns=["oneshot", "final", *ARMS[1:]]).astype(float)
    print(f"{measured['gpu']}, ms by the referee\n{frame.to_string(float_format='%.4g', na_rep='')}")
    for column in frame.columns.drop("final"):
        ratios = (frame[column] / frame.final).dropna()
        mean = statistics.geometric_mean(ratios) if len(ratios) else np.nan
        print(f"Final against {column}: {mean:.3f}x over {len(ratios)} of {len(frame)}: {ratios.round(2).to_dict()}")


def readable_files(run: Path) -> dict[Path, bytes]:
    """All that `optiml.load` reads, with absolute paths cut to their last part."""
    paths = [*run.glob(application.FILE), *run.rglob(journal.FILE)]
    return {path.relative_to(run): FOLDERS.sub("", path.read_text()).encode() for path in sorted(paths)}


def keep(out: Path, to: Path) -> None:
    shutil.copytree(out / "winners", to / "winners", dirs_exist_ok=True)
    for path in out.glob("referee-*.json"):
        shutil.copy(path, to)
    with tarfile.open(to / "runs.tar.xz", "w:xz") as archive:
        for run in sorted((out / "runs").iterdir()):
            for name, data in readable_files(run).items():
                entry = tarfile.TarInfo(str(run.name / name))
                entry.size = len(data)
                archive.addfile(entry, io.BytesIO(data))


def example(run: Path, to: Path) -> None:
    statuses = pd.Series([node.status for search in searches(run) for node in search.nodes[1:]])
    files = readable_files(run)
    if Path(application.FILE) not in files:
        sys.exit(f"{run} is not the run of an application.")
    shutil.rmtree(to, ignore_errors=True)
    for name, data in files.items():
        (to / name).parent.mkdir(parents=True, exist_ok=True)
        (to / name).write_bytes(data)
    print(optiml.load(to), statuses.value_counts().to_dict(), f"{sum(map(len, files.values())) / 1e6:.1f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=["round", "leg", "referee", "table", "keep", "example"])
    parser.add_argument("tasks", nargs="*", help="by default those that have begun, or else all")
    parser.add_argument("--out", type=Path, default=RESULTS / "model")
    parser.add_argument("--to", type=Path, help="another folder for `keep` or `example` to write")
    parser.add_argument("--prompts", type=int, default=3, help="in a round; the same in every round")
    parser.add_argument("--calls", type=int, default=9, help="for each task, over all rounds")
    parser.add_argument("--finish", type=float, default=0, help="a last round, with no prompts: `seconds=` for the run")
    parser.add_argument("--jobs", type=int, default=6, help="tasks at once; they take turns on the GPU")
    parser.add_argument("--seconds", type=float, default=86400, help="after which a round's legs are killed")
    parser.add_argument("--pack", type=Path, help="a .tar.xz file of OUT to write after the round")
    parser.add_argument("--device", default="cuda", help="cpu rehearses a round")
    parser.add_argument("--candidates", type=int, default=0, help="a limit for each task, to rehearse with")
    options = parser.parse_intermixed_args()
    out, names = options.out, [*APPS, *scalars(HARD)]
    tasks = options.tasks or [run.name for run in sorted(out.glob("runs/*"))] or names
    if unknown := set(tasks) - {f"{name}.{arm}".rstrip(".") for name in names for arm in ARMS}:
        parser.error(f"no such task: {', '.join(sorted(unknown))}")
    steps = {
        "round": lambda: one_round(sorted(tasks, key=lambda task: task.partition(".")[0] not in APPS), options),
        "leg": lambda: leg(tasks[0], options),
        "referee": lambda: referee(out),
        "table": lambda: table(out),
        "keep": lambda: keep(out, options.to or HERE / "recorded"),
        "example": lambda: example(out / "runs" / tasks[0], options.to or HERE.parent / "examples" / "recorded_run"),
    }
    steps[options.step]()


if __name__ == "__main__":
    main()
