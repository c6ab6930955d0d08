"""Problem files in KernelBench's style (`Model`, `get_inputs`, `get_init_inputs`), and `ModelNew` answers."""

from optiml.inputs.kernel.other_kinds import is_problem
from optiml.inputs.pytorch.kernelbench.answer import write_answer
from optiml.inputs.pytorch.kernelbench.bench import Bench, read_problem

__all__ = ["Bench", "is_problem", "read_problem", "write_answer"]
