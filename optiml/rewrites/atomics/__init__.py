"""Rewrites that issue fewer atomics, or nearer ones."""
