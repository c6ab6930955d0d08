"""The router beside each single model, simulated: `python -m benchmarks.router [TASKS]`.

The search, the router, the client and the HTTP servers are real. The models and the programs are made up. A task has
eight ideas, each with a gain and a difficulty. A model sees each idea that is within its skill with a fixed chance,
and the less skilled it is, the more often its program is broken.
"""

import contextlib
import math
import os
import random
import re
import statistics
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass

from optiml.core.events import Limits
from optiml.core.records import Program
from tests.llm.server import Response, completion, prompt_of, serve
from tests.runner.served import reply_with, served_search
from tests.search.landscape import Landscape

IDEAS, CHANCE_TO_SEE, REPLY_TOKENS = 8, 0.35, 4000
FIRST_SEED = 100  # the router's constants were chosen on the seeds below 100
BUDGETS = (9, 18, 36)  # calls


@dataclass(frozen=True)
class Model:
    skill: float
    price: str


MODELS = {"strong": Model(1.0, "3,15"), "middling": Model(0.7, "0.6,3"), "weak": Model(0.4, "0.1,0.5")}


class Task(Landscape):
    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.random = random.Random(seed)
        self.difficulty = {f"idea{number}": self.random.random() for number in range(IDEAS)}
        self.gains = {idea: math.exp(self.random.expovariate(1 / 0.25)) for idea in self.difficulty}

    def milliseconds(self, program: Program) -> float:
        return 100 / math.prod(self.gains.get(word, 1.0) for word in program.source.split())

    def answerer(self, model: Model) -> Callable[[dict], Response]:
        def answer(request: dict) -> Response:
            prompt = prompt_of(request)
            shown = re.findall(r"idea\d+", prompt.partition("# The program")[2].split("```")[1])
            within = [idea for idea, difficulty in self.difficulty.items() if difficulty <= model.skill]
            seen = [] if "went wrong" in prompt else [idea for idea in within if self.random.random() < CHANCE_TO_SEE]
            fault = [self.broken] if self.random.random() < 0.1 + 0.6 * (1 - model.skill) else []
            text = reply_with(*sorted({*shown, *seen}), *fault, f"variant{self.random.getrandbits(32)}")
            return completion(text, usage={"prompt_tokens": len(prompt) // 4, "completion_tokens": REPLY_TOKENS})

        return answer


def outcome(names: tuple[str, ...], calls: int, tasks: int) -> tuple[float, float]:
    """The geometric mean of the speedups, and the mean dollars. The router starts knowing nothing, and learns."""
    speedups, dollars, answerers = [], [], {}
    with contextlib.ExitStack() as stack:
        os.environ["OPTIML_HOME"] = stack.enter_context(tempfile.TemporaryDirectory())
        urls = {
            name: stack.enter_context(serve(lambda request: answerers[request["model"]](request))).url for name in names
        }
        models = tuple(f"{name} url={urls[name]} price={MODELS[name].price}" for name in names)
        for task in map(Task, range(FIRST_SEED, FIRST_SEED + tasks)):
            answerers |= {name: task.answerer(MODELS[name]) for name in names}
            search = served_search(task, Limits(candidates=calls, model=models, prompts=1, rewrites=False), learn=True)
            speedups.append(search.speedup(search.best) or 1.0)
            dollars.append(search.spent.dollars)
    return statistics.geometric_mean(speedups), statistics.mean(dollars)


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 40
    print("| Calls | " + " | ".join([*MODELS, "router"]) + " |")
    for budget in BUDGETS:
        found = [outcome(names, budget, count) for names in (*((name,) for name in MODELS), tuple(MODELS))]
        print(
            f"| {budget} | " + " | ".join(f"{speedup:.2f}x, ${cost:.2f}" for speedup, cost in found) + " |", flush=True
        )
