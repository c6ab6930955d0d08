"""Asking the driver which GPUs are present."""

from dataclasses import dataclass, replace

from optiml.core.records import Card
from optiml.toolchain.cards import known_card
from optiml.toolchain.driver import driver_version


@dataclass(frozen=True)
class Place:
    """A GPU by its ordinal, or with None the emulator standing in for the card."""

    card: Card
    ordinal: int | None = None
    uuid: str = ""
    is_exclusive: bool = False  # it admits one process at a time

    @property
    def is_gpu(self) -> bool:
        return self.ordinal is not None


def has_driver() -> bool:
    return driver_version() is not None


def driver_fault() -> str:
    """Why the driver offers no GPU, in its own words. Like `present_gpus`, this initialises it."""
    from cuda.bindings import driver

    (error,) = driver.cuInit(0)
    return str(error.name) if error else ""


def present_gpus() -> list[Place]:
    """This initialises the driver, which breaks a later fork, so library code calls it in a worker."""
    from cuda.bindings import driver

    return [] if driver_fault() else [_place(ordinal) for ordinal in range(driver.cuDeviceGetCount()[1])]


def _place(ordinal: int) -> Place:
    from cuda.bindings import driver

    device = driver.cuDeviceGet(ordinal)[1]

    def attribute(name: str) -> int:
        code = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(driver.cuDeviceGetAttribute(code, device)[1] or 0)

    card = Card(
        name=driver.cuDeviceGetName(256, device)[1].partition(b"\0")[0].decode(),
        capability=(attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")),
        sm_count=attribute("MULTIPROCESSOR_COUNT"),
        clock_ghz=attribute("CLOCK_RATE") / 1e6,
        dram_gb_per_s=2 * attribute("MEMORY_CLOCK_RATE") * attribute("GLOBAL_MEMORY_BUS_WIDTH") / 8 / 1e6,
        memory_bytes=driver.cuDeviceTotalMem(device)[1],
        l2_bytes=attribute("L2_CACHE_SIZE"),
        shared_bytes_per_sm=attribute("MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"),
        shared_bytes_per_block=attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        threads_per_sm=attribute("MAX_THREADS_PER_MULTIPROCESSOR"),
        blocks_per_sm=attribute("MAX_BLOCKS_PER_MULTIPROCESSOR"),
        registers_per_sm=attribute("MAX_REGISTERS_PER_MULTIPROCESSOR"),
    )
    if attribute("INTEGRATED") and (known := known_card(card.name)):  # the memory is the host's, of an unknown clock
        card = replace(card, dram_gb_per_s=known.dram_gb_per_s)
    is_exclusive = attribute("COMPUTE_MODE") == driver.CUcomputemode.CU_COMPUTEMODE_EXCLUSIVE_PROCESS.value
    return Place(card, ordinal, bytes(driver.cuDeviceGetUuid(device)[1].bytes).hex(), is_exclusive)
