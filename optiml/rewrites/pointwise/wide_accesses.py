"""Tell the compiler that a buffer is aligned, where a thread touches several neighbouring numbers in it.

It then moves them in one access: the members of a struct, or the few elements of a short row.
"""

from optiml.rewrites.emit.alignment import alignment_tests
from optiml.rewrites.emit.kernel_edits import Version, install
from optiml.rewrites.loops.short_loops import constant_range
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.source.ctype import is_number, size_of
from optiml.source.declined import Declined
from optiml.source.kernel import ONE, Access, Kernel, Poly, Scope, counted
from optiml.source.parser import parse_expression
from optiml.source.syntax import Call, Evaluate, Type, number
from optiml.source.trees import all_of

_WIDTHS = (16, 8, 4)  # of an access, in bytes
_HINT = "__builtin_assume_aligned"


def _member_bytes(type: Type, scope: Scope) -> list[int]:
    """Of a number, or of each number in a struct of them. Empty if anything else is in it."""
    if is_number(type):
        return [size_of(type) or 0]
    parts = [_member_bytes(scope.typer.standard(each), scope) for each in scope.source.member_types(type.name).values()]
    return [size for part in parts for size in part] if all(parts) and not type.pointers else []


def _run(access: Access, scope: Scope) -> tuple[Poly, int]:
    """Its index without the counter of a short loop that takes it through neighbours, and how many those are."""
    assert access.index is not None
    for statement in access.loops:
        loop, values = counted(statement, scope), constant_range(statement, scope)
        if loop and values and values.step == 1 and access.index.coefficient(loop.counter) == ONE:
            return access.index.without(loop.counter) + values.start, len(values)
    return access.index, 1


def _width(own: list[Access], scope: Scope) -> int:
    """The widest access, in bytes, that can stand for several of these."""
    sizes = _member_bytes(own[0].type, scope) if own[0].type else []
    if len(set(sizes)) != 1 or any(access.type != own[0].type or access.width != 1 for access in own):
        return 0
    for width in [width for width in _WIDTHS if width > sizes[0]]:
        touched: dict[tuple[str, Poly, int], set[tuple[int, str]]] = {}  # by the aligned piece that they lie in
        for access in own:
            first, count = _run(access, scope)
            if ((first - first.offset) * sum(sizes)).divided(width) is not None:
                part = access.member and scope.type_of(access.member)
                name, count_in_part = (
                    (access.member.name, len(_member_bytes(part, scope)))
                    if access.member and part
                    else ("", len(sizes))
                )
                members = [f"{name}.{at}" for at in range(count_in_part)]
                for at in range(first.offset, first.offset + count):
                    piece = (access.kind, first - first.offset, at * sum(sizes) // width)
                    touched.setdefault(piece, set()).update((at, member) for member in members)
        if any(len(numbers) * sizes[0] >= width for numbers in touched.values()):
            return width
    return 0


def check_neighbours_are_touched(kernel: Kernel) -> dict[str, int]:
    """The alignment that each such parameter needs."""
    if _HINT in kernel.function.calls:
        raise Declined("its pointers are known to be aligned already", "no_gain")
    plain = [a for a in kernel.accesses if a.space == "global" and a.kind != "atomic" and a.index is not None]
    pointers = [a.buffer for a in plain if a.buffer.partition(".")[0] in kernel.parameters]
    groups = {name: [access for access in plain if access.buffer == name] for name in dict.fromkeys(pointers)}
    widths = {name: width for name, own in groups.items() if own and (width := _width(own, kernel.scope))}
    if not widths:
        raise Declined("no thread touches a whole aligned run of numbers, one by one")
    kernel.check_nothing_is_volatile()
    kernel.check_launches_are_known()
    return widths


def options(kernel: Kernel) -> list[Option]:
    widths = check_neighbours_are_touched(kernel)
    return [Option(prior=0.7 if max(widths.values()) == _WIDTHS[0] else 0.45)]


def transform(kernel: Kernel, settings: Settings) -> str:
    widths = check_neighbours_are_touched(kernel)
    hints = [Evaluate(Call(_HINT, (parse_expression(name), number(width)))) for name, width in widths.items()]
    when = all_of(alignment_tests(widths.items()))
    note = "Its buffers are aligned, so neighbouring numbers move in one access."
    return install(kernel, Version((*hints, *kernel.written), note, when=when, suffix="aligned"))


REWRITE = KernelRewrite(
    name="wide_accesses",
    title="Move a thread's neighbouring numbers in one access",
    rationale="The compiler must load a struct or a short row number by number, unless it knows the alignment.",
    size="patch",
    relieves=("l1", "uncoalesced", "latency", "dram"),
    options=options,
    transform=transform,
)
