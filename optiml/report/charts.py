"""What the charts show, as plain data. web/charts.js draws it."""

import statistics
from dataclasses import dataclass

from optiml.report.number_format import counted, number, spared, times
from optiml.search.skip_policy import savings
from optiml.search.state import Search
from optiml.search.tree import Node

_UNITS = {"tensor_flops": "tensor cores", "fp32_flops": "FP32", "fp64_flops": "FP64"}


@dataclass(frozen=True)
class Point:
    node: int
    x: float
    y: float
    span: tuple[float, float] | None = None  # an interval on y
    label: str = ""


@dataclass(frozen=True)
class Line:
    label: str
    points: list[tuple[float, float]]
    is_bound: bool = True  # a limit or a reference, as opposed to something that happened


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    x_label: str
    y_label: str
    points: list[Point]
    lines: list[Line]
    is_x_linear: bool = False  # every other axis is logarithmic


def charts(search: Search) -> list[Chart]:
    """Those with nothing to show are left out."""
    return [chart for draw in (_progress, _roofline, _calibration) if (chart := draw(search))]


def _timed(search: Search) -> list[tuple[Node, float]]:
    return [(node, ms) for node in search.nodes if node.status == "valid" and (ms := search.milliseconds(node))]


def _label(search: Search, node: Node, winner: Node | None) -> str:
    return "original" if node is search.root else "winner" if node is winner else ""


def _progress(search: Search) -> Chart | None:
    title, winner = "Best time against budget", search.winner
    by_seconds = search.limits.candidates is None and search.limits.seconds is not None
    points = [
        Point(node.id, node.seconds if by_seconds else node.id, ms, label=_label(search, node, winner))
        for node, ms in _timed(search)
    ]
    if len(points) < 2:
        return None
    points.sort(key=lambda point: point.x)
    steps = [(points[0].x, points[0].y)]
    for point in points:
        if point.y < steps[-1][1] and not search.nodes[point.node].is_pruned:
            steps += [(point.x, steps[-1][1]), (point.x, point.y)]
    end = search.seconds if by_seconds else len(search.nodes) - 1
    lines = [Line("", [*steps, (end, steps[-1][1])], is_bound=False)]
    if len(search.started.workloads) == 1 and (diagnosis := (winner or search.root).diagnosis) and diagnosis.floor_ms:
        lines.append(Line("roofline", [(0, diagnosis.floor_ms), (end, diagnosis.floor_ms)]))
    caption = f"Each candidate that passed, at its {search.started.evidence} time. The line is the best so far."
    x_label = "seconds of search" if by_seconds else "candidates"
    return Chart(title, caption, x_label, f"{search.started.evidence} time (ms)", points, lines, is_x_linear=True)


def _roofline(search: Search) -> Chart | None:
    """Of the first workload, which is the one that is traced and profiled."""
    card, winner = search.started.terms.card, search.winner
    work = []
    for node, _ in _timed(search):
        traffic = next((size for each in (node.profile, node.trace) if each and (size := each.total("dram_bytes"))), 0)
        if traffic and node.trace and node.trace.complete:
            ms = node.milliseconds[0] if search.is_measured else node.forecasts[0].milliseconds
            work.append((node, {unit: node.trace.total(unit) or 0.0 for unit in _UNITS}, traffic, ms))
    if not work:
        return None
    sources = "Traffic is from Nsight Compute where it ran, else estimated by the trace."
    if not any(node.profile for node, *_ in work):
        sources = "Traffic is estimated by the CPU trace."
    caption = f"{search.started.evidence.capitalize()} times at {search.started.workloads[0]}. {sources}"
    bandwidth = f"DRAM, {number(card.dram_gb_per_s)} GB/s"
    if not all(any(flops.values()) for node, flops, *_ in work if node is search.root or node is winner):
        points = [Point(node.id, size / 1e6, ms, label=_label(search, node, winner)) for node, _, size, ms in work]
        ends = (min(point.x for point in points) / 2, max(point.x for point in points) * 2)
        roof = Line(bandwidth, [(size, size / card.dram_gb_per_s) for size in ends])
        caption = f"With no arithmetic to count, the bound is the time to move the bytes. {caption}"
        return Chart("Roofline", caption, "DRAM traffic (MB)", f"{search.started.evidence} time (ms)", points, [roof])
    points = [
        Point(node.id, total / size, total / ms / 1e6, label=_label(search, node, winner))
        for node, flops, size, ms in work
        if (total := sum(flops.values()))
    ]
    peaks = {name: card.peak_gflops(unit) for unit, name in _UNITS.items() if any(each[1][unit] for each in work)}
    ridge = max(peaks.values()) / card.dram_gb_per_s
    left = min(min(peaks.values()) / card.dram_gb_per_s / 10, *(point.x / 2 for point in points))
    right = max(ridge * 8, *(point.x * 2 for point in points))
    roofs = [Line(bandwidth, [(left, left * card.dram_gb_per_s), (ridge, max(peaks.values()))])]
    roofs += [Line(f"{name} peak", [(peak / card.dram_gb_per_s, peak), (right, peak)]) for name, peak in peaks.items()]
    return Chart("Roofline", caption, "operations per DRAM byte", f"{search.started.evidence} GFLOP/s", points, roofs)


def _calibration(search: Search) -> Chart | None:
    title = "Forecast against measurement"
    points = [
        Point(node.id, ms, each.milliseconds, (each.low_ms, each.high_ms))
        for node in search.nodes
        for ms, each in zip(node.milliseconds, node.forecasts, strict=False)
        if node.status in ("valid", "restricted")
    ]
    if len(points) < 2:
        return None
    inside = sum(point.span[0] <= point.x <= point.span[1] for point in points if point.span)
    error = statistics.median(max(point.x / point.y, point.y / point.x) for point in points)
    ends = (min(min(point.x, point.y) for point in points), max(max(point.x, point.y) for point in points))
    caption = (
        f"{inside:,} of {counted(len(points), 'measurement')} fell inside the forecast's 90% interval. "
        f"The median forecast was off by {times(error)}. {spared(savings(search))}"
    )
    return Chart(title, caption, "measured (ms)", "predicted (ms)", points, [Line("", [(ms, ms) for ms in ends])])
