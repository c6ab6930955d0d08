"""Whole programs, and launchers that take host pointers. docs/programs.md tells how they are reduced."""

from optiml.forms.whole.counterpart import counterpart
from optiml.forms.whole.form import WholeProgram
from optiml.forms.whole.reducing import reduce_whole

__all__ = ["WholeProgram", "counterpart", "reduce_whole"]
