"""Reducing what people have to a program with one entry point."""

from optiml.runner.machine import Machine
from optiml.runner.problem import Problem


def reduce(problem: Problem, machine: Machine) -> Problem:
    """Kernels with a launcher, and bare kernels, stay as they are."""
    return problem
