"""Asking the user for exactly what could not be inferred."""

from collections.abc import Sequence
from dataclasses import replace

from optiml.core.errors import InputError
from optiml.core.formulas import broken, names_in
from optiml.core.probe import Probe
from optiml.core.task import Shapes
from optiml.core.workload import Workload
from optiml.inputs.kernel.extents import Findings


def ask_if_needed(first: Workload, given: Workload, found: Findings, shapes: Shapes, guess: str) -> None:
    """`guess` owns up to a launch that OptiML chose, ahead of any fault that the launch may have caused."""
    supplied = {allocation.name for allocation in given.allocations}
    missing = [a.name for a in first.allocations if a.name not in supplied]
    unknown = [name for name in missing if name in shapes.pinned or name not in shapes.extents]
    sizes = [name for name, value in first.scalars.items() if isinstance(value, int) and name not in given.arguments]
    also = f", with {quoted(sizes)} to match" if sizes else ""
    if found.problem and (unknown or sizes):
        raise InputError(
            f"{guess}The workload cannot be inferred, because the original did not run at small sizes: {found.problem} "
            f"If it needs particular values, say which with assume=. Otherwise give {quoted(unknown + sizes)} in args; "
            "extents= can stand in for an array whose values do not matter."
        )
    if found.pinned and unknown:
        ranges = dict.fromkeys(sorted(found.unbounded), "randint(0, n)")
        instead = f" If any index below a limit will do, give just that limit, in place of n: args={ranges}."
        raise InputError(
            f"The values in {quoted(sorted(found.pinned))} decide what else is read or written, and their valid range "
            f"is unknown. Give {quoted(unknown)} in args{also}.{instead if found.unbounded == found.pinned else ''}"
        )
    if unknown:
        is_unused = all(name in found.untouched for name in unknown)
        cause = "never touches it" if is_unused else "touches a part that fits no formula in the scalars"
        raise InputError(
            f"The length of {quoted(unknown)} cannot be inferred: the original {cause}. "
            f"Give the array in args{also}, or a formula, as in extents={{{unknown[0]!r}: '2 * n + 1'}}."
        )
    if tied := [size for size in sizes if any(size in names_in(shapes.extents.get(name, size)) for name in supplied)]:
        raise InputError(f"Give {quoted(tied)} in args too: the arrays that were given must match.")
    # A power of two is what remains when no multiple will do, and may only stand for some relation between sizes.
    if any("&" in need and names_in(need).intersection(sizes) for need in found.needs):
        raise InputError(
            f"{guess}The original's buffers fit only some sizes, such as those where {' and '.join(found.needs)}. "
            f"Say what its callers guarantee, as in assume={list(found.needs)!r}."
        )


def require_preconditions(first: Workload, found: Findings, shapes: Shapes, probe: Probe, guess: str) -> None:
    """The sizes that OptiML chooses meet them. The user's own may not."""
    if not broken(found.needs, first.scalars):
        return
    breach = replace(shapes, conditions=(), caps=()).resized(first, {})
    fault = probe(breach, "trace").fault if breach else ""
    raise InputError(
        f"{guess}The original overruns or skips part of a buffer unless {' and '.join(found.needs)}, and was given "
        f"{first.label}. Give sizes that meet that, or add a bounds check. If its callers pad the buffers, give their "
        f"lengths with extents=. {fault}".rstrip()
    )


def quoted(names: Sequence[str]) -> str:
    each = [f"`{name}`" for name in names]
    return " and ".join([", ".join(each[:-1]), each[-1]] if len(each) > 1 else each)
