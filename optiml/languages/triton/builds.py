"""A Python file as a build. Triton compiles a kernel when a call needs it, so building is calling, in a worker."""

import functools
import hashlib
import os
import uuid
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from optiml.core.records import Card, KernelResources
from optiml.device.python_build import PythonBuild, PythonLibrary
from optiml.languages.triton.records import IMPORT_SECONDS, Launched, Spec
from optiml.languages.triton.script import read
from optiml.toolchain.build import Build
from optiml.toolchain.cache import cached_folder
from optiml.workers.worker_state import allowing

if TYPE_CHECKING:
    from optiml.emulator import Module

_SPEC = "spec.msgpack"
_SESSION = uuid.uuid4().hex  # the modules that a file imports may change between runs. Triton caches the kernels


class TritonBuild(PythonBuild):
    @staticmethod
    def of(spec: Spec) -> "TritonBuild":
        data = msgspec.msgpack.encode(spec)
        return TritonBuild(cached_folder((data, _SESSION), functools.partial(_write, data)))

    @property
    def spec(self) -> Spec:
        return _spec_in(self.folder)

    @property
    def launches(self) -> list[Launched]:
        return [launch for each in self.spec.timed for launch in each.launches]

    @property
    def ptx(self) -> str:
        return "\n".join(dict.fromkeys(each.ptx for each in self.launches))

    @property
    def resources(self) -> tuple[KernelResources, ...]:
        return tuple(dict.fromkeys(each.resources for each in self.launches))

    @property
    def identity(self) -> str:
        launches = [(each.resources, each.grid) for each in self.launches]  # a symbol holds the hash of its code
        return hashlib.sha256(repr((launches, [each.operations for each in self.spec.timed])).encode()).hexdigest()[:16]

    @property
    def symbols(self) -> dict[str, str]:
        return {}

    @property
    def entry_type(self) -> str:
        """What it returns."""
        return "; ".join(each.returns for each in self.spec.timed)

    @property
    def host_constants(self) -> tuple[frozenset[int], frozenset[float]]:
        found = read(self.spec.program.source).constants()
        integers = frozenset(each for each in found if isinstance(each, int))
        return integers, frozenset(found - integers)

    @property
    def new_branches(self) -> frozenset[tuple[str, int]]:
        spec = self.spec
        new = filter(spec.is_new, read(spec.program.source).branches)
        return frozenset(map(spec.key_of, new)) - spec.reached

    def on_emulator(self, card: Card) -> "Module":
        import_libraries()
        from optiml.languages.triton.host.emulated import EmulatedModule

        return EmulatedModule(self.spec, card)

    def on_gpu(self, card: Card, ordinal: int) -> PythonLibrary:
        import_libraries()
        from optiml.languages.triton.host.gpu import Gpu
        from optiml.languages.triton.host.library import Library

        return Library(self.spec, Gpu(card, ordinal))


def spec_of(built: Build) -> Spec:
    assert isinstance(built, TritonBuild)
    return built.spec


@functools.cache
def import_libraries() -> None:
    os.umask(0o077)  # Triton's cache holds the user's source
    os.environ |= {"OMP_NUM_THREADS": "1", "TORCHDYNAMO_DISABLE": "1", "TRITON_INTERPRET": "0"}
    with allowing(IMPORT_SECONDS):
        from optiml.languages.triton.host import driver

        driver.installed()


def _write(data: bytes, folder: Path) -> None:
    (folder / _SPEC).write_bytes(data)


@functools.lru_cache(64)
def _spec_in(folder: Path) -> Spec:
    return msgspec.msgpack.decode((folder / _SPEC).read_bytes(), type=Spec)
