"""Rewrites of reductions.

Lanes can share a loop that carries folds, choices with their rule for ties, scans, lists and counts, running pointers,
a running maximum with its sum of exponentials, or Welford's mean and variance. However the work was spread (strides,
shares, trees, shuffles, shared atomics, loops that threads repeat), it is first turned back into such loops. They
cannot share a `break` on the data, a recurrence such as `s = a * s + x`, a tree that carries an index, or a block's own
scan. Local arrays that the loops fill move to shared memory, and Kahan's sum becomes a plain one in double.
"""
