"""Evaluating index expressions for every thread of a block."""

import itertools

from optiml.source.declined import Declined
from optiml.source.evaluate import Number, evaluator
from optiml.source.kernel import Kernel, Poly
from optiml.source.syntax import Expr


class BlockThreads:
    """The threads of a block whose shape is known."""

    def __init__(self, kernel: Kernel) -> None:
        if kernel.block is None:
            raise Declined("the size of its blocks is not a constant", "geometry")
        sizes = dict(zip(("blockDim.x", "blockDim.y", "blockDim.z"), kernel.block, strict=True))
        self.kernel = kernel
        self.threads: list[dict[str, Number]] = [
            {"threadIdx.x": x, "threadIdx.y": y, "threadIdx.z": z, **sizes}
            for z, y, x in itertools.product(*map(range, reversed(kernel.block)))
        ]

    def __len__(self) -> int:
        return len(self.threads)

    def values(self, expr: Expr | Poly, threads: list[dict[str, Number]] | None = None) -> list[Number | None]:
        run = evaluator(expr.expr() if isinstance(expr, Poly) else self.kernel.scope.resolve(expr))
        return [run(thread) for thread in (self.threads if threads is None else threads)]

    def is_first(self, test: Expr) -> bool:
        """Whether it holds for the first thread alone."""
        values = self.values(test)
        return None not in values and bool(values[0]) and not any(values[1:])
