"""Reducing what people have to a program with one entry point."""

from optiml.inputs.application import reduce_whole
from optiml.inputs.problem import Problem
from optiml.inputs.pytorch import extension
from optiml.workers.machine import Machine


def reduce(problem: Problem, machine: Machine, *, prefers_launcher: bool = False) -> Problem:
    """Kernels with a launcher that takes device pointers, and bare kernels, stay as they are.

    `prefers_launcher` is for comparing with other versions, which need not keep a main() that stands beside a launcher.
    """
    if extension.is_extension(problem):
        return extension.reduce(problem, machine)
    return reduce_whole(problem, machine, prefers_launcher=prefers_launcher)
