"""Counters for a whole launch, from a few of its blocks."""

import dataclasses
import functools
from dataclasses import dataclass

import numpy as np

from optiml.core.records import KernelProfile
from optiml.emulator.flow import Graph, graph_of
from optiml.emulator.grid import blocks_per_batch
from optiml.emulator.instructions.operands import is_floating
from optiml.emulator.kernel import Launch
from optiml.emulator.memory import Buffer
from optiml.emulator.ptx import Address, registers_in
from optiml.emulator.recorder import Recorder
from optiml.emulator.results import FaultError, OutOfTimeError
from optiml.emulator.scheduler import Scheduler
from optiml.emulator.state import Batch, Group, Run
from optiml.emulator.tracing.counters import Tally
from optiml.emulator.tracing.forward import Skipper
from optiml.emulator.tracing.weights import Weights

_TRACED_BLOCKS = 4
# Of one kernel and geometry with other arguments, such as its stages. Later, only ever rarer ones are traced.
_VARIANTS, _FIRST_RARE_VARIANT = 5, 16
_BLOCKS_COUNTED_WHEN_LATE = 2000  # executed basic blocks
_STEPS_ON_GARBAGE = 15_000  # of a launch that an earlier one's unfinished output steers, where no counters are wanted
_EDGES_MATTER = 100  # blocks; in a larger grid the first and the last are run but not counted


@dataclass
class _Traced:
    profile: KernelProfile
    instructions: float
    steps: float
    count: int = 1


class Tracer:
    def __init__(self, *, counters: bool = True) -> None:
        self._counters = counters
        self.cut_short = self.met_fault = False
        self._steered = False  # by results that an earlier launch left unfinished
        self._traced: list[_Traced] = []
        self._visited: set[Buffer] = set()
        self._variants: dict[tuple, dict[bytes, _Traced]] = {}  # by kernel and geometry, then by arguments

    @property
    def complete(self) -> bool:
        return not (self.cut_short or self._steered)

    @property
    def kernels(self) -> tuple[KernelProfile, ...]:
        return tuple(dataclasses.replace(each.profile, count=each.count) for each in self._traced)

    @property
    def instructions(self) -> int:
        return round(sum(each.instructions * each.count for each in self._traced))

    @property
    def steps(self) -> int:
        return round(sum(each.steps * each.count for each in self._traced))

    def launch(self, run: Run, launch: Launch) -> None:
        run.start_work()
        variants = self._variants.setdefault((launch.kernel, launch.grid, launch.block, launch.dynamic_bytes), {})
        arguments = launch.parameters.data.tobytes()
        is_rare = len(variants) >= _FIRST_RARE_VARIANT and len(variants).bit_count() == 1
        if arguments not in variants and len(variants) >= _VARIANTS and not is_rare:
            variants[arguments] = next(reversed(variants.values()))
        if arguments in variants:
            variants[arguments].count += 1
            return
        block_ids, shares = _sample(launch)
        recorder = Recorder()
        batch, skipper = Batch(run, launch, block_ids, recorder), Skipper(recorder)
        is_steered, patience = _is_steered_by_data(graph_of(launch.kernel.function)), run.steps + _STEPS_ON_GARBAGE

        def after_block(group: Group) -> None:
            skipper.after_block(group)
            is_late = is_steered and not self._counters and run.steps > patience
            if is_late and run.completeness.unfinished_inputs(run.footprint):
                raise OutOfTimeError("Its loops follow counts that a few blocks do not give.")

        try:
            self.cut_short |= not Scheduler(batch, after_block).run()
        except FaultError:  # memory holds garbage and loops are cut short, so it proves nothing
            self.cut_short = self.met_fault = True
        except OutOfTimeError:  # counting it all would take several times as long again
            recorder.keep_first(_BLOCKS_COUNTED_WHEN_LATE)
            raise
        finally:
            self.met_fault |= recorder.strayed
            variants[arguments] = _summarise(batch, skipper, shares, self._visited, counters=self._counters)
            self._visited.update(each.buffer for each in recorder.accessed)
            self._traced.append(variants[arguments])
        if run.completeness.unfinished_inputs(run.footprint) and is_steered:
            self._steered = True
        run.finish_work(launch.kernel.name, partial=len(block_ids) < launch.blocks or bool(skipper.samples))


def _sample(launch: Launch) -> tuple[np.ndarray, np.ndarray]:
    """The blocks to trace, and how many each stands for.

    The first and the last show the buffers' extents. The other two mirror each other, away from the edges and
    the diagonal, so that their mean is right where work grows along an axis.
    """
    if launch.blocks <= _TRACED_BLOCKS:
        return np.arange(launch.blocks), np.ones(launch.blocks)
    x, y, z = launch.grid
    inner = max(int(0.31 * x) + x * (int(0.62 * y) + y * int(0.31 * z)), 1)
    inner = min(inner, launch.blocks - 2)
    inner -= 2 * inner == launch.blocks - 1
    edge = float(launch.blocks <= _EDGES_MATTER)
    block_ids = [0, *sorted((inner, launch.blocks - 1 - inner)), launch.blocks - 1]
    return np.array(block_ids), np.array([edge, *[launch.blocks / 2 - edge] * 2, edge])


@functools.lru_cache(maxsize=256)
def _is_steered_by_data(graph: Graph) -> bool:
    """Whether integers from global memory decide a branch or a global address, as counts and offsets do."""
    steering: set[int] = set()
    for instruction in graph.function.body.instructions:
        if instruction.opcode == "bra":
            steering.update(instruction.reads)
        elif "global" in instruction.modifiers:
            addresses = [operand for operand in instruction.operands if isinstance(operand, Address)]
            steering.update(register.slot for address in addresses for register in registers_in(address))
    stack = list(steering)
    while stack:
        for instruction in graph.definitions.get(stack.pop(), ()):
            if not any(map(is_floating, instruction.types)):
                if instruction.opcode in ("ld", "atom") and "global" in instruction.modifiers:
                    return True
                stack += set(instruction.reads) - steering
                steering.update(instruction.reads)
    return False


def _summarise(batch: Batch, skipper: Skipper, shares: np.ndarray, visited: set[Buffer], *, counters: bool) -> _Traced:
    recorder, weights = skipper.recorder, Weights(batch, skipper, shares)
    lengths = np.array([each.block.work for each in recorder.executed])
    batches = -(-batch.launch.blocks // blocks_per_batch(batch.launch))
    steps = batches * (lengths @ weights.repeats.max(axis=1))
    if counters:
        profile = Tally(batch, recorder, weights).profile(visited)
    else:
        launch, longest = batch.launch, float((lengths @ weights.repeats).max())
        profile = KernelProfile(launch.kernel.name, launch.grid, launch.block, 1, {"warp_instructions_max": longest})
    profile.counters["steered_by_data"] = float(_is_steered_by_data(graph_of(batch.launch.kernel.function)))
    return _Traced(profile, float(lengths @ weights.threads), float(steps))
