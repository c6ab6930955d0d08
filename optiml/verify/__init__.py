"""Deciding whether a candidate does what the original does. The same code serves the GPU and the emulator."""
