"""Does the checker refuse small faults in the suite's originals and tuned kernels?

    cd benchmarks && python -m mutation.sweep [--device cuda] [--sample 200] [--seconds 240] [--out DIR] [NAME ...]

A mutant counts if it compiles to other code than its parent. It is caught if it fails, cannot be checked, or loses
a property that its parent has. Each outcome is stored as it comes, so a second call goes on where the first stopped.
equivalent.json lists the survivors that cannot differ, each with a model's reason.
"""

import argparse
import functools
import itertools
import json
import math
import random
import re
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from workloads import HARD, RESULTS, SUITE, examiner_for, scalars, tuned_file

from mutation.device_only import with_new_kernels
from mutation.mutants import Mutant, mutants_of
from optiml.core.records import Program, Verdict
from optiml.runner.candidates import Refused, build_candidate
from optiml.runner.evaluator import SCREENING
from optiml.source import read
from optiml.toolchain.build import Build
from optiml.toolchain.native import BuildError
from optiml.verify import inspection
from optiml.verify.examiner import Examiner
from optiml.workers.machine import cores, open_machine

EQUIVALENT = Path(__file__).with_name("equivalent.json")
OF_AN_ORIGINAL, OF_A_TUNED_FILE, OF_A_SLOW_ONE = 34, 50, 12
SLOW = (
    "conv2d",
    "gemm_inplace",
    "layernorm",
    "matmul",
    "matmul_tiled",
    "nbody",
    "softmax",
    "attention",
    "hgemm",
)  # when tuned
CORES_PER_GPU_JOB, SAMPLED_KERNELS, BUILDERS = 2, 10, 2


@dataclass(frozen=True)
class Parent:
    folder: Path
    kernel: str
    is_tuned: bool

    @property
    def name(self) -> str:
        return f"{self.kernel}.{'tuned' if self.is_tuned else 'original'}"

    @property
    def source(self) -> str:
        return (
            tuned_file(self.folder, self.kernel) if self.is_tuned else self.folder / f"{self.kernel}.cu"
        ).read_text()


@functools.cache
def equivalent() -> dict[str, dict[str, str]]:
    return json.loads(EQUIVALENT.read_text())


def parents() -> list[Parent]:
    originals = [Parent(folder, kernel, False) for folder in (SUITE, HARD) for kernel in scalars(folder)]
    tuned = [Parent(SUITE, kernel, True) for kernel in scalars(SUITE)]
    return sorted([*originals, *tuned], key=lambda parent: parent.name)


def quotas(sample: int | None, seed: int) -> Counter[str]:
    """How many mutants of each parent to check. A sample is drawn from a few kernels, since each must be prepared."""
    every, chance, kernels = [], random.Random(seed), sorted({parent.kernel for parent in parents()})
    kernels = chance.sample(kernels, SAMPLED_KERNELS) if sample else kernels
    for parent in (each for each in parents() if each.kernel in kernels):
        most = OF_AN_ORIGINAL if not parent.is_tuned else OF_A_SLOW_ONE if parent.kernel in SLOW else OF_A_TUNED_FILE
        every += [parent.name for _ in mutants_of(parent.source, "")[:most]]
    return Counter(chance.sample(every, sample) if sample else every)


class Sweep:
    def __init__(self, parent: Parent, examiner: Examiner) -> None:
        self.parent, self.examiner, self.on_gpu = parent, examiner, examiner.workers.place.is_gpu
        self.program = examiner.exam.task.subject.program.with_source(parent.source)
        self.built = build_candidate(examiner.exam, self.program, quick=self.on_gpu)
        self.bodies = [
            (parent.source.index("{", each.span[0]), each.span[1])
            for each in read(parent.source).functions
            if each.kind != "host" and "__host__" not in parent.source[slice(*each.span)]
        ]

    @functools.cached_property
    def own(self) -> Verdict:
        """On the parent itself."""
        return self.examiner.examine(self.program, self.built) if self.parent.is_tuned else Verdict("passed")

    @property
    def is_right(self) -> bool:
        return self.own.status == "passed" and "nonfinite" not in self.own.losses

    def build(self, mutant: Mutant) -> tuple[Program, Build] | None:
        """None unless it compiles, and to something new."""
        exam, program = self.examiner.exam, self.program.with_source(mutant.applied(self.program.source))
        try:
            if not self.on_gpu and any(start <= mutant.start < end for start, end in self.bodies):
                built = with_new_kernels(self.built, program, exam.task.subject.card.arch)
            else:
                built = build_candidate(exam, program, quick=self.on_gpu)
        except (BuildError, Refused):
            return None
        return None if code_of(built) == code_of(self.built) else (program, built)

    def verdict(self, program: Program, built: Build) -> Verdict:
        """From the quick check, and if that finds nothing from the full one."""
        quick = self.examiner.screen(built)[0]
        return quick if self.outcome(quick) != "survived" else self.examiner.examine(program, built)

    def outcome(self, verdict: Verdict) -> str:
        return (
            verdict.status
            if verdict.status != "passed"
            else "lost"
            if verdict.losses.keys() - self.own.losses.keys()
            else "survived"
        )


def code_of(built: Build) -> tuple[list[str], str]:
    noise = r"(?m)^\s*\.(loc|file)\b.*|//.*|\w*(_GLOBAL__N_|_INTERNAL_)\w+|^.*file format.*"
    device, host = (
        re.sub(noise, "", text) for text in (built.ptx.split(".section")[0], inspection.host_listing(built))
    )
    return device.split(), host


def stored(folder: Path, parent: Parent) -> dict[str, dict]:
    path = folder / f"{parent.name}.jsonl"
    return {row["mutant"]: row for row in map(json.loads, path.read_text().splitlines())} if path.exists() else {}


def pending(parent: Parent, quota: int, options: argparse.Namespace) -> Iterator[Mutant]:
    for mutant in mutants_of(parent.source, f"{parent.name} {options.seed}"):
        rows = stored(options.out, parent)
        uncounted = ("void", "not run") if options.sample else ("void",)
        if sum(row["outcome"] not in uncounted for row in rows.values()) >= quota or time.time() > options.deadline:
            return
        if mutant.label(parent.source) not in rows:
            yield mutant


def run(family: list[Parent], wanted: Counter[str], options: argparse.Namespace) -> None:
    """A family is an original and its tuned file, which share one exam."""
    family = [each for each in family if next(pending(each, wanted[each.name], options), None)]
    if not family:
        return
    with open_machine(options.device, None, with_spare=False, workers=max(1, cores() // options.jobs)) as machine:
        examiner = examiner_for(family[0].folder, family[0].kernel, machine)
        if machine.workers.place.is_gpu:  # so that a hang is known in seconds
            examiner.screen(examiner.exam.original, [SCREENING])
        sweeps = [Sweep(parent, examiner) for parent in family]
        builders = ThreadPoolExecutor(BUILDERS)
        for parent, sweep in zip(family, sweeps, strict=True) if sweeps[0].on_gpu else ():
            known = equivalent().get(parent.name, {})
            ahead = (each for each in pending(parent, 1 << 30, options) if each.label(parent.source) not in known)
            builders.map(sweep.build, itertools.islice(ahead, wanted[parent.name]))  # into the cache
        for parent, sweep in zip(family, sweeps, strict=True):
            if not sweep.is_right:
                print(f"left out: {parent.name} itself is refused: {sweep.own.reason or sweep.own.losses}", flush=True)
            for mutant in pending(parent, wanted[parent.name], options) if sweep.is_right else ():
                row = {"mutant": mutant.label(parent.source), "kind": mutant.kind, "outcome": "void"}
                if row["mutant"] in equivalent().get(parent.name, {}) and not options.equivalents:
                    row["outcome"] = "not run"
                elif made := sweep.build(mutant):
                    start, verdict = time.perf_counter(), sweep.verdict(*made)
                    row |= {"outcome": sweep.outcome(verdict), "reason": verdict.reason or str(verdict.losses)}
                    row |= {"seconds": round(time.perf_counter() - start, 2)}
                with (options.out / f"{parent.name}.jsonl").open("a") as file:
                    print(json.dumps(row), file=file)
        builders.shutdown(cancel_futures=True)


def summarise(chosen: list[Parent], folder: Path) -> None:
    counts = Counter[str]()
    for parent in chosen:
        for label, row in stored(folder, parent).items():
            is_equivalent = label in equivalent().get(parent.name, {})
            counts[f"equivalent, {row['outcome']}" if is_equivalent else row["outcome"]] += 1
            if row["outcome"] == "survived" and not is_equivalent:
                print(f"survived: {parent.name} {label}")
    caught = counts["failed"] + counts["lost"] + counts["unsupported"]
    print(dict(counts), f"caught {caught} of the {caught + counts['survived']} that are not listed as equivalent")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--sample", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=math.inf)
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--equivalents", action="store_true", help="also check those that are listed as equivalent")
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    options.jobs = options.jobs or (cores() if options.device == "cpu" else max(1, cores() // CORES_PER_GPU_JOB))
    options.out, options.deadline = options.out or RESULTS / f"mutation-{options.device}", time.time() + options.seconds
    options.out.mkdir(parents=True, exist_ok=True)
    chosen = [each for each in parents() if not options.names or {each.kernel, each.name} & set(options.names)]
    families = [list(family) for _, family in itertools.groupby(chosen, lambda parent: parent.kernel)]
    wanted = quotas(options.sample, options.seed)
    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(lambda family: run(family, wanted, options), families))
    summarise(chosen, options.out)


if __name__ == "__main__":
    main()
