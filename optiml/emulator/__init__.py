"""Runs nvcc's PTX on the CPU, while the host code runs natively against a stand-in for the CUDA runtime."""

from optiml.emulator.machine import Machine
from optiml.emulator.module import Module
from optiml.emulator.results import Execution, Fault, Race, Region, Touched
from optiml.emulator.runtime import runtime_library

__all__ = ["Execution", "Fault", "Machine", "Module", "Race", "Region", "Touched", "runtime_library"]
