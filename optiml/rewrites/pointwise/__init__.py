"""Rewrites that assign a domain's independent points to other threads, or keep what they share in registers."""
