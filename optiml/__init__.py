"""OptiML: makes CUDA kernels faster, and checks that they still do the same thing."""
