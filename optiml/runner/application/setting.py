"""A target's part in its application, in words for a model."""

from collections.abc import Iterator

from optiml.inputs.application.target import Target
from optiml.runner.application.baseline import Baseline

_MOST_LISTED = 8  # of a parameter's values


def setting_of(target: Target, baseline: Baseline) -> str:
    launches, whole = baseline.totals[target.kernels[0].symbol].launches, sum(e.ms for e in baseline.totals.values())
    what, part = "these kernels" if target.kernels[1:] else "this kernel", baseline.ms_of(target.kernels) / (whole or 1)
    share = f"An application launches {what} {launches} times, which takes {part:.0%} of its GPU time."
    rest = "Its other kernels and its host code stay as they are, and it will also be run on other inputs and sizes."
    return " ".join([share, *_varying(target), *_neighbours(target, baseline), rest])


def _varying(target: Target) -> Iterator[str]:
    """Only a few launches are timed, and a design should not be fast for those alone."""
    for leaf in (each for each in target.leaves if each.layout.kind == "number"):
        values = sorted({value for each in target.launches if isinstance(value := leaf.value(each), int | float)})
        spelled = [f"{each:.6g}" if isinstance(each, float) else str(each) for each in values]
        if len(values) > _MOST_LISTED:
            yield f"`{leaf.name}` runs from {spelled[0]} to {spelled[-1]}."
        elif len(values) > 1:
            yield f"`{leaf.name}` takes the values {', '.join(spelled)}."


def _neighbours(target: Target, baseline: Baseline) -> Iterator[str]:
    """Of its first launch, since only a kernel's early launches are all looked at."""
    first = target.launches[0]
    launches = baseline.timed[first.command].launches
    at = next(at for at, each in enumerate(launches) if each.key == first.key)
    places = {leaf.name: first.places.get(leaf.address(first)) for leaf in target.leaves if leaf.is_pointer}
    for when, others in (("before", launches[:at][-1:]), ("after", launches[at + len(first.steps) :][:1])):
        for other in (each for each in others if each.symbol in baseline.kernels):
            shared = ", ".join(f"`{name}`" for name, place in places.items() if place in other.places.values())
            name = baseline.kernels[other.symbol].instance.name
            yield f"`{name}` runs {when} it" + (f", and also takes {shared}." if shared else ".")
