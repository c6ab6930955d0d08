"""Asking the driver which GPUs are present."""

import ctypes
from dataclasses import dataclass

from optiml.core.records import Card

_DRIVER = "libcuda.so.1"
# CUdevice_attribute, from cuda.h.
_CLOCK_KHZ, _SM_COUNT, _MEMORY_KHZ, _BUS_BITS, _L2_BYTES, _THREADS_PER_SM = 13, 16, 36, 37, 38, 39
_MAJOR, _MINOR, _SHARED_PER_SM, _REGISTERS_PER_SM, _SHARED_OPT_IN, _BLOCKS_PER_SM = 75, 76, 81, 82, 97, 106


@dataclass(frozen=True)
class Place:
    """A GPU by its ordinal, or with None the emulator standing in for the card."""

    card: Card
    ordinal: int | None = None
    uuid: str = ""

    @property
    def is_gpu(self) -> bool:
        return self.ordinal is not None


def has_driver() -> bool:
    try:
        ctypes.CDLL(_DRIVER)
    except OSError:
        return False
    return True


def present_gpus() -> list[Place]:
    """This initialises the driver, which breaks a later fork, so library code calls it in a worker."""
    driver, count = ctypes.CDLL(_DRIVER), ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    return [_place(driver, ordinal) for ordinal in range(count.value)]


def _place(driver: ctypes.CDLL, ordinal: int) -> Place:
    device, name, memory = ctypes.c_int(), ctypes.create_string_buffer(256), ctypes.c_size_t()
    driver.cuDeviceGet(ctypes.byref(device), ordinal)
    driver.cuDeviceGetName(name, len(name), device)
    driver.cuDeviceTotalMem_v2(ctypes.byref(memory), device)

    def attribute(code: int) -> int:
        value = ctypes.c_int()
        driver.cuDeviceGetAttribute(ctypes.byref(value), code, device)
        return value.value

    card = Card(
        name=name.value.decode(),
        capability=(attribute(_MAJOR), attribute(_MINOR)),
        sm_count=attribute(_SM_COUNT),
        clock_ghz=attribute(_CLOCK_KHZ) / 1e6,
        dram_gb_per_s=2 * attribute(_MEMORY_KHZ) * attribute(_BUS_BITS) / 8 / 1e6,
        memory_bytes=memory.value,
        l2_bytes=attribute(_L2_BYTES),
        shared_bytes_per_sm=attribute(_SHARED_PER_SM),
        shared_bytes_per_block=attribute(_SHARED_OPT_IN),
        threads_per_sm=attribute(_THREADS_PER_SM),
        blocks_per_sm=attribute(_BLOCKS_PER_SM),
        registers_per_sm=attribute(_REGISTERS_PER_SM),
    )
    uuid = ctypes.create_string_buffer(16)
    driver.cuDeviceGetUuid_v2(uuid, device)
    return Place(card, ordinal, uuid.raw.hex())
