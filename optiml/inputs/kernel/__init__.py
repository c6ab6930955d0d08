"""What is to be optimized: entry points, workloads, and the inference of whatever the user left out."""
