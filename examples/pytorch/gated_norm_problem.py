"""A problem file in KernelBench's style.

optiml generate examples/pytorch/gated_norm_problem.py --model MODEL
"""

import torch
from torch import nn


class Model(nn.Module):
    """Gates each row by a sigmoid, scales it to a root mean square of one, and applies a weight."""

    def __init__(self, features, eps=1e-5):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(features) + 0.5)
        self.eps = eps

    def forward(self, x, gate):
        gated = x * torch.sigmoid(gate)
        return gated * torch.rsqrt(gated.square().mean(-1, keepdim=True) + self.eps) * self.weight


batch_size = 8192
features = 2048


def get_inputs():
    return [torch.randn(batch_size, features), torch.randn(batch_size, features)]


def get_init_inputs():
    return [features]
