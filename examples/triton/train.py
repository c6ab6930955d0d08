"""A few steps of a tiny model, whose normalisation is in layers.py. `python train.py [ROWS]`."""

import sys

import torch
from layers import rms_norm

rows = int(sys.argv[1]) if sys.argv[1:] else 8192
x, target = torch.randn(2, rows, 4096, device="cuda")
gain = torch.ones(4096, device="cuda", requires_grad=True)
for step in range(3):
    loss = (rms_norm(x) * gain - target).square().mean()
    loss.backward()
    gain.data -= 100 * gain.grad
    gain.grad = None
    print(f"step {step}: loss {loss.item():.4f}")
