"""One search by Kernel Tuner. Several may run at once: they compile side by side, and take turns on the GPU."""

import fcntl
import json
import random
import time
from pathlib import Path

import cupy
import kernel_tuner
import numpy as np
import torch
from kernel_tuner.observers.observer import BenchmarkObserver
from kernel_tuner.strategies import genetic_algorithm

from benchmarks.peers.spaces import SPACES, source
from benchmarks.suite.cases import CASES

ITERATIONS = 3
GENETICS = {"popsize": 12, "mutation_chance": 3}  # the default population of 26 would hardly breed in this time


class Turns(BenchmarkObserver):
    """Holds the GPU while a configuration is timed, and empties the L2 cache before each call, as the referee does."""

    def __init__(self, lock: Path) -> None:
        self.lock, self.scratch = lock.open("a"), torch.zeros(1 << 26, device="cuda")
        self.waited_seconds = 0.0
        self.budget = None

    def register_configuration(self, params: dict) -> None:
        start = time.perf_counter()
        fcntl.flock(self.lock, fcntl.LOCK_EX)
        waited = time.perf_counter() - start
        self.waited_seconds += waited
        self.budget.add_time(seconds=-waited)

    def before_start(self) -> None:
        self.scratch.sum()

    def get_results(self) -> dict:
        fcntl.flock(self.lock, fcntl.LOCK_UN)
        return {}


class Strategy:
    """Kernel Tuner's genetic algorithm, and then, with any time that it leaves, the rest of the space."""

    def __init__(self, turns: Turns) -> None:
        self.turns, self.size = turns, 0

    def tune(self, space, runner, options) -> list[dict]:
        self.turns.budget, self.size = options.budget, space.size
        options.budget.max_fevals = None  # it counts repeats, and would stop short of the time limit
        results = genetic_algorithm.tune(space, runner, options)
        return results + [each for each in runner.run(space.get_random_sample(space.size), options) if each]


def tune(level: str, name: str, seconds: float, out: Path) -> None:
    """The time starts once the inputs are on the GPU. Nothing is checked here: the referee checks the winner."""
    random.seed(0)
    np.random.seed(0)
    space, inputs = SPACES[level, name], CASES[name].make("cuda", **CASES[name].sizes)
    arguments = [cupy.asarray(each) if torch.is_tensor(each) else np.int32(each) for each in inputs.values()]
    strategy = Strategy(turns := Turns(out.parent / "gpu.lock"))
    turns.before_start()
    (cache := out / f"{level}-cache.json").unlink(missing_ok=True)
    start = time.perf_counter()
    results, _ = kernel_tuner.tune_kernel(
        name,
        source(level, name),
        space.problem_size,
        arguments,
        space.parameters,
        *map(list, space.grid_divisors),
        restrictions=list(space.restrictions) or None,
        lang="cupy",
        compiler_options=["--std=c++17"],
        iterations=ITERATIONS,
        observers=[turns],
        metrics={"least_ms": lambda result: float(min(result["times"]))},
        objective="least_ms",
        objective_higher_is_better=False,
        strategy=strategy,
        strategy_options={**GENETICS, "time_limit": seconds},
        cache=str(cache),
        quiet=True,
    )
    timed = {tuple(each[key] for key in space.parameters): each["least_ms"] for each in results if "least_ms" in each}
    best = dict(zip(space.parameters, map(int, min(timed, key=timed.get)), strict=True))
    summary = {
        "best": best,
        "tried": len(timed),
        "size": strategy.size,
        "seconds": time.perf_counter() - start - turns.waited_seconds,
        "waited_seconds": turns.waited_seconds,
    }
    (out / f"{level}.cu").write_text(source(level, name, best))
    (out / f"{level}.json").write_text(json.dumps(summary))
    print(name, level, f"{min(timed.values()):.4f} ms", summary, flush=True)
