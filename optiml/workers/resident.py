"""The devices that a worker process keeps open between requests."""

import functools
from typing import TYPE_CHECKING

from optiml.core.errors import UnsupportedError
from optiml.core.probe import Mode, Sighting
from optiml.core.records import Card
from optiml.core.task import Subject
from optiml.core.workload import Workload
from optiml.device.base import Device
from optiml.device.cuda import CudaDevice
from optiml.toolchain.build import Build
from optiml.workers import worker_state
from optiml.workers.detect import Place
from optiml.workers.steps import Step

if TYPE_CHECKING:
    from optiml.device.cpu import EmulatedDevice


def device_at(place: Place) -> Device:
    return emulator(place.card) if place.ordinal is None else gpu(place.card, place.ordinal)


@functools.cache
def gpu(card: Card, ordinal: int) -> CudaDevice:
    device = CudaDevice(card, ordinal)
    worker_state.spent_checks.append(lambda: device.is_broken)
    return device


@functools.cache
def emulator(card: Card) -> "EmulatedDevice":
    from optiml.device.cpu import EmulatedDevice

    return EmulatedDevice(card)


def warm_up(place: Place) -> None:
    device_at(place)


def probe(subject: Subject, built: Build, workload: Workload, mode: Mode) -> Sighting:
    device = emulator(subject.card)
    worker_state.announce(Step("candidate", workload.label, seconds=15 if mode == "glance" else 60))
    try:
        return device.probe(built, subject.signature, workload, mode)
    except UnsupportedError as error:
        return Sighting(unsupported=str(error))
