"""The Python half of the stand-in runtime: what the calls that runtime.cpp forwards do."""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

import numpy as np

from optiml.core.records import Card, Dim3
from optiml.emulator import tensor_map
from optiml.emulator.fence import Fence
from optiml.emulator.kernel import DEFAULT_SHARED_LIMIT, GRID_WORKSPACE, MAX_BLOCK, MAX_GRID, Kernel, Launch
from optiml.emulator.memory import Buffer, allocate, host_bytes, poison
from optiml.emulator.module import Module
from optiml.emulator.results import CannotRunError, Fault, FaultError
from optiml.emulator.state import Run
from optiml.toolchain.native import host_binary

INVALID_VALUE, OUT_OF_MEMORY, INVALID_CONFIGURATION, INVALID_SYMBOL, LAUNCH_FAILURE = 1, 2, 9, 13, 719

TO_DEVICE, FROM_DEVICE = (1, 3), (2, 3)  # of cudaMemcpyKind
UNREGISTERED, PINNED, ON_DEVICE = 0, 1, 2  # of cudaMemoryType
_POISONED_BYTES = 1 << 26  # of an allocation; the rest stays zero, and unmapped until it is used
_SKETCHED_BYTES = 1 << 20  # of a memset or copy in a trace or a sampled run
_CALLS_IGNORED = 10_000
_WORK = frozenset({"launch", "fill", "copy", "copy_to_symbol", "copy_from_symbol"})
_HANDLER = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint64), ctypes.c_int)


@functools.cache
def runtime_library() -> Path:
    """The stand-in for libcudart, to link programs against."""
    return host_binary(Path(__file__).with_name("runtime.cpp"))


@functools.cache
def _stand_in() -> ctypes.CDLL:
    return ctypes.CDLL(str(runtime_library()))


class Host(Protocol):
    """The memory of the program's host code."""

    def read(self, address: int, nbytes: int) -> bytes: ...

    def text(self, address: int) -> str: ...

    def write(self, address: int, data: bytes) -> None: ...


class _ThisProcess:
    def read(self, address: int, nbytes: int) -> bytes:
        return ctypes.string_at(address, nbytes)

    def text(self, address: int) -> str:
        return ctypes.string_at(address).decode()

    def write(self, address: int, data: bytes) -> None:
        ctypes.memmove(address, data, len(data))


class Runtime:
    """Serves one call of a program. A method `on_x` answers runtime.cpp's `forward("x", ...)` with an error code."""

    host: Host = _ThisProcess()
    current: "Runtime | None" = None  # the one that is serving, for host code that is Python and calls it directly

    def __init__(self, module: Module, run: Run, execute: Callable[[Run, Launch], None], tracing: bool) -> None:
        self.module = module
        self.run = run
        self.execute = execute
        self.tracing = tracing
        self.stopped: BaseException | None = None
        self.refusal: Fault | None = None  # the first launch that CUDA would refuse; the program goes on, as on a GPU
        self.ignored = 0
        self.fence = Fence(run.memory)
        self.cooperative = self.overlapping = False  # of the next launch
        self.cluster: Dim3 | None = None
        run.streams.several = module.has_streams

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        handler = _HANDLER(self._handle)
        _stand_in().optiml_set_handler(handler)
        Runtime.current = self
        try:
            with np.errstate(all="ignore"):
                yield
        finally:
            _stand_in().optiml_set_handler(None)
            Runtime.current = None
        if self.stopped and not isinstance(self.stopped, FaultError | CannotRunError):
            raise self.stopped

    def _handle(self, name: bytes, arguments: "ctypes._Pointer[ctypes.c_uint64]", count: int) -> int:
        try:
            if self.stopped and name.decode() in _WORK:
                # An error would make many programs exit, and the finding would go with them. But a host loop
                # that waits for a result needs one in the end.
                self.ignored += 1
                return LAUNCH_FAILURE if self.ignored > _CALLS_IGNORED else 0
            with self.fence.lowered():
                return getattr(self, f"on_{name.decode()}")(*arguments[:count]) or 0
        except BaseException as error:  # ctypes would print it and carry on
            self.stopped = self.stopped or error
            return 0

    def on_register(self, host_address: int, name: int) -> None:
        self.module.registered[host_address] = self.host.text(name)

    def on_register_managed(self, host_pointer: int, name: int) -> None:
        address = self.module.symbols[self.host.text(name)]
        self.on_register(address, name)
        self.put(host_pointer, address)

    def on_refuse(self, what: int) -> None:
        raise CannotRunError(f"The emulator cannot run {self.host.text(what)}.")

    def on_cooperate(self) -> None:
        self.cooperative = True

    def on_overlap(self) -> None:
        self.overlapping = True

    def on_cluster(self, x: int, y: int, z: int) -> None:
        self.cluster = x, y, z

    def on_create_stream(self) -> None:
        self.module.has_streams = self.run.streams.several = True

    def on_use_stream(self, stream: int) -> None:
        self.run.streams.current = stream

    def on_record(self, event: int, stream: int) -> None:
        self.run.streams.record(event, stream)

    def on_wait(self, stream: int, event: int) -> None:
        self.run.streams.wait(stream, event)

    def on_await_event(self, event: int) -> None:
        self.run.streams.synchronise_event(event)

    def on_synchronise(self, stream: int | None = None) -> None:
        self.run.streams.synchronise(stream)

    def on_encode_tensor_map(self, target: int, *arguments: int) -> int:
        encoded = tensor_map.encode(self.host.read, *arguments)
        if encoded is None or target % 64:
            return INVALID_VALUE
        self.host.write(target, encoded)
        return 0

    def on_launch(self, stub: int, *shape: int) -> int:
        gx, gy, gz, bx, by, bz, array, dynamic_bytes = shape
        kernel = self._kernel(stub)
        sizes = [parameter.nbytes for parameter in kernel.function.parameters]
        addresses = memoryview(self.host.read(array, 8 * len(sizes))).cast("Q")
        arguments = list(map(self.host.read, addresses, sizes))
        return self.launch(kernel, (gx, gy, gz), (bx, by, bz), dynamic_bytes, arguments)

    def launch(self, kernel: Kernel, grid: Dim3, block: Dim3, dynamic_bytes: int, arguments: list[bytes]) -> int:
        card, memory = self.run.card, self.run.memory
        cooperative, overlapping = self.cooperative, self.overlapping
        cluster = self.cluster or kernel.cluster
        self.cooperative, self.overlapping, self.cluster = False, False, None
        parameters = allocate("the kernel's arguments", "param", kernel.parameter_bytes)
        for offset, argument in zip(kernel.parameter_offsets.values(), arguments, strict=True):
            ctypes.memmove(parameters.address + offset, argument, len(argument))
        temporary, symbols = [parameters], self.module.symbols
        if cooperative:
            temporary.append(allocate("the grid's barrier", "global", 8))
            symbols = {**symbols, GRID_WORKSPACE: temporary[-1].address}
        launch = Launch(kernel, grid, block, dynamic_bytes, parameters, symbols, overlapping, cluster)
        objection = launch.objection(card)
        if cooperative and launch.blocks > card.sm_count * kernel.resident_blocks(card, launch.threads, dynamic_bytes):
            objection = objection or "the blocks of a cooperative launch must all fit on the card at once"
        if objection:
            text = f"The launch of {kernel.name} with grid {launch.grid} and block {launch.block} fails: {objection}."
            self.refusal = self.refusal or Fault("invalid_launch", text)
            self.run.start_work()
            return INVALID_VALUE if dynamic_bytes > kernel.dynamic_shared_limit else INVALID_CONFIGURATION
        for buffer in temporary:
            memory.add(buffer)
        self.execute(self.run, launch)
        for buffer in temporary:
            memory.remove(buffer)
        return 0

    def on_allow_shared(self, stub: int, nbytes: int) -> int:
        kernel = self._kernel(stub)
        if nbytes + kernel.static_shared_bytes > self.run.card.shared_bytes_per_block:
            return INVALID_VALUE
        kernel.dynamic_limit = nbytes
        return 0

    def on_kernel_attributes(self, stub: int, registers: int, threads: int, static: int, dynamic: int) -> None:
        kernel = self._kernel(stub)
        self.put(registers, kernel.registers or 32, ctypes.c_int)
        self.put(threads, kernel.max_threads(self.run.card), ctypes.c_int)
        self.put(static, kernel.static_shared_bytes)
        self.put(dynamic, kernel.dynamic_shared_limit, ctypes.c_int)

    def on_occupancy(self, blocks: int, stub: int, threads: int, dynamic_bytes: int) -> None:
        self.put(blocks, self._kernel(stub).resident_blocks(self.run.card, threads, dynamic_bytes), ctypes.c_int)

    def on_device_attribute(self, value: int, which: int) -> None:
        attributes = _device_attributes(self.run.card)
        if which not in attributes:
            self.put(value, 1, ctypes.c_int)  # the host code goes on, and may divide by it
            raise CannotRunError(f"The emulator does not know device attribute {which} of the {self.run.card.name}.")
        self.put(value, attributes[which], ctypes.c_int)

    def on_describe(self, name: int, memory_bytes: int) -> None:
        if name:
            self.host.write(name, self.run.card.name.encode()[:255] + b"\0")
        self.put(memory_bytes, self.run.card.memory_bytes)

    def on_allocate(self, pointer: int, nbytes: int, is_for_device: int) -> int:
        if nbytes > self.run.card.memory_bytes:
            return OUT_OF_MEMORY
        try:
            buffer = allocate(f"cudaMalloc #{len(self.module.allocations) + 1}", "global", nbytes)
        except OSError:
            self.put(pointer, 0)
            raise CannotRunError(f"This machine cannot spare the {nbytes} bytes that the program allocates.") from None
        if not self.tracing:
            poison(buffer.data[:_POISONED_BYTES], self.run.undefined())
        buffer.is_fenced = bool(is_for_device)
        self.module.allocations[buffer.address] = buffer
        self.run.memory.add(buffer)
        self.put(pointer, buffer.address)
        return 0

    def on_memory_type(self, answer: int, address: int) -> None:
        """Pinned and managed allocations count as the host's."""
        buffer = self.run.memory.find(address)
        is_the_hosts = buffer is not None and buffer.address in self.module.allocations and not buffer.is_fenced
        self.put(answer, UNREGISTERED if buffer is None else PINNED if is_the_hosts else ON_DEVICE, ctypes.c_int)

    def on_address_range(self, start: int, nbytes: int, address: int) -> None:
        if buffer := self.run.memory.find(address):
            self.put(start, buffer.address)
            self.put(nbytes, buffer.nbytes)

    def on_free(self, address: int) -> int:
        if address in self.module.allocations:
            self.run.memory.remove(self.module.allocations.pop(address))
            return 0
        if address and (buffer := self.run.memory.find(address)):
            text = f"The program frees a pointer into `{buffer.name}`, which is not the start of its own allocation."
            raise FaultError(Fault("out_of_bounds", text))
        return INVALID_VALUE if address else 0

    def on_fill(self, to: int, pitch: int, value: int, width: int, height: int) -> None:
        if width and height:
            self.run.start_work()
            rows = self._rows("cudaMemset", "write", to, pitch, width, height, on_device=True)
            rows[...] = value
            self.run.finish_work("cudaMemset", partial=self.run.sampled and rows.size < width * height)

    def on_copy(self, to: int, to_pitch: int, source: int, pitch: int, width: int, height: int, kind: int) -> None:
        if width and height:
            run, stream = self.run, self.run.streams.current
            run.start_work()
            rows = self._rows("cudaMemcpy", "read", source, pitch, width, height, kind in FROM_DEVICE)
            self._rows("cudaMemcpy", "write", to, to_pitch, width, height, kind in TO_DEVICE)[...] = rows
            run.finish_work("cudaMemcpy", partial=run.sampled and rows.size < width * height)
            if not stream or not run.memory.find(to):  # it may return only when it is done
                run.streams.synchronise(stream)

    def on_copy_to_symbol(self, symbol: int, source: int, nbytes: int, offset: int, kind: int) -> int:
        if buffer := self._variable(symbol):
            self.on_copy(buffer.address + offset, nbytes, source, nbytes, nbytes, 1, kind)
        return 0 if buffer else INVALID_SYMBOL

    def on_copy_from_symbol(self, to: int, symbol: int, nbytes: int, offset: int, kind: int) -> int:
        if buffer := self._variable(symbol):
            self.on_copy(to, nbytes, buffer.address + offset, nbytes, nbytes, 1, kind)
        return 0 if buffer else INVALID_SYMBOL

    def on_find_symbol(self, symbol: int, address: int, nbytes: int) -> int:
        if buffer := self._variable(symbol):
            self.put(address, buffer.address)
            self.put(nbytes, buffer.nbytes)
        return 0 if buffer else INVALID_SYMBOL

    def touch(self, kind: str, address: int, nbytes: int) -> None:
        """Note a "read" or a "write" by work that the host has done in the device's place."""
        self._rows("An operation", kind, address, nbytes, nbytes, 1, on_device=True)

    def put(self, address: int, value: int, kind: type[ctypes.c_int | ctypes.c_uint64] = ctypes.c_uint64) -> None:
        """Set a variable of the host's, unless the pointer to it is null."""
        if address:
            self.host.write(address, bytes(kind(value)))

    def _kernel(self, stub: int) -> Kernel:
        name = self.module.registered.get(stub, "")
        if name not in self.module.kernels:
            raise CannotRunError(f"The kernel {name or hex(stub)} is not in the program's PTX.")
        return self.module.kernels[name]

    def _variable(self, symbol: int) -> Buffer | None:
        return self.module.variables.get(self.module.registered.get(symbol, ""))

    def _rows(
        self, call: str, kind: str, address: int, pitch: int, width: int, height: int, on_device: bool
    ) -> np.ndarray:
        """The bytes that one side of a copy touches, after checking those on the device."""
        self.run.shadows = {}  # a kernel overlaps only one that comes right before it
        span = pitch * (height - 1) + width
        buffer = self.run.memory.find(address)
        if buffer is None and (on_device or not address):
            buffer = self.run.memory.nearest(address)
            if buffer is None:
                text = f"{call} {kind}s {span} bytes at {address:#x}, which is not device memory."
                raise FaultError(Fault("out_of_bounds", text))
        if buffer:
            offset = address - buffer.address
            if not 0 <= offset <= buffer.nbytes - span:
                text = (
                    f"{call} {kind}s {span} bytes at byte {offset} of `{buffer.name}`, which has {buffer.nbytes} bytes."
                )
                raise FaultError(Fault("out_of_bounds", text))
            if kind == "read":
                buffer.read_end = max(buffer.read_end, buffer.start + offset + span)
            else:
                buffer.write_end = max(buffer.write_end, buffer.start + offset + span)
        rows = np.lib.stride_tricks.as_strided(host_bytes(address, span), (height, width), (pitch, 1))
        if self.tracing or self.run.sampled:
            rows = rows[: max(_SKETCHED_BYTES // width, 1), :_SKETCHED_BYTES]
        if buffer:
            starts = address - buffer.origin + pitch * np.arange(len(rows))
            self.run.footprint.add(buffer, kind, starts, rows.shape[1])
        return rows


def _device_attributes(card: Card) -> dict[int, int]:
    """By the values of cudaDeviceAttr."""
    return {
        1: 1024,  # MaxThreadsPerBlock
        **dict(enumerate(MAX_BLOCK + MAX_GRID, 2)),
        8: DEFAULT_SHARED_LIMIT,
        9: 1 << 16,  # TotalConstantMemory
        10: 32,  # WarpSize
        12: card.registers_per_sm,  # MaxRegistersPerBlock
        13: round(card.clock_ghz * 1e6),
        16: card.sm_count,
        31: 1,  # ConcurrentKernels
        36: round(card.dram_gb_per_s * 1e6 / 1024),  # MemoryClockRate, which with the next gives the bandwidth
        37: 4096,  # GlobalMemoryBusWidth
        38: card.l2_bytes,
        39: card.threads_per_sm,
        41: 1,  # UnifiedAddressing
        75: card.capability[0],
        76: card.capability[1],
        81: card.shared_bytes_per_sm,
        82: card.registers_per_sm,
        83: 1,  # ManagedMemory
        95: 1,  # CooperativeLaunch
        97: card.shared_bytes_per_block,
        106: card.blocks_per_sm,
        108: card.l2_bytes // 2,  # MaxPersistingL2CacheSize
        109: 1 << 27,  # MaxAccessPolicyWindowSize
        111: 1024 if card.capability >= (8, 0) else 0,  # ReservedSharedMemoryPerBlock
        115: 1,  # MemoryPoolsSupported
        120: int(card.capability >= (9, 0)),  # ClusterLaunch
    }
