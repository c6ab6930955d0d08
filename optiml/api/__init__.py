"""The public functions. They check their arguments and hand over to the runner."""
