"""What NVIDIA's driver can tell without being initialised, which would break a later fork."""

import contextlib
from collections.abc import Iterator
from typing import Any


def driver_version() -> tuple[int, int] | None:
    """The newest CUDA release that the driver serves, or None if there is no driver."""
    try:
        from cuda.bindings import driver

        error, version = driver.cuDriverGetVersion()
    except (ImportError, RuntimeError):  # the bindings exist only where CUDA does, and raise without libcuda
        return None
    return None if error else cuda_release(version)


def cuda_release(version: int) -> tuple[int, int]:
    """CUDA's own numbering: 12040 is 12.4."""
    return version // 1000, version % 1000 // 10


@contextlib.contextmanager
def management() -> Iterator[Any]:
    """NVML. It raises `pynvml.NVMLError` where it cannot tell, as on many Jetsons and virtual GPUs."""
    import pynvml

    pynvml.nvmlInit()
    try:
        yield pynvml
    finally:
        pynvml.nvmlShutdown()


def installed_archs() -> set[str]:
    """Of this machine's GPUs, such as "86"."""
    from pynvml import NVMLError

    with contextlib.suppress(NVMLError), management() as nvml:
        handles = map(nvml.nvmlDeviceGetHandleByIndex, range(nvml.nvmlDeviceGetCount()))
        return {"{}{}".format(*nvml.nvmlDeviceGetCudaComputeCapability(handle)) for handle in handles}
    return set()
