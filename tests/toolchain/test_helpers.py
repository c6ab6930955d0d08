"""OptiML's own code for a GPU builds and loads, which takes no GPU. CI runs this under each toolkit."""

import ctypes
import os

import pytest

from optiml.device.arrays import arrays_library
from optiml.device.cuda import timing_library


@pytest.mark.parametrize("make", [timing_library, arrays_library])
def test_a_gpus_helper_builds_and_has_all_its_symbols(make):
    assert ctypes.CDLL(str(make("75")), os.RTLD_NOW)
