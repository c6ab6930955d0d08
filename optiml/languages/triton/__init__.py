"""Triton: the entry is a Python function that launches kernels. Only workers run it, through `host/`."""
