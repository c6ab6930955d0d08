"""The calibration plot."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, PercentFormatter

from benchmarks.surrogate.scored import Scored

_UNCALIBRATED = np.log(5)  # the width that an incomplete trace gets
_INSIDE, _OUTSIDE = "#2a6fb0", "#d9731a"


def draw(scored: Scored, path: Path) -> None:
    figure = Figure(figsize=(12, 4), layout="constrained")
    speedups, errors, coverage = figure.subplots(1, 3)
    held = scored.errors <= scored.width
    for chosen, colour, label in ((held, _INSIDE, "inside its interval"), (~held, _OUTSIDE, "outside")):
        points = np.exp([scored.measured[chosen], scored.predicted[chosen]])
        speedups.scatter(*points, s=5, color=colour, alpha=0.5, linewidths=0, label=label)
    speedups.axline((1, 1), (10, 10), color="grey", linewidth=0.8)
    speedups.set(xscale="log", yscale="log", xlabel="Measured speedup", ylabel="Predicted speedup")
    speedups.set_title("Operations left out of training")
    speedups.legend(markerscale=3, frameon=False)

    promised, found, shares = zip(*_eighths(scored.where(scored.width < _UNCALIBRATED)), strict=True)
    errors.plot(promised, found, "o-", color=_INSIDE)
    errors.axline((1, 1), (1.5, 1.5), color="grey", linewidth=0.8)
    errors.set(xlabel="Interval's factor, by eighths of the forecasts", ylabel="90th percentile of the error factor")
    errors.set_title("Wider intervals go with larger errors")

    coverage.axhspan(0.85, 0.95, color="grey", alpha=0.15, linewidth=0)
    coverage.plot(promised, shares, "o-", color=_INSIDE)
    coverage.set(ylim=(0.5, 1), xlabel="Interval's factor, by eighths of the forecasts", ylabel="Share inside")
    coverage.set_title("Coverage of the 90% interval")
    coverage.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    for axes in (speedups, errors, coverage):
        axes.spines[["top", "right"]].set_visible(False)
        axes.xaxis.set_minor_formatter(NullFormatter())
    figure.savefig(path, dpi=90, metadata={"Software": None})


def _eighths(scored: Scored) -> Iterator[tuple[float, float, float]]:
    """From narrow intervals to wide: their mean factor, the errors' 90th percentile, and the share inside."""
    members = np.unique(scored.operations, return_inverse=True)[1]
    weights, order = 1 / np.bincount(members)[members], np.argsort(scored.width)
    edges = np.searchsorted(np.cumsum(weights[order]), weights.sum() * np.arange(1, 8) / 8)
    for chosen in np.split(order, edges):
        errors, widths, share = scored.errors[chosen], scored.width[chosen], weights[chosen]
        ninetieth = np.quantile(errors, 0.9, weights=share, method="inverted_cdf")
        yield np.exp(np.average(widths, weights=share)), np.exp(ninetieth), np.average(errors <= widths, weights=share)
