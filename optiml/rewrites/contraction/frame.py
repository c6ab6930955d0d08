"""What the tiled schedules of a contraction share: the code before and after their loop over steps, and the launch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from optiml.rewrites.contraction import slices, tile_code
from optiml.rewrites.contraction.analysis import Accumulator, Contraction
from optiml.rewrites.contraction.modes import deciding_parameters
from optiml.rewrites.contraction.panels import Panel
from optiml.rewrites.contraction.tile_code import Ending
from optiml.rewrites.contraction.vectors import vector_tests
from optiml.rewrites.emit.kernel_edits import Version
from optiml.rewrites.emit.skeleton import skeleton
from optiml.rewrites.pointwise.specialise import steady_scalars, with_sizes
from optiml.rewrites.rewrite import Settings
from optiml.source.kernel import ZERO, Poly
from optiml.source.printer import show
from optiml.source.syntax import Binary
from optiml.source.trees import all_of, chain, find, names

FIXED = "fixed"  # a setting: whether windows and modes are compiled in
_WIDEST_WINDOW = 11
ResultOf = Callable[[Accumulator], str]


def constant_sizes(contraction: Contraction) -> dict[str, float]:
    """Modes, and the small sizes that an operand's index is divided by, as in a convolution's window."""
    steady = steady_scalars(contraction.domain.kernel)
    wanted = {name for digit in contraction.steps[:-1] for name in digit.extent.names} | deciding_parameters(
        contraction
    )
    values = tuple(contraction.scope.inline(operand.value) for operand in contraction.operands)
    wanted |= names(tuple(node.right for node in find(values, Binary) if node.op in "/%"))
    small = {name: value for name, value in steady.items() if abs(value) <= _WIDEST_WINDOW and value * 16 % 1 == 0}
    return {name: value for name, value in small.items() if name in wanted}


@dataclass(frozen=True)
class Frame:
    contraction: Contraction
    blocks: int  # that the slices should come to, if there are any
    constants: dict[str, float]

    @staticmethod
    def of(contraction: Contraction, settings: Settings) -> "Frame":
        constants = constant_sizes(contraction) if settings.get(FIXED) else {}
        blocks = settings.get(slices.BLOCKS, 0)
        return Frame(slices.sliced(contraction) if blocks else contraction, blocks, constants)

    @property
    def live_steps(self) -> str:
        return "$live_steps" if self._limits else "$steps"

    @property
    def heading(self) -> str:
        contraction = self.contraction
        terms = tuple(term for accumulator in contraction.accumulators for term in accumulator.terms)
        lines = [tile_code.heading(contraction, () if self.blocks else contraction.steps, terms)]
        if self.blocks:
            lines.append(slices.heading(contraction))
        if self._limits:
            lines += ["int $live_steps = $steps;  // later steps are masked for the whole tile", *self._limits]
        return "\n".join(lines)

    @property
    def _limits(self) -> list[str]:
        """A statement for each test that may fail throughout a tile, from some step on. It tries the best corner."""
        contraction, found = self.contraction, []
        sides = ((contraction.rows, "$m0", "$TILE_M"), (contraction.columns, "$n0", "$TILE_N"))
        for slack in contraction.slacks:
            for (digit, *others), origin, size in sides:
                if not others and (factor := slack.coefficient(digit.name)) and factor.constant in (1, -1):
                    corner = Poly.of(origin) + digit.start + (Poly.of(size) - 1 if factor.offset > 0 else ZERO)
                    slack = slack.without(digit.name) + factor * corner
            step, *inner = reversed(contraction.steps)
            is_bound = not inner and step.step.constant == 1 and slack.coefficient(step.name) == Poly.of(-1)
            slack = slack.without(step.name) - step.start if is_bound else slack
            if slack.names <= {"$m0", "$n0", "$TILE_M", "$TILE_N"} and slack.atoms:
                room = show(slack.narrow_expr())
                bound = f"$live_steps = max(min($live_steps, {room}), 0);"
                found.append(bound if is_bound else f"if ({room} <= 0) $live_steps = 0;")
        return found

    def ending(self, result_of: ResultOf, widest: int) -> Ending:
        if self.blocks:
            return slices.ending(result_of(self.contraction.accumulators[0]))
        point = tile_code.after_loop(self.contraction, result_of)
        return tile_code.ending(self.contraction, point, widest, any_size=True)

    def redo(self, result_of: ResultOf, count: str, row: str, column: str, leave: str = "return") -> str:
        """For a thread whose `count` results are numbered by `$e`."""
        fallback = None if self.blocks else tile_code.fallback(self.contraction, result_of)
        if fallback is None:
            return ""
        return skeleton("redo", fallback=fallback, count=count, row=row, column=column, leave=leave)

    def install(self, version: Version, panels: Sequence[Panel], ending: Ending) -> str:
        """Sizes and pointers that rule out vectors take the same kernel, which then moves single elements."""
        contraction = self.contraction
        vectors = [vector for vector in (*(panel.vector for panel in panels), ending.vector) if vector]
        flag = {"bool $is_aligned": chain("&&", vector_tests(vectors))} if vectors else {}
        tests = [*filter(None, [tile_code.condition(contraction, contraction.steps, [])])]
        tests += slices.index_tests(contraction) if self.blocks else []
        when = all_of(tests)
        version = replace(
            version, grid=version.grid or tile_code.grid(contraction), when=when, extra={**version.extra, **flag}
        )
        if self.blocks:
            version = slices.with_workspace(contraction, version, self.blocks)
        if self.constants:
            fixed = with_sizes(contraction.domain.kernel, version, self.constants, *tests)
            version = replace(fixed, suffix=version.suffix)
        return tile_code.install_named(contraction.domain, version)
