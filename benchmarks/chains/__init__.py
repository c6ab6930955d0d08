"""The property test of the rewrites: random chains of moves keep the results of generated kernels."""
