"""What each distribution means for each type of number."""

import zlib

import numpy as np

from optiml.core.workload import Allocation, Generated, Stored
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
    "nonfinite": ("nonfinite", 0, 1),
    "highest": ("normal", 0, 1),
    "poison": ("poison", 0, 0),
}
# Sixteen bits have room for neither the range nor the digits of the above.
_SHORT_FLOATS = _FLOATS | {"large": ("normal", 0, 8), "tiny": ("normal", 0, 0.02), "shifted": ("normal", 6, 0.25)}
_SHORT_FLOATS |= {"wide": ("wide", 0, 3)}
_INTEGER_RANGE = 1 << 20


def write_contents(arrays: Arrays, address: int, allocation: Allocation) -> None:
    contents = allocation.contents
    lanes = views(address, allocation.element, allocation.count)
    if isinstance(contents, Stored):
        arrays.write(address, np.load(contents.path, mmap_mode="r"))
        for lane in lanes:
            if lane.is_float and contents.scale != 1:
                arrays.convert(lane, lane, contents.scale)
        return
    for index, lane in enumerate(lanes):
        seed = zlib.crc32(f"{index} {contents.seed}".encode())
        arrays.fill(lane, *_recipe(lane, contents), seed)


def _recipe(lane: View, contents: Generated) -> Recipe:
    name = contents.distribution
    if lane.is_float or name == "poison":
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
