"""Reducing what people have to a program with one entry point."""

from dataclasses import replace

from optiml.core.errors import InputError
from optiml.inputs import raw_kernels
from optiml.inputs.application.target import with_origin
from optiml.inputs.excerpt import cut_to_entry
from optiml.inputs.kernel.other_kinds import has_raw_kernels
from optiml.inputs.problem import Problem
from optiml.inputs.pytorch import extension
from optiml.workers.machine import Machine


def reduce(problem: Problem, machine: Machine, *, prefers_launcher: bool = False) -> Problem:
    """Kernels with a launcher that takes device pointers, and bare kernels, lose only what they do not reach.

    `prefers_launcher` is for comparing with other versions, which need all of the files.
    """
    if problem.is_target:
        return with_origin(problem)
    if has_raw_kernels(problem.files[problem.main]):
        if prefers_launcher:
            raise InputError(
                "Versions of a CuPy or PyCUDA file cannot be compared. Give their CUDA, each with a launcher."
            )
        return raw_kernels.reduce(problem)
    if extension.is_extension(problem):
        return extension.reduce(problem, machine)
    problem, place = replace(problem, is_whole=True) if prefers_launcher else problem, machine.workers.place
    return cut_to_entry(problem, place.card.arch, on_gpu=place.is_gpu)
