"""Finds what may go wrong on a GPU although it goes right here: races, and what the PTX ISA leaves undefined."""
