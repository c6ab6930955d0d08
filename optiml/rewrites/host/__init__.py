"""Rewrites of what a launcher does around its launches."""
