"""Whole programs, and launchers that take host pointers. docs/programs.md tells how they are reduced."""

from optiml.inputs.application.counterpart import counterpart
from optiml.inputs.application.form import WholeProgram
from optiml.inputs.application.to_problem import reduce_whole

__all__ = ["WholeProgram", "counterpart", "reduce_whole"]
