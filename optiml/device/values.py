"""What each distribution means for each type of number."""

import math
import zlib
from collections.abc import Callable

import numpy as np

from optiml.core.signature import numpy_dtype
from optiml.core.workload import Allocation, Generated, Planted, Stored
from optiml.device.arrays import Arrays, View, views

Recipe = tuple[str, float, float]  # a shape of arrays.cu, its offset and its scale

_FLOATS: dict[str, Recipe] = {
    "normal": ("normal", 0, 1),
    "negative": ("folded", -0.1, -1),
    "positive": ("folded", 0.1, 1),
    "large": ("normal", 0, 100),
    "tiny": ("normal", 0, 1e-6),
    "shifted": ("normal", 1000, 1),
    "integers": ("integers", -3, 7),
    "sparse": ("sparse", 0, 1),
    "wide": ("wide", 0, 10),
    "rising": ("rising", -2, 4),
    "highest": ("normal", 0, 1),
    "impulse": ("integers", 0, 0),
    "poison": ("poison", 0, 0),
}
# Sixteen bits have room for neither the range nor the digits of the above.
_SHORT_FLOATS = _FLOATS | {"large": ("normal", 0, 8), "tiny": ("normal", 0, 0.02), "shifted": ("normal", 6, 0.25)}
_SHORT_FLOATS |= {"wide": ("wide", 0, 3)}
_INTEGER_RANGE = 1 << 20
# By type: the exponents of the least normal number, and of the least that overflows.
_EXPONENTS = {"float16": (-14, 16), "bfloat16": (-126, 128), "float32": (-126, 128), "float64": (-1022, 1024)}
# As shares of that range. A product of two or three of these is well inside it or well beyond, so that the order of
# a sum does not decide whether it overflows.
_HUGE_EXPONENTS = np.array([12, 17, 22, 48, 96]) / 128
_FAR_EXPONENT = 102 / 128
_REGROUPED_ROWS = 64  # of each so many, runs of 1, 2, 4 and up to half become one row
_VARIED = ("huge", "minute", "deep", "high", "largest")


def stored_bytes(allocation: Allocation, contents: Stored) -> np.ndarray:
    """Writes to them are private."""
    data: np.ndarray = np.load(contents.path, mmap_mode="c" if allocation.count else None)
    if contents.regrouped:
        offsets = data.view(allocation.element.dtype)
        runs, at = np.divmod(np.arange(offsets.size - 1), _REGROUPED_ROWS)
        offsets[:-1] = offsets[runs * _REGROUPED_ROWS + (1 << np.frexp(at)[1]) // 2]
    return data


def holds_offsets(allocation: Allocation) -> bool:
    """Whether it rises from zero, as the starts of a sparse matrix's rows do."""
    element, contents = allocation.element, allocation.contents
    if not isinstance(contents, Stored) or not element.has_integers or element.lanes[0].itemsize != element.size:
        return False
    values = stored_bytes(allocation, contents).view(element.dtype)
    return values.size > 2 and values[0] == 0 < values[-1] and bool((values[1:] >= values[:-1]).all())


def write_contents(arrays: Arrays, address: int, allocation: Allocation) -> None:
    contents = allocation.contents
    lanes = views(address, allocation.element, allocation.count)
    if isinstance(contents, Stored):
        data = stored_bytes(allocation, contents)
        arrays.write(address, data)
        done = data.nbytes
        while 0 < done < allocation.nbytes:
            arrays.copy(address + done, address, min(done, allocation.nbytes - done))
            done *= 2
        for lane in lanes:
            if lane.is_float and contents.scale != 1:
                arrays.convert(lane, lane, contents.scale)
        return
    for index, lane in enumerate(lanes):
        arrays.fill(lane, *_recipe(lane, contents), _seed(index, contents))
    if contents.distribution == "impulse":
        for lane in views(address, allocation.element, min(allocation.count, 1)):
            arrays.fill(lane, "integers", lane.is_float or contents.limit is None, 0, 0)
    _plant(arrays, lanes, contents)


def nudge(arrays: Arrays, address: int, allocation: Allocation, bits: Callable[[str], int], seed: int) -> None:
    """Move the floats by one unit in the bit that `bits` gives for their type. Values planted exactly stay."""
    lanes, contents = views(address, allocation.element, allocation.count), allocation.contents
    for lane in (lane for lane in lanes if lane.is_float):
        arrays.nudge(lane, bits(lane.dtype), seed)
    if isinstance(contents, Generated) and contents.planted and contents.planted.values not in _VARIED:
        _plant(arrays, lanes, contents)


def _seed(lane: int, contents: Generated) -> int:
    return zlib.crc32(f"{lane} {contents.seed}".encode())


def _plant(arrays: Arrays, lanes: list[View], contents: Generated) -> None:
    planted = contents.planted
    for index, lane in enumerate(lanes):
        if planted and (values := _planted_values(lane, planted)).size:
            arrays.plant(lane, values, planted.spread, _seed(index, contents), vary=planted.values in _VARIED)


def _planted_values(lane: View, planted: Planted) -> np.ndarray:
    if not lane.is_float:
        is_wanted = isinstance(planted.values, tuple) and lane.dtype != "bool"
        return np.array([each for each in planted.values if is_wanted and isinstance(each, int)])
    dtype, (least, most) = numpy_dtype(lane.dtype), _EXPONENTS[lane.dtype]
    if isinstance(planted.values, tuple):
        floats = [each for each in planted.values if isinstance(each, float) and math.frexp(each)[1] < most]
        exact = np.array(floats).astype(dtype)
        return np.concatenate([exact, *(np.nextafter(exact, np.array(side, dtype)) for side in (-np.inf, np.inf))])
    huge, smallest = np.exp2(np.round(_HUGE_EXPONENTS * most)), float(np.nextafter(*np.array([0, 1], dtype)))
    magnitudes = {
        "zeros": [0.0, 0.0, smallest, 2.0 ** (least - 1), 0.3 * 2.0**least, 2.0**least],
        "huge": huge,
        "minute": 1 / huge,
        "largest": [2.0 ** (most - 1), 2.0 ** (most - 2)],
    }
    signed = {
        "-0": [-0.0],
        "nan": [np.nan],
        "-inf": [-np.inf],
        "+inf": [np.inf],
        "nonfinite": [np.nan, np.inf, -np.inf],
    }
    signed |= {"deep": [-(2.0 ** round(_FAR_EXPONENT * most))], "high": [2.0 ** round(_FAR_EXPONENT * most)]}
    if planted.values in signed:
        return np.array(signed[planted.values])
    return np.outer([1.0, -1.0], np.array(magnitudes[planted.values])).ravel()


def _recipe(lane: View, contents: Generated) -> Recipe:
    name = contents.distribution
    if lane.is_float or name in ("impulse", "poison"):
        return (_SHORT_FLOATS if lane.size == 2 else _FLOATS)[name]
    low, end = (0, 2) if lane.dtype == "bool" else (int(np.iinfo(lane.dtype).min), int(np.iinfo(lane.dtype).max) + 1)
    if contents.limit is not None:
        low, end = 0, min(end, contents.limit)
    elif name in ("large", "wide"):
        return "bits", 0, 0
    else:
        low, end = max(low, -_INTEGER_RANGE), min(end, _INTEGER_RANGE)
    few = min(4, end)
    recipes: dict[str, Recipe] = {
        "negative": ("integers", low, max(-low, 1)),
        "positive": ("integers", 0, end),
        "tiny": ("integers", 0, min(2, end)),
        "shifted": ("integers", end - few, few),
        "integers": ("integers", 0, few),
        "highest": ("integers", end - 1, 1),
        "sparse": ("sparse", 0, end),
        "rising": ("rising", low, end - low),
    }
    return recipes.get(name, ("integers", low, end - low))
