"""From plain words to first kernels: drawing drafts from models, and choosing one to stand as the original."""
