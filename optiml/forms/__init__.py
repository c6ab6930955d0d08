"""Reducing what people have to a program with one entry point."""

from optiml.forms import extension
from optiml.forms.whole import reduce_whole
from optiml.runner.machine import Machine
from optiml.runner.problem import Problem


def reduce(problem: Problem, machine: Machine, *, prefers_launcher: bool = False) -> Problem:
    """Kernels with a launcher that takes device pointers, and bare kernels, stay as they are.

    `prefers_launcher` is for comparing with other versions, which need not keep a main() that stands beside a launcher.
    """
    if extension.is_extension(problem):
        return extension.reduce(problem, machine)
    return reduce_whole(problem, machine, prefers_launcher=prefers_launcher)
