import importlib.util

import pytest


@pytest.fixture(autouse=True)
def libraries():
    if not all(map(importlib.util.find_spec, ["torch", "triton"])):
        pytest.skip("needs PyTorch and Triton")
