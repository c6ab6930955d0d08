"""One run of two sources on the emulator: far cheaper than the checker, and sure to reach the new kernels."""

import ctypes
from dataclasses import replace

import numpy as np

from optiml.emulator import Machine, Region, runtime_library
from optiml.toolchain.build import build, link
from optiml.toolchain.cards import card_named
from tests.emulator.arrays import device, findings
from tests.rewrites.support import program_of


def integers(count, dtype=np.float32):
    """Small ones, so that sums are exact in any order and ties are common."""
    return np.random.default_rng(count).integers(-4, 5, count).astype(dtype)


def _run(text, arguments, arch="90a", **card):
    built, machine = build(program_of(text), arch), Machine(replace(card_named("H100"), **card))
    module = machine.load(link(built, runtime_library()), built.ptx, built.resources)
    copies = [device(value, value.dtype) if isinstance(value, np.ndarray) else value for value in arguments]
    arrays = [value for value in copies if isinstance(value, np.ndarray)]
    values = [ctypes.c_void_p(value.ctypes.data) if isinstance(value, np.ndarray) else value for value in copies]
    regions = [Region(f"array {at}", array.ctypes.data, array.nbytes) for at, array in enumerate(arrays)]
    execution = machine.run(module, lambda: module.library.solve(*values), regions, seconds=120)
    error = module.library.cudaPeekAtLastError()
    module.close()
    assert findings(execution) == [] and not error
    ran = {symbol for symbol, _ in execution.covered}
    return arrays, {kernel.name: kernel.symbol in ran for kernel in built.resources}


def assert_runs(text, *arguments):
    """Without faults or races."""
    _run(text, arguments)


def assert_runs_alike(before, after, *arguments, rtol=2e-7, atol=0, arch="90a"):
    """Without faults or races, every added kernel runs, and all arrays end up equal but for a last bit."""
    (expected, old), (found, new) = _run(before, arguments), _run(after, arguments, arch)
    assert all(has_run for name, has_run in new.items() if name not in old)
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a.astype(np.float64), b.astype(np.float64), rtol=rtol, atol=atol)


def assert_falls_back_with_less_shared_memory(before, after, *arguments):
    """Only the old kernels run. No error is left for the user's own check, which `_run` would find."""
    (expected, old), (found, new) = _run(before, arguments), _run(after, arguments, shared_bytes_per_block=4 << 10)
    assert {name for name in new if new[name]} == {name for name in old if old[name]}
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_array_equal(a, b)
