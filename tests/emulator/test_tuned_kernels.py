"""Tuned kernels of the benchmark suite run correctly, with no false race or fault."""

from pathlib import Path

import numpy as np
import pytest

from tests.emulator.arrays import device, findings, zeros

SUITE = Path(__file__).parents[2] / "benchmarks" / "suite"


def normal(*shape, dtype=np.float32):
    return device(np.random.default_rng(shape).standard_normal(shape), dtype)


def softmax(x):
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def matmul(dtype=np.float32, m=67, n=45, k=131):
    a, b = normal(m, k, dtype=dtype), normal(k, n, dtype=dtype)
    return [a, b, zeros(m * n, dtype), m, n, k], 2, a.astype(float) @ b


def int4_gemm():
    x, scales = normal(5, 384, dtype=np.float16), normal(77, 3, dtype=np.float16)
    packed = device(np.random.default_rng(0).integers(0, 256, (77, 192)), np.uint8)
    weights = (np.stack([packed & 15, packed >> 4], axis=-1).reshape(77, 3, 128) - 8.0) * scales[..., None]
    return [x, packed, scales, zeros(5 * 77, np.float16), 5, 77, 384], 3, x @ weights.reshape(77, 384).T


def attention():
    q, k, v = (device(part) for part in normal(3, 3, 45, 24))
    return [q, k, v, zeros(q.size), 3, 45, 24], 3, softmax(q.astype(float) @ k.swapaxes(1, 2) / 24**0.5) @ v


def causal_attention():
    q, k, v = (device(part, np.float16) for part in normal(3, 2, 300, 72))
    scores = q.astype(float) @ k.swapaxes(1, 2) / 72**0.5
    return [q, k, v, zeros(q.size, np.float16), 2, 300, 72], 3, softmax(np.where(np.tri(300), scores, -np.inf)) @ v


def topk():
    x = normal(37, 1001)
    return [x, zeros(37 * 7), 37, 1001, 7], 1, -np.sort(-x)[:, :7]


def dot():
    a, b = (device(np.abs(part)) for part in normal(2, 10007))
    return [a, b, zeros(1), 10007], 2, a.astype(float) @ b


@pytest.mark.parametrize(
    ("path", "case", "tolerance"),
    [
        ("oneshot/matmul.cu", matmul, 1e-6),
        ("oneshot/hgemm.cu", lambda: matmul(np.float16), 1e-3),
        ("oneshot/hgemm.cu", lambda: matmul(np.float16, 300, 264, 392), 1e-3),
        ("hard/oneshot/causal_attention.cu", causal_attention, 1e-3),
        ("oneshot/attention.cu", attention, 2e-6),
        ("oneshot/dot.cu", dot, 1e-6),
        ("hard/oneshot/int4_gemm.cu", int4_gemm, 1e-3),
        ("hard/oneshot/topk.cu", topk, 0),
    ],
)
def test_a_tuned_kernel_runs_cleanly_and_correctly(load, path, case, tolerance):
    arguments, output, expected = case()
    execution = load(SUITE / path, "solve").run("solve", **{f"arg{at}": value for at, value in enumerate(arguments)})
    assert findings(execution) == []
    assert np.abs(arguments[output] - np.ravel(expected)).max() <= tolerance * np.abs(expected).max()
