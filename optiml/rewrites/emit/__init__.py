"""Writing rewritten kernels, and their launches, into the source."""
