"""The languages that kernels are written in. `protocol.py` says what a run needs of one."""

from optiml.core.records import Program
from optiml.inputs.problem import Problem
from optiml.languages import cuda
from optiml.languages.protocol import Language, Refused
from optiml.languages.triton import language as triton

__all__ = ["Language", "Refused", "language_of"]


def language_of(source: Program | Problem) -> Language:
    return triton if source.language == "triton" else cuda
