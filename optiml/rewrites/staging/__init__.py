"""Rewrites that pass data through shared memory, outside of contractions.

`staged_rows` takes whole rows up to the timed width, touched in any order; or chunks at any width, where each outermost
loop steps through the row with neighbours up to 16 columns apart.
"""
