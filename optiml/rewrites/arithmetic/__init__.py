"""Rewrites of single expressions: cheaper instructions, narrower types, and values that are computed once."""
