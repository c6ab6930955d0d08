"""Applications and whole programs. docs/programs.md tells how each heavy kernel becomes a target."""
