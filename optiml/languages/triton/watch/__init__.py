"""Watching a Python application from inside its own process: which functions launch its Triton kernels, and on what.

On a GPU, CUPTI times its kernels as it does a CUDA program's. Without one, the emulator stands in for the card.
"""
