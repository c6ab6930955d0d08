"""Which of a problem's constants can vary, and how every tensor's shape follows them.

Sizes that vary let a kernel be tested small and at awkward sizes, and let the answer serve other batch sizes.
"""

import functools
import itertools
import math
import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from optiml.core.formulas import evaluate
from optiml.core.scalars import SMALL
from optiml.inputs.pytorch.kernelbench.script import Script, outputs_of

Shapes = tuple[tuple[int, ...], ...]  # of the input tensors, the model's state, and the outputs
_SAMPLES = 10
_MOST_LEAST = 64  # a size that must be larger than this stays as it is


@dataclass(frozen=True)
class Layout:
    sizes: dict[str, int]  # those that vary, at the problem's values
    least: dict[str, int]
    formulas: tuple[tuple[str, ...], ...]  # for each axis of each of the Shapes


def find_layout(script: Script) -> Layout:
    """Raises whatever the problem's own code raises at its own sizes."""

    @functools.cache
    def shapes_at(sizes: tuple[tuple[str, int], ...]) -> tuple[Shapes, int]:
        import torch

        instance = script.instance(dict(sizes))
        given = [*filter(torch.is_tensor, instance.inputs), *instance.state().values()]
        with torch.device("meta"), torch.no_grad():
            outputs = outputs_of(instance.model(*instance.inputs))
        return tuple(tuple(each.shape) for each in (*given, *outputs)), len(given)

    def shapes(sizes: Mapping[str, int]) -> Shapes | None:
        try:
            found = shapes_at(tuple(sorted(sizes.items())))[0]
        except Exception:
            return None
        is_alike = list(map(len, found)) == list(map(len, own))
        return found if is_alike and all(map(all, found)) else None

    own, given = shapes_at(())
    constants = script.constants()
    least = {}
    for name, value in constants.items():
        others = [shapes({name: value + step}) for step in (1, 2, 3)]
        # The answer reads each size off a tensor, so it must be one's length.
        is_axis = others[0] and any(
            a == value and b == value + 1
            for old, new in zip(own[:given], others[0], strict=False)
            for a, b in zip(old, new, strict=True)
        )
        is_window = value <= SMALL and not any(word in name.lower() for word in ("batch", "channel", "feature"))
        if is_axis and all(others) and not is_window:
            least[name] = next((n for n in range(1, min(value, _MOST_LEAST) + 1) if shapes({name: n})), 0)
    least = {name: value for name, value in least.items() if value}
    while least:
        trials = [{name: constants[name] for name in least}, dict(least), *_trials(least)]
        seen = [shapes(trial) for trial in trials]
        if all(seen):
            samples = [(trial, found) for trial, found in zip(trials, seen, strict=True) if found]
            formulas = tuple(
                tuple(_formula([(trial, found[at][axis]) for trial, found in samples]) for axis in range(len(shape)))
                for at, shape in enumerate(own)
            )
            if all(map(all, formulas)):
                return Layout(trials[0], least, formulas)
        elif (smallest := min(least, key=least.__getitem__)) and least[smallest] == 1 and not seen[1]:
            least[smallest] = 2  # a batch norm needs more than one value in all, for one
            continue
        least.popitem()
    return Layout({}, {}, tuple(tuple(map(str, shape)) for shape in own))


def _trials(least: Mapping[str, int]) -> Iterator[dict[str, int]]:
    draw = random.Random(0)
    for turn in range(_SAMPLES):
        yield {name: low + draw.randrange(1, 12 << turn % 5) for name, low in least.items()}


def _formula(samples: list[tuple[dict[str, int], int]]) -> str:
    """A constant, a size as a window or a stride changes it, or a multiple of a product or a sum of sizes."""
    (first, length), names = samples[0], list(samples[0][0])
    candidates = [str(length), *names]
    for name, step in itertools.product(names, range(1, 17)):
        candidates.append(_plus(f"{step} * {name}".removeprefix("1 * "), length - step * first[name]))
        lowest = length * step - first[name]
        candidates += [f"({_plus(name, lowest + rest)}) // {step}" for rest in range(step) if step > 1]
    for group in (group for count in range(1, 5) for group in itertools.combinations(names, count)):
        factor = length // math.prod(first[name] for name in group)
        candidates += [" * ".join(group if factor == 1 else (str(factor), *group)), " + ".join(group)]
    return next((each for each in candidates if all(evaluate(each, sizes) == n for sizes, n in samples)), "")


def _plus(term: str, number: int) -> str:
    return f"{term} {'+-'[number < 0]} {abs(number)}" if number else term
