"""The fused multiply-adds that ptxas makes of the products and sums that PTX leaves apart.

nvcc fuses some of them itself, and not the same ones in two spellings of one formula. On a GPU those still agree.
"""

from collections.abc import Iterator
from dataclasses import replace

from optiml.emulator.flow import Graph
from optiml.emulator.ptx import Instruction, Register


def contracted(code: list[Instruction], graph: Graph) -> Iterator[Instruction]:
    """A basic block's instructions, with each sum fused with a product that nothing else uses."""
    products: dict[object, Instruction] = {}  # by their registers, for as long as their factors stay
    for each in code:
        used = (products[source] for source in each.operands[1:] if isinstance(source, Register) and source in products)
        product = next(used, None) if each.opcode in ("add", "sub") and _may_fuse(each) else None
        yield from _fused(product, each) if product else [each]
        products = {at: kept for at, kept in products.items() if {*kept.reads, *kept.writes}.isdisjoint(each.writes)}
        is_product = each.opcode == "mul" and _may_fuse(each) and each.writes[0] not in each.reads
        if is_product and len(graph.users[each.writes[0]]) == 1:
            products[each.operands[0]] = each


def _may_fuse(instruction: Instruction) -> bool:
    """An explicit rounding, as of `__fmul_rn`, forbids it."""
    return instruction.types in (("f32",), ("f64",)) and {*instruction.modifiers} <= {"ftz"} and not instruction.guard


def _fused(product: Instruction, total: Instruction) -> Iterator[Instruction]:
    """The product's register is free now, so it takes the operand that a difference negates."""
    (spare, a, b), (result, left, right) = product.operands, total.operands
    c = right if left == spare else left
    if total.opcode == "sub":
        yield replace(product, opcode="neg", operands=(spare, c if left == spare else a))
        a, c = (a, spare) if left == spare else (spare, c)
    yield replace(total, opcode="fma", modifiers=("rn", *total.modifiers), operands=(result, a, b, c))
