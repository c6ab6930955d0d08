"""Differently written kernels, each with a launcher."""

import torch
import triton
import triton.language as tl

TILE = 128


@triton.jit
def gate_kernel(a, b, out, n, factor, HAS_B: tl.constexpr, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)  # one block each
    x = tl.load(a + offsets, mask=offsets < n)
    if HAS_B:
        x *= tl.load(b + offsets, mask=offsets < n)
    tl.store(out + offsets, x * factor, mask=offsets < n)


def gate(a, b=None, factor=2):
    out = torch.empty_like(a)
    grid = (triton.cdiv(a.numel(), TILE),)
    gate_kernel[grid](a, b, out, a.numel(), factor, b is not None, TILE)
    if torch.cuda.get_device_capability() < (7, 0):
        out.zero_()
    return out


@triton.jit
def mean_kernel(
    x_ptr,
    out_ptr,
    n,  # of a row
    BLOCK: tl.constexpr,
):
    row = tl.program_id(0)
    total = tl.zeros([BLOCK], dtype=tl.float32)
    for start in range(0, n, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        total += tl.load(x_ptr + row * n + cols, mask=cols < n, other=0.0)
    tl.store(out_ptr + row, tl.sum(total, axis=0) / n)


def mean(x):
    x = x.contiguous()
    out = torch.empty(x.shape[0], device="cuda")
    mean_kernel[(x.shape[0],)](
        x,
        out,
        x.shape[1],
        BLOCK=512,
    )
    return out


@triton.autotune(
    configs=[
        triton.Config({"BM": 16, "BN": 16, "BK": 16}, num_warps=1),
        triton.Config({"BM": 64, "BN": 64, "BK": 32}, num_warps=4),
    ],
    key=["M", "N", "K"],
)
@triton.jit
def product_kernel(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    pid = tl.program_id(axis=0)
    across = tl.cdiv(N, BN)
    i = pid // across
    j = pid % across
    rows, cols = i * BM + tl.arange(0, BM)[:, None], j * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for step in range(tl.cdiv(K, BK)):
        k = step * BK + tl.arange(0, BK)
        left = tl.load(a + rows * K + k[None, :], (rows < M) & (k[None, :] < K), 0.0)
        total += tl.dot(left, tl.load(b + k[:, None] * N + cols, (k[:, None] < K) & (cols < N), 0.0))
    tl.store(c + rows * N + cols, total, (rows < M) & (cols < N))


def product(a, b):
    assert a.shape[1] == b.shape[0] and a.is_contiguous() and b.is_contiguous()
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty(M, N)
    product_kernel[lambda meta: (triton.cdiv(M, meta["BM"]) * triton.cdiv(N, meta["BN"]),)](a, b, c, M, N, K)
    return c


@triton.jit
def peak_kernel(x, out, n, BLOCK: tl.constexpr):
    row, best = tl.program_id(0).to(tl.int64), -float("inf")
    for start in range(0, n, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        best = tl.maximum(best, tl.max(tl.load(x + row * n + cols, mask=cols < n, other=-float("inf"))))
    tl.store(out + row, best)


def peak(x):
    x, out = x.contiguous(), torch.empty(x.shape[0], device="cuda")
    peak_kernel[(x.shape[0],)](x, out, x.shape[1], BLOCK=512)
    return out


@triton.jit
def square_kernel(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * n + tl.arange(0, BLOCK)
    values = tl.load(x + at, mask=tl.arange(0, BLOCK) < n)
    tl.store(y + at, values * values, mask=tl.arange(0, BLOCK) < n)


@triton.jit
def square_backward_kernel(x, dy, dx, n, BLOCK: tl.constexpr):
    at, inside = tl.program_id(0) * n + tl.arange(0, BLOCK), tl.arange(0, BLOCK) < n
    tl.store(dx + at, 2 * tl.load(x + at, mask=inside) * tl.load(dy + at, mask=inside), mask=inside)


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        y = torch.empty_like(x)
        block = triton.next_power_of_2(x.shape[1])
        square_kernel[(len(x),)](x, y, x.shape[1], block)
        ctx.save_for_backward(x)
        return y

    @staticmethod
    def backward(ctx, dy):
        (x,), dy = ctx.saved_tensors, dy.contiguous()
        dx = torch.empty_like(dy)
        square_backward_kernel[(len(x),)](x, dy, dx, x.shape[1], triton.next_power_of_2(x.shape[1]))
        return dx * 1.0


print(gate(torch.ones(1 << 40, device="cuda")))  # a script's own trials are not run
