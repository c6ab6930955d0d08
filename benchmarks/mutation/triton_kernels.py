"""Model-written Triton kernels to mutate, beside those of the example."""

import torch
import triton
import triton.language as tl


@triton.jit
def softmax_kernel(x_ptr, y_ptr, row_stride, col_stride, n, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    x_ptr += row * row_stride
    peak, total = -float("inf"), 0.0
    for start in range(0, n, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + cols * col_stride, mask=cols < n, other=-float("inf"))
        higher = tl.maximum(peak, tl.max(x, axis=0))
        total = total * tl.exp(peak - higher) + tl.sum(tl.exp(x - higher), axis=0)
        peak = higher
    for start in range(0, n, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + cols * col_stride, mask=cols < n, other=0.0)
        tl.store(y_ptr + row * n + cols, tl.exp(x - peak) / total, mask=cols < n)


def softmax(x):
    y = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    softmax_kernel[(x.shape[0],)](x, y, x.stride(0), x.stride(1), x.shape[1], BLOCK=512)
    return y


@triton.jit
def bias_gelu_kernel(x_ptr, bias_ptr, y_ptr, count, width, slope, IS_LEAKY: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, mask=at < count) + tl.load(bias_ptr + at % width, mask=at < count)
    if IS_LEAKY:  # noqa: SIM108
        y = tl.where(x > 0, x, slope * x)
    else:
        y = x * tl.sigmoid(1.5957691 * (x + 0.044715 * x * x * x))
    tl.store(y_ptr + at, y, mask=at < count)


def bias_gelu(x, bias, slope=0.1, is_leaky=False):
    assert x.shape[1] == len(bias)
    x, bias = x.contiguous(), bias.contiguous()
    y = torch.empty_like(x)
    bias_gelu_kernel[((x.numel() + 1023) // 1024,)](x, bias, y, x.numel(), len(bias), slope, is_leaky, BLOCK=1024)
    return y


@triton.jit
def embed_kernel(table_ptr, ids_ptr, out_ptr, tokens, width, ROWS: tl.constexpr, COLS: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    ids = tl.load(ids_ptr + rows, mask=rows < tokens, other=0)
    for start in range(0, width, COLS):
        cols = start + tl.arange(0, COLS)
        inside = (rows[:, None] < tokens) & (cols[None, :] < width)
        values = tl.load(table_ptr + ids[:, None] * width + cols[None, :], mask=inside)
        tl.store(out_ptr + rows[:, None].to(tl.int64) * width + cols[None, :], values, mask=inside)


def embed(table, ids):
    table, ids = table.contiguous(), ids.contiguous()
    out = table.new_empty((len(ids), table.shape[1]))
    embed_kernel[(triton.cdiv(len(ids), 8),)](table, ids, out, len(ids), table.shape[1], ROWS=8, COLS=128)
    return out
