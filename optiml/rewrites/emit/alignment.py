"""What moving several elements at once asks of pointers and sizes."""

from collections.abc import Callable, Iterable

from optiml.source.kernel import Facts, Poly
from optiml.source.kernel.statements import is_multiple
from optiml.source.parser import parse_expression
from optiml.source.syntax import Expr


def open_multiples(sizes: Iterable[Poly], width: int, facts: Facts) -> list[Poly] | None:
    """Those that a launch must test to be multiples of the width. None unless all are, in the timed workload."""
    needed = [size for size in sizes if size.divided(width) is None]
    return None if any(size.constant is not None or (facts.timed(size) or 0) % width for size in needed) else needed


def alignment_tests(
    pointers: Iterable[tuple[str, int]],
    multiples: Iterable[tuple[Poly, int]] = (),
    spell: Callable[[Poly], Expr] = Poly.expr,
) -> list[Expr]:
    """That each pointer is a multiple of so many bytes, and each size of a number, but for what follows from others."""
    widest = dict(sorted(given := list(pointers), key=lambda pair: pair[1]))
    tests, wanted = [], dict.fromkeys(multiples)
    for count in sorted({*widest.values()}, reverse=True):
        bits = " | ".join(f"(size_t){name}" for name in dict(given) if widest[name] == count)
        tests.append(parse_expression(f"({bits}) % {count} == 0"))

    def is_implied(size: Poly, width: int) -> bool:
        others = [other for other in wanted if other != (size, width) and other[0] != -size]
        return any(size.divided(part) is not None and multiple % width == 0 for part, multiple in others)

    return tests + [is_multiple(spell(size), width) for size, width in wanted if not is_implied(size, width)]
