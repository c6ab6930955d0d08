"""Rewrites of kernels whose threads cooperate.

Helpers that wait or shuffle are read as part of the kernel, and so are cub::BlockReduce and cooperative groups' blocks
and tiles of 32. A rewritten kernel has plain CUDA in their place.
"""
