"""Numbers as people read them."""

from optiml.core.events import Evidence
from optiml.core.records import BottleneckKind, Savings

BOTTLENECKS: dict[BottleneckKind, str] = {
    "uncoalesced": "uncoalesced access",
    "dram": "DRAM bandwidth",
    "l2": "L2 bandwidth",
    "l1": "the load/store pipe",
    "atomics": "atomics",
    "bank_conflicts": "bank conflicts",
    "latency": "load latency",
    "occupancy": "occupancy",
    "barriers": "barriers",
    "compute": "arithmetic",
    "fp64": "double precision",
    "launch": "launch and host overhead",
}
ORIGINS = {"ncu": "measured by Nsight Compute", "trace": "estimated by the CPU trace"}
_MARKS = {"measured": "", "predicted": "≈"}


def number(value: float) -> str:
    """Three significant digits, and no exponent above 1."""
    return f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.3g}"


def times(factor: float, evidence: Evidence = "measured") -> str:
    digits = 0 if factor >= 99.95 else 1 if factor >= 9.995 else 2
    text = f"{factor:,.{digits}f}" if factor >= 0.01 else f"{factor:.1g}"
    return f"{_MARKS[evidence]}{text}\u00d7"


def duration(milliseconds: float, evidence: Evidence = "measured") -> str:
    return f"{_MARKS[evidence]}{number(milliseconds)} ms"


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def amount(value: float, unit: str = "") -> str:
    """1.34 GB for bytes, 66.1 M for a count, 6% for a share."""
    if unit == "%":
        return percent(value)
    scale, prefix = next(
        (each for each in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")) if value >= each[0]), (1, "")
    )
    return f"{number(value / scale)} {prefix}{unit}".strip()


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def spared(saved: Savings) -> str:
    if not saved.skipped and not saved.audits:
        return "No candidate was skipped."
    text = (
        f"Skipping {counted(saved.skipped, 'candidate')} saved a predicted {number(saved.gpu_seconds)} s of GPU time."
    )
    if saved.audits:
        text += f" In {counted(saved.audits, 'audit')}, {saved.wrong_audits or 'no'} skip"
        text += "s were wrong." if saved.wrong_audits > 1 else " was wrong."
    return f"{text} That ended the skipping." if saved.stopped else text
