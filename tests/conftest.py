import functools

import pytest

from optiml.workers.detect import has_driver, present_gpus
from optiml.workers.worker import Pool


@functools.cache
def has_gpu():
    if not has_driver():
        return False
    pool = Pool(1)
    try:
        return bool(pool.run(present_gpus))
    finally:
        pool.close()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """No test learns from another, or from the user's own runs."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("OPTIML_HOME", str(folder))
    return folder


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param
