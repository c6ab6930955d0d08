"""Approximate instructions. Each gets an error that the PTX ISA allows, as a pure function of operands and seed.

With exact results, code that relies on more than the ISA promises would pass here and fail on a GPU.
"""

from collections.abc import Callable

import numpy as np

from optiml.emulator.instructions.operands import F32, F64, S32, U32, Function, dtype_of
from optiml.emulator.instructions.rounding import narrow
from optiml.emulator.ufuncs import rounded

_TURN = np.array([1 / (2 * np.pi)], F32)
_LARGEST_DIVISOR = 2.0**126
_TINY = 1e-100
_MIXERS = np.array([0x85EBCA6B, 0xC2B2AE35], U32)


def _of_turns(function: Function) -> Function:
    """The hardware first scales an angle to turns in float32, so its error grows with the angle."""
    return lambda a: function(2 * np.pi * rounded("mul", "f32", "rz", 2)(a.astype(F32), _TURN).astype(F64))


def _divide_fast(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """It multiplies by the reciprocal, which underflows for the largest divisors."""
    return np.where(np.abs(b) > _LARGEST_DIVISOR, a * (1 / b * 0), a / b)


def _relative(size: float) -> Function:
    return lambda exact, a: np.array(size)


def _sine_error(exact: np.ndarray, a: np.ndarray) -> np.ndarray:
    """Absolute, even near zero. Towards a whole turn, the scaling uses up what is allowed."""
    return 2.0**-22 * np.fmax(1 - np.abs(a) / (2 * np.pi), 0) / np.fmax(np.abs(exact), _TINY)


def _tanh_error(size: float) -> Function:
    return lambda exact, a: np.fmin(size, 1 - np.abs(exact))


FUNCTIONS: dict[str, Function] = {
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "div": np.divide,
    "ex2": np.exp2,
    "lg2": np.log2,
    "sin": _of_turns(np.sin),
    "cos": _of_turns(np.cos),
    "tanh": np.tanh,
}
# The largest relative error before rounding, from the result and the last operand. Comments give the ISA's bound.
_ERRORS: dict[tuple[str, str], Function] = {
    ("rcp", "f32"): _relative(2.0**-24),  # 1 ulp
    ("sqrt", "f32"): _relative(2.0**-24),  # 2^-23
    ("rsqrt", "f32"): _relative(2.0**-24),  # 2^-22.9
    ("div", "f32"): _relative(1.5 * 2.0**-24),  # 2 ulp
    ("ex2", "f32"): _relative(1.5 * 2.0**-24),  # 2 ulp
    ("lg2", "f32"): lambda exact, a: 2.0**-23 / np.fmin(np.abs(exact) + _TINY, 1),  # 2^-22, absolute between 0.5 and 2
    ("sin", "f32"): _sine_error,  # 2^-20.5 within a turn
    ("cos", "f32"): _sine_error,
    ("tanh", "f32"): _tanh_error(2.0**-17),  # 2^-11, but Hopper gets nearly 17 bits right
    ("ex2", "f16"): _relative(2.0**-11),  # 2^-9.9
    ("ex2", "bf16"): _relative(2.0**-8),  # 2^-7
    ("tanh", "f16"): _tanh_error(2.0**-12),  # 2^-10.987, absolute
    ("tanh", "bf16"): _tanh_error(2.0**-9),  # 2^-8, absolute
}


def approximation(opcode: str, kind: str, is_full_range: bool) -> Callable[[int | None], Function]:
    """The instruction for each seed. Without one, it has only the errors that follow from how it works."""
    function = _divide_fast if opcode == "div" and not is_full_range else FUNCTIONS[opcode]
    dtype, error = dtype_of(kind), _ERRORS.get((opcode, kind.removesuffix("x2")))

    def for_seed(seed: int | None) -> Function:
        def approximate(*operands: np.ndarray) -> np.ndarray:
            wide = [operand.astype(F64) for operand in operands]
            result = function(*wide)
            if error and seed is not None:
                singles = [operand.astype(F32, copy=False) for operand in operands]
                noise = _noise(singles, seed) * _is_inexact(opcode, singles[-1])
                result *= 1 + noise.astype(F64) * error(result, wide[-1])
            return narrow(result, dtype)

        return approximate

    return for_seed


def _is_inexact(opcode: str, operand: np.ndarray) -> np.ndarray:
    """The hardware gets 2^n right, and the reciprocals and roots of powers of two, but not their logarithms."""
    if opcode == "lg2":
        return operand != 1
    return operand != np.rint(operand) if opcode == "ex2" else operand.view(U32) << 9 != 0


def _noise(operands: list[np.ndarray], seed: int) -> np.ndarray:
    """Between -1 and 1."""
    state = np.array(seed * 0x9E3779B1 % 2**32, U32)
    for operand in operands:
        state = (state ^ operand.view(U32)) * _MIXERS[0]
        state = (state ^ state >> 15) * _MIXERS[1]
    return state.view(S32).astype(F32) * 2.0**-31
