"""Showing results. Nothing here computes anything, and everything that came from outside stays text."""
