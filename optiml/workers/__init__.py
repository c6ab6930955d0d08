"""Worker processes, the GPUs that they use, and the tools that watch a call from outside."""
