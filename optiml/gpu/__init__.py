"""Worker processes, and what runs on a GPU alone: timing, the profiler and the sanitizer."""
