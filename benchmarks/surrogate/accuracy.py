"""How well the surrogate forecasts operations that it was not trained on, from the shipped data. Needs no GPU.

    python -m benchmarks.surrogate.accuracy [--plot docs/images/calibration.png] [--operations]

Nothing of an operation is known to the model that forecasts it, and operations count equally.
"""

import argparse
import random
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.surrogate.baselines import key_of, random_forecasts, static_forecasts
from benchmarks.surrogate.folds import fold_of, measurements, model_without
from benchmarks.surrogate.scored import Scored, by_operation
from optiml.core.records import Forecast
from optiml.surrogate import Surrogate, speedup
from optiml.surrogate.anchors import Anchors
from optiml.surrogate.conformal import quantile
from optiml.surrogate.data import Measurement
from optiml.surrogate.training import pairs_with_original

CLOSE = (1.05, 1.3)
ANCHORS = 4


def same_task(rows: Sequence[Measurement]) -> list[list[int]]:
    groups = defaultdict(list)
    for index, row in enumerate(rows):
        groups[row.operation, row.workload].append(index)
    return list(groups.values())


def ordered_share(rows: Sequence[Measurement], log_ms: np.ndarray, *, near_best: bool = False) -> float:
    """Of pairs that are close in time. `near_best` keeps those whose faster one is within 1.3x of the best."""
    measured, right, operations = np.log([row.milliseconds for row in rows]), [], []
    for group in same_task(rows):
        gaps, guessed = (each[group][:, None] - each[group] for each in (measured, log_ms))
        close = (np.log(CLOSE[0]) <= gaps) & (gaps <= np.log(CLOSE[1]))
        if near_best:
            close &= measured[group] <= measured[group].min() + np.log(CLOSE[1])
        right += ((np.sign(guessed[close]) + 1) / 2).tolist()
        operations += [rows[group[0]].operation] * int(close.sum())
    return by_operation(np.array(right), np.array(operations))


def anchored(rows: Sequence[Measurement], forecasts: Sequence[Forecast]) -> Scored:
    """Times instead of speedups, once the original and a few random candidates have been measured."""
    found, draw = [], random.Random(0)
    for group in same_task(rows):
        usable = [i for i in group if forecasts[i].signature]
        usable.sort(key=lambda i: (rows[i].origin != "original", draw.random()))
        known, others = usable[: 1 + ANCHORS], usable[1 + ANCHORS :]
        if others:
            anchors = Anchors([forecasts[i] for i in known], [rows[i].milliseconds for i in known])
            for i, (ms, _, high) in zip(others, anchors.correct([forecasts[i] for i in others]), strict=True):
                found.append((rows[i].operation, np.log(rows[i].milliseconds), np.log(ms), np.log(high / ms)))
    return Scored(*map(np.array, zip(*found, strict=True)))


def of_times(rows: Sequence[Measurement]) -> Scored:
    """With nothing measured to anchor on."""
    forecasts = [Surrogate(model_without(row.operation), row.card).forecast(row.observation) for row in rows]
    logs = np.log(
        [(r.milliseconds, f.milliseconds, f.high_ms / f.milliseconds) for r, f in zip(rows, forecasts, strict=True)]
    )
    return Scored(np.array([row.operation for row in rows]), *logs.T)


def report(name: str, scored: Scored, *orders: float) -> None:
    width = np.exp(quantile(scored.width, scored.operations, 0.5))
    figures = f"{scored.error_factor(0.5):.3f} | {scored.error_factor(0.9):.2f} | {scored.coverage():.1%} | {width:.2f}"
    print(f"| {name} | {figures} | {' | '.join([f'{each:.1%}' for each in orders] or ['', ''])} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--operations", action="store_true", help="also print each operation's figures")
    options = parser.parse_args()
    rows = [row for row in measurements() if row.static]  # those of `collect`, which the baselines can forecast too
    original, candidate = pairs_with_original(rows)
    measured, operations = np.log([row.milliseconds for row in rows]), np.array([row.operation for row in rows])
    forecasts = [Surrogate(model_without(row.operation), row.card).forecast(row.observation) for row in rows]

    def score(name: str, log_ms: np.ndarray, width: Sequence[float]) -> Scored:
        gains = (each[original] - each[candidate] for each in (measured, log_ms))
        scored = Scored(operations[candidate], *gains, np.array(width))
        report(name, scored, ordered_share(rows, log_ms), ordered_share(rows, log_ms, near_best=True))
        return scored

    print(
        f"{len(rows)} measurements of {len(set(operations))} operations on {', '.join({r.card.name for r in rows})}\n"
    )
    print("| Forecaster | Median error | 90th percentile | Coverage | Median interval | Close pairs | Near the best |")
    print("|---|" + "--:|" * 6)
    intervals = np.log([speedup(forecasts[a], forecasts[b]) for a, b in zip(original, candidate, strict=True)])
    ours = score("The surrogate", np.log([each.milliseconds for each in forecasts]), intervals[:, 2] - intervals[:, 0])
    for name, baseline in (("Static counts", static_forecasts), ("Random", random_forecasts)):
        log_ms = np.array([baseline(fold_of(row.operation))[0][key_of(row)] for row in rows])
        score(name, log_ms, [baseline(fold_of(each))[1] for each in operations[candidate]])
    is_traced = np.array([each.doubt is None for each in forecasts])
    parts = {
        "Model-written kernels": np.array([row.origin == "model" for row in rows]) & is_traced,
        "Tensor cores": np.array([bool(row.static.keys() & {"mma", "wmma"}) for row in rows]) & is_traced,
        "Incomplete traces": ~is_traced,
    }
    for name, chosen in parts.items():
        report(f"{name} ({chosen[candidate].sum()})", ours.where(chosen[candidate]))
    report(f"Times, anchored on the original and {ANCHORS} others", anchored(rows, forecasts))
    known = set(operations)
    met = [row for row in measurements() if row.operation not in known]
    report(f"Times in ordinary searches ({len(met)})", of_times(met))
    for name in sorted(set(ours.operations)) if options.operations else ():
        report(name, ours.where(ours.operations == name))
    if options.plot:
        from benchmarks.surrogate.plot import draw

        draw(ours, options.plot)


if __name__ == "__main__":
    main()
