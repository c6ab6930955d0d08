"""Finding CUDA, building programs, and the build cache.

nvcc compiles a program once, together with entry.cuh, which lets OptiML call any signature. The object is linked
against the CUDA runtime for a GPU, and against a stand-in for the emulator. In both, device/calls.cpp sits between the
two and notes launches, streams, synchronisations and allocations.
"""
