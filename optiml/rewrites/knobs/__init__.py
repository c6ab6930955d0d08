"""Tuning constants, and hints to the compiler."""
