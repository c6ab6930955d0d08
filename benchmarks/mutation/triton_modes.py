"""Model-written Triton functions with modes and optional arguments, for the edits in triton_edits.toml."""

import torch
import triton
import triton.language as tl

REDUCTIONS = {"none": 0, "sum": 1, "mean": 2}


@triton.jit
def norm_kernel(x_ptr, w_ptr, b_ptr, y_ptr, n, eps, CENTRED: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64) * n
    sums, squares = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    mean = 0.0
    if CENTRED:
        for start in range(0, n, BLOCK):
            cols = start + tl.arange(0, BLOCK)
            sums += tl.load(x_ptr + row + cols, mask=cols < n, other=0.0).to(tl.float32)
        mean = tl.sum(sums) / n
    for start in range(0, n, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row + cols, mask=cols < n, other=0.0).to(tl.float32)
        x = tl.where(cols < n, x - mean, 0.0)
        squares += x * x
    scale = 1 / tl.sqrt(tl.sum(squares) / n + eps)
    for start in range(0, n, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        y = (tl.load(x_ptr + row + cols, mask=cols < n).to(tl.float32) - mean) * scale
        y *= tl.load(w_ptr + cols, mask=cols < n)
        if b_ptr is not None:
            y += tl.load(b_ptr + cols, mask=cols < n)
        tl.store(y_ptr + row + cols, y, mask=cols < n)


def norm(x, weight, bias=None, eps=1e-5, centred=False):
    assert weight.shape == x.shape[-1:]
    rows = x.reshape(-1, x.shape[-1]).contiguous()
    if bias is not None:
        bias = bias.contiguous()
    y = torch.empty_like(rows)
    norm_kernel[(len(rows),)](rows, weight.contiguous(), bias, y, rows.shape[1], eps, centred, BLOCK=256)
    return y.view(x.shape)


@triton.jit
def loss_kernel(x_ptr, target_ptr, loss_ptr, n, ignored, cap, divisor, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    target, cols = tl.load(target_ptr + row), tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * n + cols, mask=cols < n, other=0.0).to(tl.float32)
    if cap is not None:
        x = cap * (2 * tl.sigmoid(2 * x / cap) - 1)
    x = tl.where(cols < n, x, -float("inf"))
    x -= tl.max(x)
    loss = tl.log(tl.sum(tl.exp(x))) - tl.sum(tl.where(cols == target, x, 0.0))
    tl.store(loss_ptr + row, tl.where(target == ignored, 0.0, loss) / divisor)


def loss(logits, target, ignore_index=-100, reduction="mean", softcap=None):
    (rows, n), mode = logits.shape, REDUCTIONS[reduction]
    assert target.shape == (rows,)
    losses = torch.empty(rows, dtype=torch.float32, device=logits.device)
    block, divisor = triton.next_power_of_2(n), rows if mode == 2 else 1
    loss_kernel[(rows,)](logits.contiguous(), target.contiguous(), losses, n, ignore_index, softcap, divisor, block)
    return losses.sum() if mode else losses


@triton.jit
def fold_kernel(x_ptr, y_ptr, outer_stride, inner_stride, n, OP: tl.constexpr, BLOCK: tl.constexpr):
    x_ptr += tl.program_id(0).to(tl.int64) * outer_stride
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + at * inner_stride, mask=at < n, other=0.0).to(tl.float32)
        if OP == "abs":
            x = tl.abs(x)
        elif OP == "square":
            x = x * x
        total += x
    tl.store(y_ptr + tl.program_id(0), tl.sum(total))


def fold(x, dim=1, op="plain"):
    assert x.dim() == 2
    dim %= 2
    y = x.new_empty(x.shape[1 - dim])
    fold_kernel[(len(y),)](x, y, x.stride(1 - dim), x.stride(dim), x.shape[dim], op, BLOCK=128)
    return y


@triton.jit
def smooth_kernel(x_ptr, y_ptr, n, WINDOW: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK], tl.float32)
    for back in range(WINDOW):
        total += tl.load(x_ptr + at - back, mask=(at >= back) & (at < n), other=0.0).to(tl.float32)
    tl.store(y_ptr + at, total / WINDOW, mask=at < n)


def smooth(x, window=4):
    assert window > 0
    x = x.contiguous()
    y = torch.empty_like(x)
    smooth_kernel[(triton.cdiv(x.numel(), 256),)](x, y, x.numel(), window, BLOCK=256)
    return y
