"""Which of a program's kernels matter."""

from collections import Counter
from collections.abc import Sequence

from optiml.inputs.application.record import Recording
from optiml.inputs.application.sites import Site

_ENOUGH = 0.98  # of the time in kernels
_LEAST = 0.005
_MOST_SITES = 8
_MOST_NAMED = 12
_UNPLAIN = "its launch is inside a macro, a lambda, a class, a switch, a range-based for or a library"


def chosen_sites(sites: Sequence[Site], recording: Recording) -> list[Site]:
    """The heaviest ones, and the others that launch the same kernels, in the order of the source."""
    total, chosen = sum(each.ms for each in recording.totals), list[Site]()
    for site in sorted(sites, key=lambda site: -site.ms):
        if not chosen or (sum(each.ms for each in chosen) < _ENOUGH * total and site.ms >= _LEAST * total):
            chosen.append(site)
    kernels = {name for site in chosen[:_MOST_SITES] for name in site.launcher.region.kernels}
    chosen += [site for site in sites if site not in chosen and kernels.intersection(site.launcher.region.kernels)]
    return sorted(chosen[:_MOST_SITES], key=lambda site: site.number)


def ranked(recording: Recording) -> list[tuple[str, float, int]]:
    """Each kernel, with its milliseconds and its launches."""
    times, counts = dict[str, float](), Counter[str]()
    for each in (each for each in recording.totals if each.kernel):
        times[each.kernel] = times.get(each.kernel, 0) + each.ms
        counts[each.kernel] += each.count
    return sorted(((name, ms, counts[name]) for name, ms in times.items()), key=lambda row: -row[1])


def left_alone(recording: Recording, reasons: dict[str, str], chosen: Sequence[Site]) -> list[str]:
    optimized = {name for site in chosen for name in site.launcher.region.kernels}
    in_regions = {each.kernel for each in recording.totals if each.region >= 0}
    return [
        f"`{name}` is left alone: {reasons.get(name, 'it takes too little time' if name in in_regions else _UNPLAIN)}."
        for name, _, _ in ranked(recording)[:_MOST_NAMED]
        if name not in optimized
    ]


def summary(recording: Recording, evidence: str) -> str:
    rows = ranked(recording)
    total = sum(ms for _, ms, _ in rows)
    shares = (
        f"`{name}` {ms / (total or 1):.1%} ({count} launch{'es' * (count > 1)})"
        for name, ms, count in rows[:_MOST_NAMED]
    )
    return (
        f"The program spends {total:.3g} ms in kernels ({evidence}): {', '.join(shares)}. "
        "The speedup is that of the optimized launches, without the host's work and copies."
    )
