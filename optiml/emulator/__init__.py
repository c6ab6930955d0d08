"""Runs nvcc's PTX on the CPU, while the host code runs natively against a stand-in for the CUDA runtime.

Races. These are none: stores of the same value, atomics among themselves, `volatile` accesses on which a loop waits,
data published by a fence and a signal, a load that only guesses for `atomicCAS`, and accesses that a warp collective
separates. Each address remembers two readers, and fences, mbarriers and waits count for their whole warp, so some
races can be missed. An overrun between local arrays is seen only in a kernel and what is inlined into it.

Values. Unset registers, local arrays, the first 64 MiB of an allocation, and shuffles from absent lanes give NaNs or
huge integers, and in some tests other bytes. Approximate instructions get an error within the PTX ISA's bound, the
same for the same operands; `tanh.approx` has Hopper's 17 good bits, where the ISA promises 11. A product is fused
with the one sum that uses it; ptxas may fuse more.

Traces run four blocks of each launch at full size, skip most trips of counted loops, and scale their counters to the
grid. One is not `complete` if it met its limit, or if indices came from an earlier launch's unfinished output.
Instruction counts ignore spills, traffic comes from footprints with no model of caches between blocks, and skipping
misses behaviour that changes during a loop.

Limits are counted instructions, so a verdict is the same on every machine. A loop that polls and stores forever, or
lanes that meet in one shuffle from two branches, end as `unsupported`.
"""

from optiml.emulator.machine import Machine
from optiml.emulator.module import Module
from optiml.emulator.results import Execution, Fault, Race, Region, Touched
from optiml.emulator.runtime import runtime_library

__all__ = ["Execution", "Fault", "Machine", "Module", "Race", "Region", "Touched", "runtime_library"]
