"""Finding CUDA, building programs, and the build cache."""
